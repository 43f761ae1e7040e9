"""Turns a convolution's shapes and arguments into a validated problem."""

import operator
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, SupportsIndex, cast

from cliffless._native import ConvAxis, ConvPadding, ConvProblem

Shape = tuple[int, ...]
PerAxis = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]] | Literal["same", "valid", "causal"]


class ConvArguments(NamedTuple):
    """As the caller gave them. A sequence of one value stands for every axis."""

    stride: PerAxis
    padding: Padding
    dilation: PerAxis
    groups: int
    transposed: bool = False
    output_padding: PerAxis = 0

    @property
    def operation(self) -> str:
        return "conv_transpose" if self.transposed else "conv"


def make_problem(input_shape: Shape, weight_shape: Shape, arguments: ConvArguments) -> ConvProblem:
    """Raises ValueError or TypeError, naming the values at fault, unless the problem is valid."""
    _check_ranks(arguments.operation, input_shape, weight_shape)
    groups = _integer("groups", arguments.groups)
    _check_channels(input_shape[1], weight_shape, groups, arguments)
    out_channels = weight_shape[1] * groups if arguments.transposed else weight_shape[0]
    problem = ConvProblem(
        batch=input_shape[0],
        in_channels=input_shape[1],
        out_channels=_integer("the number of output channels", out_channels),
        groups=groups,
        axes=_axes(input_shape[2:], weight_shape[2:], arguments),
        transposed=arguments.transposed,
    )
    problem.validate()
    return problem


def as_shape(name: str, sizes: Iterable[int]) -> Shape:
    if not isinstance(sizes, Iterable):
        raise TypeError(f"{name} must be a sequence of integers, not {sizes!r}")
    return tuple(_integer(f"each size in {name}", size) for size in sizes)


def check_shape(problem: ConvProblem, name: str, shape: Shape, expected: Shape) -> None:
    if shape != expected:
        raise ValueError(f"{name} is {spell(shape)}, but {problem} needs {spell(expected)}")


def spell(shape: Iterable[int]) -> str:
    return "×".join(map(str, shape)) or "a scalar"


def dense_strides(shape: Shape, channels_last: bool) -> Shape:
    """The strides, in elements, of a fresh tensor."""
    spatial = range(len(shape) - 1, 1, -1)
    strides, step = [0] * len(shape), 1
    for axis in (1, *spatial, 0) if channels_last else (*spatial, 1, 0):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def _check_ranks(operation: str, input_shape: Shape, weight_shape: Shape) -> None:
    if len(input_shape) not in (3, 4, 5):
        raise ValueError(
            f"{operation}: the input is {spell(input_shape)}, "
            "but must have a batch axis, a channel axis and 1 to 3 spatial axes"
        )
    if len(weight_shape) != len(input_shape):
        raise ValueError(
            f"{operation}: the weight is {spell(weight_shape)}, "
            f"but must have {len(input_shape)} axes, as the input ({spell(input_shape)}) does"
        )


def _check_channels(channels: int, weight: Shape, groups: int, arguments: ConvArguments) -> None:
    operation = arguments.operation
    if groups < 1:
        raise ValueError(f"{operation}: groups is {groups}, but must be at least 1")
    expected = weight[0] if arguments.transposed else weight[1] * groups
    if channels == expected and channels % groups == 0:
        return
    hint = f"weight is {spell(weight)}"
    if not arguments.transposed and 0 < weight[1] <= channels:
        fitting, left_over = divmod(channels, weight[1])
        if left_over == 0 and weight[0] % fitting == 0:
            hint += f", which fits groups={fitting}"
    if channels % groups:
        fault = f"{channels} input channels do not divide into {groups} groups"
    else:
        fault = f"the input has {channels} channels, but groups={groups} needs {expected}"
    raise ValueError(f"{operation}: {fault} ({hint})")


def _axes(sizes: Shape, kernel: Shape, arguments: ConvArguments) -> list[ConvAxis]:
    rank = len(sizes)
    strides = _integers("stride", arguments.stride, rank)
    dilations = _integers("dilation", arguments.dilation, rank)
    extensions = _integers("output_padding", arguments.output_padding, rank)
    paddings = _per_axis("padding", arguments.padding, rank)
    axes = []
    for size, taps, stride, dilation, padding, extension in zip(
        sizes, kernel, strides, dilations, paddings, extensions, strict=True
    ):
        if isinstance(arguments.padding, str):
            axis = ConvAxis(size, taps, stride, dilation, output_padding=extension)
            axes.append(axis.padded(_named(arguments.padding), arguments.transposed))
        else:
            axes.append(ConvAxis(size, taps, stride, dilation, *_pad_pair(padding), extension))
    return axes


def _named(name: str) -> ConvPadding:
    if name not in ConvPadding.__members__:
        raise ValueError(f"padding is {name!r}, but must be 'same', 'valid', 'causal' or numbers")
    return ConvPadding[name]


def _pad_pair(padding: object) -> tuple[int, int]:
    pads = _items(padding)
    if pads is None:
        pads = [padding, padding]
    if len(pads) != 2:
        raise ValueError(f"padding holds {padding!r}, which is not a (begin, end) pair")
    return _integer("padding", pads[0]), _integer("padding", pads[1])


def _integers(name: str, value: PerAxis, rank: int) -> list[int]:
    return [_integer(name, item) for item in _per_axis(name, value, rank)]


def _per_axis(name: str, value: object, rank: int) -> list[object]:
    items = _items(value)
    if items is None:
        return [value] * rank
    if len(items) not in (1, rank):
        raise ValueError(
            f"{name} is {value!r}, but must be one value, or one per spatial axis ({rank})"
        )
    return items if len(items) == rank else items * rank


def _items(value: object) -> list[object] | None:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else None


def _integer(name: str, value: object) -> int:
    try:
        number = operator.index(cast(SupportsIndex, value))
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if abs(number) >= 1 << 63:
        raise ValueError(f"{name} is {number}, which overflows 64 bits")
    return number
