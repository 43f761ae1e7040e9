"""What each operator costs in each step, by its shapes, and the kernels that run it."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliffless._tools.diagnose.cause import short
from cliffless._tools.diagnose.columns import by_kind, members
from cliffless._tools.diagnose.run import NOTHING, Run
from cliffless._tools.diagnose.traces import Category, Details, Indices, Intervals, Trace

_MOST_STEPS = 64  # Evenly spaced. Medians gain nothing from more, and the table stays small.
_TENSORS_SHOWN = 3
# On a CPU, the operator below a general one tells which library ran it.
_BACKENDS = (
    r"^aten::\w*(mkldnn|onednn|mkl_|slow_conv|nnpack_spatial|cudnn|miopen|_depthwise|_thnn_fused|"
    r"_scaled_dot_product_)"
)


class Key(NamedTuple):
    name: str
    shapes: str = ""
    settings: str = ""  # Number types and scalar arguments.

    def __str__(self) -> str:
        return f"{short(self.name)} on {self.shapes}" if self.shapes else short(self.name)


@dataclass
class Cost:
    times: NDArray[np.float64]  # For each sampled step, as is `calls`.
    calls: NDArray[np.float64]
    example: int = -1  # One of the calls.
    kernels: Counter[str] = field(default_factory=Counter)  # With their mean times a step.

    @cached_property
    def time(self) -> float:
        return float(np.median(self.times))

    @cached_property
    def count(self) -> float:
        return float(np.median(self.calls))


def operator_costs(
    run: Run, without: Intervals = NOTHING, *, on_host: bool = False, shapes: bool = True
) -> dict[Key, Cost]:
    """On a GPU an operator costs its kernels' time, unless `on_host` asks for its own.

    Work that begins in `without` is left out.
    """
    trace = run.trace
    on_device = run.on_gpu and not on_host
    width = min(len(run.step_times), _MOST_STEPS)
    column = np.full(len(run.step_times), -1)
    column[np.linspace(0, len(column) - 1, width).round().astype(int)] = np.arange(width)
    chosen = (run.work if on_device else run.operators) & run.counted
    owner = _owners(run)
    is_owner = np.zeros(len(trace), np.bool_)
    for events in members(chosen):
        starts = trace.start[events]
        is_kept = (column[run.step_of[events]] >= 0) & (without.overlap(starts, starts + 1) == 0)
        chosen[events] = is_kept
        is_owner[owner[events[is_kept]]] = True

    owners = np.flatnonzero(is_owner)
    examples, kind_of = by_kind(trace, owners)
    numbers: dict[Key, int] = {}
    keys = (key_of(trace, event) if shapes else Key(trace.name_of(event)) for event in examples)
    row_of_kind = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int32)
    row = np.empty(len(trace), np.int32)
    row[owners] = row_of_kind[kind_of]
    del owners, kind_of

    times, calls = np.zeros((2, len(numbers), width))
    costs = [Cost(*pair) for pair in zip(times, calls, strict=True)]
    is_kernel = trace.of(Category.KERNEL) if on_device else trace.named(_BACKENDS)
    for events in members(chosen):
        cells = row[owner[events]], column[run.step_of[events]]
        np.add.at(times, cells, (trace.duration if on_device else trace.self_time)[events])
        callers, firsts = np.unique(owner[events], return_index=True)
        firsts = firsts[is_owner[callers]]  # An owner's work may span two pieces.
        np.add.at(calls, (cells[0][firsts], cells[1][firsts]), 1)
        is_owner[callers] = False
        kernels = events[is_kernel[events]]
        pairs = row[owner[kernels]].astype(np.int64) << 32 | trace.name[kernels]
        distinct, pair_of = np.unique(pairs, return_inverse=True)
        spent = np.bincount(pair_of, trace.duration[kernels]) / width
        for pair, nanoseconds in zip(distinct.tolist(), spent.tolist(), strict=True):
            costs[pair >> 32].kernels[trace.names[pair & 0xFFFFFFFF]] += round(nanoseconds)
    for event, number in zip(examples.tolist(), row_of_kind.tolist(), strict=True):
        cost, details = costs[number], trace.details(event)
        cost.example = event
        if not on_device and (kernel := details.implementation or details.provider):
            cost.kernels[kernel] = round(cost.times.mean())
    return dict(zip(numbers, costs, strict=True))


def key_of(trace: Trace, event: int) -> Key:
    details = trace.details(event)
    if trace.on_device[event] and trace.format in ("pytorch", "nsight", "rocprof"):
        return Key(trace.name_of(event))
    name = " ".join(filter(None, (trace.name_of(event), details.propagation)))
    if details.module:  # Each of XLA's programs numbers its instructions anew.
        return Key(re.sub(r"\.\d+$", "", name), spell_shapes(details) or f"{details.module}/{name}")
    lists = [text for text in details.arguments if text.startswith("[")]  # Not a learning rate.
    types = dict.fromkeys(name for name in details.types if name and "Scalar" not in name)
    return Key(name, spell_shapes(details), " ".join((*types, *lists)))


def spell_shapes(details: Details) -> str:
    tensors = [shape for shape in details.shapes if shape and isinstance(shape[0], int)]
    shapes = ", ".join("×".join(map(str, shape)) for shape in tensors[:_TENSORS_SHOWN])
    return details.problem or shapes or details.node


def _owners(run: Run) -> Indices:
    """The operator that the user's code called, and not autograd's wrappers around it."""
    trace = run.trace
    owner = trace.enclosing(run.operators & trace.named("^aten::"), outermost=True).copy()
    np.copyto(owner, trace.enclosing(run.operators), where=owner < 0)
    np.copyto(owner, np.arange(len(trace), dtype=np.int32), where=owner < 0)
    return owner
