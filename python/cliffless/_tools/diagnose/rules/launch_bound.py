"""The idle time that no other rule explains: the host issues work slower than the GPU does it."""

from collections.abc import Iterator

import numpy as np

from cliffless._tools.diagnose import xla
from cliffless._tools.diagnose.cause import (
    Cause,
    host_activity,
    how_to_record_host,
    microseconds,
    portion,
    time,
)
from cliffless._tools.diagnose.run import Run
from cliffless._tools.diagnose.traces import Category, Intervals, Times
from cliffless._tools.report import Finding, percent

# The profiler itself slows the host, and two windows of one healthy run differ by 8 points.
_NOTABLE = 0.3
_NOTABLE_WITHOUT_JIT = 0.2  # The count of programs is evidence too.
_LONG_PAUSE_NS = 2_000_000  # No launch takes this long, so the host was doing something else.
_FEWEST_PROGRAMS = 10  # In a step. With more, the model is not compiled as a whole.
_LAUNCH_LESS = {
    "pytorch": 'torch.compile(mode="reduce-overhead"), {graphs}, a fused optimizer',
    "jax": "jax.lax.scan over several steps, and no reading of results in between",
    "tensorflow": "tf.function with jit_compile=True, and steps_per_execution in Keras",
    "pytorch/xla": "one torch_xla.sync() a step, and no .item() in between",
}


def find(run: Run, idle: Intervals) -> Iterator[Cause]:
    trace = run.trace
    programs = xla.dispatches(trace) & run.counted
    is_eager = programs.sum() >= _FEWEST_PROGRAMS * len(run.step_times)
    kernels = trace.duration[trace.of(Category.KERNEL) & run.work & run.counted]
    if not run.on_gpu and is_eager:
        # Python's time between two dispatches belongs to them, unless it is a pause.
        idle -= _pauses(idle - trace.intervals(programs))
    elif not len(kernels):
        return
    elif run.steps.source == "whole" and trace.busy:
        # The trace may begin long before the work, or end long after.
        idle = idle.clip(int(trace.busy.start[0]), int(trace.busy.end[-1]))
    if not idle.length:
        return
    if is_eager:
        subject = "op-by-op dispatch"
        summary = f"The {run.unit} waits for JAX to dispatch operations"
        evidence = (
            f"{int(xla.dispatches(trace).sum()):,} small programs are dispatched one by one, and "
            f"the {run.unit} is idle for {percent(run.share(run.idle))} of the time"
        )
        remedy = "wrap the whole step in jax.jit"
    else:
        subject, summary, evidence, remedy = _waiting_for_host(run, idle, kernels)
    finding = Finding(
        "launch_bound",
        subject,
        evidence,
        remedy,
        microseconds(idle.length),
        summary=f"{summary}: {portion(run, idle.length)}.",
    )
    least = _NOTABLE_WITHOUT_JIT if is_eager else _NOTABLE
    yield Cause(finding, run.lasting_share(idle) >= least, run, idle)


def _pauses(gaps: Intervals) -> Intervals:
    is_long = gaps.end - gaps.start >= _LONG_PAUSE_NS
    return Intervals(gaps.start[is_long], gaps.end[is_long])


def _waiting_for_host(run: Run, idle: Intervals, kernels: Times) -> tuple[str, str, str, str]:
    trace, unit, pauses = run.trace, run.unit, _pauses(idle)
    evidence = (
        f"the {unit} is idle for {percent(run.share(run.idle))} of the time, between "
        f"{len(kernels):,} kernels with a median length of {time(np.median(kernels))}"
    )
    if 2 * pauses.length <= idle.length:
        graphs = "HIP graphs" if run.is_on_amd else "CUDA graphs"
        ways = _LAUNCH_LESS.get(trace.framework, "compile the graph, or replay it with {graphs}")
        remedy = "give each launch more work with a larger batch, or launch less: "
        summary = f"The {unit} waits for the host to launch kernels"
        return "kernel launches", summary, evidence, remedy + ways.format(graphs=graphs)
    evidence += f"; pauses of over {time(_LONG_PAUSE_NS)} add up to {time(pauses.length)}"
    if not (run.on_host | trace.of(Category.RUNTIME, Category.PYTHON)).any():
        summary = f"The {unit} is idle, and no host event says why"
        return "idle time", summary, evidence, f"to see the host, {how_to_record_host(run)}"
    doing = host_activity(run, pauses)
    summary = f"The {unit} waits while the host is busy{f' in {doing}' if doing else ''}"
    remedy = "shorten that work, or move it to another thread"
    remedy += "" if doing else f"; to see what it is, {how_to_record_host(run)}"
    return doing or "host code", summary, evidence, remedy
