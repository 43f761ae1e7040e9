"""The geometry of a layer. Making an invalid one, by `replace` too, raises ValueError."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from cliffless import _native
from cliffless._conv_problem import Shape, spell

PASSES = ("forward", "grad_input", "grad_weight")

Cell = Literal["lstm", "gru", "rnn_tanh", "rnn_relu"]
GATES: dict[Cell, int] = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}

# Values of `RnnLayer.unfused_by`.
CELL_LOOP = "a Python loop over cells"
INPUT_DROPOUT = "input dropout"

_PER_AXIS = ("kernel", "stride", "dilation", "pad_begin", "pad_end", "output_padding")
_LARGEST_SIZE = 1 << 56  # The library's own bound, checked first so that sizes fit 64 bits.


@dataclass(frozen=True)
class ConvLayer:
    """Channels are totals over the groups. One value in a per-axis field stands for every axis."""

    name: str
    batch: int
    in_channels: int
    out_channels: int
    input: Shape
    kernel: Shape
    stride: Shape = (1,)
    dilation: Shape = (1,)
    pad_begin: Shape = (0,)
    pad_end: Shape = (0,)
    groups: int = 1
    transposed: bool = False
    output_padding: Shape = (0,)
    channels_last: bool = False
    subnormal_share: float = 0.0  # Of the weights, where their values are known.
    is_quantised: bool = False  # To int8.

    def __post_init__(self) -> None:
        for name in _PER_AXIS:
            values = getattr(self, name)
            if len(values) == 1:
                object.__setattr__(self, name, values * len(self.input))
            elif len(values) != len(self.input):
                raise ValueError(
                    f"{name} is {spell(values)}, but must be one value, "
                    f"or one for each axis of the input ({spell(self.input)})"
                )
        _check_sizes(self, ("batch", "in_channels", "out_channels", "groups"), least=1)
        _check_sizes(self, ("input", *_PER_AXIS), least=0)
        self.problem().validate()

    def __str__(self) -> str:
        return str(self.problem())

    def problem(self) -> _native.ConvProblem:
        axes = zip(self.input, *(getattr(self, name) for name in _PER_AXIS), strict=True)
        return _native.ConvProblem(
            self.batch,
            self.in_channels,
            self.out_channels,
            self.groups,
            [_native.ConvAxis(*axis) for axis in axes],
            self.transposed,
        )

    @property
    def input_shape(self) -> Shape:
        return (self.batch, self.in_channels, *self.input)

    @cached_property
    def weight_shape(self) -> Shape:
        return self.problem().weight_shape

    @cached_property
    def output_shape(self) -> Shape:
        return self.problem().output_shape

    @property
    def output(self) -> Shape:
        return self.output_shape[2:]

    @property
    def spans(self) -> Shape:
        """The kernel's extent once it is dilated."""
        pairs = zip(self.kernel, self.dilation, strict=True)
        return tuple((taps - 1) * dilation + 1 for taps, dilation in pairs)

    @cached_property
    def flops(self) -> int:
        """Of one pass done directly. As is usual, taps that fall on padding count."""
        return int(self.problem().nominal_flops())

    @property
    def weights(self) -> int:
        return math.prod(self.weight_shape)

    @property
    def elements(self) -> int:
        """What one pass must read and write: the input, the weights and the output."""
        return math.prod(self.input_shape) + self.weights + math.prod(self.output_shape)


@dataclass(frozen=True)
class RnnLayer:
    name: str
    cell: Cell
    batch: int
    steps: int
    input_size: int
    hidden: int
    layers: int = 1
    directions: int = 1
    recurrent_dropout: float = 0.0
    projection: int = 0
    unfused_by: str = ""  # Anything else that cuDNN's fused layer lacks, such as "peepholes".
    subnormal_share: float = 0.0
    is_quantised: bool = False

    def __post_init__(self) -> None:
        _check_sizes(self, ("batch", "steps", "input_size", "hidden", "layers"), least=1)
        _check_sizes(self, ("projection",), least=0)
        if self.directions not in (1, 2):
            raise ValueError(f"directions is {self.directions}, but must be 1 or 2")
        if not 0 <= self.recurrent_dropout < 1:
            raise ValueError(
                f"recurrent_dropout is {self.recurrent_dropout:g}, "
                "but must be at least 0 and below 1"
            )
        self.problem().validate()

    def __str__(self) -> str:
        dropout = f" recurrent_dropout={self.recurrent_dropout:g}" if self.recurrent_dropout else ""
        return f"{self.problem()}{dropout}"

    def problem(self) -> _native.RnnProblem:
        return _native.RnnProblem(
            cell=_native.RnnCell[self.cell],
            steps=self.steps,
            batch=self.batch,
            input_size=self.input_size,
            hidden=self.hidden,
            projection=self.projection,
            layers=self.layers,
            direction=_native.RnnDirection["both" if self.directions == 2 else "forward"],
            masked_output=_native.RnnMaskedOutput.zero,
            update_gate_first=False,
            packed_rows=0,
        )

    @property
    def gates(self) -> int:
        return GATES[self.cell]

    @property
    def state_size(self) -> int:
        return self.projection or self.hidden

    @property
    def output_size(self) -> int:
        return self.directions * self.state_size

    @cached_property
    def flops(self) -> int:
        """Of the products of one pass."""
        return int(self.problem().flops())

    @property
    def weights(self) -> int:
        inputs = self.input_size + (self.layers - 1) * self.output_size
        per_unit = self.gates * (inputs + self.layers * self.state_size)
        return self.directions * self.hidden * (per_unit + self.layers * self.projection)

    @property
    def elements(self) -> int:
        """What one pass must read and write: the input, the weights and each layer's output."""
        features = self.input_size + self.layers * self.output_size
        return self.steps * self.batch * features + self.weights


Layer = ConvLayer | RnnLayer


@dataclass
class Network:
    """A model's convolutions and recurrent layers, and a count of its other operators by name."""

    layers: list[Layer] = field(default_factory=list)
    other_operators: Counter[str] = field(default_factory=Counter)
    left_out: Counter[str] = field(default_factory=Counter)  # Such layers, by why they are missing.
    calls: dict[str, int] = field(default_factory=dict)  # By name, where that is not 1.
    frameworks: tuple[str, ...] = ()  # "pytorch" or "keras", if the source tells.
    notes: list[str] = field(default_factory=list)

    def leave_out(self, operator: str, reason: str) -> None:
        self.other_operators[f"{operator} ({reason})"] += 1
        self.left_out[reason] += 1


def _check_sizes(layer: Layer, names: tuple[str, ...], least: int) -> None:
    for name in names:
        value = getattr(layer, name)
        sizes = value if isinstance(value, tuple) else (value,)
        if any(isinstance(size, bool | float) for size in sizes):
            raise ValueError(f"{name} is {spell(sizes)}, but must be a whole number")
        if any(size < least for size in sizes):
            fault = f"must be at least {least}" if least else "must not be negative"
            raise ValueError(f"{name} is {spell(sizes)}, but {fault}")
        if any(size > _LARGEST_SIZE for size in sizes):
            raise ValueError(f"{name} is {spell(sizes)}, which is too large")
