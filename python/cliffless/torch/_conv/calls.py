"""Plans PyTorch's convolutions, forward and backward, and runs them on its tensors."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cliffless._conv_problem import (
    ConvArguments,
    Padding,
    Shape,
    check_shape,
    dense_strides,
    make_problem,
)
from cliffless._declined import Declined, degenerate
from cliffless._native import ConvAlgorithm, ConvPass, ConvPlan, ConvProblem, ConvStrides
from cliffless._torch_internals import conv_chooses_channels_last, looks_channels_last
from cliffless.torch._core.calls import EXECUTOR, Call, Fresh, Operands, forget_plans
from cliffless.torch._core.number_types import (
    common_type,
    faster_in_stock,
    has_matrix_unit,
    type_label,
)
from cliffless.torch._core.registry import stock_kernel

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]

_FEWEST_MATRIX_CHANNELS = 16  # In a group. With fewer, most of a matrix unit idles.
# From these sizes on, PyTorch draws level with us in float64.
_FEWEST_FILTERS, _FEWEST_PATCH_FILTERS, _FEWEST_TERMS, _FEWEST_POINTWISE_WEIGHTS = 96, 32, 32, 256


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
    end_excess: Shape = ()

    def with_pads(self, pads: Sequence[tuple[int, int]]) -> "Geometry":
        """With these at the beginning and the end of each axis."""
        excess = tuple(end - begin for begin, end in pads)
        return self._replace(padding=tuple(map(min, pads)), end_excess=excess * any(excess))

    def pad_excess(self, tensor: Tensor) -> Tensor:
        """The copy that suits PyTorch's symmetric padding: of the input, or a transposed output."""
        return torch.constant_pad_nd(tensor, self._excess(1)) if self.end_excess else tensor

    def crop_excess(self, padded: Tensor) -> Tensor:
        return torch.constant_pad_nd(padded, self._excess(-1)) if self.end_excess else padded

    def _excess(self, sign: int) -> list[int]:
        return [sign * max(n, 0) for excess in self.end_excess[::-1] for n in (-excess, excess)]


_algorithm = ConvAlgorithm.auto


def current_algorithm() -> ConvAlgorithm:
    return _algorithm


def use_algorithm(algorithm: ConvAlgorithm) -> None:
    global _algorithm
    if algorithm is not _algorithm:
        _algorithm = algorithm
        forget_plans()


def onednn_stays_as_it_is() -> Callable[[], bool]:
    """An assumption. The layouts that PyTorch gives its results depend on this setting."""
    was_enabled = torch.backends.mkldnn.enabled
    return lambda: torch.backends.mkldnn.enabled == was_enabled


class _ConvCall(Call):
    def __init__(
        self,
        tensors: tuple[Tensor, Tensor, Tensor | None, Tensor | None],
        geometry: Geometry,
        channels_last: bool | None,
    ) -> None:
        """The results have PyTorch's strides, unless `channels_last` says which to give them."""
        x, weight, bias, grad = tensors
        self._type, self._dtype = common_type(x, grad, weight, bias, has_float64=True), x.dtype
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
        if x.dtype is torch.float64 and _is_one_large_product(problem.weight_shape, geometry):
            raise Declined("a plain matrix product in float64")
        if channels_last is None and (_may_be_channels_last(x) or _may_be_channels_last(weight)):
            self.assumption = onednn_stays_as_it_is()
            channels_last = pytorch_chooses_channels_last(x, weight, geometry)
        self._channels_last = bool(channels_last)

    @property
    def geometry(self) -> Geometry:
        return self._geometry

    def layer(self) -> str:
        return ", ".join(
            [str(self._problem), *["channels-last"] * self._channels_last, *type_label(self._dtype)]
        )

    def flops(self) -> int:
        return int(self._problem.nominal_flops())

    def _fresh(self, shape: Shape) -> Fresh:
        return shape, dense_strides(shape, self._channels_last), self._dtype

    def _plan(self, conv_pass: ConvPass, *strides: Shape, bias_stride: int = 1) -> ConvPlan:
        layouts = ConvStrides(*strides)
        try:
            plan = ConvPlan(
                self._problem, conv_pass, layouts, bias_stride, EXECUTOR, _algorithm, self._type
            )
        except ValueError as error:
            raise RuntimeError(str(error)) from None
        if conv_pass is not ConvPass.grad_bias and has_matrix_unit(self._dtype):
            first, second, *_ = self._problem.weight_shape
            if min(first // self._geometry.groups, second) >= _FEWEST_MATRIX_CHANNELS:
                raise faster_in_stock(self._dtype)
        return plan


class Forward(_ConvCall):
    operator = "convolution"
    direction = "forward"
    results = ("output",)

    def __init__(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        geometry: Geometry,
        channels_last: bool | None = None,
    ) -> None:
        super().__init__((x, weight, bias, None), geometry, channels_last)
        output = self._fresh(self._problem.output_shape)
        strides = x.stride(), weight.stride(), output[1]
        bias_stride = 1 if bias is None else bias.stride(0)
        self._forward = self._plan(ConvPass.forward, *strides, bias_stride=bias_stride)
        self.set_launch([output], (self._forward, range(4)))

    def plans(self) -> tuple[str, ...]:
        return (self._forward.describe(),)

    def run_stock(self, operands: tuple[Tensor, Tensor, Tensor | None]) -> Tensor:
        x, weight, bias = operands
        cudnn_flags = (False, False, False, False)
        geometry = self._geometry
        if not geometry.transposed:
            x = geometry.pad_excess(x)
        output: Tensor = stock_kernel("_convolution")(x, weight, bias, *geometry[:-1], *cudnn_flags)
        return geometry.crop_excess(output) if geometry.transposed else output


class Backward(_ConvCall):
    operator = "convolution_backward"
    direction = "backward"
    results = ("grad_input", "grad_weight", "grad_bias")

    def __init__(
        self,
        grad: Tensor,
        x: Tensor,
        weight: Tensor,
        geometry: Geometry,
        wanted: Sequence[bool],
        channels_last: bool | None = None,
    ) -> None:
        """Each result is None unless wanted."""
        super().__init__((x, weight, None, grad), geometry, channels_last)
        self._wanted = list(wanted)
        grad_input = self._fresh(self._problem.input_shape)
        grad_weight = self._fresh(self._problem.weight_shape)
        # The weight's own layout is what PyTorch gives an empty batch, and spares autograd a copy.
        if x.numel() == 0 or channels_last is not None:
            grad_weight = grad_weight[0], torch.empty_like(weight).stride(), x.dtype
        grad_bias = self._problem.output_shape[1:2], (1,), x.dtype
        # With the strides of the input and the weight, and the slots of a plan's four tensors.
        passes = (
            (ConvPass.grad_input, grad_input[1], weight.stride(), (3, 2, None, 0)),
            (ConvPass.grad_weight, x.stride(), grad_weight[1], (1, 4, None, 0)),
            (ConvPass.grad_bias, x.stride(), weight.stride(), (None, None, 5, 0)),
        )
        self._steps = {
            conv_pass.name: (self._plan(conv_pass, on_input, on_weight, grad.stride()), slots)
            for conv_pass, on_input, on_weight, slots in itertools.compress(passes, wanted)
        }
        fresh = zip((grad_input, grad_weight, grad_bias), wanted, strict=True)
        self.set_launch([each if wants else None for each, wants in fresh], *self._steps.values())

    def plans(self) -> tuple[str, ...]:
        return tuple(f"{name}: {plan.describe()}" for name, (plan, _) in self._steps.items())

    def flops(self) -> int:
        return super().flops() * sum(self._wanted[:2])

    def bytes_moved(self, operands: Operands, results: Gradients) -> int:
        grad, x, weight = operands
        wants_input, wants_weight, _ = self._wanted
        read = grad, x if wants_weight else None, weight if wants_input else None
        return super().bytes_moved(read, results)

    def run_stock(self, operands: tuple[Tensor, Tensor, Tensor]) -> Gradients:
        kernel = stock_kernel("convolution_backward")
        return backward_by(kernel, operands, self._geometry, self._wanted)


def backward_by(
    operator: Callable[..., Gradients],
    operands: tuple[Tensor, Tensor, Tensor],
    geometry: Geometry,
    wanted: Sequence[bool],
) -> Gradients:
    """As Backward, by some form of aten::convolution_backward."""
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


def _is_one_large_product(weight: Shape, geometry: Geometry) -> bool:
    """PyTorch unfolds the input and calls BLAS, which is at its peak if unfolding costs little."""
    rows, channels, *kernel = weight
    rows, terms = rows // geometry.groups, channels * math.prod(kernel)
    if geometry.groups == max(*kernel, *geometry.stride) == 1:
        return rows * terms >= _FEWEST_POINTWISE_WEIGHTS
    is_patch = max(kernel) <= max(geometry.stride)
    return (
        rows >= (_FEWEST_PATCH_FILTERS if is_patch else _FEWEST_FILTERS) and terms >= _FEWEST_TERMS
    )


def _may_be_channels_last(tensor: Tensor) -> bool:
    return looks_channels_last(tensor.unsqueeze(2) if tensor.dim() == 3 else tensor)


def pytorch_chooses_channels_last(x: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    if x.dim() == 3 and (geometry.end_excess or not x.is_contiguous()):
        x = x.new_empty(x.shape)  # PyTorch would first make a contiguous copy.
    if geometry.end_excess:
        padding = tuple(map(sum, zip(geometry.padding, geometry.end_excess, strict=True)))
        geometry = geometry._replace(padding=padding)
    return conv_chooses_channels_last(x, weight, geometry[:-1])
