"""Turns the overrides on and off."""

import contextlib
import threading
from collections.abc import Iterable, Iterator

from cliffless import _native
from cliffless.torch import (
    _conv_operators,
    _conv_same,
    _dispatch,
    _dropout_checkpoint,
    _dropout_operators,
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
    "dropout": _dropout_operators.OVERRIDES,
}

_lock = threading.Lock()
_active: frozenset[str] = frozenset()


def enable(exclude: Iterable[str] = ()) -> None:
    """Runs every model in the process on cliffless, but for the families named in `exclude`."""
    _activate(_families_without(exclude))


def disable() -> None:
    """Gives every operator back to PyTorch."""
    _activate(frozenset())


@contextlib.contextmanager
def enabled(exclude: Iterable[str] = ()) -> Iterator[None]:
    """Acts as `enable`, for every thread, until the block ends."""
    previous = _activate(_families_without(exclude))
    try:
        yield
    finally:
        _activate(previous)


def _families_without(exclude: Iterable[str]) -> frozenset[str]:
    excluded = {exclude} if isinstance(exclude, str) else set(exclude)
    if unknown := excluded - _FAMILIES.keys():
        raise ValueError(
            f"cannot exclude {', '.join(sorted(map(repr, unknown)))}: "
            f"the choices are {', '.join(map(repr, _FAMILIES))}"
        )
    return frozenset(_FAMILIES.keys() - excluded)


def _activate(families: frozenset[str]) -> frozenset[str]:
    """Returns the families that were active before."""
    global _active
    if families:
        _native.instruction_set()  # Reports a bad CLIFFLESS_* variable here, not inside a model.
    with _lock:
        previous, _active = _active, families
        if families != previous:
            _dispatch.install([override for name in families for override in _FAMILIES[name]])
    if "dropout" in previous - families:
        _dropout_checkpoint.warn_if_unfinished()
    return previous
