"""PyTorch's pooling operators. The 1D ones come down to the 2D ones.

The exception is max_pool1d without gradients or indices, where PyTorch's own kernel is the faster.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cliffless.torch._core.calls import execute
from cliffless.torch._core.dispatch import (
    COMPOSITE_KEYS,
    Declined,
    Override,
    are_plain,
    degenerate,
    needs_graph,
)
from cliffless.torch._pool.calls import backward_call, forward_call, stock_names
from cliffless.torch._pool.global_average import adaptive_avg_pool
from cliffless.torch._pool.layer import PoolingFields

_Sizes = list[int]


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


def _max_pool(rank: int, x: Tensor, *arguments: Any) -> Any:
    """PyTorch writes indices even where no gradient will need them."""
    # Plainness comes first: under torch.compile the sizes may be symbols, which do not hash.
    if needs_graph(x) or not are_plain(x):
        return NotImplemented
    try:
        return _forward(x, _max_fields(rank, *arguments), False)
    except Declined:
        return NotImplemented


def _forward(x: Tensor, pooling: PoolingFields, has_indices: bool) -> Any:
    return execute(forward_call(x, pooling, has_indices), (x,))


def _backward(grad: Tensor, x: Tensor, pooling: PoolingFields, indices: Tensor | None) -> Any:
    if indices is not None and indices.dtype is not torch.int64:
        raise degenerate()
    layer = forward_call(x, pooling, indices is not None).pooled
    return execute(backward_call(layer, grad, indices), (grad, indices))


def _max_with_indices(rank: int, x: Tensor, *arguments: Any) -> Any:
    return _forward(x, _max_fields(rank, *arguments), True)


def _max_backward(rank: int, grad: Tensor, x: Tensor, *arguments: Any) -> Any:
    return _backward(grad, x, _max_fields(rank, *arguments[:-1]), arguments[-1])


def _average(rank: int, x: Tensor, *arguments: Any) -> Any:
    return _forward(x, _average_fields(rank, *arguments), False)


def _average_backward(rank: int, grad: Tensor, x: Tensor, *arguments: Any) -> Any:
    return _backward(grad, x, _average_fields(rank, *arguments), None)


def _adaptive(operator: str, has_indices: bool, rank: int, x: Tensor, size: _Sizes) -> Any:
    return _forward(x, (operator, rank, (*size,)), has_indices)


def _adaptive_backward(
    operator: str, rank: int, grad: Tensor, x: Tensor, indices: Tensor | None = None
) -> Any:
    return _backward(grad, x, (operator, rank, (*grad.shape[-rank:],)), indices)


def _overrides() -> Iterator[Override]:
    passes: dict[str, tuple[Any, Any]] = {
        "max_pool": (_max_with_indices, _max_backward),
        "avg_pool": (_average, _average_backward),
    }
    for name, has_indices in (("adaptive_max_pool", True), ("adaptive_avg_pool", False)):
        passes[name] = partial(_adaptive, name, has_indices), partial(_adaptive_backward, name)
    for name, (forward, backward) in passes.items():
        for rank in (2, 3):
            forward_name, backward_name = stock_names(name, rank)
            yield Override(forward_name, name, partial(forward, rank))
            yield Override(backward_name, f"{name}_backward", partial(backward, rank))

    for rank in (2, 3):
        yield Override(f"max_pool{rank}d", "max_pool", partial(_max_pool, rank), COMPOSITE_KEYS)
        run = partial(adaptive_avg_pool, rank)
        yield Override(f"adaptive_avg_pool{rank}d", "adaptive_avg_pool", run, COMPOSITE_KEYS)


OVERRIDES = tuple(_overrides())
