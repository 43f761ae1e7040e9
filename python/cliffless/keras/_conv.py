"""Keras's convolutions on views of its tensors, with the padding and the bias left to the kernels.

What falls back to Keras still reaches PyTorch's operator, which runs or counts it.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
from torch import Tensor

from cliffless._conv_problem import Shape
from cliffless._declined import Declined
from cliffless._native import ConvAxis, ConvPadding
from cliffless.keras import _trials
from cliffless.keras._conv_rehearsal import Habits, Options, is_rehearsing, per_axis, rehearse
from cliffless.keras._internals import find, overrides
from cliffless.keras._patch import Patch, decline
from cliffless.keras._tensors import match_unit_axes, to_tensor
from cliffless.torch._conv.autograd import convolve
from cliffless.torch._conv.calls import Geometry, onednn_stays_as_it_is
from cliffless.torch._core.calls import cached
from cliffless.torch._core.dispatch import are_plain, needs_graph
from cliffless.torch._core.number_types import NUMBER_TYPES


class _Recipe(NamedTuple):
    geometry: Geometry
    stores_channels_last: bool
    habits: Habits
    assumption: Callable[[], bool]


def _convolve(x: Any, kernel: Any, bias: Any, options: Options) -> Any:
    """Takes Keras's axes and returns them, or NotImplemented."""
    if not isinstance(x, Tensor):
        return NotImplemented
    x, kernel, bias = to_tensor(x), to_tensor(kernel), to_tensor(bias)
    rank = x.dim() - 2
    if any(t is not None and t.dtype is not x.dtype for t in (kernel, bias)):
        return NotImplemented
    if not (
        x.dtype in NUMBER_TYPES
        and are_plain(x, kernel, bias)
        and 1 <= rank <= 3
        and kernel.dim() == x.dim()
    ):
        return NotImplemented
    recipe = _recipe(x, kernel, bias is not None, options, (x.requires_grad, kernel.requires_grad))
    if recipe is None:
        return NotImplemented
    if needs_graph(x, kernel, bias):
        # Autograd saves both, and what Keras would not have saved may be written to afterwards.
        saves = x.requires_grad or kernel.requires_grad  # The bias's gradient needs neither.
        x = x if saves and recipe.habits.saves_input else x.clone()
        kernel = kernel if saves and recipe.habits.saves_kernel else kernel.clone()
    channel_axis = -1 if options.data_format == "channels_last" else 1
    x, weight = x.movedim(channel_axis, 1), kernel.permute(rank + 1, rank, *range(rank))
    try:
        output = convolve(x, weight, bias, recipe.geometry, recipe.stores_channels_last)
    except Declined:
        return NotImplemented
    return match_unit_axes(output.movedim(1, channel_axis), recipe.habits.strides)


@cached
def _recipe(
    x: Tensor, kernel: Tensor, has_bias: bool, options: Options, _require_grad: tuple[bool, bool]
) -> _Recipe | None:
    """None leaves Keras to judge odd arguments."""
    if options.padding not in ConvPadding.__members__ or 0 in (*x.shape, *kernel.shape):
        return None
    try:
        habits = rehearse(x, kernel, has_bias, options)
    except (RuntimeError, TypeError, ValueError):
        return None
    channels_last = options.data_format == "channels_last"
    geometry = _geometry(x.movedim(-1 if channels_last else 1, 1).shape, kernel.shape, options)
    if geometry is None:
        return None
    axes = list(zip(habits.shape, habits.strides, strict=True))[1:]
    channels, channel_stride = axes.pop(-1 if channels_last else 0)
    pixel_strides = [stride for size, stride in axes if size > 1]
    if channels > 1 and pixel_strides:  # Otherwise the two layouts are one.
        channels_last = channel_stride < min(pixel_strides)
    return _Recipe(geometry, channels_last, habits, onednn_stays_as_it_is())


def _geometry(shape: Shape, kernel: Shape, options: Options) -> Geometry | None:
    """`shape` has PyTorch's axes."""
    _, channels, *sizes = shape
    strides = per_axis(options.strides, len(sizes))
    dilation = per_axis(options.dilation, len(sizes))
    if not len(strides) == len(dilation) == len(sizes):
        return None
    if options.transposed:
        crops = find("transposed_crops")(
            shape, kernel, strides, options.padding, options.output_padding, dilation
        )
        pads = [(begin, max(end, 0)) for begin, end in crops]
        extension, groups = tuple(max(-end, 0) for _, end in crops), 1
        if any(extra >= stride for extra, stride in zip(extension, strides, strict=True)):
            return None
    else:
        unpadded = map(ConvAxis, sizes, kernel[:-2], strides, dilation)
        axes = [axis.padded(ConvPadding[options.padding]) for axis in unpadded]
        pads = [(axis.pad_begin, axis.pad_end) for axis in axes]
        extension, groups = (0,), channels // kernel[-2]
    return Geometry(strides, (), dilation, options.transposed, extension, groups).with_pads(pads)


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, Sequence) else value


def _function(inputs: Any, kernel: Any, options: Options) -> Any:
    if is_rehearsing() or options.padding == "causal":
        return NotImplemented
    x = to_tensor(inputs)
    if not x.is_cpu:  # PyTorch's operator would not reach us to be counted.
        return decline("convolution", f"device is {x.device.type}", x)
    return _convolve(x, kernel, None, options)


def _conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Any:
    options = Options(_format(data_format), _hashable(strides), padding, _hashable(dilation_rate))
    return _function(inputs, kernel, options)


def _conv_transpose(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Any:
    options = Options(_format(data_format), _hashable(strides), padding, _hashable(dilation_rate))
    options = options._replace(transposed=True, output_padding=_hashable(output_padding))
    return _function(inputs, kernel, options)


def _format(data_format: str | None) -> str:
    return str(data_format or keras.config.image_data_format()).lower()


def _options_of(layer: Any) -> Options:
    strides, dilation = _hashable(layer.strides), _hashable(layer.dilation_rate)
    return Options(layer.data_format, strides, layer.padding, dilation)


def _finish(layer: Any, x: Any, kernel: Any, options: Options) -> Any:
    """A layer's last convolution, with its bias and activation."""
    output = _convolve(x, kernel, layer.bias if layer.use_bias else None, options)
    if output is NotImplemented or layer.activation is None:
        return output
    return layer.activation(output)


def _one_group_a_channel(depthwise_kernel: Any) -> Tensor:
    kernel: Tensor = to_tensor(depthwise_kernel)
    return kernel.reshape(*kernel.shape[:-2], 1, -1)


def _conv_layer(self: Any, inputs: Any) -> Any:
    if overrides(self, find("BaseConv"), "convolution_op"):
        return NotImplemented
    return _finish(self, inputs, self.kernel, _options_of(self))


def _conv1d_layer(self: Any, inputs: Any) -> Any:
    return _finish(self, inputs, self.kernel, _options_of(self))


def _depthwise_layer(self: Any, inputs: Any) -> Any:
    return _finish(self, inputs, _one_group_a_channel(self.kernel), _options_of(self))


def _separable_layer(self: Any, inputs: Any) -> Any:
    options = _options_of(self)
    filtered = _convolve(inputs, _one_group_a_channel(self.depthwise_kernel), None, options)
    return _finish(self, filtered, self.pointwise_kernel, Options(options.data_format))


def _transposed_layer(self: Any, inputs: Any) -> Any:
    extension = _hashable(self.output_padding)
    options = _options_of(self)._replace(transposed=True, output_padding=extension)
    return _finish(self, inputs, self.kernel, options)


PATCHES = (
    # These two serve keras.ops, whose depthwise and separable convolutions call the first.
    Patch("nn", "conv", _conv, "convolution", _trials.conv),
    Patch("nn", "conv_transpose", _conv_transpose, "convolution", _trials.conv_transpose),
    Patch("BaseConv", "call", _conv_layer, "convolution", _trials.conv_layer),
    Patch("Conv1D", "call", _conv1d_layer, "convolution", _trials.conv1d_layer),
    Patch("BaseDepthwiseConv", "call", _depthwise_layer, "convolution", _trials.depthwise_layer),
    Patch("BaseSeparableConv", "call", _separable_layer, "convolution", _trials.separable_layer),
    Patch("BaseConvTranspose", "call", _transposed_layer, "convolution", _trials.transposed_layer),
)
