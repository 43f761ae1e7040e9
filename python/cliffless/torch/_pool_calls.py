"""Plans PyTorch's pooling, forward and backward, and runs it on its tensors."""

import enum
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cliffless._native import PoolPass, PoolPlan, PoolStrides
from cliffless.torch._calls import EXECUTOR, Call, CallCache
from cliffless.torch._dispatch import degenerate, require_float32, stock_kernel
from cliffless.torch._pool_layer import Layer, Pooling, PoolingFields


class Indices(enum.IntEnum):
    """What max pooling writes beside its output."""

    NONE = 0
    PRIVATE = 1  # For our backward pass alone, and so short wherever that is enough.
    FULL = 2


_threads = EXECUTOR.threads
_forward_calls: CallCache["Forward"] = CallCache()
_backward_calls: CallCache["Backward"] = CallCache()


def forward_call(x: Tensor, pooling: PoolingFields, indices: Indices) -> "Forward":
    key = x.shape, x.stride(), x.dtype, pooling, indices, _threads()
    call = _forward_calls.get(key)
    if call is None:
        require_float32(x)
        call = _forward_calls.keep(key, Forward(Layer(Pooling(*pooling), x), x, indices))
    return call


def backward_call(layer: Layer, grad: Tensor, indices: Tensor | None) -> "Backward":
    described = None if indices is None else (indices.shape, indices.stride(), indices.dtype)
    key = layer, grad.shape, grad.stride(), grad.dtype, described, _threads()
    call = _backward_calls.get(key)
    if call is None:
        call = _backward_calls.keep(key, Backward(layer, grad, indices))
    return call


def stock_names(operator: str, rank: int) -> tuple[str, str]:
    """The forward and backward operators that have kernels of their own in PyTorch."""
    spelling = {"max_pool": "{}_with_indices", "adaptive_avg_pool": "_{}"}.get(operator, "{}")
    name = spelling.format(f"{operator}{rank}d")
    return name, f"{name}_backward"


class _PoolCall(Call):
    def __init__(self, layer: Layer, pool_pass: PoolPass, strides: Any, is_short: bool) -> None:
        self.pooled = layer
        batched = PoolStrides(*map(layer.batched, strides))
        self._plan = PoolPlan(layer.problem, pool_pass, batched, is_short, EXECUTOR)

    def layer(self) -> str:
        return str(self.pooled)

    def plans(self) -> tuple[str, ...]:
        return (self._plan.describe(),)

    def flops(self) -> int:
        is_scatter = self.direction == "backward" and self.pooled.pooling.is_max
        return math.prod(self.pooled.output_shape) * (1 if is_scatter else self.pooled.taps())


class Forward(_PoolCall):
    direction = "forward"

    def __init__(self, layer: Layer, x: Tensor, indices: Indices) -> None:
        self.operator = layer.pooling.operator
        self.results = ("output", "indices") if indices else ("output",)
        self._shape, self._strides = layer.output_shape, layer.output_strides()
        self._is_short = indices is Indices.PRIVATE and layer.problem.allows_short_indices
        self._index_type = (torch.int16 if self._is_short else torch.int64) if indices else None
        strides = x.stride(), self._strides, self._strides if indices else ()
        super().__init__(layer, PoolPass.forward, strides, self._is_short)

    def run(self, operands: tuple[Tensor]) -> Tensor | tuple[Tensor, Tensor]:
        (x,) = operands
        output = x.new_empty_strided(self._shape, self._strides)
        if self._index_type is None:
            self._plan.forward(x.data_ptr(), output.data_ptr(), 0)
            return output
        indices = x.new_empty_strided(self._shape, self._strides, dtype=self._index_type)
        self._plan.forward(x.data_ptr(), output.data_ptr(), indices.data_ptr())
        return output, indices

    def run_stock(self, operands: tuple[Tensor]) -> Any:
        results: Any = self.prepare_stock(operands)()
        if self._index_type is not None:  # As real numbers, whose distance can be measured.
            return results[0], results[1].to(self._index_type).double()
        return results[0] if isinstance(results, tuple) else results

    def prepare_stock(self, operands: tuple[Tensor]) -> Callable[[], object]:
        x, pooling = operands[0].detach(), self.pooled.pooling
        if self.pooled.is_mean:
            return functools.partial(x.mean, tuple(range(-pooling.rank, 0)), keepdim=True)
        name, _ = stock_names(pooling.operator, pooling.rank)
        return functools.partial(stock_kernel(name), x, *pooling.stock_arguments())


class Backward(_PoolCall):
    direction = "backward"
    results = ("grad_input",)

    def __init__(self, layer: Layer, grad: Tensor, indices: Tensor | None) -> None:
        require_float32(grad)
        if any(t is not None and t.shape != layer.output_shape for t in (grad, indices)):
            raise degenerate()
        self.operator = f"{layer.pooling.operator}_backward"
        self._shape, self._strides = layer.input_shape, layer.grad_input_strides()
        strides = self._strides, grad.stride(), () if indices is None else indices.stride()
        is_short = indices is not None and indices.dtype is torch.int16
        super().__init__(layer, PoolPass.grad_input, strides, is_short)

    def run(self, operands: tuple[Tensor, Tensor | None]) -> Tensor:
        grad, indices = operands
        grad_input = grad.new_empty_strided(self._shape, self._strides)
        index_address = 0 if indices is None else indices.data_ptr()
        self._plan.grad_input(grad.data_ptr(), index_address, grad_input.data_ptr())
        return grad_input

    def run_stock(self, operands: tuple[Tensor, Tensor | None]) -> Any:
        return self.prepare_stock(operands)()

    def prepare_stock(self, operands: tuple[Tensor, Tensor | None]) -> Callable[[], object]:
        grad, indices = operands
        pooling = self.pooled.pooling
        if self.pooled.is_mean:
            return functools.partial(differentiable_backward, self.pooled, grad, None)
        arguments = [grad, grad.new_empty_strided(self._shape, self._strides)]
        if not pooling.is_adaptive:
            arguments += pooling.stock_arguments()
        if indices is not None:
            arguments.append(self.pooled.full_indices(indices))
        _, name = stock_names(pooling.operator, pooling.rank)
        return functools.partial(stock_kernel(name), *arguments)


def differentiable_backward(layer: Layer, grad: Tensor, indices: Tensor | None) -> Tensor:
    """The gradient of a mean or of max pooling, by operators that PyTorch can differentiate."""
    shape, rank = layer.input_shape, layer.pooling.rank
    positions = math.prod(shape[-rank:])
    if indices is None:
        return grad.expand(shape) / positions
    planes = grad.new_zeros((*shape[:-rank], positions))
    winners = layer.full_indices(indices).flatten(-rank)
    return planes.scatter_add(-1, winners, grad.reshape(winners.shape)).view(shape)
