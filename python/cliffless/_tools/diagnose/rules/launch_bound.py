"""The idle time that no other rule explains: the host issues work slower than the GPU does it."""

from collections.abc import Iterator

import numpy as np

from cliffless._tools.diagnose.cause import Cause, host_activity, microseconds, portion, time
from cliffless._tools.diagnose.run import Run
from cliffless._tools.diagnose.traces import Category, Intervals
from cliffless._tools.report import Finding, percent

# The profiler itself slows the host, and two windows of one healthy run differ by 8 points.
_NOTABLE = 0.3
_LONG_PAUSE_NS = 2_000_000  # No launch takes this long, so the host was doing something else.


def find(run: Run, idle: Intervals) -> Iterator[Cause]:
    trace = run.trace
    kernels = trace.duration[trace.of(Category.KERNEL) & run.work & run.counted]
    if not len(kernels):
        return
    if run.steps.source == "whole":  # The trace may begin long before the work, or end long after.
        idle = idle.clip(int(trace.busy.start[0]), int(trace.busy.end[-1])) if trace.busy else idle
    if not idle.length:
        return
    is_long = idle.end - idle.start >= _LONG_PAUSE_NS
    pauses = Intervals(idle.start[is_long], idle.end[is_long])
    evidence = (
        f"the GPU is idle for {percent(run.share(run.idle))} of the time, between "
        f"{len(kernels):,} kernels with a median length of {time(np.median(kernels))}"
    )
    if 2 * pauses.length > idle.length:
        doing = host_activity(run, pauses)
        subject = doing or "host code"
        summary = f"The GPU waits while the host is busy{f' in {doing}' if doing else ''}"
        evidence += f"; pauses of over {time(_LONG_PAUSE_NS)} add up to {time(pauses.length)}"
        remedy = "shorten that work, or move it to another thread" + (
            "" if doing else "; record with with_stack=True to see what it is"
        )
    else:
        subject, summary = "kernel launches", "The GPU waits for the host to launch kernels"
        remedy = "give each launch more work with a larger batch, or launch less: " + (
            'torch.compile(mode="reduce-overhead"), CUDA graphs, a fused optimizer'
            if trace.format == "pytorch"
            else "compile the graph, or capture it as a CUDA graph"
        )
    finding = Finding(
        "launch_bound",
        subject,
        evidence,
        remedy,
        microseconds(idle.length),
        summary=f"{summary}: {portion(run, idle.length)}.",
    )
    yield Cause(finding, run.lasting_share(idle) >= _NOTABLE, run, idle)
