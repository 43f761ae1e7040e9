"""Puts overrides in the place of PyTorch's kernels.

Removing a kernel frees it under any call that is running it. So a family's kernels may outlast
its being on, and then pass every call through.
"""

import inspect
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from cliffless import _torch_internals as internals
from cliffless._native.torch import BoxedKernel
from cliffless.torch._core import checkpoint
from cliffless.torch._core.overrides import KERNEL_CODE, Kernel, Override


class _Registered(NamedTuple):
    library: torch.library.Library
    overrides: Sequence[Override]


_families_on: frozenset[str] = frozenset()
_registered: dict[str, _Registered] = {}
_stock_kernels: dict[tuple[str, str], Kernel] = {}


def turn_on_only(families: Mapping[str, Sequence[Override]]) -> None:
    """Without any, PyTorch is exactly as it was, as soon as that is safe. The caller locks."""
    global _families_on
    for family, overrides in families.items():
        if family not in _registered:
            _register(family, overrides)
    _families_on = frozenset(families)
    for family, (_, overrides) in _registered.items():
        for override in overrides:
            override.turn(family in _families_on)
    needless = _registered.keys() - _families_on - checkpoint.awaited()
    if needless and not _may_kernels_be_running():
        for family in needless:
            _remove(_registered.pop(family))


def is_on(family: str) -> bool:
    """For code above autograd, which must go the same way in both passes of a checkpoint."""
    return checkpoint.as_in_forward_pass(family, family in _families_on)


def stock_kernel(operator: str, key: str = "CPU") -> Kernel:
    """PyTorch's own kernel for an operator, whether or not we have overridden it."""
    return _stock_kernels.get((operator, key)) or internals.current_kernel(operator, key)


def _register(family: str, overrides: Sequence[Override]) -> None:
    slots = [(override, key) for override in overrides for key in override.keys]
    # All are fetched first: a CPU kernel changes what a composite operator has on AutogradCPU.
    for override, key in slots:
        _stock_kernels[override.operator, key] = internals.current_kernel(override.operator, key)
    library = internals.lasting_library()
    _registered[family] = _Registered(library, overrides)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Warning only once for all operators")
        # PyTorch warns once when a kernel is replaced, and about a boxed one that cannot be
        # filtered. So the first of these goes in twice, which uses the warning up.
        for override, key in slots[:1] + slots:
            kernel = override.kernel(_stock_kernels[override.operator, key], family)
            library.impl(override.operator, kernel, key, allow_override=True)
    for override in overrides:
        if override.boxed:
            override.boxed.install(override.keys[0])


def _remove(registered: _Registered) -> None:
    for override in registered.overrides:
        if override.boxed:
            override.boxed.remove()
    internals.remove_kernels(registered.library)


def _may_kernels_be_running() -> bool:
    """In another thread, or in this one if the switch comes from a hook or a signal handler."""
    if len(sys._current_frames()) > 1 or BoxedKernel.is_any_running():
        return True
    frame = inspect.currentframe()
    while frame is not None and frame.f_code not in KERNEL_CODE:
        frame = frame.f_back
    return frame is not None
