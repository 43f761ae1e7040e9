import enum
from collections.abc import Sequence

from cliffless._native import Executor, NumberType, Plan

class PoolKind(enum.Enum):
    max = 0
    average = 1

class PoolPass(enum.Enum):
    forward = 0
    grad_input = 1

class PoolAxis:
    def __init__(
        self,
        input: int,
        kernel: int = 1,
        stride: int = 1,
        dilation: int = 1,
        pad: int = 0,
        adaptive_output: int = 0,
    ) -> None: ...

class PoolProblem:
    def __init__(
        self,
        kind: PoolKind,
        batch: int,
        channels: int,
        axes: Sequence[PoolAxis],
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int,
    ) -> None: ...
    @property
    def output_shape(self) -> tuple[int, ...]: ...
    def flops(self, pool_pass: PoolPass) -> float: ...

class PoolStrides:
    def __init__(
        self, input: Sequence[int], output: Sequence[int], indices: Sequence[int]
    ) -> None: ...

class PoolPlan(Plan):
    """Takes the input, the output and the indices, or gradients in the first two places."""

    def __init__(
        self,
        problem: PoolProblem,
        pool_pass: PoolPass,
        strides: PoolStrides,
        executor: Executor,
        number_type: NumberType = ...,
    ) -> None: ...
