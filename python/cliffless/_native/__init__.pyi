import enum
from collections.abc import Sequence

from cliffless._native.norm import *  # noqa: F403
from cliffless._native.pool import *  # noqa: F403

def instruction_set() -> str:
    """Raises ValueError if a CLIFFLESS_* variable holds a bad value."""

class Executor:
    def threads(self) -> int: ...

class TorchExecutor(Executor):
    def __init__(self, library: str, /) -> None: ...

class ConvAxis:
    def __init__(
        self,
        input: int,
        kernel: int,
        stride: int,
        dilation: int,
        pad_begin: int,
        pad_end: int,
        output_padding: int,
    ) -> None: ...

class ConvProblem:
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

class ConvPlan:
    """Runs on raw addresses, which must hold float32 tensors of the planned layout."""

    def __init__(
        self,
        problem: ConvProblem,
        conv_pass: ConvPass,
        strides: ConvStrides,
        bias_stride: int = 1,
        executor: Executor | None = None,
        algorithm: ConvAlgorithm = ...,
    ) -> None: ...
    def describe(self) -> str: ...
    def estimated_seconds(self) -> float: ...
    def forward(self, input: int, weight: int, bias: int, output: int, /) -> None: ...
    def grad_input(self, grad_output: int, weight: int, grad_input: int, /) -> None: ...
    def grad_weight(self, input: int, grad_output: int, grad_weight: int, /) -> None: ...
    def grad_bias(self, grad_output: int, grad_bias: int, /) -> None: ...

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
    ) -> None: ...
    def validate(self) -> None: ...

class RnnPlan:
    """Runs on raw addresses: one for each slot, which has a shape and strides. Zero is absent.

    The slots are, with the names of cliffless/rnn.h:
    1. the sequence, the two initial states, and five weights for each direction of each layer;
    2. batch_sizes, lengths, mask, two dropout masks for each direction of each layer, and
       layer_dropout for each layer but the last;
    3. `saved`, dense whatever its layout says; without it, `forward` infers;
    4. the output and the two final states, or for `backward` their gradients;
    5. for `backward` alone, the gradients of 1.
    """

    def __init__(
        self,
        problem: RnnProblem,
        layouts: Sequence[tuple[Sequence[int], Sequence[int]]],
        executor: Executor | None = None,
    ) -> None: ...
    def describe(self) -> str: ...
    def estimated_seconds(self, backward: bool) -> float: ...
    def saved_floats(self) -> int: ...
    def forward(self, addresses: Sequence[int], /) -> None: ...
    def backward(self, addresses: Sequence[int], /) -> None: ...
