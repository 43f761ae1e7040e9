"""Turns the overrides on and off."""

import contextlib
import threading
from collections.abc import Iterable, Iterator

from cliffless import _native
from cliffless.torch import (
    _conv_calls,
    _conv_operators,
    _conv_same,
    _dispatch,
    _norm_operators,
    _pool_operators,
    _rnn_operators,
)

# What `exclude` can name. The operators of a family go on and off together.
_FAMILIES = {
    "convolution": (*_conv_operators.OVERRIDES, *_conv_same.OVERRIDES),
    "recurrent": _rnn_operators.OVERRIDES,
    "norm": _norm_operators.OVERRIDES,
    "pooling": _pool_operators.OVERRIDES,
    "dropout": (),  # Always PyTorch's, whose masks a seed must give.
}

_lock = threading.Lock()
_active: frozenset[str] = frozenset()


def enable(exclude: Iterable[str] = (), *, algorithm: str = "auto") -> None:
    """Runs every model in the process on cliffless, but for the families named in `exclude`."""
    _activate(_families_without(exclude), _checked(algorithm))


def disable() -> None:
    """Gives every operator back to PyTorch."""
    _activate(frozenset(), "auto")


@contextlib.contextmanager
def enabled(exclude: Iterable[str] = (), *, algorithm: str = "auto") -> Iterator[None]:
    """Acts as `enable`, for every thread, until the block ends."""
    previous = _activate(_families_without(exclude), _checked(algorithm))
    try:
        yield
    finally:
        _activate(*previous)


def _families_without(exclude: Iterable[str]) -> frozenset[str]:
    excluded = {exclude} if isinstance(exclude, str) else set(exclude)
    if unknown := excluded - _FAMILIES.keys():
        raise ValueError(
            f"cannot exclude {', '.join(sorted(map(repr, unknown)))}: "
            f"the choices are {', '.join(map(repr, _FAMILIES))}"
        )
    return frozenset(_FAMILIES.keys() - excluded)


def _checked(algorithm: str) -> str:
    choices = [choice.name for choice in _native.ConvAlgorithm]
    if algorithm not in choices:
        raise ValueError(
            f"algorithm is {algorithm!r}, but must be {' or '.join(map(repr, choices))}"
        )
    return algorithm


def _activate(families: frozenset[str], algorithm: str) -> tuple[frozenset[str], str]:
    """Returns what was in force before."""
    global _active
    if families:
        _native.instruction_set()  # Reports a bad CLIFFLESS_* variable here, not inside a model.
    with _lock:
        previous = _active, _conv_calls.algorithm
        _active, _conv_calls.algorithm = families, algorithm
        if families != previous[0]:
            _dispatch.install([override for name in families for override in _FAMILIES[name]])
    return previous
