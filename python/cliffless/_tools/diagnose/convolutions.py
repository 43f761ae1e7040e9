"""The convolutions whose shapes were recorded, and their share of the device's roofline."""

import math
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cliffless._conv_problem import ConvArguments, Shape, make_problem, spell
from cliffless._native import nominal_conv_flops
from cliffless._tools.diagnose.columns import by_kind, members, outermost
from cliffless._tools.diagnose.roofs import Roof
from cliffless._tools.diagnose.run import Run, item_size
from cliffless._tools.diagnose.traces import Details, Trace

CONVOLUTION = (
    r"^aten::(convolution|_convolution|\w*convolution(_transpose)?_backward)$|^(de)?convolution$|"
    r"^(Fused|Nhwc)?Conv$"
)


@dataclass(frozen=True)
class Geometry:
    """One call. What the trace does not record is empty."""

    input: Shape
    weight: Shape
    output: Shape = ()
    stride: Shape = ()
    padding: Shape = ()
    end_padding: Shape = ()
    dilation: Shape = ()
    groups: int = 1
    transposed: bool = False
    dtype: str = ""
    direction: str = "forward"
    passes: int = 1  # A backward call may compute two gradients.

    def __str__(self) -> str:
        words = [f"input {spell(self.input)}", f"weight {spell(self.weight)}"]
        words += [f"stride {spell(self.stride)}"] * (max(self.stride, default=1) > 1)
        words += [f"dilation {spell(self.dilation)}"] * (max(self.dilation, default=1) > 1)
        words += [f"{self.groups} groups"] * (self.groups > 1) + ["transposed"] * self.transposed
        return ", ".join(words)

    @property
    def flops(self) -> int:
        one_pass = nominal_conv_flops(self.input, self.weight, self.output, self.transposed)
        return self.passes * int(one_pass)

    @property
    def item_size(self) -> int:
        return item_size(self.dtype)

    @property
    def bytes(self) -> int:
        tensors = (self.input, self.weight, self.output)
        return self.passes * self.item_size * sum(map(math.prod, tensors))


@dataclass(frozen=True)
class Convolution:
    geometry: Geometry
    calls: int
    seconds: float  # The median call's.

    def roofline_share(self, roof: Roof | None) -> float | None:
        """It may pass 1: Winograd and FFT kernels do less than the direct arithmetic."""
        shape = self.geometry
        if roof is None or shape.item_size not in roof.flops:
            return None
        least = max(shape.flops / roof.flops[shape.item_size], shape.bytes / roof.bandwidth)
        return least / self.seconds

    def to_json(self, roof: Roof | None) -> dict[str, Any]:
        return {
            "layer": str(self.geometry),
            "pass": self.geometry.direction,
            "dtype": self.geometry.dtype,
            "calls": self.calls,
            "time_us": self.seconds * 1e6,
            "flops": self.geometry.flops,
            "bytes": self.geometry.bytes,
            "roofline_share": self.roofline_share(roof),
        }


def measure(run: Run) -> list[Convolution]:
    """Those whose arithmetic is known, the costliest first."""
    trace = run.trace
    layers = outermost(trace, trace.named(CONVOLUTION) & run.operators)
    owner, calls = trace.enclosing(layers), np.flatnonzero(layers & run.counted)
    times = np.zeros(len(calls)) if run.on_gpu else trace.duration[calls]
    for events in members(run.work & (owner >= 0)) if run.on_gpu and len(calls) else ():
        call = np.minimum(np.searchsorted(calls, owner[events]), len(calls) - 1)
        np.add.at(times, call, trace.duration[events] * (calls[call] == owner[events]))
    halves = Counter(owner[trace.named(r"^aten::\w+_backward_(input|weight)$")].tolist())
    examples, kind_of = by_kind(trace, calls)
    shapes = [geometry(trace, call, halves[call]) for call in examples.tolist()]
    parts = np.split(times[np.argsort(kind_of, kind="stable")], np.cumsum(np.bincount(kind_of)))
    # Old traces lack strides, but a backward call shows its layer's output.
    outputs: dict[tuple[Shape, Shape], set[Shape]] = {}
    for known in filter(None, shapes):
        outputs.setdefault((known.input, known.weight), set()).update(filter(None, [known.output]))
    found = []
    for shape, own in zip(shapes, parts, strict=False):
        if shape and not shape.output and len(seen := outputs[shape.input, shape.weight]) == 1:
            shape = replace(shape, output=next(iter(seen)))
        if shape and shape.output and (seconds := float(np.median(own)) / 1e9) > 0:
            found.append(Convolution(shape, len(own), seconds))
    return sorted(found, key=lambda layer: -layer.calls * layer.seconds)


def geometry(trace: Trace, event: int, gradients: int = 0) -> Geometry | None:
    """Of an event that `CONVOLUTION` names. None if its shapes are missing or make no sense."""
    details, name = trace.details(event), trace.name_of(event)
    if details.problem:
        return _from_onednn(details, transposed=name.startswith("de"))
    is_backward = name.endswith("backward")
    tensors = details.shapes[: 2 + is_backward]
    if len(tensors) < 2 + is_backward or not all(_is_tensor(t, len(tensors[0])) for t in tensors):
        return None
    output: Shape = ()
    if not is_backward:
        image, weight = tensors
    elif name == "aten::convolution_backward":
        output, image, weight = tensors
    else:
        image, output, weight = tensors
    fields: dict[str, Any] = {"groups": max(image[1] // weight[1], 1)}
    fields["transposed"] = "transpose" in name
    arguments = details.arguments[3 + is_backward :]
    if len(arguments) >= 6 and re.match("aten::_?convolution", name):
        lists = [_per_axis(arguments[index], len(image) - 2) for index in (0, 1, 2, 4)]
        if all(lists) and min(lists[0]) > 0:
            transposed = arguments[3] == "True"
            fields = dict(zip(("stride", "padding", "dilation"), lists, strict=False))
            fields |= {"transposed": transposed, "groups": (*_per_axis(arguments[5], 1), 1)[0]}
            output = output or _output(image, weight, lists, transposed, fields["groups"])
        if is_backward and len(arguments) > 6:
            gradients = sum("True" in wanted for wanted in arguments[6].split(",")[:2])
    if is_backward:
        fields |= {"direction": "backward", "passes": gradients or 2}
    output = output or next((t for t in details.outputs if _is_tensor(t, len(image))), ())
    return Geometry(image, weight, output, dtype="".join(details.types[:1]), **fields)


def _is_tensor(shape: tuple[Any, ...], rank: int) -> bool:
    return len(shape) == rank in (3, 4, 5) and all(
        type(size) is int and 0 < size < 1 << 40 for size in shape
    )


def _per_axis(text: str, axes: int) -> Shape:
    values = tuple(map(int, re.findall(r"\d{1,9}", text)))
    return values * axes if len(values) == 1 else values if len(values) == axes else ()


def _output(
    image: Shape, weight: Shape, lists: list[Shape], transposed: bool, groups: int
) -> Shape:
    stride, padding, dilation, extension = lists
    arguments = ConvArguments(
        stride, padding, dilation, groups, transposed, extension if transposed else 0
    )
    try:
        return make_problem(image, weight, arguments).output_shape
    except ValueError:
        return ()


def _from_onednn(details: Details, transposed: bool) -> Geometry | None:
    sizes = {key: int(value) for key, value in re.findall(r"([a-z]+)(-?\d{1,9})", details.problem)}
    axes = [axis for axis in "dhw" if f"i{axis}" in sizes]
    if not axes or min(sizes.get(key, 0) for key in ("mb", "ic", "oc")) <= 0:
        return None

    def each(prefix: str, default: int) -> Shape:
        return tuple(sizes.get(prefix + axis, default) for axis in axes)

    groups = max(sizes.get("g", 1), 1)
    dilation = tuple(gap + 1 for gap in each("d", 0))
    ends = zip(
        each("i", 1), each("o", 1), each("k", 1), each("s", 1), dilation, each("p", 0), strict=True
    )
    return Geometry(
        (sizes["mb"], sizes["ic"], *each("i", 1)),
        (sizes["oc"], sizes["ic"] // groups, *each("k", 1)),
        (sizes["mb"], sizes["oc"], *each("o", 1)),
        stride=each("s", 1),
        padding=each("p", 0),
        end_padding=()
        if transposed
        else tuple((o - 1) * s + (k - 1) * d + 1 - i - p for i, o, k, s, d, p in ends),
        dilation=dilation,
        groups=groups,
        transposed=transposed,
        dtype="".join(re.findall(r"src[_:](\w+)", details.layouts)[:1]),
        direction=details.propagation or "forward",
    )
