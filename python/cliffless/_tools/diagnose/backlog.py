"""The time in which a device does work that the recording lacks."""

import numpy as np

from cliffless._tools.diagnose.columns import members
from cliffless._tools.diagnose.traces import Category, Intervals, Mask, Trace

_LATENCY_NS = 1_000_000  # An idle device starts a launch well within this.
_GRAPH_LAUNCH = "GraphLaunch"
_WAITS = "Synchronize|Memcpy"


def unseen_work(trace: Trace) -> Intervals:
    """A device that leaves launched work waiting is not idle, though it may seem so.

    It is finishing what was launched before the recording began, or a graph that is not traced.
    """
    found = Intervals([], [])
    replays = trace.named(_GRAPH_LAUNCH) & trace.of(Category.RUNTIME)
    has_work = np.zeros(len(trace), np.bool_)
    for events in members(trace.on_any_device & (trace.launch >= 0)):
        has_work[trace.launch[events]] = True
        events = events[trace.on_device[events]]
        launch = trace.launch[events]
        due = trace.start[launch] + trace.duration[launch] + _LATENCY_NS * ~replays[launch]
        is_late = (due < trace.start[events]) & (trace.category[launch] == Category.RUNTIME)
        found |= Intervals(due[is_late], trace.start[events[is_late]]) - trace.busy
    if not has_work.any():
        return found
    return found | (_untraced(trace, replays & ~has_work) | _cut_off(trace, has_work)) - trace.busy


def _untraced(trace: Trace, replays: Mask) -> Intervals:
    """From each such replay to the end of the next wait, unless the host launches more first."""
    calls = np.flatnonzero(trace.of(Category.RUNTIME) & trace.named(f"{_WAITS}|Launch") & ~replays)
    start = trace.start[replays]
    following = np.searchsorted(trace.start[calls], start)
    start, calls = start[following < len(calls)], calls[following[following < len(calls)]]
    is_wait = trace.named(_WAITS)[calls]
    waits = calls[is_wait]
    return Intervals(start[is_wait], trace.start[waits] + trace.duration[waits])


def _cut_off(trace: Trace, has_work: Mask) -> Intervals:
    """The recording may end before the last launches have run."""
    last = len(has_work) - int(has_work[::-1].argmax())
    lost = (trace.named("Launch") & trace.of(Category.RUNTIME))[last:]
    if not lost.any():
        return Intervals([], [])
    begin = max(
        int(trace.start[last + lost.argmax()]), int(trace.busy.end[-1]) if trace.busy else 0
    )
    return Intervals([begin], [max(begin, int(trace.start[-1] + trace.duration[-1]))])
