"""The headers in src/problem/ describe the problems, and those in src/cpu/ each plan's tensors."""

import enum
from collections.abc import Sequence

from cliffless._native import Executor, Plan

_Dims = Sequence[int]

class MapFunction(enum.Enum):
    multiply = 0
    silu = 1
    silu_grad = 2
    gelu = 3
    gelu_grad = 4
    gelu_tanh = 5
    gelu_tanh_grad = 6
    mish = 7
    mish_grad = 8
    prelu_slope = 9
    prelu_weight_grad = 10

class MapStep:
    def __init__(self, function: MapFunction, a: int, b: int, /) -> None: ...

class MapProblem:
    def __init__(
        self, shape: _Dims, inputs: int, steps: Sequence[MapStep], results: Sequence[int], /
    ) -> None: ...

def map_plan(
    executor: Executor, problem: MapProblem, strides: Sequence[_Dims], name: str, /
) -> Plan: ...

class PadMode(enum.Enum):
    reflect = 0
    replicate = 1
    circular = 2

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
        /,
    ) -> None: ...
    @property
    def output_shape(self) -> tuple[int, ...]: ...

def resample_plan(
    executor: Executor, problem: ResampleProblem, is_backward: bool, source: _Dims, result: _Dims, /
) -> Plan: ...

class LayerNormLayout:
    def __init__(self, shape: _Dims, input: _Dims, output: _Dims, grad_input: _Dims, /) -> None: ...

def layer_norm_plan(
    executor: Executor, layout: LayerNormLayout, epsilon: float, name: str, /
) -> Plan: ...
