"""Reads XLA's general convolution as one of our three passes.

Each pass relates an image X, a kernel W and a result Y, where on each axis Y[p] meets W[k] and
X[p × stride + k × dilation - pad]. XLA's has the same form, with holes between the elements of X.
So a gradient of JAX's is one of ours once the three have been given other roles.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from cliffless._conv_problem import Shape
from cliffless._declined import Declined, degenerate
from cliffless._native import ConvAxis, ConvPass, ConvPlan, ConvProblem, ConvStrides, NumberType
from cliffless.jax import _job
from cliffless.jax._job import Slot

# A reading whose kernel has this many times the taps of another's is not worth planning.
_ABSURD_KERNEL = 4


class Conv(NamedTuple):
    """XLA's call. The first two fields hold those of lhs, rhs and the output."""

    shapes: tuple[Shape, Shape, Shape]
    orders: tuple[Shape, Shape, Shape]  # As in ConvDimensionNumbers.
    operand_type: str
    result_type: str
    strides: Shape
    pads: tuple[tuple[int, int], ...]
    holes: Shape  # lhs_dilation
    dilations: Shape
    feature_groups: int
    batch_groups: int

    def sizes(self, role: int) -> Shape:
        """In the order of the dimension numbers."""
        return tuple(self.shapes[role][axis] for axis in self.orders[role])

    def stock(self, lhs: Any, rhs: Any) -> Any:
        return lax.conv_general_dilated(
            lhs,
            rhs,
            *(self.strides, self.pads, self.holes, self.dilations),
            lax.ConvDimensionNumbers(*self.orders),
            self.feature_groups,
            self.batch_groups,
            preferred_element_type=self.result_type,
        )

    def spelt_out(self, lhs: Any, rhs: Any) -> Any:
        """In the operands' type, and padded apart: XLA misreads some negative padding."""
        widths = [(*pad, hole - 1) for pad, hole in zip(self.pads, self.holes, strict=True)]
        bare = self._replace(
            pads=((0, 0),) * len(widths), holes=(1,) * len(widths), result_type=lhs.dtype.name
        )
        return bare.stock(_pad(lhs, self.orders[_LHS][2:], widths), rhs)


_LHS, _RHS, _OUT = range(3)


class _Reading(NamedTuple):
    conv_pass: ConvPass
    roles: tuple[int, int, int]  # Which of XLA's three is X, W and Y.
    strides: Shape
    dilations: Shape
    pads: Shape  # At the beginning. Negative ones crop.
    fills_holes: bool = False  # Whether lhs is first spread out, with zeros between.

    @property
    def is_over_batch(self) -> bool:
        """Whether XLA's sum over features is our sum over the batch."""
        return self.conv_pass is ConvPass.grad_weight

    @property
    def is_transposed(self) -> bool:
        """Whether lhs is Y, so that W is mirrored and has its two sides exchanged."""
        return self.roles[2] == _LHS


class _OnlyPadding(Exception):
    """No tap reaches an element of X."""


def describe(lhs: Any, rhs: Any, out: Any, **parameters: Any) -> Conv:
    """Takes abstract values, and the primitive's parameters. Raises Declined."""
    if not 3 <= lhs.ndim <= 5:
        raise Declined(f"{lhs.ndim - 2} spatial axes")
    for each in (lhs, rhs, out):
        if each.dtype.name not in NumberType.__members__:
            raise Declined(f"dtype is {each.dtype.name}")
    if 0 in (lhs.size, rhs.size, out.size):
        raise degenerate()

    def whole(values: Sequence[Any]) -> Any:
        return tuple(map(int, values))

    return Conv(
        (whole(lhs.shape), whole(rhs.shape), whole(out.shape)),
        tuple(map(whole, parameters["dimension_numbers"])),
        lhs.dtype.name,
        out.dtype.name,
        whole(parameters["window_strides"]),
        tuple(map(whole, parameters["padding"])),
        whole(parameters["lhs_dilation"]),
        whole(parameters["rhs_dilation"]),
        int(parameters["feature_group_count"]),
        int(parameters["batch_group_count"]),
    )


def compute(conv: Conv, name: str, lhs: Any, rhs: Any) -> Any:
    """To be traced."""
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.promote_types(conv.operand_type, conv.result_type)
    readings = list(_readings(conv))
    fewest = min(_taps(conv, reading) for reading in readings)
    try:
        passes = [
            _Pass(conv, reading, lhs.astype(dtype), rhs.astype(dtype))
            for reading in readings
            if _taps(conv, reading) <= _ABSURD_KERNEL * fewest
        ]
    except _OnlyPadding:
        return jnp.zeros(conv.shapes[_OUT], conv.result_type)
    best = min(passes, key=_Pass.estimated_seconds) if passes[1:] else passes[0]
    return best.run(name).astype(conv.result_type)


def _readings(conv: Conv) -> Iterator[_Reading]:
    def effective(steps: Shape, role: int) -> Shape:
        """A step along an axis of one element is never taken."""
        return tuple(s if n > 1 else 1 for s, n in zip(steps, conv.sizes(role)[2:], strict=True))

    def mirrored(steps: Shape, role: int) -> Shape:
        axes = zip(conv.sizes(role)[2:], steps, pads, strict=True)
        return tuple((size - 1) * step - pad for size, step, pad in axes)

    holes, dilations = effective(conv.holes, _LHS), effective(conv.dilations, _RHS)
    strides, pads = effective(conv.strides, _OUT), tuple(begin for begin, _ in conv.pads)
    has_holes = max(holes) > 1
    if has_holes and max(strides) == 1:
        roles = _OUT, _RHS, _LHS
        yield _Reading(ConvPass.grad_input, roles, holes, dilations, mirrored(dilations, _RHS))
    if has_holes and max(dilations) == 1:  # The weight gradient of a transposed convolution.
        roles = _RHS, _OUT, _LHS
        yield _Reading(ConvPass.grad_weight, roles, holes, strides, mirrored(strides, _OUT))
    if not has_holes or min(max(strides), max(dilations)) > 1:
        yield _Reading(ConvPass.forward, (_LHS, _RHS, _OUT), strides, dilations, pads, has_holes)
        yield _Reading(
            ConvPass.grad_weight, (_LHS, _OUT, _RHS), dilations, strides, pads, has_holes
        )


def _taps(conv: Conv, reading: _Reading) -> int:
    return math.prod(conv.sizes(reading.roles[1])[2:])


class _Pass:
    """XLA's operands, rearranged for one reading. What is not used of that is never compiled."""

    def __init__(self, conv: Conv, reading: _Reading, lhs: Any, rhs: Any) -> None:
        self._conv, self._reading = conv, reading
        self._groups = conv.feature_groups * conv.batch_groups
        image, kernel, result = reading.roles
        arrays = [self._arranged_lhs(lhs), rhs, jax.ShapeDtypeStruct(conv.shapes[_OUT], lhs.dtype)]
        orders = [(o[1], o[0], *o[2:]) if reading.is_over_batch else o for o in conv.orders]
        if reading.is_transposed:
            outputs, inputs, *taps = orders[kernel]
            arrays[kernel] = _changed(
                lambda w: _move_groups(lax.rev(w, taps), outputs, inputs, self._groups),
                arrays[kernel],
            )
            orders[kernel] = inputs, outputs, *taps
        self._orders = orders
        sizes = [Slot(arrays[role], orders[role]).shape for role in reading.roles]
        fitted = [_fit(*axis) for axis in zip(*(s[2:] for s in sizes), *reading[2:5], strict=True)]
        self._axes = [axis for axis, _ in fitted]
        self._crops = [crop for _, crop in fitted]
        arrays[image] = _changed(lambda x: self._padded(x, -1), arrays[image])
        self._slots = [Slot(arrays[role], orders[role]) for role in (image, kernel, result)]
        self._sizes = sizes[0][0], sizes[0][1], sizes[2][1], self._groups
        self._problem = ConvProblem(*self._sizes, [ConvAxis(*a) for a in self._axes], False)

    def estimated_seconds(self) -> float:
        strides = ConvStrides(*(slot.strides for slot in self._slots))
        kind = NumberType[self._slots[0].array.dtype.name]
        plan = ConvPlan(self._problem, self._reading.conv_pass, strides, number_type=kind)
        return plan.estimated_seconds()

    def run(self, name: str) -> Any:
        reading, (image, kernel, result) = self._reading, self._slots
        slots = image, kernel, None, result
        axes = [number for axis in self._axes for number in axis]
        fields = _job.CONV, reading.conv_pass.value, *self._sizes, len(self._axes), *axes
        is_gradient = reading.is_over_batch or "transpose(" in name
        label = _job.Label(
            name,
            ", ".join([str(self._problem), *{image.array.dtype.name} - {"float32"}]),
            "backward" if is_gradient else "forward",
            int(self._problem.nominal_flops()),
            _job.bytes_of(slots),
            (_job.CONV, self._conv),
        )
        (out,) = _job.call(slots, fields, label)
        if reading.roles[0] == _OUT:
            return self._padded(out, 1)
        if reading.is_transposed:
            inputs, outputs, *taps = self._orders[_OUT]
            return lax.rev(_move_groups(out, inputs, outputs, self._groups), taps)
        return out

    def _arranged_lhs(self, lhs: Any) -> Any:
        """With its groups on the axis that holds our channels."""
        batch, features, *spatial = self._conv.orders[_LHS]
        if self._reading.is_over_batch:
            lhs = _move_groups(lhs, features, batch, self._conv.feature_groups)
        else:
            lhs = _move_groups(lhs, batch, features, self._conv.batch_groups)
        if not self._reading.fills_holes:
            return lhs
        return _pad(lhs, spatial, [(0, 0, hole - 1) for hole in self._conv.holes])

    def _padded(self, image: Any, sign: int) -> Any:
        """Takes off the elements of X that no tap reaches, or puts zeros in their place."""
        spatial = self._orders[self._reading.roles[0]][2:]
        return _pad(image, spatial, [(sign * begin, sign * end, 0) for begin, end in self._crops])


def _fit(
    size: int, taps: int, outputs: int, stride: int, dilation: int, pad: int
) -> tuple[Shape, tuple[int, int]]:
    """The fields of a ConvAxis with that many outputs, and what to crop from X's two ends."""
    begin = max(-pad, 0)
    reach = (outputs - 1) * stride + (taps - 1) * dilation + 1 - max(pad, 0)
    kept = size - begin if size - begin < reach + stride else reach
    if kept < 1 or reach < 1:
        raise _OnlyPadding
    axis = kept, taps, stride, dilation, max(pad, 0), max(reach - kept, 0)
    return axis, (begin, size - begin - kept)


def _changed(change: Any, array: Any) -> Any:
    """Changes an operand, or the shape of a result."""
    if isinstance(array, jax.ShapeDtypeStruct):
        return jax.ShapeDtypeStruct(jax.eval_shape(change, array).shape, array.dtype)
    return change(array)


def _pad(array: Any, axes: Sequence[int], widths: Sequence[tuple[int, int, int]]) -> Any:
    by_axis = dict(zip(axes, widths, strict=True))
    config = [by_axis.get(axis, (0, 0, 0)) for axis in range(array.ndim)]
    return lax.pad(array, jnp.zeros((), array.dtype), config) if any(map(any, config)) else array


def _move_groups(array: Any, source: int, target: int, groups: int) -> Any:
    """From (groups × a, b) on the axes `source` and `target`, to (a, groups × b)."""
    if groups == 1:
        return array
    shape = list(array.shape)
    split = array.reshape(*shape[:source], groups, -1, *shape[source + 1 :])
    shape[source] //= groups
    shape[target] *= groups
    return jnp.moveaxis(split, source, target).reshape(shape)
