"""Puts overrides in the place of PyTorch's kernels, and hands back what they decline.

Removing a kernel frees it under any call that is running it. So a family's kernels may outlast
its being on, and then pass every call through.
"""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from cliffless.torch._core import checkpoint, internals, stats
from cliffless.torch._core.dispatch import COMPOSITE_KEYS, Declined, Override, hidden_from_dynamo

_Kernel = Callable[..., Any]

_families_on: frozenset[str] = frozenset()
_libraries: dict[str, torch.library.Library] = {}
_stock_kernels: dict[tuple[str, str], _Kernel] = {}


def turn_on_only(families: Mapping[str, Sequence[Override]]) -> None:
    """Without any, PyTorch is exactly as it was, as soon as that is safe. The caller locks."""
    global _families_on
    for family, overrides in families.items():
        if family not in _libraries:
            _register(family, overrides)
    _families_on = frozenset(families)
    needless = _libraries.keys() - _families_on - checkpoint.awaited()
    if needless and not _may_kernels_be_running():
        for family in needless:
            internals.remove_kernels(_libraries.pop(family))


def is_on(family: str) -> bool:
    """For code above autograd, which must go the same way in both passes of a checkpoint."""
    return checkpoint.as_in_forward_pass(family, family in _families_on)


def stock_kernel(operator: str) -> _Kernel:
    """PyTorch's own CPU kernel for an operator, whether or not we have overridden it."""
    return _stock_kernels.get((operator, "CPU")) or _fetch_kernel(operator, "CPU")


def _register(family: str, overrides: Sequence[Override]) -> None:
    slots = [(override, key) for override in overrides for key in override.keys]
    # All are fetched first: a CPU kernel changes what a composite operator has on AutogradCPU.
    for override, key in slots:
        _stock_kernels[override.operator, key] = _fetch_kernel(override.operator, key)
    library = _libraries[family] = internals.lasting_library()
    with warnings.catch_warnings():
        # PyTorch warns when a CPU kernel of its own is replaced, which is what we are here for.
        warnings.filterwarnings("ignore", "Warning only once for all operators")
        for override, key in slots:
            kernel = _with_fallback(family, override, _stock_kernels[override.operator, key])
            library.impl(override.operator, kernel, key)


def _may_kernels_be_running() -> bool:
    """In another thread, or in this one if the switch comes from a hook or a signal handler."""
    if len(sys._current_frames()) > 1:
        return True
    frame = inspect.currentframe()
    while frame is not None and frame.f_code not in _with_fallback.__code__.co_consts:
        frame = frame.f_back
    return frame is not None


def _fetch_kernel(operator: str, key: str) -> _Kernel:
    kernel = torch.library.get_kernel(f"aten::{operator}", key)
    return functools.partial(kernel.call_boxed, internals.key_set(key))


def _with_fallback(family: str, override: Override, stock: _Kernel) -> _Kernel:
    run, is_composite = override.run, override.keys == COMPOSITE_KEYS

    @hidden_from_dynamo
    def kernel(*arguments: Any, **keywords: Any) -> Any:
        if not (is_on(family) if is_composite else family in _families_on):
            return stock(*arguments, **keywords)
        try:
            result = run(*arguments, **keywords)
        except Declined as declined:
            reason, detail = declined.reason, declined.detail
        else:
            return stock(*arguments, **keywords) if result is NotImplemented else result
        try:
            result = stock(*arguments, **keywords)
        except Exception as error:
            if detail:
                error.args = (f"{error}\ncliffless: {detail}",)
            raise
        stats.decline(override.name, reason)
        return result

    return kernel
