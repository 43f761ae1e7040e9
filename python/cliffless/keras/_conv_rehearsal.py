"""Learns how Keras would store a convolution's output, and which operands it would copy.

Dropout draws in memory order, and only a tensor that autograd has not saved may be written to, so
programs depend on both. Both change with the release and the shapes. So Keras's own code runs on
blank tensors, once for each shape, with the products left out.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cliffless._conv_problem import Shape, dense_strides
from cliffless._torch_internals import current_function_mode
from cliffless.torch._conv.calls import Geometry, pytorch_chooses_channels_last

PerAxis = int | Shape

_CONVOLUTIONS = torch.conv1d, torch.conv2d, torch.conv3d
_TRANSPOSED = torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d


class Options(NamedTuple):
    """As Keras gives them."""

    data_format: str
    strides: PerAxis = 1
    padding: str = "valid"
    dilation: PerAxis = 1
    transposed: bool = False
    output_padding: PerAxis | None = None


class Habits(NamedTuple):
    shape: Shape  # Of the output, in Keras's axes.
    strides: Shape
    saves_input: bool  # The caller's own tensor, and not a copy.
    saves_kernel: bool


def per_axis(value: PerAxis, rank: int) -> Shape:
    return (value,) * rank if isinstance(value, int) else tuple(value)


def is_rehearsing() -> bool:
    return isinstance(current_function_mode(), _WithoutProducts)


def rehearse(x: Tensor, kernel: Tensor, has_bias: bool, options: Options) -> Habits:
    """Raises what Keras would."""
    blanks = [tensor.new_empty_strided(tensor.shape, tensor.stride()) for tensor in (x, kernel)]
    with _WithoutProducts(x.requires_grad, kernel.requires_grad) as mode:
        output = _call_keras(blanks[0], blanks[1], options)
    if has_bias:
        axis = -1 if options.data_format == "channels_last" else 1
        shape = [1] * output.dim()
        shape[axis] = output.shape[axis]
        output = output + output.new_empty(shape)
    saved = {tensor.untyped_storage().data_ptr() for tensor in mode.saved}
    saves_input, saves_kernel = (blank.untyped_storage().data_ptr() in saved for blank in blanks)
    return Habits(output.shape, output.stride(), saves_input, saves_kernel)


def _call_keras(x: Tensor, kernel: Tensor, options: Options) -> Any:
    data_format, strides, padding, dilation, transposed, extension = options
    if transposed:
        return keras.ops.conv_transpose(
            x, kernel, strides, padding, extension, data_format, dilation
        )
    if padding == "causal":
        pads = [(0, 0)] * 3
        reach = (len(kernel) - 1) * per_axis(dilation, 1)[0]
        pads[1 if data_format == "channels_last" else 2] = reach, 0
        x, padding = keras.ops.pad(x, pads), "valid"
    return keras.ops.conv(x, kernel, strides, padding, data_format, dilation)


class _WithoutProducts(TorchFunctionMode):
    """Answers a product with a blank tensor, and notes what autograd would have saved for it."""

    def __init__(self, input_learns: bool, kernel_learns: bool) -> None:
        super().__init__()
        self.saved: list[Tensor] = []
        self._input_learns, self._kernel_learns = input_learns, kernel_learns

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if function is torch.matmul:
            x, kernel = arguments
            if self._kernel_learns and x.is_contiguous():
                self.saved.append(x)
            if self._input_learns:
                self.saved.append(kernel)
            return x.new_empty((*x.shape[:-1], kernel.shape[-1]))
        if function in _CONVOLUTIONS or function in _TRANSPOSED:
            x, weight = arguments
            self.saved.append(weight)
            if x.dim() > 3 or x.is_contiguous():  # PyTorch copies any other 1D input.
                self.saved.append(x)
            return _blank_output(function, x, weight, keywords)
        return function(*arguments, **keywords)


def _blank_output(
    function: Callable[..., Tensor], x: Tensor, weight: Tensor, keywords: dict[str, Any]
) -> Tensor:
    shape = function(x.to("meta"), weight.to("meta"), **keywords).shape
    stride, padding, dilation, extension = (
        per_axis(keywords.get(name, default), x.dim() - 2)
        for name, default in (("stride", 1), ("padding", 0), ("dilation", 1), ("output_padding", 0))
    )
    groups = keywords.get("groups", 1)
    geometry = Geometry(stride, padding, dilation, function in _TRANSPOSED, extension, groups, ())
    channels_last = pytorch_chooses_channels_last(x, weight, geometry)
    return x.new_empty_strided(shape, dense_strides(shape, channels_last))
