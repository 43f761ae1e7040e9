"""The two operators that all of PyTorch's convolutions come down to."""

from typing import Any

from torch import Tensor

from cliffless.torch._conv.calls import Gradients, backward, forward
from cliffless.torch._core.dispatch import Override


def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    *_cudnn_flags: Any,
) -> Tensor:
    geometry = (*stride,), (*padding,), (*dilation,), transposed, (*output_padding,), groups, ()
    return forward(x, weight, bias, geometry)


def _convolution_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    _bias_sizes: list[int] | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    wanted: list[bool],
) -> Gradients:
    geometry = (*stride,), (*padding,), (*dilation,), transposed, (*output_padding,), groups, ()
    return backward(grad, x, weight, geometry, wanted)


OVERRIDES = (
    # aten::convolution calls this one, and traced TorchScript calls it directly.
    Override("_convolution", "convolution", _convolution),
    Override("convolution_backward", "convolution_backward", _convolution_backward),
)
