"""The headers in src/problem/ describe the problems, and those in src/cpu/ each plan's tensors."""

import enum
from collections.abc import Sequence

from cliffless._native import Executor, NumberType, Plan, RnnCell

_Dims = Sequence[int]

class MapFunction(enum.Enum):
    clamp = ...
    clamp_grad = ...
    leaky_relu = ...
    leaky_relu_grad = ...
    hard_swish = ...
    hard_swish_grad = ...
    multiply = ...
    silu = ...
    silu_grad = ...
    gelu = ...
    gelu_grad = ...
    gelu_tanh = ...
    gelu_tanh_grad = ...
    mish = ...
    mish_grad = ...
    prelu_slope = ...
    prelu_weight_grad = ...

class MapStep:
    def __init__(
        self, function: MapFunction, a: int, b: int, alpha: float = 0, beta: float = 0, /
    ) -> None: ...

class MapProblem:
    def __init__(
        self,
        shape: _Dims,
        inputs: int,
        steps: Sequence[MapStep],
        results: Sequence[int],
        number_type: NumberType,
        /,
    ) -> None: ...

def map_plan(
    executor: Executor, problem: MapProblem, strides: Sequence[_Dims], name: str, /
) -> Plan: ...

class PadMode(enum.Enum):
    constant = ...
    reflect = ...
    replicate = ...
    circular = ...

class PadProblem:
    def __init__(self, mode: PadMode, shape: _Dims, before: _Dims, after: _Dims, /) -> None: ...
    @property
    def output_shape(self) -> tuple[int, ...]: ...

def pad_plan(
    executor: Executor, problem: PadProblem, is_backward: bool, source: _Dims, result: _Dims, /
) -> Plan: ...

class Interpolation(enum.Enum):
    nearest = 0
    linear = 1
    cubic = 2

class ResampleProblem:
    def __init__(
        self,
        method: Interpolation,
        shape: _Dims,
        size: _Dims,
        scales: Sequence[float],
        aligns_corners: bool,
        number_type: NumberType,
        /,
    ) -> None: ...
    @property
    def output_shape(self) -> tuple[int, ...]: ...

def resample_plan(
    executor: Executor, problem: ResampleProblem, is_backward: bool, source: _Dims, result: _Dims, /
) -> Plan: ...

class LayerNormLayout:
    def __init__(
        self,
        shape: _Dims,
        input: _Dims,
        output: _Dims,
        grad_input: _Dims,
        number_type: NumberType,
        vector_type: NumberType,
        /,
    ) -> None: ...

class TimeLoop:
    def __init__(
        self,
        number_type: NumberType,
        cell: RnnCell,
        steps: int,
        batch: int,
        hidden: int,
        order: int,
        /,
    ) -> None: ...

def time_loop_plan(executor: Executor, problem: TimeLoop, name: str, /) -> Plan: ...
def layer_norm_plan(
    executor: Executor, layout: LayerNormLayout, epsilon: float, name: str, /
) -> Plan: ...
