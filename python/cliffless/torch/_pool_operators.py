"""PyTorch's pooling operators. The 1D ones come down to the 2D ones.

The exception is max_pool1d without gradients or indices, where PyTorch's own kernel is the faster.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cliffless.torch._calls import execute
from cliffless.torch._dispatch import (
    COMPOSITE_KEYS,
    Declined,
    Override,
    are_plain,
    degenerate,
    hidden_from_dynamo,
    is_installed,
)
from cliffless.torch._pool_calls import (
    Forward,
    Indices,
    backward_call,
    differentiable_backward,
    forward_call,
    stock_names,
)
from cliffless.torch._pool_layer import PoolingFields

_NONE, _PRIVATE, _FULL = Indices
_Sizes = list[int]


class _Pool(torch.autograd.Function):
    """Keeps neither the input nor, as a rule, 64-bit indices."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, call: Forward) -> Any:
        ctx.layer = call.pooled
        results = execute(call, (x,))
        if call.pooled.is_mean:
            return results
        ctx.save_for_backward(results[1])
        return results[0]

    @staticmethod
    @hidden_from_dynamo
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (indices,) = ctx.saved_tensors or (None,)
        if is_installed("max_pool2d") and not torch.is_grad_enabled() and are_plain(grad):
            return execute(backward_call(ctx.layer, grad, indices), (grad, indices)), None
        return differentiable_backward(ctx.layer, grad, indices), None


def _max_fields(
    rank: int,
    kernel: _Sizes,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
) -> PoolingFields:
    return "max_pool", rank, (*kernel,), (*stride,), (*padding,), ceil_mode, (*dilation,)


def _average_fields(
    rank: int,
    kernel: _Sizes,
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> PoolingFields:
    window = (*kernel,), (*stride,), (*padding,), ceil_mode, (1,)
    return "avg_pool", rank, *window, count_include_pad, divisor_override


def _composite(x: Tensor, pooling: PoolingFields, indices_for_backward: Indices) -> Any:
    needs_grad = x.requires_grad and torch.is_grad_enabled()
    try:
        call = forward_call(x, pooling, indices_for_backward if needs_grad else _NONE)
    except Declined:
        return NotImplemented
    return _Pool.apply(x, call) if needs_grad else execute(call, (x,))


def _max_pool(rank: int, x: Tensor, *arguments: Any) -> Any:
    # Plainness comes first: under torch.compile the sizes may be symbols, which do not hash.
    if not are_plain(x):
        return NotImplemented
    return _composite(x, _max_fields(rank, *arguments), _PRIVATE)


def _adaptive_avg_pool(rank: int, x: Tensor, size: _Sizes) -> Any:
    """PyTorch turns global pooling into a mean, which would pass us by."""
    if not are_plain(x) or size != [1] * rank:
        return NotImplemented
    return _composite(x, ("adaptive_avg_pool", rank, (*size,)), _NONE)


def _forward(x: Tensor, pooling: PoolingFields, indices: Indices) -> Any:
    return execute(forward_call(x, pooling, indices), (x,))


def _backward(grad: Tensor, x: Tensor, pooling: PoolingFields, indices: Tensor | None) -> Any:
    if indices is not None and indices.dtype is not torch.int64:
        raise degenerate()
    layer = forward_call(x, pooling, _NONE if indices is None else _FULL).pooled
    return execute(backward_call(layer, grad, indices), (grad, indices))


def _max_with_indices(rank: int, x: Tensor, *arguments: Any) -> Any:
    return _forward(x, _max_fields(rank, *arguments), _FULL)


def _max_backward(rank: int, grad: Tensor, x: Tensor, *arguments: Any) -> Any:
    return _backward(grad, x, _max_fields(rank, *arguments[:-1]), arguments[-1])


def _average(rank: int, x: Tensor, *arguments: Any) -> Any:
    return _forward(x, _average_fields(rank, *arguments), _NONE)


def _average_backward(rank: int, grad: Tensor, x: Tensor, *arguments: Any) -> Any:
    return _backward(grad, x, _average_fields(rank, *arguments), None)


def _adaptive(operator: str, indices: Indices, rank: int, x: Tensor, size: _Sizes) -> Any:
    return _forward(x, (operator, rank, (*size,)), indices)


def _adaptive_backward(
    operator: str, rank: int, grad: Tensor, x: Tensor, indices: Tensor | None = None
) -> Any:
    return _backward(grad, x, (operator, rank, (*grad.shape[-rank:],)), indices)


def _overrides() -> Iterator[Override]:
    passes: dict[str, tuple[Any, Any]] = {
        "max_pool": (_max_with_indices, _max_backward),
        "avg_pool": (_average, _average_backward),
    }
    for name, indices in (("adaptive_max_pool", _FULL), ("adaptive_avg_pool", _NONE)):
        passes[name] = partial(_adaptive, name, indices), partial(_adaptive_backward, name)
    for name, (forward, backward) in passes.items():
        for rank in (2, 3):
            forward_name, backward_name = stock_names(name, rank)
            yield Override(forward_name, name, partial(forward, rank))
            yield Override(backward_name, f"{name}_backward", partial(backward, rank))

    for rank in (2, 3):
        yield Override(f"max_pool{rank}d", "max_pool", partial(_max_pool, rank), COMPOSITE_KEYS)
        run = partial(_adaptive_avg_pool, rank)
        yield Override(f"adaptive_avg_pool{rank}d", "adaptive_avg_pool", run, COMPOSITE_KEYS)


OVERRIDES = tuple(_overrides())
