"""Tells the calls and the steps that warm up from those that show the run's lasting pace."""

from typing import NamedTuple

import numpy as np

from cliffless._tools.diagnose import xla
from cliffless._tools.diagnose.columns import outermost
from cliffless._tools.diagnose.steps import Steps
from cliffless._tools.diagnose.traces import Category, Intervals, Mask, Trace

LEAST_COLD_NS = 100_000_000  # A busy machine's scheduler can take less than this from any call.
_COLD_CALL_FACTOR = 10  # Layers of one model rarely differ so much, where shapes cannot part them.
_MOST_SUSPECTS = 32  # Each costs a pass over the trace.
_WARMING_STEP_FACTOR = 1.5  # Leaving out a step that was merely unlucky costs little.
_MOST_WARMING = 100  # Steps. Each costs a median of the rest.
_FEWEST_RECOMPILATIONS = 3  # Of one function, where no steps tell them from a start.
_WAITS = "Synchronize|Memcpy"


class ColdCall(NamedTuple):
    event: int
    later: int  # A call of the same operator, once it was warm, or -1.


def cold_calls(trace: Trace, steps: Steps, unseen: Intervals) -> list[ColdCall]:
    """Operators' first calls that dwarf the later ones, longest first."""
    operators = trace.of(Category.OPERATOR)
    if not operators.any():
        operators = trace.of(Category.RUNTIME) & ~trace.named(_WAITS)
    is_long = operators & (trace.duration >= LEAST_COLD_NS) & (trace.start < steps.end[0])
    if not is_long.any():
        return []
    operators = outermost(trace, operators)
    busy = trace.busy | unseen
    suspects = np.flatnonzero(is_long & operators)
    found = []
    for event in suspects[np.argsort(-trace.duration[suspects])[:_MOST_SUSPECTS]].tolist():
        is_same = (trace.name == trace.name[event]) & (trace.detail == trace.detail[event])
        calls = np.flatnonzero(operators & is_same)
        if calls[0] != event:
            continue
        later = calls[max(len(calls) // 2, 1) :]
        # A call that waits for a busy device is slow for another reason.
        waited = busy.clip(
            int(trace.start[event]), int(trace.start[event] + trace.duration[event])
        ).length
        own_time = trace.duration[event] - waited
        if own_time < LEAST_COLD_NS:
            continue
        if len(later) and own_time >= _COLD_CALL_FACTOR * trace.duration[later].max():
            found.append(ColdCall(event, int(later[0])))
        elif not len(later) and 2 * _in_driver(trace, event) >= own_time:
            found.append(ColdCall(event, -1))
    return found


def compilations(trace: Trace, steps: Steps) -> tuple[list[ColdCall], Mask]:
    """The calls that compile a program for the first time, longest first, and all the others."""
    again = xla.compiling_calls(trace)
    events = np.flatnonzero(again)
    if len(steps.end) > 1:  # One function may serve several shapes in the first step.
        calls = np.flatnonzero(again | xla.dispatches(trace))
        firsts = calls[np.unique(trace.name[calls], return_index=True)[1]]
        is_first = np.isin(events, firsts) | (trace.start[events] < steps.end[0])
    else:
        _, firsts, names, counts = np.unique(trace.name[events], True, True, True)
        is_first = np.isin(events, events[firsts]) | (counts[names] < _FEWEST_RECOMPILATIONS)
    cold = events[is_first]
    again[cold] = False
    if trace.format != "xspace":  # There, `cold_calls` and the first steps tell of these.
        return [], again
    return [ColdCall(int(event), -1) for event in cold[np.argsort(-trace.duration[cold])]], again


def _in_driver(trace: Trace, event: int) -> int:
    """The time that a call spends in the GPU's driver, other than waiting for the device."""
    calls = trace.of(Category.RUNTIME) & ~trace.named(_WAITS) & (trace.track == trace.track[event])
    start = int(trace.start[event])
    return (
        trace.intervals(calls).clip(start, start + int(trace.duration[event])) - trace.busy
    ).length


def warming_steps(steps: Steps) -> int:
    """How many of the first steps are much slower than those after them: at most half."""
    times = steps.end - steps.start
    warming = 0
    while warming < min(len(times) // 2, _MOST_WARMING):
        if times[warming] <= _WARMING_STEP_FACTOR * np.median(times[warming + 1 :]):
            break
        warming += 1
    return warming
