"""Plans PyTorch's pooling, forward and backward, and runs it on its tensors."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cliffless._native import PoolPass, PoolPlan, PoolStrides
from cliffless.torch._core.calls import EXECUTOR, Call, CallCache
from cliffless.torch._core.dispatch import degenerate, require_float32
from cliffless.torch._core.internals import empty
from cliffless.torch._core.registry import stock_kernel
from cliffless.torch._pool.layer import Layer, Pooling, PoolingFields

_threads = EXECUTOR.threads
_forward_calls: CallCache["Forward"] = CallCache()
_backward_calls: CallCache["Backward"] = CallCache()


def forward_call(x: Tensor, pooling: PoolingFields, has_indices: bool) -> "Forward":
    key = x.shape, x.stride(), x.dtype, pooling, has_indices, _threads()
    call = _forward_calls.get(key)
    if call is None:
        require_float32(x)
        call = _forward_calls.keep(key, Forward(Layer(Pooling(*pooling), x), x, has_indices))
    return call


def backward_call(layer: Layer, grad: Tensor, indices: Tensor | None) -> "Backward":
    described = None if indices is None else (indices.shape, indices.stride())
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
    def __init__(self, layer: Layer, pool_pass: PoolPass, strides: Any) -> None:
        self.pooled = layer
        batched = PoolStrides(*map(layer.batched, strides))
        self._plan = PoolPlan(layer.problem, pool_pass, batched, False, EXECUTOR)

    def layer(self) -> str:
        return str(self.pooled)

    def plans(self) -> tuple[str, ...]:
        return (self._plan.describe(),)

    def flops(self) -> int:
        is_scatter = self.direction == "backward" and self.pooled.pooling.is_max
        return math.prod(self.pooled.output_shape) * (1 if is_scatter else self.pooled.taps())


class Forward(_PoolCall):
    direction = "forward"

    def __init__(self, layer: Layer, x: Tensor, has_indices: bool) -> None:
        self.operator = layer.pooling.operator
        self.results = ("output", "indices") if has_indices else ("output",)
        self._shape, self._strides = layer.output_shape, layer.output_strides()
        self._has_indices = has_indices
        strides = x.stride(), self._strides, self._strides if has_indices else ()
        super().__init__(layer, PoolPass.forward, strides)

    def run(self, operands: tuple[Tensor]) -> Tensor | tuple[Tensor, Tensor]:
        (x,) = operands
        output = empty(self._shape, self._strides, torch.float32)
        if not self._has_indices:
            self._plan.forward(x.data_ptr(), output.data_ptr(), 0)
            return output
        indices = empty(self._shape, self._strides, torch.int64)
        self._plan.forward(x.data_ptr(), output.data_ptr(), indices.data_ptr())
        return output, indices

    def run_stock(self, operands: tuple[Tensor]) -> Any:
        results: Any = self.prepare_stock(operands)()
        if self._has_indices:  # As real numbers, whose distance can be measured.
            return results[0], results[1].double()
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
        super().__init__(layer, PoolPass.grad_input, strides)

    def run(self, operands: tuple[Tensor, Tensor | None]) -> Tensor:
        grad, indices = operands
        grad_input = empty(self._shape, self._strides, torch.float32)
        index_address = 0 if indices is None else indices.data_ptr()
        self._plan.grad_input(grad.data_ptr(), index_address, grad_input.data_ptr())
        return grad_input

    def run_stock(self, operands: tuple[Tensor, Tensor | None]) -> Any:
        return self.prepare_stock(operands)()

    def prepare_stock(self, operands: tuple[Tensor, Tensor | None]) -> Callable[[], object]:
        grad, indices = operands
        pooling = self.pooled.pooling
        if self.pooled.is_mean:
            return functools.partial(mean_backward, self.pooled, grad)
        arguments = [grad, grad.new_empty_strided(self._shape, self._strides)]
        if not pooling.is_adaptive:
            arguments += pooling.stock_arguments()
        if indices is not None:
            arguments.append(indices)
        _, name = stock_names(pooling.operator, pooling.rank)
        return functools.partial(stock_kernel(name), *arguments)


def mean_backward(layer: Layer, grad: Tensor) -> Tensor:
    """The gradient of global average pooling, by PyTorch's own operators."""
    shape = layer.input_shape
    if layer.is_channels_last:
        grad = grad.contiguous()
    return grad.expand(shape) / math.prod(shape[-layer.pooling.rank :])
