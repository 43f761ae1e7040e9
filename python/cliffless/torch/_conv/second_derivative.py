"""A convolution's double backward as three ordinary passes.

PyTorch swaps the batch and the channels, and so runs one odd convolution for each group.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cliffless._conv_problem import Shape, dense_strides
from cliffless._torch_internals import looks_channels_last
from cliffless.torch._conv.calls import Geometry, pytorch_chooses_channels_last
from cliffless.torch._core.dispatch import are_plain
from cliffless.torch._core.number_types import NUMBER_TYPES
from cliffless.torch._core.overrides import Composite


def _double_backward(
    on_input: Tensor | None,
    on_weight: Tensor | None,
    on_bias: Tensor | None,
    grad: Tensor | None,
    weight: Tensor,
    x: Tensor,
    *arguments: Any,
) -> Any:
    """Takes the gradients that arrive on the three gradients. Returns those of the next three."""
    geometry, wanted = arguments[:-1], arguments[-1]
    if grad is None or not are_plain(on_input, on_weight, on_bias, grad, weight, x):
        return NotImplemented
    if x.dtype not in NUMBER_TYPES or not (x.numel() and weight.numel()):
        return NotImplemented

    of_grad = None
    for source, filters in ((on_input, weight), (x, on_weight)):
        if wanted[0] and source is not None and filters is not None:
            term = torch.convolution(
                source, filters, on_bias if of_grad is None else None, *geometry
            )
            of_grad = term if of_grad is None else of_grad + term
    if wanted[0] and of_grad is None and on_bias is not None:
        of_grad = on_bias.view(-1, *[1] * (grad.dim() - 2)).expand(grad.shape)
    of_input = of_weight = None
    per_axis = _per_axis(x, *geometry)
    if wanted[1] and on_weight is not None:
        of_input = _of_input(grad, on_weight, x, per_axis)
    if wanted[2] and on_input is not None:
        of_weight = torch.ops.aten.convolution_backward.default(
            grad, on_input, weight, None, *geometry, (False, True, False)
        )[1]
        strides = _weight_strides(grad, on_input, weight, per_axis)
        of_weight = of_weight.new_empty_strided(weight.shape, strides).copy_(of_weight)
    return of_grad, of_input, of_weight


def _per_axis(x: Tensor, *arguments: Any) -> Geometry:
    rank = x.dim() - 2
    full: Any = [(*a,) * (rank // len(a)) if isinstance(a, Sequence) else a for a in arguments]
    return Geometry(*full)


def _of_input(grad: Tensor, filters: Tensor, x: Tensor, geometry: Geometry) -> Tensor:
    """As the opposite convolution, which gives it the strides that PyTorch's has."""
    opposite = geometry._replace(transposed=not geometry.transposed)
    if not geometry.transposed:
        opposite = opposite._replace(output_padding=_unread(x, grad, filters, geometry))
    result = torch.convolution(grad, filters, None, *opposite[:-1])
    return result if result.shape == x.shape else result[tuple(map(slice, x.shape))]


def _unread(large: Tensor, small: Tensor, weight: Tensor, geometry: Geometry) -> Shape:
    """For each axis, how much of the padded input lies beyond the last window."""
    axes = zip(large.shape[2:], small.shape[2:], weight.shape[2:], *geometry[:3], strict=True)
    return tuple(
        size + 2 * padding - stride * (windows - 1) - dilation * (taps - 1) - 1
        for size, windows, taps, stride, padding, dilation in axes
    )


def _weight_strides(grad: Tensor, x: Tensor, weight: Tensor, geometry: Geometry) -> Shape:
    """PyTorch's gradient is a corner of its odd convolution's output, with two axes swapped."""
    large, small = (grad, x) if geometry.transposed else (x, grad)
    unread = zip(_unread(large, small, weight, geometry), geometry.dilation, strict=True)
    surplus = [size // dilation for size, dilation in unread]
    shape = weight.shape[1], weight.shape[0], *map(operator.add, weight.shape[2:], surplus)
    swapped = geometry._replace(
        stride=geometry.dilation, dilation=geometry.stride, transposed=False, groups=1
    )
    source, filters = (
        each.detach().transpose(0, 1)[: each.shape[1] // geometry.groups] for each in (large, small)
    )
    channels_last = pytorch_chooses_channels_last(source, filters, swapped)
    if channels_last and geometry.groups > 1:  # Then it concatenates the groups' outputs.
        one = shape[0], len(filters), *shape[2:]
        part = torch.empty_strided(one, dense_strides(one, channels_last=True), device="meta")
        channels_last = looks_channels_last(part)
    strides = dense_strides(shape, channels_last)
    return strides[1], strides[0], *strides[2:]


OVERRIDES = (Composite("_convolution_double_backward", "convolution", _double_backward),)
