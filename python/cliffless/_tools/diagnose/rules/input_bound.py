"""The run waits for its data: in a loader, or in preprocessing before a step's first kernel."""

from collections.abc import Iterator

import numpy as np

from cliffless._tools.diagnose.cause import Cause, host_activity, microseconds, portion, time
from cliffless._tools.diagnose.columns import members
from cliffless._tools.diagnose.run import NOTHING, Run
from cliffless._tools.diagnose.traces import Category, Intervals
from cliffless._tools.report import Finding, count

_NOTABLE_ON_GPU = 0.15
_NOTABLE_ON_CPU = 0.25  # There, loader workers would take their cores from the model.
_LEAST_LEAD_NS = 2_000_000  # Any model's Python may take this long to reach its first kernel.
_MAKES_INPUT = (
    r"^aten::(lift_fresh|detach_?|to|_to_copy|copy_|empty\w*|stack|cat|as_strided|select)$"
)


def find(run: Run, idle: Intervals) -> Iterator[Cause]:
    trace = run.trace
    loading = trace.intervals(run.loads) & idle
    preparing = (_before_first_kernels(run) & idle) - loading
    waiting = loading | preparing
    if not waiting.length:
        return
    if loading.length >= preparing.length:
        name, _ = run.longest_during(run.loads, loading)
        subject = "DataLoader" if "DataLoader" in name else name
        evidence = (
            f"{count(int(run.loads.sum()), 'call')} of {name.rpartition('#')[2]} took "
            f"{time(trace.intervals(run.loads).length)}; after warm-up, nothing was computed "
            f"during {time(loading.length)} of that"
        )
        remedy = _loader_remedy(name, run.on_gpu)
    else:
        subject, doing = "preprocessing", host_activity(run, preparing)
        evidence = (
            f"the host works for {time(preparing.length / len(run.step_times))} before a step's "
            f"first {'kernel' if run.on_gpu else 'operator'}"
            f"{f', mostly in {doing}' if doing else ''}"
        )
        remedy = (
            "prepare the next input while the model works, as a DataLoader with workers does"
            + ", or move decoding and resizing to the GPU" * run.on_gpu
        )
    summary = f"The {run.unit if run.on_gpu else 'model'} waits for data"
    finding = Finding(
        "input_bound",
        subject,
        evidence,
        remedy,
        microseconds(waiting.length),
        summary=f"{summary}: {portion(run, waiting.length)}.",
    )
    least = _NOTABLE_ON_GPU if run.on_gpu else _NOTABLE_ON_CPU
    yield Cause(finding, run.lasting_share(waiting) >= least, run, waiting)


def _before_first_kernels(run: Run) -> Intervals:
    trace = run.trace
    if trace.format != "pytorch" or not run.on_host.any():
        return NOTHING
    if run.on_gpu:
        begins = trace.of(Category.KERNEL) | (trace.on_device & trace.named("DtoH|DeviceToHost"))
    elif run.steps.source == "marked" and not run.loads.any():
        begins = run.operators & ~trace.named(_MAKES_INPUT)
    else:
        return NOTHING
    start, end = run.start, run.end + 1
    for events in members(begins & (run.step_of >= 0)):
        np.minimum.at(end, run.step_of[events], trace.start[events])
    is_long = (end - start >= _LEAST_LEAD_NS) & (end <= run.end)
    return Intervals(start[is_long], end[is_long]) - trace.intervals(trace.of(Category.RUNTIME))


def _loader_remedy(name: str, on_gpu: bool) -> str:
    if "SingleProcess" in name:
        return f"pass num_workers=4{' and pin_memory=True' if on_gpu else ''} to the DataLoader"
    if "DataLoader" in name:
        return (
            "the workers do not keep up: raise num_workers if there are cores to spare, pass "
            "persistent_workers=True, or decode and resize the data once, ahead of time"
        )
    return "map with several parallel calls, and prefetch at the end of the input pipeline"
