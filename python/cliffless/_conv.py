"""Convolution and its gradients on any floating-point CPU array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cliffless._arrays import SupportsDLPack, View, allocate, borrow
from cliffless._conv_problem import (
    ConvArguments,
    Padding,
    PerAxis,
    as_shape,
    check_shape,
    make_problem,
)
from cliffless._native import ConvPass, ConvPlan, ConvStrides

if TYPE_CHECKING:
    from cliffless._arrays import FloatArray


def conv(
    x: SupportsDLPack,
    weight: SupportsDLPack,
    bias: SupportsDLPack | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> FloatArray:
    """Convolves `x` with `weight` in 1, 2 or 3 dimensions, as PyTorch's convolutions do.

    `x` is (batch, in_channels, *size), `weight` is (out_channels, in_channels / groups, *kernel)
    and `bias` is (out_channels,). They may have any strides, and are not copied. They share
    one type. The result is a new NumPy array of that type, channels-last if `x` is.

    `padding` is an integer, one integer or one (begin, end) pair per axis, or a name: "valid" pads
    nothing, "same" gives ceil(size / stride) outputs with any odd element of padding at the end,
    and "causal" gives as many with all the padding at the beginning.
    """
    return _forward(x, weight, bias, ConvArguments(stride, padding, dilation, groups))


def conv_transpose(
    x: SupportsDLPack,
    weight: SupportsDLPack,
    bias: SupportsDLPack | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> FloatArray:
    """The transposed convolution, with `weight` (in_channels, out_channels / groups, *kernel).

    `padding` crops the output and `output_padding` extends its end. "same" crops both ends and
    "causal" the end alone, to size × stride elements. The rest is as in `conv`.
    """
    arguments = ConvArguments(
        stride, padding, dilation, groups, transposed=True, output_padding=output_padding
    )
    return _forward(x, weight, bias, arguments)


def conv_grad_input(
    grad_output: SupportsDLPack,
    weight: SupportsDLPack,
    input_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> FloatArray:
    """The gradient of `conv` with respect to `x`, channels-last if `grad_output` is."""
    grad = borrow("grad_output", grad_output)
    taps = borrow("weight", weight, like=grad)
    arguments = ConvArguments(stride, padding, dilation, groups)
    problem = make_problem(as_shape("input_shape", input_shape), taps.shape, arguments)
    check_shape(problem, "grad_output", grad.shape, problem.output_shape)
    result = allocate(problem.input_shape, grad)
    plan = ConvPlan(
        problem, ConvPass.grad_input, _strides(result, taps, grad), number_type=grad.number_type
    )
    plan.run((result.address, taps.address, 0, grad.address))
    return result.array


def conv_grad_weight(
    x: SupportsDLPack,
    grad_output: SupportsDLPack,
    weight_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> FloatArray:
    """The gradient of `conv` with respect to `weight`, channels-last if `x` is."""
    source = borrow("x", x)
    grad = borrow("grad_output", grad_output, like=source)
    arguments = ConvArguments(stride, padding, dilation, groups)
    problem = make_problem(source.shape, as_shape("weight_shape", weight_shape), arguments)
    check_shape(problem, "grad_output", grad.shape, problem.output_shape)
    result = allocate(problem.weight_shape, source)
    plan = ConvPlan(
        problem,
        ConvPass.grad_weight,
        _strides(source, result, grad),
        number_type=source.number_type,
    )
    plan.run((source.address, result.address, 0, grad.address))
    return result.array


def _forward(
    x: SupportsDLPack, weight: SupportsDLPack, bias: SupportsDLPack | None, arguments: ConvArguments
) -> FloatArray:
    source = borrow("x", x)
    taps = borrow("weight", weight, like=source)
    problem = make_problem(source.shape, taps.shape, arguments)
    bias_address, bias_stride = 0, 1
    if bias is not None:
        offsets = borrow("bias", bias, like=source)
        check_shape(problem, "bias", offsets.shape, problem.output_shape[1:2])
        bias_address, bias_stride = offsets.address, offsets.strides[0]
    result = allocate(problem.output_shape, source)
    plan = ConvPlan(
        problem,
        ConvPass.forward,
        _strides(source, taps, result),
        bias_stride,
        number_type=source.number_type,
    )
    plan.run((source.address, taps.address, bias_address, result.address))
    return result.array


def _strides(x: View, weight: View, output: View) -> ConvStrides:
    return ConvStrides(x.strides, weight.strides, output.strides)
