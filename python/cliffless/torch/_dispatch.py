"""Puts Python functions in the place of PyTorch's kernels, and hands back what they decline."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch._C import (
    _are_functorch_transforms_active,
    _dispatch_keys,
    _is_tracing,
    _len_torch_dispatch_stack,
    is_autocast_enabled,
)
from torch._C._dynamo import eval_frame
from torch.autograd import forward_ad

from cliffless.torch import _stats

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Kernel = Callable[..., Any]

_Key = torch._C.DispatchKey
_PLAIN_KEYS = (
    torch._C.DispatchKeySet(_Key.CPU)
    .add(_Key.ADInplaceOrView)
    .add(_Key.AutogradCPU)
    .add(_Key.AutocastCPU)
    .raw_repr()
)

# For a composite operator: on CPU alone it would lose its gradients, and on AutogradCPU alone it
# would miss inference_mode.
COMPOSITE_KEYS = "AutogradCPU", "CPU"


class Override(NamedTuple):
    """Our kernel for one ATen operator.

    `run` takes the operator's arguments and returns its results, or raises Declined. For a
    composite operator it may return NotImplemented, to let PyTorch take the call apart. That is
    not counted, since the parts are offered to us in their turn.

    On the CPU key, the dispatcher has already unwrapped subclasses and transforms, materialised
    negated and zero tensors, and sent other layouts and devices elsewhere: the tensors are plain
    strided memory. On AutogradCPU none of that has happened; see `require_plain`.
    """

    operator: str  # As in torch.ops.aten.
    name: str  # As in stats().
    run: _Kernel
    keys: tuple[str, ...] = ("CPU",)


class Declined(Exception):
    """Leaves a call to PyTorch. `detail` is added to the error, should PyTorch raise one."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.detail = detail


def degenerate(detail: str = "") -> Declined:
    """For a call that is invalid to us, and that PyTorch may accept or reject."""
    return Declined("degenerate shapes or arguments", detail)


_library: torch.library.Library | None = None
_installed: frozenset[str] = frozenset()
_stock_kernels: dict[tuple[str, str], _Kernel] = {}


def install(overrides: Sequence[Override]) -> None:
    """Replaces the overrides in force. Without any, PyTorch is exactly as it was."""
    global _library, _installed
    if _library is not None:
        _library._destroy()
        _library = None
    _installed = frozenset(override.operator for override in overrides)
    if not overrides:
        return
    slots = [(override, key) for override in overrides for key in override.keys]
    # All are fetched first: a CPU kernel changes what a composite operator has on AutogradCPU.
    for override, key in slots:
        _stock_kernels[override.operator, key] = _fetch_kernel(override.operator, key)
    _library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        # PyTorch warns when a CPU kernel of its own is replaced, which is what we are here for.
        warnings.filterwarnings("ignore", "Warning only once for all operators")
        for override, key in slots:
            kernel = _with_fallback(override, _stock_kernels[override.operator, key])
            _library.impl(override.operator, kernel, key)


def is_installed(operator: str) -> bool:
    return operator in _installed


def stock_kernel(operator: str) -> _Kernel:
    """PyTorch's own CPU kernel for an operator, whether or not we have overridden it."""
    if (operator, "CPU") not in _stock_kernels:
        return _fetch_kernel(operator, "CPU")
    return _stock_kernels[operator, "CPU"]


def require_float32(*tensors: torch.Tensor | None) -> None:
    for tensor in tensors:
        if tensor is not None and tensor.dtype is not torch.float32:
            raise Declined(f"dtype is {str(tensor.dtype).removeprefix('torch.')}")


def are_plain(*tensors: torch.Tensor | None) -> bool:
    """Whether these are float32 tensors that `require_plain` would accept."""
    return _are_unwatched(tensors) and all(t is None or t.dtype is torch.float32 for t in tensors)


def require_plain(tensors: Sequence[torch.Tensor | None]) -> None:
    """Declines all but tensors in CPU memory, with only reverse-mode autograd watching.

    Fake, functional, batched and dual tensors, tracers and autocast all need to see PyTorch's own
    operators, so a kernel that sits above them must step aside.
    """
    if _are_unwatched(tensors):
        return
    for tensor in tensors:
        if tensor is not None and not tensor.is_cpu:
            raise Declined(f"device is {tensor.device.type}")
    if is_autocast_enabled("cpu"):
        raise Declined(f"dtype is {str(torch.get_autocast_dtype('cpu')).removeprefix('torch.')}")
    if forward_ad._current_level >= 0:
        raise Declined("forward-mode AD")
    raise Declined("traced or transformed")


def _are_unwatched(tensors: Sequence[torch.Tensor | None]) -> bool:
    if (
        _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or is_autocast_enabled("cpu")
        or _is_tracing()
    ):
        return False
    keys = 0
    for tensor in tensors:
        if tensor is not None:
            keys |= _dispatch_keys(tensor).raw_repr()
    return not keys & ~_PLAIN_KEYS


def will_be_used(node: torch.autograd.graph.Node | None) -> bool:
    """Whether the backward pass now running needs the gradient that goes to `node`."""
    if node is None:
        return False
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # Raised for a leaf whose gradient torch.autograd.grad is to return.
        return True


def hidden_from_dynamo(function: _Function) -> _Function:
    """Keeps torch.compile from tracing a function that PyTorch's C++ calls, or its callees.

    torch.compiler.disable would do so too, but imports Dynamo and costs time on every call.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def _fetch_kernel(operator: str, key: str) -> _Kernel:
    kernel = torch.library.get_kernel(f"aten::{operator}", key)
    keys = torch._C.DispatchKeySet(getattr(_Key, key))
    return functools.partial(kernel.call_boxed, keys)


def _with_fallback(override: Override, stock: _Kernel) -> _Kernel:
    run = override.run

    @hidden_from_dynamo
    def kernel(*arguments: Any, **keywords: Any) -> Any:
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
        _stats.decline(override.name, reason)
        return result

    return kernel
