"""`--sweep FIELD`: the neighbours of a layer that differ from it in one field."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from cliffless._tools.layers.layer import ConvLayer, Layer, RnnLayer

FIELDS = ("groups", "channels", "in_channels", "out_channels", "kernel", "batch", "hidden")

_MOST_GROUP_COUNTS = 10  # Of more divisors than this, the powers of two stand for the rest.
_COMMON_KERNELS = (1, 2, 3, 4, 5, 7)
_ALIGNMENTS = (8, 32)  # Tensor cores and vectors, and then tiles of them.


class Sweep(NamedTuple):
    field: str
    values: tuple[int, ...] = ()  # Without any, the neighbourhood is chosen.

    @classmethod
    def parse(cls, text: str) -> "Sweep":
        field, has_values, listed = text.partition("=")
        field = field.strip().lower().replace("-", "_")
        if field not in FIELDS:
            raise ValueError(f"cannot sweep {field!r}: the choices are {', '.join(FIELDS)}")
        values = [value.strip() for value in listed.split(",")] if has_values else []
        if not all(value.isdecimal() and int(value) > 0 for value in values):
            raise ValueError(f"--sweep is {text!r}, but takes positive integers, as in {field}=2,4")
        return cls(field, tuple(map(int, values)))

    def own_value(self, layer: Layer) -> int:
        if self.field != "batch" and (self.field == "hidden") != isinstance(layer, RnnLayer):
            kind = "a recurrent layer" if isinstance(layer, RnnLayer) else "a convolution"
            raise ValueError(f"{kind} has no {self.field} to sweep")
        value = getattr(layer, "out_channels" if self.field == "channels" else self.field)
        return max(value) if isinstance(value, tuple) else int(value)

    def neighbours(self, layer: Layer) -> dict[int, Layer]:
        """By value, ascending, with the layer itself. Raises ValueError if it has none."""
        own = self.own_value(layer)
        found = {own: layer}
        for value in set(self.values or self._usual_values(layer, own)) - {own}:
            try:
                found[value] = self._with_value(layer, value)
            except ValueError as error:
                if self.values:
                    raise ValueError(f"with {self.field} {value}, {error}") from None
        if len(found) == 1:
            others = "listed" if self.values else "valid"
            raise ValueError(f"{own} is the only {others} value of {self.field} for {layer}")
        return dict(sorted(found.items()))

    def _usual_values(self, layer: Layer, own: int) -> Iterable[int]:
        if isinstance(layer, ConvLayer) and self.field == "groups":
            return _group_counts(math.gcd(layer.in_channels, layer.out_channels))
        if self.field == "kernel":
            common = _COMMON_KERNELS if own <= max(_COMMON_KERNELS) else ()
            return (*common, *range(max(own - 2, 1), own + 3))
        step = 1
        if isinstance(layer, ConvLayer) and self.field != "batch":
            step = 1 if self.field == "channels" and _is_depthwise(layer) else layer.groups
        units = own // step  # A group's channels, where groups stay as they are.
        near = [units // 2, units - 1, units + 1, units * 2]
        for alignment in _ALIGNMENTS[: 1 if units <= _ALIGNMENTS[0] else None]:
            near += units // alignment * alignment, math.ceil(units / alignment) * alignment
        return (value * step for value in near if value > 0)

    def _with_value(self, layer: Layer, value: int) -> Layer:
        if self.field == "batch":
            return replace(layer, batch=value)
        if isinstance(layer, RnnLayer):
            return replace(layer, hidden=value)
        match self.field:
            case "groups":
                return replace(layer, groups=value)
            case "kernel":
                return _with_kernel(layer, value)
            case "in_channels":
                return replace(layer, in_channels=value)
            case "channels" if layer.in_channels == layer.out_channels:
                groups = value if _is_depthwise(layer) else layer.groups
                return replace(layer, in_channels=value, out_channels=value, groups=groups)
        return replace(layer, out_channels=value)


def _group_counts(channels: int) -> list[int]:
    small = [n for n in range(1, min(math.isqrt(channels), 1 << 16) + 1) if channels % n == 0]
    divisors = {*small, *(channels // n for n in small)}
    if len(divisors) > _MOST_GROUP_COUNTS:
        divisors = {n for n in divisors if n.bit_count() == 1 or n in (3, channels)}
    return sorted(divisors)


def _is_depthwise(layer: ConvLayer) -> bool:
    return 1 < layer.groups == layer.in_channels == layer.out_channels


def _with_kernel(layer: ConvLayer, taps: int) -> ConvLayer:
    """A flat axis of a wider kernel stays flat. Padding follows, to keep the size of the output."""
    kernel, begins, ends = [], [], []
    for old, dilation, begin, end in zip(
        layer.kernel, layer.dilation, layer.pad_begin, layer.pad_end, strict=True
    ):
        new = old if old == 1 < max(layer.kernel) else taps
        if new != old and (begin + end > 0 or old == 1):
            total = max(begin + end + (new - old) * dilation, 0)
            is_causal = begin == (old - 1) * dilation > 0 == end
            begin = total if is_causal else total // 2
            end = total - begin
        kernel.append(new)
        begins.append(begin)
        ends.append(end)
    return replace(layer, kernel=tuple(kernel), pad_begin=tuple(begins), pad_end=tuple(ends))
