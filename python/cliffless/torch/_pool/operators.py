"""PyTorch's pooling operators. The 1D ones come down to the 2D ones.

Two calls never reach them, and PyTorch is as fast there: max_pool1d without gradients or indices,
and global average pooling, which is a mean.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from torch import Tensor

from cliffless.torch._core.number_types import common_type
from cliffless.torch._core.overrides import Planned, Primitive
from cliffless.torch._pool.calls import Backward, Forward, stock_names
from cliffless.torch._pool.layer import Layer, Pooling

_Sizes = list[int]


def _max_pooling(
    rank: int,
    kernel: _Sizes,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
) -> Pooling:
    return Pooling("max_pool", rank, (*kernel,), (*stride,), (*padding,), ceil_mode, (*dilation,))


def _average_pooling(
    rank: int,
    kernel: _Sizes,
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Pooling:
    window = (*kernel,), (*stride,), (*padding,), ceil_mode, (1,)
    return Pooling("avg_pool", rank, *window, count_include_pad, divisor_override)


def _forward(x: Tensor, pooling: Pooling) -> Planned:
    return Planned(Forward(Layer(pooling, x), x), (0,))


def _backward(pooling: Pooling, grad: Tensor, x: Tensor, *rest: Any) -> Planned:
    """Takes all of the operator's arguments. Any indices come last."""
    common_type(x, grad)
    indices, place = (rest[-1], 1 + len(rest)) if pooling.is_max else (None, None)
    return Planned(Backward(Layer(pooling, x), grad, indices), (0, place))


def _max(rank: int, x: Tensor, *arguments: Any) -> Planned:
    return _forward(x, _max_pooling(rank, *arguments))


def _max_backward(rank: int, *arguments: Any) -> Planned:
    return _backward(_max_pooling(rank, *arguments[2:-1]), *arguments)


def _average(rank: int, x: Tensor, *arguments: Any) -> Planned:
    return _forward(x, _average_pooling(rank, *arguments))


def _average_backward(rank: int, *arguments: Any) -> Planned:
    return _backward(_average_pooling(rank, *arguments[2:]), *arguments)


def _adaptive(operator: str, rank: int, x: Tensor, size: _Sizes) -> Planned:
    return _forward(x, Pooling(operator, rank, (*size,)))


def _adaptive_backward(operator: str, rank: int, grad: Tensor, *rest: Any) -> Planned:
    return _backward(Pooling(operator, rank, (*grad.shape[-rank:],)), grad, *rest)


def _overrides() -> Iterator[Primitive]:
    passes: dict[str, tuple[Any, Any]] = {
        "max_pool": (_max, _max_backward),
        "avg_pool": (_average, _average_backward),
    }
    for name in ("adaptive_max_pool", "adaptive_avg_pool"):
        passes[name] = partial(_adaptive, name), partial(_adaptive_backward, name)
    for name, (forward, backward) in passes.items():
        for rank in (2, 3):
            forward_name, backward_name = stock_names(name, rank)
            yield Primitive(forward_name, name, partial(forward, rank))
            yield Primitive(backward_name, f"{name}_backward", partial(backward, rank))


OVERRIDES = tuple(_overrides())
