"""The headers in src/cuda/ describe each of these."""

from collections.abc import Sequence

from cliffless._native import (
    ConvPass,
    ConvProblem,
    ConvStrides,
    NumberType,
    RnnActivation,
    RnnCell,
)

def sources() -> dict[str, str]:
    """The kernels and their headers, by file name."""

def driver_version() -> int: ...

class LaunchPlan:
    file: str
    macros: str
    splits: int
    is_stepwise: bool

def has_channel_lanes(problem: ConvProblem, source_strides: Sequence[int], /) -> bool: ...
def plan_depthwise(
    problem: ConvProblem,
    conv_pass: ConvPass,
    strides: ConvStrides,
    number_type: NumberType,
    multiprocessors: int,
    /,
) -> LaunchPlan | None: ...

class TimeLoop:
    def __init__(
        self,
        cell: RnnCell,
        gate: RnnActivation,
        squash: RnnActivation,
        update_gate_first: bool,
        number_type: NumberType,
        steps: int,
        batch: int,
        hidden: int,
        mask_count: int,
        is_reverse: bool,
        weight_strides: Sequence[int],
        /,
    ) -> None: ...

def plan_time_loop(loop: TimeLoop, is_backward: bool, /) -> LaunchPlan | None: ...

class Kernel:
    def __init__(self, cubin: bytes, device: int, /) -> None: ...
    def launch(
        self, plan: LaunchPlan, addresses: Sequence[int], stream: int, step: int = 0
    ) -> None: ...
