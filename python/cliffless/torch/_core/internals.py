"""What the overrides need of PyTorch's private API. A new release may move any of it."""

import contextlib
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _dispatch_keys,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._C._autograd import _top_saved_tensors_default_hooks
from torch._C._dynamo import eval_frame
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch._prims_common import suggest_memory_format as suggest_memory_format
from torch.autograd import forward_ad

from cliffless._conv_problem import Shape

LIBRARY_PATH = torch._C.__file__

is_tracing = _is_tracing
is_onednn_enabled = torch._C._get_mkldnn_enabled
any_requires_grad = torch._C._any_requires_grad

# Inductor's allocator. It skips the dispatcher, which would cost as much as a small layer does,
# and so no dispatch mode can hand us anything but memory.
empty: Callable[[Shape, Shape, torch.dtype], Tensor] = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]

_Key = torch._C.DispatchKey
_PLAIN_KEYS = (
    torch._C.DispatchKeySet(_Key.CPU)
    .add(_Key.ADInplaceOrView)
    .add(_Key.AutogradCPU)
    .add(_Key.AutocastCPU)
    .raw_repr()
)


def key_set(key: str) -> Any:
    return torch._C.DispatchKeySet(getattr(_Key, key))


def are_in_cpu_memory(tensors: Sequence[Tensor | None]) -> bool:
    """As opposed to fake, functional, batched, negated, sparse or on another device."""
    keys = 0
    for tensor in tensors:
        if tensor is not None:
            keys |= _dispatch_keys(tensor).raw_repr()
    return not keys & ~_PLAIN_KEYS


def is_in_forward_ad() -> bool:
    return forward_ad._current_level >= 0


def is_in_mode_or_transform() -> bool:
    return bool(_len_torch_dispatch_stack()) or _are_functorch_transforms_active()


def quick_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Function.apply, less what torch.func needs, which takes longer than a small layer."""
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply

    def run(*arguments: Any) -> Any:
        if not _are_functorch_transforms_active():
            return apply(*arguments)
        # A checkpoint is being recomputed under vmap. None of the tensors is batched.
        with temporarily_clear_interpreter_stack():
            return apply(*arguments)

    return run


def will_be_used(node: torch.autograd.graph.Node | None) -> bool:
    """Whether the backward pass now running needs the gradient that goes to `node`."""
    if node is None:
        return False
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # Raised for a leaf whose gradient torch.autograd.grad is to return.
        return True


def conv_memory_format(x: Tensor, weight: Tensor, arguments: Sequence[Any]) -> torch.memory_format:
    """Asks as torch.compile does, because the answer depends on the backend PyTorch would pick."""
    backend = torch._C._select_conv_backend(x, weight, None, *arguments, None)
    if x.dim() == 3:
        x, weight = x.unsqueeze(2), weight.unsqueeze(2)
    layout: torch.memory_format = torch._C._conv_determine_backend_memory_format(x, weight, backend)
    return layout


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))


def lasting_library() -> torch.library.Library:
    """One that does not remove its kernels at exit, when daemon threads may be running them."""
    library = torch.library.Library("aten", "IMPL")
    for reference in weakref.getweakrefs(library):
        with contextlib.suppress(AttributeError):
            reference.__callback__.atexit = False
    return library


def remove_kernels(library: torch.library.Library) -> None:
    library._destroy()


class CheckpointPlace(NamedTuple):
    """A point in a function under a non-reentrant checkpoint."""

    checkpoint: object  # The same in both passes, and alive while it may be recomputed.
    saved: int  # How many tensors this pass has saved.
    is_recomputation: bool


def checkpoint_place() -> CheckpointPlace | None:
    """None unless a tensor saved now would go to a checkpoint."""
    hooks = _top_saved_tensors_default_hooks(False)
    if hooks is None or getattr(hooks[0], "__module__", None) != "torch.utils.checkpoint":
        return None
    pack = inspect.unwrap(hooks[0])
    cells = dict(zip(pack.__code__.co_freevars, pack.__closure__, strict=True))
    if "frame" in cells:
        frame = cells["frame"].cell_contents
        return CheckpointPlace(frame, len(frame.weak_holders), False)
    frame = cells["target_frame_ref"].cell_contents()
    return CheckpointPlace(frame, frame.recomp_counter[cells["gid"].cell_contents], True)
