"""The two operators that all of PyTorch's convolutions come down to."""

from typing import Any

from torch import Tensor

from cliffless.torch._conv.calls import Backward, Forward, Geometry
from cliffless.torch._core.overrides import Planned, Primitive


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *arguments: Any) -> Planned:
    return Planned(Forward(x, weight, bias, _geometry(*arguments)), (0, 1, 2))


def _convolution_backward(
    grad: Tensor, x: Tensor, weight: Tensor, _bias_sizes: list[int] | None, *arguments: Any
) -> Planned:
    return Planned(Backward(grad, x, weight, _geometry(*arguments), arguments[-1]), (0, 1, 2))


def _geometry(
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    *_rest: Any,
) -> Geometry:
    return Geometry((*stride,), (*padding,), (*dilation,), transposed, (*output_padding,), groups)


OVERRIDES = (
    # aten::convolution calls this one, and traced TorchScript calls it directly.
    Primitive("_convolution", "convolution", _convolution),
    Primitive("convolution_backward", "convolution_backward", _convolution_backward),
)
