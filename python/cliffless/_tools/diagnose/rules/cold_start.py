"""First calls and first steps that take far longer than later ones."""

from collections.abc import Iterator

import numpy as np

from cliffless._tools.diagnose.cause import Cause, microseconds, time
from cliffless._tools.diagnose.run import Run
from cliffless._tools.diagnose.traces import Category, Intervals
from cliffless._tools.diagnose.warm_up import LEAST_COLD_NS
from cliffless._tools.report import Finding, percent

_NOTABLE = 0.15  # Of all the recorded time.
_LEAST_NOTABLE_NS = 400_000_000  # Any first step may take a little less, to load and allocate.
_COLD_STEP_FACTOR = 3  # Noise alone can double a step.
_TRIAL_FACTOR = 3  # Autotuning launches at least this many kernels for each one that it keeps.
_MUCH = 0.3  # Of the cold time: enough to name its nature.
_COMPILES = r"(?i)dynamo|compile(?!d)|inductor|^create:|ModuleLoad|LibraryLoad|nvrtc|^PjitFunction"
_CALLS_NAMED = 3


def find(run: Run, idle: Intervals) -> Iterator[Cause]:
    trace, steps = run.trace, run.steps
    times = (steps.end - steps.start)[: run.warming]
    is_cold = (times >= _COLD_STEP_FACTOR * run.step_time) & (times >= LEAST_COLD_NS)
    first_steps = Intervals(steps.start[: run.warming][is_cold], steps.end[: run.warming][is_cold])
    cold = run.cold | first_steps
    if not cold.length:
        return
    lost = (run.cold - first_steps).length + (times[is_cold] - run.step_time).sum()
    doing = "compiling" if trace.format == "xspace" else "mostly in the GPU's driver"
    facts = [
        f"the first {trace.name_of(event)} takes {time(trace.duration[event])}, "
        + (f"later {time(trace.duration[later])}" if later >= 0 else doing)
        for event, later in run.cold_calls[:_CALLS_NAMED]
    ]
    if is_cold.any():
        facts.append(f"a first step takes {time(times.max())}, later {time(run.step_time)}")
    nature, reason, remedy = _nature(run, cold)
    whole = (cold | Intervals(steps.start, steps.end)).length
    finding = Finding(
        "cold_start",
        trace.name_of(run.cold_calls[0].event) if run.cold_calls else "first step",
        "; ".join(facts + reason),
        f"leave the first steps out of any timing; {remedy}",
        microseconds(lost),
        summary=f"The run starts cold: {nature} takes {time(lost)}, "
        f"{percent(lost / whole)} of the recorded time.",
    )
    yield Cause(finding, bool(lost >= max(_NOTABLE * whole, _LEAST_NOTABLE_NS)), run, cold)


def _nature(run: Run, cold: Intervals) -> tuple[str, list[str], str]:
    trace = run.trace
    compiling = trace.named(_COMPILES) & ~trace.of(Category.PYTHON)
    if (trace.intervals(compiling) & cold).length >= _MUCH * cold.length:
        name, spent = run.longest_during(compiling, cold)
        remedy = "keep the compiler's cache between runs, and shapes fixed"
        return "compilation", [f"{name} takes {time(spent)}"], remedy
    if run.on_gpu and trace.framework == "pytorch" and _tries_kernels(run):
        remedy = "if shapes vary or the run is short, set torch.backends.cudnn.benchmark = False"
        return "autotuning", ["first calls launch many more kernels than later ones"], remedy
    remedy = "to serve requests, keep the process alive and warm it with a dummy input"
    if not run.on_gpu:
        return "start-up", [], remedy
    name, spent = run.longest_during(trace.of(Category.RUNTIME), cold)
    reason = ["no extra kernels are tried, so it is not autotuning"]
    if spent >= _MUCH * cold.length:
        reason.append(f"{name} alone takes {time(spent)}")
    return "start-up", reason, f"{remedy}; `cliffless doctor` checks that the build suits the card"


def _tries_kernels(run: Run) -> bool:
    trace = run.trace
    kernels = trace.of(Category.KERNEL)
    if repeated := [call for call in run.cold_calls if call.later >= 0]:
        owners = trace.enclosing(trace.of(Category.OPERATOR), outermost=True)[kernels]
        first, later = (np.isin(owners, calls).sum() for calls in zip(*repeated, strict=True))
    else:
        steps = run.steps.of_event[kernels]
        first, later = (steps == 0).sum(), (steps == run.warming).sum()
    return bool(first >= _TRIAL_FACTOR * max(later, 1))
