"""Plans PyTorch's pooling, forward and backward, and runs it on its tensors."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cliffless._declined import degenerate
from cliffless._native import PoolPass, PoolPlan, PoolStrides
from cliffless.torch._core.calls import EXECUTOR, Call, Fresh
from cliffless.torch._core.registry import stock_kernel
from cliffless.torch._pool.layer import Layer


def stock_names(operator: str, rank: int) -> tuple[str, str]:
    """The forward and backward operators that have kernels of their own in PyTorch."""
    spelling = {"max_pool": "{}_with_indices", "adaptive_avg_pool": "_{}"}.get(operator, "{}")
    name = spelling.format(f"{operator}{rank}d")
    return name, f"{name}_backward"


class _PoolCall(Call):
    def __init__(self, layer: Layer, pool_pass: PoolPass, strides: Any) -> None:
        self._layer = layer
        batched = PoolStrides(*map(layer.batched, strides))
        self._plan = PoolPlan(layer.problem, pool_pass, batched, EXECUTOR, layer.number_type)
        self._pass = pool_pass

    def layer(self) -> str:
        return str(self._layer)

    def plans(self) -> tuple[str, ...]:
        return (self._plan.describe(),)

    def flops(self) -> int:
        return int(self._layer.problem.flops(self._pass))


class Forward(_PoolCall):
    direction = "forward"

    def __init__(self, layer: Layer, x: Tensor) -> None:
        self.operator = layer.pooling.operator
        is_max, shape, strides = layer.pooling.is_max, layer.output_shape, layer.output_strides()
        self.results = ("output", "indices") if is_max else ("output",)
        super().__init__(layer, PoolPass.forward, (x.stride(), strides, strides if is_max else ()))
        fresh: list[Fresh] = [(shape, strides, x.dtype), (shape, strides, torch.int64)]
        self.set_launch(fresh[: len(self.results)], (self._plan, (0, 1, 2 if is_max else None)))

    def run_stock(self, operands: tuple[Tensor]) -> Any:
        results: Any = self.prepare_stock(operands)()
        # Indices become real numbers, whose distance can be measured.
        return (results[0], results[1].double()) if self._layer.pooling.is_max else results

    def prepare_stock(self, operands: tuple[Tensor]) -> Callable[[], object]:
        x, pooling = operands[0].detach(), self._layer.pooling
        name, _ = stock_names(pooling.operator, pooling.rank)
        return functools.partial(stock_kernel(name), x, *pooling.stock_arguments())


class Backward(_PoolCall):
    direction = "backward"
    results = ("grad_input",)

    def __init__(self, layer: Layer, grad: Tensor, indices: Tensor | None) -> None:
        if any(t is not None and t.shape != layer.output_shape for t in (grad, indices)):
            raise degenerate()
        if indices is not None and indices.dtype is not torch.int64:
            raise degenerate()
        self.operator = f"{layer.pooling.operator}_backward"
        self._shape, self._strides = layer.input_shape, layer.grad_input_strides()
        strides = self._strides, grad.stride(), () if indices is None else indices.stride()
        super().__init__(layer, PoolPass.grad_input, strides)
        self.set_launch([(self._shape, self._strides, grad.dtype)], (self._plan, (2, 0, 1)))

    def run_stock(self, operands: tuple[Tensor, Tensor | None]) -> Any:
        return self.prepare_stock(operands)()

    def prepare_stock(self, operands: tuple[Tensor, Tensor | None]) -> Callable[[], object]:
        grad, indices = operands
        pooling = self._layer.pooling
        arguments = [grad, grad.new_empty_strided(self._shape, self._strides)]
        if not pooling.is_adaptive:
            arguments += pooling.stock_arguments()
        if indices is not None:
            arguments.append(indices)
        _, name = stock_names(pooling.operator, pooling.rank)
        return functools.partial(stock_kernel(name), *arguments)
