"""Where the time goes: the costliest kernels, or on a CPU the costliest operators."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from cliffless._conv_problem import spell
from cliffless._tools.diagnose import xla
from cliffless._tools.diagnose.columns import by_kind, members
from cliffless._tools.diagnose.costs import spell_shapes
from cliffless._tools.diagnose.run import Run
from cliffless._tools.diagnose.traces import Category, Mask, Trace

_MOST = 20
_ARRAYS_SHOWN = 3


class Entry(NamedTuple):
    name: str
    calls: int
    total_us: float
    share: float
    operator: str = ""  # These two are of its longest call.
    shapes: str = ""

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


def costliest(run: Run) -> list[Entry]:
    """Over the whole recording and all its devices. An operator counts without those it calls."""
    trace, chosen = run.trace, _work(run)
    times = trace.duration if run.on_gpu else trace.self_time
    totals, calls = np.zeros((2, len(trace.names)))
    for events in members(chosen):
        totals += np.bincount(trace.name[events], times[events], len(totals))
        calls += np.bincount(trace.name[events], minlength=len(calls))
    names = [name for name in np.argsort(-totals, kind="stable")[:_MOST] if totals[name]]
    longest = dict.fromkeys(names, (-1, -1))
    for events in members(chosen):
        for name in names:
            if len(own := events[trace.name[events] == name]):
                longest[name] = max(longest[name], (times[own].max(), own[times[own].argmax()]))
    return [
        Entry(
            trace.names[name],
            int(calls[name]),
            round(totals[name] / 1e3, 3),
            totals[name] / totals.sum(),
            *_origin(trace, int(longest[name][1])),
        )
        for name in names
    ]


def by_category(run: Run) -> list[Entry]:
    """XLA's own, which a TPU's profile has."""
    trace = run.trace
    events = np.flatnonzero(xla.where(trace, _work(run), lambda details: bool(details.category)))
    examples, kinds = by_kind(trace, events)
    totals: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    spent = np.bincount(kinds, trace.duration[events])
    for event, time, number in zip(examples, spent, np.bincount(kinds), strict=True):
        totals[trace.details(event).category] += int(time)
        calls[trace.details(event).category] += int(number)
    whole = max(totals.total(), 1)
    return [Entry(name, calls[name], ns / 1e3, ns / whole) for name, ns in totals.most_common()]


def _work(run: Run) -> Mask:
    if run.on_gpu:
        return run.trace.on_any_device & ~xla.control_flow(run.trace)
    return run.trace.of(Category.OPERATOR)


def _origin(trace: Trace, event: int) -> tuple[str, str]:
    """The nearest operator that has shapes, or else the nearest."""
    details = trace.details(event)
    arrays = [spell(array.sizes) for array in xla.tiled_arrays(details.text)][:_ARRAYS_SHOWN]
    if details.node or details.module or arrays:
        shapes = ", ".join(arrays) or details.problem or spell_shapes(details)
        return details.node or details.module, "" if shapes == details.node else shapes
    nearest, holder = "", int(trace.launch[event]) if trace.launch[event] >= 0 else event
    while holder >= 0:
        if trace.category[holder] == Category.OPERATOR:
            name = "" if holder == event else trace.name_of(holder)
            if shapes := spell_shapes(trace.details(holder)):
                return name, shapes
            nearest = nearest or name
        holder = int(trace.parent[holder])
    return nearest, ""
