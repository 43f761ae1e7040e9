"""Work on the CPU amid a GPU run, and the copies that take its data there and back."""

from collections.abc import Iterator

import numpy as np

from cliffless._tools.diagnose.cause import Cause, host_activity, microseconds, portion, time
from cliffless._tools.diagnose.columns import by_kind
from cliffless._tools.diagnose.run import NOTHING, Run
from cliffless._tools.diagnose.traces import Category, Intervals, Mask
from cliffless._tools.report import Finding

_NOTABLE = 0.1
_LEAST_WORK_NS = 200_000  # An operator that only launches or reshapes returns well within this.
_LEAST_TENSOR_BYTES = 1024  # Less is a loss or a flag being read, which is `host_sync`.
_NO_ARITHMETIC = (
    r"^aten::(to|_to_copy|copy_|empty\w*|resize_|item|_local_scalar_dense|_?pin_memory|"
    r"is_nonzero|record_stream|view|as_strided|detach|\w*flatten\w*)$"
)
_GRAPH_COPY = r"^Memcpy(To|From)Host|^MEMCPY(DtoH|HtoD)|^_(Send|Recv)$"


def find(run: Run, idle: Intervals) -> Iterator[Cause]:
    trace = run.trace
    if trace.framework == "pytorch":
        if not run.on_gpu:
            return
        on_cpu = _heavy_operators(run)
        away = (trace.intervals(on_cpu) | _round_trips(run)) & idle
        copies = _copies_beside(run, away)
    else:
        copies = trace.named(_GRAPH_COPY) & run.counted
        on_cpu = _nodes_left_on_cpu(run) & ~copies
        away = trace.intervals(on_cpu) & (idle if run.on_gpu else run.window)
    if not away.length:
        return
    copying = trace.intervals(copies) & run.window
    lost = away | copying
    operator, covered = run.longest_during(on_cpu, away)
    subject = operator if 2 * covered >= away.length else host_activity(run, away) or operator
    subject = subject or "code outside any operator"
    example = np.flatnonzero(on_cpu & _is_named(run, subject))[:1]
    node = "".join(f" (node {n})" for event in example if (n := trace.details(event).node))
    finding = Finding(
        "cpu_fallback",
        subject,
        f"the GPU has nothing to do during {time(away.length)} of work on the CPU, led by "
        f"{subject}{node}; copies to and from the host take {time(copying.length)} more, "
        f"in {int(copies.sum())} calls",
        "keep this work on the GPU: look for .cpu(), .numpy() and tensors made without device="
        if trace.framework == "pytorch"
        else "replace the operator, or change its number type or version to one that has a GPU "
        "kernel; the framework's placement log names each node that it leaves on the CPU",
        microseconds(lost.length),
        summary=f"{subject} runs on the CPU amid a GPU run: {portion(run, lost.length)}.",
    )
    yield Cause(finding, run.lasting_share(lost) >= _NOTABLE, run, lost)


def _is_named(run: Run, name: str) -> Mask:
    names = run.trace.names
    matches: Mask = run.trace.name == (names.index(name) if name in names else -1)
    return matches


def _heavy_operators(run: Run) -> Mask:
    """Those that take long by themselves, and launch no kernel."""
    trace = run.trace
    heavy = run.operators & run.counted & (trace.self_time >= _LEAST_WORK_NS)
    heavy &= trace.named(r"^(?!autograd::|torch::)\w+::") & ~trace.named(_NO_ARITHMETIC)
    launches = trace.of(Category.KERNEL) | (trace.of(Category.RUNTIME) & trace.named("Launch"))
    outermost = trace.enclosing(heavy, outermost=True)
    launchers = outermost[launches]
    heavy[heavy] = ~np.isin(outermost[heavy], launchers[launchers >= 0])
    return heavy


def _round_trips(run: Run) -> Intervals:
    """From a tensor's copy to the host until a copy back, with no kernel between them."""
    trace = run.trace
    events = np.flatnonzero(run.work & run.counted)
    down, up = trace.named("DtoH|DeviceToHost"), trace.named("HtoD|HostToDevice")
    turns = np.flatnonzero(down[events[:-1]] & up[events[1:]])
    before, after = events[turns], events[turns + 1]
    # A step's results followed by the next one's input are no round trip.
    in_step = run.step_of[before] == run.step_of[after]
    before, after = before[in_step], after[in_step]
    if not len(before):
        return NOTHING
    _, examples, kinds = np.unique(trace.detail[before], return_index=True, return_inverse=True)
    sizes = np.array([trace.details(event).bytes for event in before[examples]])[kinds]
    is_tensor = (sizes == 0) | (sizes >= _LEAST_TENSOR_BYTES)  # Zero where it was not recorded.
    return Intervals(
        trace.start[before[is_tensor]] + trace.duration[before[is_tensor]],
        trace.start[after[is_tensor]],
    )


def _copies_beside(run: Run, away: Intervals) -> Mask:
    """The copies at either end of the device's pauses that hold these instants."""
    trace = run.trace
    if len(away) == 0:
        return np.zeros(len(trace), bool)
    pauses = trace.intervals(trace.of(Category.KERNEL)).gaps()
    holds = away.overlap(pauses.start, pauses.end) > 0
    around = Intervals(pauses.start[holds], pauses.end[holds])
    copies = trace.of(Category.COPY) & run.counted & trace.named("DtoH|HtoD|Host")
    start = trace.start[copies]
    copies[copies] = around.overlap(start, start + trace.duration[copies]) > 0
    return copies


def _nodes_left_on_cpu(run: Run) -> Mask:
    """Of a graph that has other nodes on an accelerator."""
    trace = run.trace
    nodes = run.operators & run.counted
    if trace.format == "tensorflow":
        is_cpu = np.array(["cpu:" in track.label.lower() for track in trace.tracks])[trace.track]
    elif trace.format == "onnxruntime":
        examples, kinds = by_kind(trace, np.arange(len(trace), dtype=np.int32))
        providers = [trace.details(event).provider for event in examples]
        is_cpu = np.array([name.startswith(("CPU", "Dnnl", "Xnn")) for name in providers])[kinds]
        nodes &= np.array(list(map(bool, providers)))[kinds]
    else:
        return np.zeros_like(nodes)
    left: Mask = nodes & is_cpu & (run.on_gpu or (nodes & ~is_cpu).any())
    return left
