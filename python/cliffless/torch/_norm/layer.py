"""Layer norm. PyTorch first copies an input that is not contiguous, in both passes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cliffless._conv_problem import Shape, spell
from cliffless._declined import Declined, degenerate
from cliffless._native import LayerNormLayout, Plan, layer_norm_plan
from cliffless.torch._core.calls import EXECUTOR, Fresh
from cliffless.torch._core.layouts import contiguous_strides
from cliffless.torch._core.number_types import NUMBER_TYPES, common_type, vector_dtype
from cliffless.torch._core.overrides import Planned, Primitive
from cliffless.torch._core.registry import stock_kernel
from cliffless.torch._core.single import Description, SingleCall
from cliffless.torch._norm.calls import Vector

_FLOPS_PER_VALUE = 8  # Forward. Backward takes about twice as many.


class _Layer:
    def __init__(self, x: Tensor, normalized: Sequence[int], *vectors: Vector) -> None:
        self._type, self.vector_dtype = common_type(x), vector_dtype(x, *vectors)
        self.shape, self.row = tuple(x.shape), tuple(normalized)
        self._outer = x.dim() - len(self.row)
        if not self.row or 0 in self.row or self.shape[-len(self.row) :] != self.row:
            raise degenerate()
        if any(vector is not None and vector.shape != self.row for vector in vectors):
            raise degenerate()
        if not all(vector is None or vector.is_contiguous() for vector in vectors):
            raise Declined("a weight or bias with gaps")
        self.statistics = *self.shape[: self._outer], *[1] * len(self.row)
        self.name = f"layer_norm {spell(self.shape)} over {spell(self.row)}"
        self.flops = _FLOPS_PER_VALUE * x.numel()

    def plan(self, strides: Sequence[Shape], epsilon: float = 0.0) -> Plan:
        """Takes the strides of the input, the output and, going back, the input's gradient."""
        shape = *self.shape[: self._outer], math.prod(self.row)
        x, output, grad_input = [*map(self._with_one_row_axis, strides), ()][:3]
        layout = LayerNormLayout(
            shape, x, output, grad_input, self._type, NUMBER_TYPES[self.vector_dtype]
        )
        try:
            return layer_norm_plan(EXECUTOR, layout, epsilon, self.name)
        except ValueError:
            raise Declined("more than five axes, with gaps") from None

    def _with_one_row_axis(self, strides: Shape) -> Shape:
        axes = zip(self.row, strides[self._outer :], contiguous_strides(self.row), strict=True)
        steps = {divmod(step, dense) for size, step, dense in axes if size > 1} or {(1, 0)}
        step, rest = steps.pop()
        if steps or rest:
            raise Declined("normalised axes with gaps between them")
        return *strides[: self._outer], step


def _fresh(shape: Shape, dtype: torch.dtype) -> Fresh:
    return shape, contiguous_strides(shape), dtype


def _forward(
    x: Tensor, normalized: list[int], weight: Vector, bias: Vector, epsilon: float
) -> Planned:
    layer = _Layer(x, normalized, weight, bias)

    def stock(x: Tensor, weight: Vector, bias: Vector) -> Any:
        return stock_kernel("native_layer_norm")(x, normalized, weight, bias, epsilon)

    output, statistics = _fresh(layer.shape, x.dtype), _fresh(layer.statistics, layer.vector_dtype)
    call = SingleCall(
        Description("layer_norm", layer.name, layer.flops, stock),
        layer.plan([x.stride(), output[1]], epsilon),
        {"output": output, "mean": statistics, "inverse_deviation": statistics},
        range(6),
    )
    return Planned(call, (0, 2, 3))


def _backward(
    grad: Tensor,
    x: Tensor,
    normalized: list[int],
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Vector,
    bias: Vector,
    wanted: list[bool],
) -> Planned:
    common_type(x, grad)
    layer = _Layer(x, normalized, weight, bias)
    if {mean.dtype, inverse_deviation.dtype} != {layer.vector_dtype}:
        raise Declined("tensors of several types")
    rows = math.prod(layer.statistics)
    if grad.shape != x.shape or any(t.numel() != rows for t in (mean, inverse_deviation)):
        raise degenerate()
    if (wanted[1] and weight is None) or (wanted[2] and bias is None):
        raise degenerate()
    if not (mean.is_contiguous() and inverse_deviation.is_contiguous()):
        raise degenerate()

    def stock(grad: Tensor, x: Tensor, *rest: Vector) -> Any:
        return stock_kernel("native_layer_norm_backward")(grad, x, normalized, *rest, wanted)

    names = "grad_input", "grad_weight", "grad_bias"
    row = _fresh(layer.row, layer.vector_dtype)
    results = zip(names, (_fresh(layer.shape, x.dtype), row, row), wanted, strict=True)
    call = SingleCall(
        Description("layer_norm_backward", layer.name, 2 * layer.flops, stock),
        layer.plan([x.stride(), grad.stride(), contiguous_strides(layer.shape)]),
        {name: fresh if wants else None for name, fresh, wants in results},
        (0, 1, 2, 3, 4, 6, 7, 8),
    )
    return Planned(call, (0, 1, 3, 4, 5, 6))


OVERRIDES = (
    Primitive("native_layer_norm", "layer_norm", _forward),
    Primitive("native_layer_norm_backward", "layer_norm_backward", _backward),
)
