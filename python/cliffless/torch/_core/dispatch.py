"""How an override tells the calls that it may take from those to decline."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import is_autocast_enabled, is_grad_enabled

from cliffless import _torch_internals as internals
from cliffless._declined import Declined
from cliffless.torch._core.checkpoint import as_in_forward_pass

_Function = TypeVar("_Function", bound=Callable[..., Any])


def needs_graph(*tensors: torch.Tensor | None) -> bool:
    return is_grad_enabled() and internals.any_requires_grad(*tensors)


def require_float32(*tensors: torch.Tensor | None) -> None:
    for tensor in tensors:
        if tensor is not None and tensor.dtype is not torch.float32:
            raise Declined(f"dtype is {str(tensor.dtype).removeprefix('torch.')}")


def are_plain(*tensors: torch.Tensor | None) -> bool:
    """Whether `require_plain` would accept these."""
    return not is_autocast_enabled("cpu") and are_unwatched(tensors)


def require_plain(tensors: Sequence[torch.Tensor | None], knows_autocast: bool = False) -> None:
    """Declines all but tensors in CPU memory, with only reverse-mode autograd watching.

    Fake, functional, batched and dual tensors, tracers and autocast all need to see PyTorch's own
    operators, so a kernel that sits above them must step aside.
    """
    is_cast = not knows_autocast and is_autocast_enabled("cpu")  # A checkpoint restores autocast.
    if not is_cast and are_unwatched(tensors):
        return
    for tensor in tensors:
        if tensor is not None and not tensor.is_cpu:
            raise Declined(f"device is {tensor.device.type}")
    if is_cast:
        raise Declined("autocast")
    if internals.is_in_forward_ad():
        raise Declined("forward-mode AD")
    raise Declined("traced or transformed")


def are_unwatched(tensors: Sequence[torch.Tensor | None], key: str = "CPU") -> bool:
    if internals.is_tracing():
        return False
    is_watched = internals.is_in_mode_or_transform() or internals.is_in_forward_ad()
    return as_in_forward_pass("unwatched", not is_watched) and internals.are_in_memory(tensors, key)


def hidden_from_dynamo(function: _Function) -> _Function:
    """Keeps torch.compile from tracing a function that PyTorch's C++ calls, or its callees.

    torch.compiler.disable would do so too, but imports Dynamo and costs time on every call.
    """
    internals.hide_from_dynamo(function)
    return function
