"""The three passes of a convolution, as calls of PyTorch's own operators."""

import math

import torch
from torch import Tensor

from cliffless._tools.layers import ConvLayer


def useful_flops(layer: ConvLayer) -> int:
    """Of one pass done directly, leaving out taps that fall on padding."""
    narrow, wide = (layer.input, layer.output) if layer.transposed else (layer.output, layer.input)
    axes = zip(
        narrow, wide, layer.kernel, layer.stride, layer.dilation, layer.pad_begin, strict=True
    )
    products = math.prod(
        sum(
            0 <= position * stride + tap * dilation - pad < size
            for position in range(positions)
            for tap in range(taps)
        )
        for positions, size, taps, stride, dilation, pad in axes
    )
    return 2 * layer.batch * math.prod(layer.weight_shape[:2]) * products


class Passes:
    """PyTorch's operator pads both ends alike, so any excess is built into the tensors."""

    def __init__(self, layer: ConvLayer, channels_last: bool) -> None:
        pads = list(zip(layer.pad_begin, layer.pad_end, strict=True))
        x, grad = list(layer.input_shape), list(layer.output_shape)
        for axis, (begin, end) in enumerate(pads, start=2):
            (grad if layer.transposed else x)[axis] += abs(end - begin)
        tensors = (torch.empty(shape) for shape in (x, layer.weight_shape, grad))
        self._x, self._weight, self._grad = (
            (_to_channels_last(tensor) if channels_last else tensor).uniform_(-0.5, 0.5)
            for tensor in tensors
        )
        self._geometry = (
            layer.stride, [min(pair) for pair in pads], layer.dilation, layer.transposed,
            layer.output_padding, layer.groups,
        )  # fmt: skip
        self.elements = self._x.numel() + self._weight.numel() + self._grad.numel()

    def run(self, name: str) -> Tensor:
        if name == "forward":
            return torch.convolution(self._x, self._weight, None, *self._geometry)
        wanted = [name == "grad_input", name == "grad_weight", False]
        gradients: list[Tensor] = torch.ops.aten.convolution_backward.default(
            self._grad, self._x, self._weight, None, *self._geometry, wanted
        )
        return gradients[wanted.index(True)]


def _to_channels_last(tensor: Tensor) -> Tensor:
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
