"""What XLA's profiler records: dispatches, compilations, and instructions with their tilings."""

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cliffless._tools.diagnose.columns import by_kind, outermost
from cliffless._tools.diagnose.traces import Category, Details, Mask, Trace

DISPATCH = r"^PjitFunction\(|^JaxCompiledFunction\("
_COMPILES = (
    r"^backend_compile|Compiler::(Compile|RunBackend)$|Client::Compile$|^XlaCompile|^xla_compile|"
    r"^XlaGraphExecutor::Compile|^tf_function_trace|^_compile\.compile_inner|^entire_frame_compile"
)
_SET_UP = "ConstantFolding", "Initializer", "VarIsInitialized", "VarHandleOp", "MakeIterator"
_HOLDS_OTHERS = "while", "conditional", "call"
# Such as bf16[12,96,1]{0,2,1:T(8,128)(2,1)}: the sizes, their order from the fastest, and a tile.
_ARRAY = re.compile(r"[a-z]+(\d{0,3})\w*\[([\d,]{1,80})\]\{([\d,]{1,40}):[^}T]*T\(([\d,]{1,20})\)")


def dispatches(trace: Trace) -> Mask:
    """The calls of compiled programs from Python."""
    return outermost(trace, trace.named(DISPATCH) & trace.of(Category.ANNOTATION))


def compiling_calls(trace: Trace) -> Mask:
    """Each call that compiles, tracing and lowering included where the profile shows those."""
    compiles = trace.named(_COMPILES) & trace.of(Category.ANNOTATION, Category.OPERATOR)
    if not compiles.any():
        return compiles
    compiles, calls = outermost(trace, compiles), dispatches(trace)
    callers = trace.enclosing(calls)[compiles]
    found = np.zeros(len(trace), np.bool_)
    found[callers[callers >= 0]] = True
    # The others may be the same compilations, on the compiler's own threads.
    others = np.flatnonzero(compiles)[callers < 0]
    start = trace.start[others]
    found[others] = trace.intervals(found).overlap(start, start + 1) == 0
    return found


def where(trace: Trace, events: Mask, holds: Callable[[Details], bool]) -> Mask:
    found = np.zeros(len(trace), np.bool_)
    if trace.format == "xspace":
        chosen = np.flatnonzero(events)
        examples, kinds = by_kind(trace, chosen)
        found[chosen] = np.array([holds(trace.details(e)) for e in examples], np.bool_)[kinds]
    return found


def control_flow(trace: Trace) -> Mask:
    """A TPU lists a loop beside the instructions that it runs."""
    return where(trace, trace.on_any_device, lambda details: details.category in _HOLDS_OTHERS)


def sets_up(trace: Trace) -> bool:
    """Whether TensorFlow makes variables, graphs or input pipelines."""
    operators = trace.of(Category.OPERATOR)
    return bool(where(trace, operators, lambda d: any(sign in d.node for sign in _SET_UP)).any())


class Array(NamedTuple):
    sizes: tuple[int, ...]
    stored: tuple[int, ...]  # Rounded up to whole tiles.
    bits: int

    @property
    def bytes(self) -> float:
        return math.prod(self.sizes) * self.bits / 8

    @property
    def stored_bytes(self) -> float:
        return math.prod(self.stored) * self.bits / 8


def tiled_arrays(instruction: str) -> Iterator[Array]:
    """The result and the operands."""
    for bits, *lists in _ARRAY.findall(instruction):
        sizes, order, tile = ([int(n[:12]) for n in text.split(",") if n] for text in lists)
        if sorted(order) == [*range(len(sizes))] and all(tile) and all(sizes) and len(sizes) < 16:
            stored = sizes.copy()
            for axis, side in zip(order, reversed(tile), strict=False):
                stored[axis] = -(-sizes[axis] // side) * side
            yield Array(tuple(sizes), tuple(stored), int(bits or 8) or 8)
