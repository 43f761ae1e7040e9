import enum
from collections.abc import Sequence
from typing import Any

from cliffless._native.graph import *  # noqa: F403
from cliffless._native.norm import *  # noqa: F403
from cliffless._native.operations import *  # noqa: F403
from cliffless._native.pool import *  # noqa: F403

def instruction_set() -> str:
    """Raises ValueError if a CLIFFLESS_* variable holds a bad value."""

class NumberType(enum.Enum):
    float32 = 0
    bfloat16 = 1
    float16 = 2
    float64 = 3

def bfloat16_bits(array: object, /) -> Any:
    """A NumPy view, as uint16, of a bfloat16 array that speaks DLPack. None for another type."""

class Executor:
    def threads(self) -> int: ...

class Plan:
    """Runs on raw addresses. Each must be 0, for absent, or hold a tensor of the planned layout."""

    def describe(self) -> str: ...
    def run(self, addresses: Sequence[int], /) -> None: ...

class ConvPadding(enum.Enum):
    valid = 0
    same = 1
    causal = 2

class ConvAxis:
    pad_begin: int
    pad_end: int
    output_padding: int
    def __init__(
        self,
        input: int,
        kernel: int,
        stride: int,
        dilation: int,
        pad_begin: int = 0,
        pad_end: int = 0,
        output_padding: int = 0,
    ) -> None: ...
    def padded(self, padding: ConvPadding, transposed: bool = False) -> ConvAxis: ...

def nominal_conv_flops(
    input: Sequence[int], weight: Sequence[int], output: Sequence[int], transposed: bool
) -> float: ...

class ConvProblem:
    axes: list[ConvAxis]
    def __init__(
        self,
        batch: int,
        in_channels: int,
        out_channels: int,
        groups: int,
        axes: Sequence[ConvAxis],
        transposed: bool,
    ) -> None: ...
    def validate(self) -> None: ...
    def nominal_flops(self) -> float: ...
    @property
    def input_shape(self) -> tuple[int, ...]: ...
    @property
    def weight_shape(self) -> tuple[int, ...]: ...
    @property
    def output_shape(self) -> tuple[int, ...]: ...

class ConvPass(enum.Enum):
    forward = 0
    grad_input = 1
    grad_weight = 2
    grad_bias = 3

class ConvAlgorithm(enum.Enum):
    auto = 0
    direct = 1

class ConvStrides:
    def __init__(
        self, input: Sequence[int], weight: Sequence[int], output: Sequence[int]
    ) -> None: ...

class ConvPlan(Plan):
    """Takes the input, the weight, the bias and the output, or their gradients in their places."""

    def __init__(
        self,
        problem: ConvProblem,
        conv_pass: ConvPass,
        strides: ConvStrides,
        bias_stride: int = 1,
        executor: Executor | None = None,
        algorithm: ConvAlgorithm = ...,
        number_type: NumberType = ...,
    ) -> None: ...
    def estimated_seconds(self) -> float: ...

class RnnCell(enum.Enum):
    lstm = 0
    gru = 1
    gru_reset_before = 2
    rnn_tanh = 3
    rnn_relu = 4

class RnnDirection(enum.Enum):
    forward = 0
    reverse = 1
    both = 2

class RnnMaskedOutput(enum.Enum):
    zero = 0
    repeat = 1

class RnnActivation(enum.Enum):
    sigmoid = 0
    tanh = 1
    relu = 2
    hard_sigmoid = 3
    linear = 4

class RnnProblem:
    def __init__(
        self,
        cell: RnnCell,
        steps: int,
        batch: int,
        input_size: int,
        hidden: int,
        projection: int,
        layers: int,
        direction: RnnDirection,
        masked_output: RnnMaskedOutput,
        update_gate_first: bool,
        packed_rows: int,
        gate_activation: RnnActivation = ...,
        activation: RnnActivation = ...,
    ) -> None: ...
    def flops(self) -> float: ...
    def validate(self) -> None: ...

class RnnPlan(Plan):
    """Takes an address for each slot, which has a shape and strides.

    The slots are, with the names of cliffless/rnn.h:
    1. the sequence, the two initial states, and five weights for each direction of each layer;
    2. batch_sizes, lengths, mask, two dropout masks for each direction of each layer, and
       layer_dropout for each layer but the last;
    3. `saved`, dense whatever its layout says; without it, the plan infers;
    4. the output and the two final states, or going backward their gradients;
    5. going backward alone, the gradients of 1.
    """

    def __init__(
        self,
        problem: RnnProblem,
        layouts: Sequence[tuple[Sequence[int], Sequence[int]]],
        is_backward: bool = False,
        executor: Executor | None = None,
        types: Sequence[NumberType] = (),
    ) -> None: ...
    def estimated_seconds(self, backward: bool) -> float: ...
    def saved_floats(self) -> int: ...
