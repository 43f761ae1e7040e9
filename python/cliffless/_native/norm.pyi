import enum
from collections.abc import Sequence

from cliffless._native import Executor, MapStep, NumberType, Plan

__all__ = ["NormKind", "NormPass", "NormPlan", "NormProblem", "NormStrides"]

class NormKind(enum.Enum):
    batch = 0
    running = 1
    group = 2

class NormProblem:
    def __init__(
        self, kind: NormKind, shape: Sequence[int], groups: int, epsilon: float
    ) -> None: ...
    def validate(self) -> None: ...
    def flops(self, norm_pass: NormPass) -> float: ...

class NormPass(enum.Enum):
    forward = 0
    backward = 1

class NormStrides:
    def __init__(
        self, input: Sequence[int], output: Sequence[int], grad_input: Sequence[int]
    ) -> None: ...

class NormPlan(Plan):
    """Takes, forward: the input, the weight, the bias, the running mean and variance, the output,
    the mean and the inverse deviation. Backward: the output's gradient, the input, the weight, the
    running mean and variance, the mean, the inverse deviation and the three gradients.

    `vector_strides` are those of the weight, the bias, the running mean and variance, the mean and
    the inverse deviation. The gradients of the weight and the bias are dense.

    Forward, a residual may follow. Backward with an `activation`, so must `gated`, `output` and
    `bias`. src/cpu/norm/fusion.h describes these.
    """

    def __init__(
        self,
        problem: NormProblem,
        norm_pass: NormPass,
        strides: NormStrides,
        vector_strides: Sequence[int],
        executor: Executor | None = None,
        activation: MapStep | None = None,
        number_type: NumberType = ...,
        vector_type: NumberType = ...,
    ) -> None: ...
    def is_staged(self) -> bool: ...
