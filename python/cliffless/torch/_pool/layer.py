"""Reads the arguments of PyTorch's pooling operators, and knows the layouts that they return."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from cliffless._conv_problem import Shape, dense_strides
from cliffless._declined import degenerate
from cliffless._native import PoolAxis, PoolKind, PoolProblem
from cliffless._torch_internals import looks_channels_last
from cliffless.torch._core.number_types import common_type


class Pooling(NamedTuple):
    """An operator's arguments, as given."""

    operator: str  # As in stats().
    rank: int
    size: Shape  # Of the kernel or, if adaptive, of the output.
    stride: Shape = ()
    padding: Shape = (0,)
    ceil_mode: bool = False
    dilation: Shape = (1,)
    count_include_pad: bool = True
    divisor_override: int | None = None

    @property
    def is_max(self) -> bool:
        return self.operator.endswith("max_pool")

    @property
    def is_adaptive(self) -> bool:
        return self.operator.startswith("adaptive")

    def stock_arguments(self) -> tuple[Any, ...]:
        """What follows the input in the operator's schema."""
        if self.is_adaptive:
            return (self.size,)
        window = self.size, self.stride, self.padding
        if self.is_max:
            return *window, self.dilation, self.ceil_mode
        return *window, self.ceil_mode, self.count_include_pad, self.divisor_override


class Layer:
    """A pooling on an input of one shape and layout. Declines whatever PyTorch would reject."""

    def __init__(self, pooling: Pooling, x: Tensor) -> None:
        self.pooling = pooling
        self.number_type = common_type(x)
        self.input_shape: Shape = tuple(x.shape)
        self._is_batched = x.dim() == pooling.rank + 2
        try:
            self.problem = _make_problem(pooling, self.input_shape)
            self.output_shape: Shape = self.problem.output_shape[0 if self._is_batched else 1 :]
        except (ValueError, TypeError) as error:  # A TypeError is an integer beyond 64 bits.
            raise degenerate(str(error)) from None
        is_permuted = looks_channels_last(x)
        if is_permuted and not self._is_batched and pooling.operator == "max_pool":
            raise degenerate()  # PyTorch rejects such a volume.
        self.is_channels_last = is_permuted and self._is_batched
        self._keeps_layout = pooling.rank == 2 or pooling.operator == "max_pool"

    def __str__(self) -> str:
        return f"{self.problem}{', channels-last' if self.is_channels_last else ''}"

    def output_strides(self) -> Shape:
        return dense_strides(self.output_shape, self.is_channels_last and self._keeps_layout)

    def grad_input_strides(self) -> Shape:
        return dense_strides(self.input_shape, self.is_channels_last and self._keeps_layout)

    def batched(self, strides: Shape) -> Shape:
        return strides if self._is_batched or not strides else (0, *strides)


def _per_axis(name: str, values: Sequence[int], rank: int) -> Sequence[int]:
    if len(values) not in (1, rank):
        raise ValueError(f"pool: {name} has {len(values)} values for {rank} spatial axes")
    return values if len(values) == rank else [values[0]] * rank


def _windows(pooling: Pooling) -> list[tuple[int, int, int, int]]:
    """Kernel, stride, dilation and pad, per axis."""
    kernel = _per_axis("kernel_size", pooling.size, pooling.rank)
    stride = _per_axis("stride", pooling.stride or kernel, pooling.rank)
    dilation = _per_axis("dilation", pooling.dilation, pooling.rank)
    padding = _per_axis("padding", pooling.padding, pooling.rank)
    return list(zip(kernel, stride, dilation, padding, strict=True))


def _make_problem(pooling: Pooling, shape: Shape) -> PoolProblem:
    rank = pooling.rank
    if len(shape) not in (rank + 1, rank + 2):
        raise ValueError(f"pool: the input has {len(shape)} axes, not {rank + 1} or {rank + 2}")
    batch, channels, *sizes = (1, *shape)[-rank - 2 :]
    if pooling.is_adaptive:
        if len(pooling.size) != rank or 0 in pooling.size:
            raise ValueError(f"pool: output_size is {pooling.size}, not {rank} positive sizes")
        axes = [PoolAxis(n, adaptive_output=m) for n, m in zip(sizes, pooling.size, strict=True)]
    else:
        windows = list(zip(sizes, _windows(pooling), strict=True))
        if not pooling.is_max and rank == 3 and any(n < window[0] for n, window in windows):
            raise ValueError("pool: PyTorch needs a volume to be as large as its kernel")
        axes = [PoolAxis(n, *window) for n, window in windows]
    if pooling.divisor_override == 0:
        raise ValueError("pool: divisor_override is 0")
    return PoolProblem(
        PoolKind.max if pooling.is_max else PoolKind.average,
        batch,
        channels,
        axes,
        pooling.ceil_mode,
        pooling.count_include_pad,
        pooling.divisor_override or 0,
    )
