"""Divides a trace into steps, by the profiler's marks or else by what repeats."""

from typing import NamedTuple

import numpy as np

from cliffless._tools.diagnose import xla
from cliffless._tools.diagnose.columns import by_kind, members, outermost, pieces
from cliffless._tools.diagnose.traces import Category, Indices, Mask, Times, Trace

LOADER = r"^enumerate\(DataLoader\)|^enumerate\(DataPipe\)|^IteratorGetNext|^QueueDequeue"
_OPTIMIZER = r"^Optimizer\.step#"
# Of the distinct operators. The rest may be set-up; a model's repeated blocks fall short of it.
_REPEATING_SHARE = 0.8
_IN_ORDER_SHARE = 0.6  # Of those. Set-up may use an operator that the rounds use too.
_MAIN_SHARE = 0.5  # Of all programs' time.
_MOST_FETCHES = 2  # Setting the input up fetches from it too, which looks like steps.
_FEWEST_OPERATORS = 2  # One operator in a loop is as likely to be the layers of one step.


class Steps(NamedTuple):
    """A step lasts until its device work is done, which may be long after the host has moved on."""

    source: str  # "marked", "inferred", or "whole" where all of the trace counts as one step.
    numbers: list[int]
    start: Times
    end: Times
    of_event: Indices  # The step that ran or launched each event, or -1.


def find_steps(trace: Trace) -> Steps:
    work = trace.category <= Category.ANNOTATION
    if not work.any():
        work = np.ones(len(trace), np.bool_)
    first, last = int(trace.start[work.argmax()]), _last_end(trace, work)
    if len(programs := _device_steps(trace)) > 1:
        start = trace.start[programs]
        end = np.append(start[1:], start[-1] + trace.duration[programs[-1]])
        return _follow_device(trace, "inferred", list(range(len(start))), start, end)
    # Two threads may each mark the same step.
    marks = list({step.number: step for step in trace.steps}.values())
    if len(marks) > 1 and not _holds_work(trace, marks[-1].start):
        marks.pop()  # Leaving the profiler opens one more step, and closes it at once.
    if marks:
        marks.sort(key=lambda step: step.start)
        start, end = np.array([(step.start, step.end) for step in marks], np.int64).T
        return _follow_device(trace, "marked", [step.number for step in marks], start, end)

    start = _inferred_starts(trace, first)
    if 1 < len(start) <= _MOST_FETCHES and xla.sets_up(trace):
        start = start[:0]
    source = "inferred" if len(start) > 1 else "whole"
    if source == "whole":
        start = np.array([first])
    end = np.append(start[1:], last)
    if trace.format == "tensorflow":  # A timeline does not watch what happens between two runs.
        ends = trace.start + trace.duration
        ends[~work] = 0
        np.maximum.accumulate(ends, out=ends)
        end = ends[np.searchsorted(trace.start, end) - 1]
    elif source == "inferred" and trace.format == "xspace":  # The host then saves the profile.
        done = trace.on_device | trace.of(Category.OPERATOR) | xla.dispatches(trace)
        end[-1] = max(start[-1], _last_end(trace, done))
    elif source == "inferred" and (on_host := work & ~trace.on_device).any():
        end[-1] = max(start[-1], _last_end(trace, on_host))
    return _follow_device(trace, source, list(range(len(start))), start, end)


def _device_steps(trace: Trace) -> Times:
    """A TPU's work is tied to no launch, so its steps are its own, or its costliest program's."""
    if trace.format != "xspace" or not trace.devices or (trace.launch >= 0).any():
        return np.empty(0, np.int64)

    def line(label: str) -> Times:
        is_it = [(t.process, t.label) == (trace.devices[0].id, label) for t in trace.tracks]
        return np.flatnonzero(np.array(is_it)[trace.track])

    if len(steps := line("Steps")) > 1 or not len(programs := line("XLA Modules")):
        return steps
    # A program that is compiled again keeps its name, and gets another number behind it.
    names = np.array([trace.name_of(event).partition("(")[0] for event in programs])
    _, kinds = np.unique(names, return_inverse=True)
    times = np.bincount(kinds, trace.duration[programs])
    is_main = times.max() >= _MAIN_SHARE * times.sum()
    return programs[kinds == times.argmax()] if is_main else programs[:0]


def _last_end(trace: Trace, events: Mask) -> int:
    ends = (trace.start[part] + trace.duration[part] for part in members(events))
    return max(int(part.max(initial=0)) for part in ends)


def _holds_work(trace: Trace, since: int) -> bool:
    """An exhausted DataLoader and the profiler's last wait for the device are no work."""
    operators = trace.of(Category.OPERATOR) & ~trace.named(LOADER)
    doers = operators if operators.any() else trace.on_device
    return not doers.any() or bool(doers[np.searchsorted(trace.start, since) :].any())


def _follow_device(
    trace: Trace, source: str, numbers: list[int], start: Times, end: Times
) -> Steps:
    step = np.empty(len(trace), np.int32)
    for piece in pieces(len(trace)):
        launch = trace.launch[piece]
        issued = np.where(launch >= 0, trace.start[launch], trace.start[piece])
        step[piece] = _containing(start, end, issued)
    launched = trace.on_device & (trace.launch >= 0) & (step >= 0)
    done, begun = end.copy(), start.copy()
    if launched.any():
        for events in members(launched):
            np.maximum.at(done, step[events], trace.start[events] + trace.duration[events])
        done = np.maximum.accumulate(done)
        if source == "marked":  # The device may still be finishing a step that was not recorded.
            backlog = trace.on_device & (trace.start < trace.start[launched.argmax()])
            begun[0] = min(max(_last_end(trace, backlog), begun[0]), done[0])
        begun[1:] = np.maximum(begun[1:], done[:-1])
    for events in members(trace.on_device & (trace.launch < 0)):
        step[events] = _containing(begun, done, trace.start[events])
    return Steps(source, numbers, begun, done, step)


def _containing(start: Times, end: Times, instants: Times) -> Indices:
    index = (np.searchsorted(start, instants, side="right") - 1).astype(np.int32)
    index[instants >= end[index]] = -1
    return index


def _inferred_starts(trace: Trace, first: int) -> Times:
    on_host = trace.of(Category.OPERATOR, Category.ANNOTATION)
    updates = _of_one_name(trace, trace.named(_OPTIMIZER) & on_host)
    loads = _of_one_name(trace, trace.named(LOADER) & on_host)
    if len(loads) > 1 and not _holds_work(
        trace, int(trace.start[loads[-1]] + trace.duration[loads[-1]])
    ):
        loads = loads[:-1]
    if len(loads) > 1 and len(updates) % len(loads) == 0:  # A batch may feed several optimisers.
        return trace.start[loads]
    if len(updates) > 1:
        return np.append(first, trace.start[updates[:-1]] + trace.duration[updates[:-1]])
    return _repetitions(trace)


def _of_one_name(trace: Trace, events: Mask) -> Times:
    found = np.flatnonzero(events)
    return found[trace.name[found] == trace.name[found[-1]]] if len(found) else found


def _repetitions(trace: Trace) -> Times:
    """The starts of the most rounds into which nearly every distinct operator's calls divide."""
    # oneDNN reorders constant weights in the first round alone.
    operators = outermost(trace, trace.of(Category.OPERATOR)) & ~trace.named("^reorder$")
    if (dispatches := xla.dispatches(trace)).any():
        operators = dispatches
    events = np.flatnonzero(operators).astype(np.int32)
    examples, kind_of = by_kind(trace, events)
    calls = np.bincount(kind_of, minlength=1)
    if len(examples) < (1 if trace.format == "onednn" or dispatches.any() else _FEWEST_OPERATORS):
        return np.empty(0, np.int64)
    ordered, firsts = events[np.argsort(kind_of, kind="stable")], np.cumsum(calls) - calls
    for rounds in np.unique(calls[calls > 1])[::-1]:
        kinds = np.flatnonzero(calls % rounds == 0)
        if len(kinds) < _REPEATING_SHARE * len(calls):
            continue
        # The second round opens once nearly all have had their first, and nearly none its second.
        seconds = firsts[kinds] + calls[kinds] // rounds
        closes, opens = np.sort(ordered[seconds - 1]), np.sort(ordered[seconds])
        between = np.searchsorted(closes, opens) - np.arange(len(opens))
        if between.max() >= _IN_ORDER_SHARE * len(kinds):
            kind = kinds[np.flatnonzero(ordered[seconds] == opens[between.argmax()])[0]]
            return trace.start[ordered[firsts[kind] :][: calls[kind] : calls[kind] // rounds]]
    return np.empty(0, np.int64)
