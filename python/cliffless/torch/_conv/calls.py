"""Plans PyTorch's convolutions, forward and backward, and runs them on its tensors."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, float32

from cliffless._conv_problem import (
    ConvArguments,
    Padding,
    Shape,
    check_shape,
    dense_strides,
    make_problem,
)
from cliffless._native import ConvAlgorithm, ConvPass, ConvPlan, ConvProblem, ConvStrides
from cliffless.torch._core.calls import EXECUTOR, Call, CallCache, Operands, execute
from cliffless.torch._core.dispatch import degenerate, require_float32
from cliffless.torch._core.internals import conv_memory_format, empty, is_onednn_enabled
from cliffless.torch._core.registry import stock_kernel

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]

# The fields of Geometry. The hot path passes a bare tuple, which is quicker to make.
GeometryFields = tuple[Shape, Shape, Shape, bool, Shape, int, Shape]


class Geometry(NamedTuple):
    """The arguments of aten::convolution, in its order, and then what it cannot express."""

    stride: Shape
    padding: Shape
    dilation: Shape
    transposed: bool
    output_padding: Shape
    groups: int
    # Per axis, how much more the end is padded, or if negative, the beginning; empty for none.
    # A transposed convolution's padding crops its output.
    end_excess: Shape

    def pad_excess(self, tensor: Tensor) -> Tensor:
        """The copy that suits PyTorch's symmetric padding: of the input, or a transposed output."""
        return torch.constant_pad_nd(tensor, self._excess(1)) if self.end_excess else tensor

    def crop_excess(self, padded: Tensor) -> Tensor:
        return torch.constant_pad_nd(padded, self._excess(-1)) if self.end_excess else padded

    def _excess(self, sign: int) -> list[int]:
        return [sign * max(n, 0) for excess in self.end_excess[::-1] for n in (-excess, excess)]


algorithm = "auto"  # Set by the switch. A name in ConvAlgorithm, whose members are slow to hash.
_threads = EXECUTOR.threads

_forward_calls: CallCache["_Forward"] = CallCache()
_backward_calls: CallCache["_Backward"] = CallCache()


def forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    geometry: GeometryFields,
    channels_last: bool | None = None,
) -> Tensor:
    """The output has PyTorch's strides, unless `channels_last` says which to give it."""
    require_float32(x, weight, bias)
    key = (
        algorithm, x.shape, x.stride(), weight.shape, weight.stride(),
        None if bias is None else (bias.shape, bias.stride()),
        geometry, channels_last, _threads(), is_onednn_enabled(),
    )  # fmt: skip
    call = _forward_calls.get(key)
    if call is None:
        call = _Forward((x, weight, bias), Geometry(*geometry), channels_last, key[0])
        _forward_calls.keep(key, call)
    output: Tensor = execute(call, (x, weight, bias))
    return output


def backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    geometry: GeometryFields,
    wanted: Sequence[bool],
    channels_last: bool | None = None,
) -> Gradients:
    """The gradients of the input, the weight and the bias: each None unless wanted."""
    require_float32(grad, x, weight)
    key = (
        algorithm, grad.shape, grad.stride(), x.shape, x.stride(), weight.shape, weight.stride(),
        geometry, channels_last, _threads(), is_onednn_enabled(), *wanted,
    )  # fmt: skip
    call = _backward_calls.get(key)
    if call is None:
        call = _Backward((grad, x, weight), Geometry(*geometry), wanted, channels_last, key[0])
        _backward_calls.keep(key, call)
    gradients: Gradients = execute(call, (grad, x, weight))
    return gradients


class _ConvCall(Call):
    def __init__(
        self,
        tensors: tuple[Tensor, Tensor, Tensor | None, Tensor | None],
        geometry: Geometry,
        channels_last: bool | None,
        algorithm: str,
    ) -> None:
        x, weight, bias, grad = tensors
        try:
            problem = _make_problem(x, weight, geometry)
            if bias is not None:
                check_shape(problem, "bias", bias.shape, problem.output_shape[1:2])
            if grad is not None:
                check_shape(problem, "grad_output", grad.shape, problem.output_shape)
        except ValueError as error:
            raise degenerate(str(error)) from None
        self._problem = problem
        self._geometry = geometry
        self._algorithm = ConvAlgorithm[algorithm]
        if channels_last is None:
            channels_last = _pytorch_chooses_channels_last(x, weight, geometry)
        self._channels_last = channels_last

    @property
    def geometry(self) -> Geometry:
        return self._geometry

    def layer(self) -> str:
        return f"{self._problem}{', channels-last' if self._channels_last else ''}"

    def flops(self) -> int:
        problem = self._problem
        batch, _, *pixels = (
            problem.input_shape if self._geometry.transposed else problem.output_shape
        )
        return 2 * batch * math.prod(pixels) * math.prod(problem.weight_shape)

    def _fresh(self, shape: Shape) -> tuple[Shape, Shape]:
        return shape, dense_strides(shape, self._channels_last)

    def _plan(self, conv_pass: ConvPass, *strides: Shape, bias_stride: int = 1) -> ConvPlan:
        layouts = ConvStrides(*strides)
        try:
            return ConvPlan(
                self._problem, conv_pass, layouts, bias_stride, EXECUTOR, self._algorithm
            )
        except ValueError as error:
            raise RuntimeError(str(error)) from None


class _Forward(_ConvCall):
    operator = "convolution"
    direction = "forward"
    results = ("output",)

    def __init__(
        self,
        operands: tuple[Tensor, Tensor, Tensor | None],
        geometry: Geometry,
        channels_last: bool | None,
        algorithm: str,
    ) -> None:
        x, weight, bias = operands
        super().__init__((x, weight, bias, None), geometry, channels_last, algorithm)
        self._shape, self._strides = self._fresh(self._problem.output_shape)
        strides = x.stride(), weight.stride(), self._strides
        bias_stride = 1 if bias is None else bias.stride(0)
        self._forward = self._plan(ConvPass.forward, *strides, bias_stride=bias_stride)

    def plans(self) -> tuple[str, ...]:
        return (self._forward.describe(),)

    def run(self, operands: tuple[Tensor, Tensor, Tensor | None]) -> Tensor:
        x, weight, bias = operands
        output = empty(self._shape, self._strides, float32)
        bias_address = 0 if bias is None else bias.data_ptr()
        self._forward.forward(x.data_ptr(), weight.data_ptr(), bias_address, output.data_ptr())
        return output

    def run_stock(self, operands: tuple[Tensor, Tensor, Tensor | None]) -> Tensor:
        x, weight, bias = operands
        cudnn_flags = (False, False, False, False)
        geometry = self._geometry
        if not geometry.transposed:
            x = geometry.pad_excess(x)
        output: Tensor = stock_kernel("_convolution")(x, weight, bias, *geometry[:-1], *cudnn_flags)
        return geometry.crop_excess(output) if geometry.transposed else output


class _Backward(_ConvCall):
    operator = "convolution_backward"
    direction = "backward"
    results = ("grad_input", "grad_weight", "grad_bias")

    def __init__(
        self,
        operands: tuple[Tensor, Tensor, Tensor],
        geometry: Geometry,
        wanted: Sequence[bool],
        channels_last: bool | None,
        algorithm: str,
    ) -> None:
        grad, x, weight = operands
        super().__init__((x, weight, None, grad), geometry, channels_last, algorithm)
        self._wanted = list(wanted)
        self._input = self._fresh(self._problem.input_shape)
        self._weight = self._fresh(self._problem.weight_shape)
        # The weight's own layout is what PyTorch gives an empty batch, and spares autograd a copy.
        if x.numel() == 0 or channels_last is not None:
            self._weight = self._weight[0], torch.empty_like(weight).stride()
        self._bias_shape = self._problem.output_shape[1:2]
        passes = (
            (ConvPass.grad_input, self._input[1], weight.stride()),
            (ConvPass.grad_weight, x.stride(), self._weight[1]),
            (ConvPass.grad_bias, x.stride(), weight.stride()),
        )
        self._plans = [
            self._plan(*arguments, grad.stride()) if is_wanted else None
            for arguments, is_wanted in zip(passes, wanted, strict=True)
        ]

    def plans(self) -> tuple[str, ...]:
        named = zip(self.results, self._plans, strict=True)
        return tuple(f"{name}: {plan.describe()}" for name, plan in named if plan is not None)

    def flops(self) -> int:
        return super().flops() * sum(self._wanted[:2])

    def bytes_moved(self, operands: Operands, results: Gradients) -> int:
        grad, x, weight = operands
        wants_input, wants_weight, _ = self._wanted
        read = grad, x if wants_weight else None, weight if wants_input else None
        return super().bytes_moved(read, results)

    def run(self, operands: tuple[Tensor, Tensor, Tensor]) -> Gradients:
        grad, x, weight = operands
        input_plan, weight_plan, bias_plan = self._plans
        grad_input = grad_weight = grad_bias = None
        grad_address = grad.data_ptr()
        if input_plan is not None:
            grad_input = empty(*self._input, float32)
            input_plan.grad_input(grad_address, weight.data_ptr(), grad_input.data_ptr())
        if weight_plan is not None:
            grad_weight = empty(*self._weight, float32)
            weight_plan.grad_weight(x.data_ptr(), grad_address, grad_weight.data_ptr())
        if bias_plan is not None:
            grad_bias = empty(self._bias_shape, (1,), float32)
            bias_plan.grad_bias(grad_address, grad_bias.data_ptr())
        return grad_input, grad_weight, grad_bias

    def run_stock(self, operands: tuple[Tensor, Tensor, Tensor]) -> Gradients:
        kernel = stock_kernel("convolution_backward")
        return backward_by(kernel, operands, self._geometry, self._wanted)


def backward_by(
    operator: Callable[..., Gradients],
    operands: tuple[Tensor, Tensor, Tensor],
    geometry: Geometry,
    wanted: Sequence[bool],
) -> Gradients:
    """As `backward`, by some form of aten::convolution_backward."""
    grad, x, weight = operands
    if geometry.transposed:
        grad = geometry.pad_excess(grad)
    else:
        x = geometry.pad_excess(x)
    grad_input, grad_weight, grad_bias = operator(
        grad, x, weight, grad.shape[1:2], *geometry[:-1], wanted
    )
    if grad_input is not None and not geometry.transposed:
        grad_input = geometry.crop_excess(grad_input)
    return grad_input, grad_weight, grad_bias


def _make_problem(x: Tensor, weight: Tensor, geometry: Geometry) -> ConvProblem:
    stride, pads, dilation, transposed, output_padding, groups, end_excess = geometry
    padding: Padding = pads
    if end_excess:
        padding = [
            (pad + max(-excess, 0), pad + max(excess, 0))
            for pad, excess in zip(pads, end_excess, strict=True)
        ]
    if not transposed:  # Ignored by PyTorch, whose double backward leaves it set.
        output_padding = tuple(min(extra, 0) for extra in output_padding)
    arguments = ConvArguments(stride, padding, dilation, groups, transposed, output_padding)
    return make_problem(tuple(x.shape), tuple(weight.shape), arguments)


def _pytorch_chooses_channels_last(x: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    if x.dim() == 3 and (geometry.end_excess or not x.is_contiguous()):
        x = x.new_empty(x.shape)  # PyTorch would first make a contiguous copy.
    if geometry.end_excess:
        padding = tuple(map(sum, zip(geometry.padding, geometry.end_excess, strict=True)))
        geometry = geometry._replace(padding=padding)
    return conv_memory_format(x, weight, geometry[:-1]) != torch.contiguous_format
