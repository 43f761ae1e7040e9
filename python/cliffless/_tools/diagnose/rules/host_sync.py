"""The host waits for the GPU, whose queue therefore runs dry."""

from collections.abc import Iterator

import numpy as np

from cliffless._tools.diagnose.cause import Cause, microseconds, portion, time
from cliffless._tools.diagnose.run import Run
from cliffless._tools.diagnose.traces import Category, Intervals, Times
from cliffless._tools.report import Finding, count

_NOTABLE = 0.15
_REFILL_NS = 2_000_000  # A pause that outlasts the wait by more than this has another cause.
_WAITS = r"(Stream|Device|Event|Ctx)Synchronize|^(cuda|hip)Memcpy(WithStream|DtoH)?$"
_IN_PYTORCH = (
    "read results less often: keep sums on the GPU, call .item() or .cpu() every few hundred "
    "steps, avoid masks and branches that depend on a tensor's values, and copy from pinned "
    "memory with non_blocking=True"
)
_ELSEWHERE = (
    "read results less often: keep sums on the GPU, and fetch or print them every few hundred steps"
)


def find(run: Run, idle: Intervals) -> Iterator[Cause]:
    """Without a wait the host would be ahead by its length, and could fill that much idle time.

    So a long wait costs nothing if the GPU stays busy after it.
    """
    trace = run.trace
    if not run.on_gpu or not len(idle):
        return
    waits = trace.named(_WAITS)
    reads = trace.launch[trace.of(Category.COPY) & trace.named("DtoH.*Pageable|DeviceToHost")]
    waits[reads[reads >= 0]] = True
    waits &= trace.of(Category.RUNTIME) & run.counted
    waits[max(trace.launch.max(), 0) :] = False  # With nothing left to launch, a wait is free.
    if not waits.any():
        return
    owner = trace.enclosing(run.operators & trace.named("^aten::"), outermost=True)[waits]
    callers = np.unique(np.where(owner >= 0, owner, np.flatnonzero(waits)))
    start, blocked = trace.start[callers], trace.duration[callers]

    pause = np.minimum(np.searchsorted(idle.end, start + blocked), len(idle) - 1)
    follows = idle.start[pause] <= start + blocked
    first_pause = follows * (idle.end[pause] - np.maximum(idle.start[pause], start))
    credit = np.maximum(blocked, np.minimum(first_pause, blocked + _REFILL_NS))
    until = np.minimum(_when_spent(idle, start, credit), np.append(start[1:], idle.end[-1]))
    drained = Intervals(start, np.maximum(start, until)) & idle
    if not drained.length:
        return
    blame = np.bincount(trace.name[callers], drained.overlap(start, np.maximum(start, until)))
    subject = trace.names[blame.argmax()]
    finding = Finding(
        "host_sync",
        subject,
        f"the host blocks {count(len(callers), 'time')}, for {time(blocked.sum())} in all, "
        f"and the GPU then idles for {time(drained.length)} until it is given more work",
        _IN_PYTORCH if trace.framework == "pytorch" else _ELSEWHERE,
        microseconds(drained.length),
        summary=f"{subject} makes the host wait, and the GPU runs dry: "
        f"{portion(run, drained.length)}.",
    )
    yield Cause(finding, run.lasting_share(drained) >= _NOTABLE, run, drained)


def _when_spent(idle: Intervals, start: Times, credit: Times) -> Times:
    """The instants at which the idle time since each start amounts to its credit."""
    totals = np.cumsum(idle.end - idle.start)
    target = idle.overlap(np.zeros_like(start), start) + credit
    index = np.minimum(np.searchsorted(totals, target), len(totals) - 1)
    instants: Times = idle.end[index] - np.maximum(totals[index] - target, 0)
    return instants
