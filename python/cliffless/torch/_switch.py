"""Turns the overrides on and off."""

import contextlib
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cliffless import _native
from cliffless.torch import _activation, _padding, _upsampling
from cliffless.torch._conv import calls as conv_calls
from cliffless.torch._conv import operators as conv_operators
from cliffless.torch._conv import same as conv_same
from cliffless.torch._conv import second_derivative
from cliffless.torch._core import registry
from cliffless.torch._core.overrides import Override
from cliffless.torch._gpu import convolution as gpu_convolution
from cliffless.torch._gpu import device as gpu_device
from cliffless.torch._gpu import recurrent as gpu_recurrent
from cliffless.torch._norm import layer as layer_norm
from cliffless.torch._norm import operators as norm_operators
from cliffless.torch._pool import operators as pool_operators
from cliffless.torch._rnn import cells
from cliffless.torch._rnn import operators as rnn_operators

# What `exclude` can name. The operators of a family go on and off together.
_FAMILIES: dict[str, Sequence[Override]] = {
    "convolution": (*conv_operators.OVERRIDES, *conv_same.OVERRIDES, *second_derivative.OVERRIDES),
    "recurrent": (*rnn_operators.OVERRIDES, *cells.OVERRIDES),
    "norm": (*norm_operators.OVERRIDES, *layer_norm.OVERRIDES),
    "pooling": pool_operators.OVERRIDES,
    "upsampling": _upsampling.OVERRIDES,
    "padding": _padding.OVERRIDES,
    "activation": _activation.OVERRIDES,
    "dropout": (),  # Always PyTorch's, whose masks a seed must give.
}


class _Choice(NamedTuple):
    families: frozenset[str] = frozenset()
    algorithm: _native.ConvAlgorithm = _native.ConvAlgorithm.auto
    gpu: bool = False


_lock = threading.RLock()  # A signal handler may switch in the midst of a switch.
# The choice of the process, and then that of each open block. The last is in force. Blocks of
# several threads may end in any order, so each takes its own away.
_choices: dict[object, _Choice] = {None: _Choice()}
_active: frozenset[str] = frozenset()
gpu_by_default = (
    False  # Under `cliffless run --gpu`, which also holds for the script's own enable().
)


def enable(exclude: Iterable[str] = (), *, algorithm: str = "auto", gpu: bool = False) -> None:
    """Runs every model in the process on cliffless, but for the families named in `exclude`.

    With `algorithm="direct"`, no convolution uses Winograd's method. With `gpu=True`, slow calls
    on an NVIDIA GPU are replaced too, where a check on that GPU proves ours right and faster.
    """
    _replace(_choose(exclude, algorithm, gpu))


def disable() -> None:
    """Gives every operator back to PyTorch."""
    _replace(_Choice())


@contextlib.contextmanager
def enabled(
    exclude: Iterable[str] = (), *, algorithm: str = "auto", gpu: bool = False
) -> Iterator[None]:
    """Acts as `enable`, for every thread, until the block ends."""
    block, choice = object(), _choose(exclude, algorithm, gpu)
    try:
        with _lock:
            _choices[block] = choice
            _enforce()
        yield
    finally:
        with _lock:
            _choices.pop(block, None)
            _enforce()


def all_overrides() -> list[Override]:
    return [override for family in _FAMILIES.values() for override in family]


def _choose(exclude: Iterable[str], algorithm: str, gpu: bool) -> _Choice:
    excluded = {exclude} if isinstance(exclude, str) else set(exclude)
    if unknown := excluded - _FAMILIES.keys():
        raise ValueError(
            f"cannot exclude {', '.join(sorted(map(repr, unknown)))}: "
            f"the choices are {', '.join(map(repr, _FAMILIES))}"
        )
    algorithms = [each.name for each in _native.ConvAlgorithm]
    if algorithm not in algorithms:
        choices = " or ".join(map(repr, algorithms))
        raise ValueError(f"algorithm is {algorithm!r}, but must be {choices}")
    _native.instruction_set()  # Reports a bad CLIFFLESS_* variable here, not inside a model.
    if gpu and not gpu_device.is_in_build():
        message = "cliffless has no GPU to work on: this PyTorch was built without CUDA"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    gpu = (gpu or gpu_by_default) and gpu_device.is_in_build()
    return _Choice(frozenset(_FAMILIES.keys() - excluded), _native.ConvAlgorithm[algorithm], gpu)


def _replace(choice: _Choice) -> None:
    with _lock:
        _choices[next(reversed(_choices))] = choice
        _enforce()


def _enforce() -> None:
    global _active
    _active, algorithm, gpu = next(reversed(_choices.values()))
    conv_calls.use_algorithm(algorithm)
    families = {family: _FAMILIES[family] for family in _active}
    if gpu and "convolution" in _active:
        families["gpu convolution"] = gpu_convolution.overrides()
    if gpu and "recurrent" in _active:
        families[gpu_recurrent.FAMILY] = ()
    registry.turn_on_only(families)
