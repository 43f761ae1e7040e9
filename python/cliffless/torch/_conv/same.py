"""Padding given by name. Where "same" pads the two ends differently, PyTorch copies the input.

We spare that copy in inference. In training it is what autograd keeps, so that a script may
overwrite the input.
"""

import functools
from typing import Any

from torch import Tensor

from cliffless._conv_problem import Shape
from cliffless.torch._conv.calls import Geometry, forward
from cliffless.torch._core.dispatch import COMPOSITE_KEYS, Override, are_plain, needs_graph


@functools.lru_cache(maxsize=256)
def _geometry(
    padding: str, weight_shape: Shape, stride: Shape, dilation: Shape, groups: int
) -> Geometry | None:
    """None where PyTorch has an error to raise."""
    if padding == "valid":
        return Geometry(stride, (0,), dilation, False, (0,), groups, ())
    kernel = weight_shape[2:]
    steps = dilation * len(kernel) if len(dilation) == 1 else dilation
    if padding != "same" or set(stride) != {1} or len(steps) != len(kernel):
        return None
    totals = [(taps - 1) * step for taps, step in zip(kernel, steps, strict=True)]
    pads, excess = tuple(n // 2 for n in totals), tuple(n % 2 for n in totals)
    return Geometry(stride, pads, dilation, False, (0,), groups, excess if any(excess) else ())


def _convolution_mode(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: str,
    dilation: list[int],
    groups: int,
) -> Any:
    # Plainness comes first: under torch.compile the sizes may be symbols, which do not hash.
    if needs_graph(x, weight, bias) or not are_plain(x, weight, bias):
        return NotImplemented
    geometry = _geometry(padding, weight.shape, (*stride,), (*dilation,), groups)
    return NotImplemented if geometry is None else forward(x, weight, bias, geometry)


OVERRIDES = (Override("_convolution_mode", "convolution", _convolution_mode, COMPOSITE_KEYS),)
