"""A convolution's results by their receptive fields: exact values, and the error allowed in each.

Tap t joins position p of the *narrow* tensor to p × stride + t × dilation - padding of the *wide*
one. The input is the wide one, unless the convolution is transposed. Nothing here calls a
convolution of PyTorch's, which may be inexact or crash.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import NamedTuple

import torch
from torch import Tensor

from cliffless._tools.run.summary import NEGLIGIBLE, TOLERANCE
from cliffless.torch._conv.calls import Geometry

# A sum that starts from the bias rounds at the bias's scale, once for each of thousands of terms.
_BIAS_ROUNDING = 1e-4

_Index = tuple[EllipsisType | slice | int, ...]


class Link(NamedTuple):
    """The positions that one tap joins, without those in the padding."""

    tap: _Index
    source: _Index
    target: _Index


class Correlation:
    """An output or an input's gradient. Its tensors are [sample, group, channel, *position]."""

    def __init__(
        self,
        geometry: Geometry,
        operands: tuple[Tensor, Tensor, Tensor | None],
        shape: Sequence[int],
        from_wide: bool,
    ) -> None:
        source, weight, bias = operands
        self._shape = shape
        self._source = source.unflatten(1, (geometry.groups, -1))
        filters = weight.unflatten(0, (geometry.groups, -1))
        self._filters = filters if from_wide else filters.transpose(1, 2)
        self._per_channel = geometry.groups, -1, *[1] * len(shape[2:])
        self._bias = source.new_zeros(()) if bias is None else bias.reshape(self._per_channel)
        wide, narrow = (source.shape, shape) if from_wide else (shape, source.shape)
        self._links = [
            link if from_wide else Link(link.tap, link.target, link.source)
            for link in _links(geometry, weight.shape, wide, narrow)
        ]
        is_live = weight.any(dim=(0, 1))
        self._live_links = [link for link in self._links if is_live[link.tap]]

    @property
    def live_taps(self) -> int:
        return len(self._live_links)

    @property
    def has_dead_taps(self) -> bool:
        return len(self._live_links) < len(self._links)

    def largest_in_field(self, pixels: Tensor) -> Tensor:
        """For each position of the result, the largest of `pixels` under its live taps."""
        return _largest_in_field(pixels, self._live_links, self._shape[2:])

    def bound(self) -> Tensor:
        field = self.largest_in_field(_pixel_magnitudes(self._source))
        norm = self._filters.abs().flatten(2).sum(2).reshape(self._per_channel)
        scale = field * norm
        bias_rounding = torch.minimum(scale, _BIAS_ROUNDING * self._bias.abs())
        return (
            (_bound(scale, field, norm) + bias_rounding)
            .nan_to_num(math.inf, math.inf)
            .flatten(1, 2)
        )

    def exact(self) -> Tensor:
        source, filters = self._source.double(), self._filters.double()
        sums: Tensor = source.new_zeros((len(source), *filters.shape[:2], *self._shape[2:]))
        for tap, seen, target in self._links:
            sums[target] += torch.einsum("goc,ngc...->ngo...", filters[tap], source[seen])
        return (sums + self._bias).flatten(1, 2)


class WeightGradient:
    """A weight's field is what its tap sees of the wide tensor. The filter is the narrow one."""

    def __init__(
        self, geometry: Geometry, wide: Tensor, narrow: Tensor, shape: Sequence[int]
    ) -> None:
        self._wide, self._narrow = (t.unflatten(1, (geometry.groups, -1)) for t in (wide, narrow))
        self._links = list(_links(geometry, shape, wide.shape, narrow.shape))
        self._grouped_shape = geometry.groups, shape[0] // geometry.groups, *shape[1:]

    def bound(self) -> Tensor:
        groups, channels, _, *kernel = self._grouped_shape
        pixels, sizes = _pixel_magnitudes(self._wide), self._narrow.abs()
        field = pixels.new_zeros((groups, 1, 1, *kernel))
        for tap, seen, _ in self._links:
            field[tap] = pixels[seen].flatten(2).amax((0, 2)).reshape(groups, 1, 1)

        def total(terms: Tensor) -> Tensor:
            return terms.flatten(3).sum((0, 3)).reshape(groups, channels, 1, *[1] * len(kernel))

        # An outlier that meets only zero gradients, as under a masked loss, excuses nothing.
        met = total(sizes * _largest_in_field(pixels, self._links, sizes.shape[3:]))
        norm = total(sizes)
        bound = _bound(torch.minimum(field * norm, met), field, norm)
        return bound.nan_to_num(math.inf, math.inf).flatten(0, 1)

    def exact(self) -> Tensor:
        wide, narrow = self._wide.double(), self._narrow.double()
        sums: Tensor = wide.new_zeros(self._grouped_shape)
        for tap, seen, target in self._links:
            sums[tap] = torch.einsum("ngo...,ngc...->goc", narrow[target], wide[seen])
        return sums.flatten(0, 1)


class BiasGradient:
    def __init__(self, grad: Tensor) -> None:
        self._grad = grad
        self._axes = [0, *range(2, grad.dim())]

    def bound(self) -> Tensor:
        norm = self._grad.abs().sum(self._axes)
        return _bound(norm, norm.sign(), norm).nan_to_num(math.inf, math.inf)

    def exact(self) -> Tensor:
        return self._grad.sum(self._axes, dtype=torch.float64)


Pass = Correlation | WeightGradient | BiasGradient


def _bound(scale: Tensor, field: Tensor, norm: Tensor) -> Tensor:
    """Not finite where an operand is not, or where a partial sum may overflow."""
    flushed = NEGLIGIBLE * (field > 0) * (1 + field + norm)
    return TOLERANCE * scale + flushed


def _pixel_magnitudes(grouped: Tensor) -> Tensor:
    return grouped.abs().amax(2, keepdim=True)


def _largest_in_field(pixels: Tensor, links: Sequence[Link], sizes: Sequence[int]) -> Tensor:
    largest = pixels.new_zeros((*pixels.shape[: -len(sizes)], *sizes))
    for _, seen, target in links:
        largest[target] = torch.maximum(largest[target], pixels[seen])
    return largest


def _links(
    geometry: Geometry, weight: Sequence[int], wide: Sequence[int], narrow: Sequence[int]
) -> Iterator[Link]:
    """From the wide tensor to the narrow one. The arguments are shapes."""
    given = geometry.stride, geometry.dilation, geometry.padding, geometry.end_excess or (0,)
    axes = []
    for axis, taps in enumerate(weight[2:]):
        stride, dilation, padding, excess = (values[axis % len(values)] for values in given)
        along = []
        for tap in range(taps):
            offset = tap * dilation - padding - max(-excess, 0)
            begin = max(-(offset // stride), 0)
            end = min((wide[2 + axis] - 1 - offset) // stride + 1, narrow[2 + axis])
            if begin < end:
                seen = slice(begin * stride + offset, (end - 1) * stride + offset + 1, stride)
                along.append((tap, seen, slice(begin, end)))
        axes.append(along)
    for parts in itertools.product(*axes):
        yield Link(*((..., *indices) for indices in zip(*parts, strict=True)))
