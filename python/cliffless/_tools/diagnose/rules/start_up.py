"""A recording that ends before the first step begins."""

from cliffless._tools.diagnose import xla
from cliffless._tools.diagnose.cause import Cause, microseconds, time
from cliffless._tools.diagnose.run import Run
from cliffless._tools.diagnose.traces import Intervals
from cliffless._tools.report import Finding, percent

_MOSTLY_IDLE = 0.5


def find(run: Run) -> Cause | None:
    trace = run.trace
    if run.steps.source != "whole" or run.share(run.idle) < _MOSTLY_IDLE or not xla.sets_up(trace):
        return None
    whole = Intervals(run.steps.start, run.steps.end)
    idle = whole - trace.busy - run.computing
    finding = Finding(
        "cold_start",
        "start-up",
        f"operators run that set up variables and graphs, and the {run.unit} computes for "
        f"{percent(1 - idle.length / whole.length)} of the {time(whole.length)}",
        "profile again after the first steps, as with profile_batch=(10, 20) in Keras's "
        "TensorBoard callback",
        microseconds(idle.length),
        summary="The recording holds start-up alone: variables are initialised, and no step is "
        "recorded.",
    )
    return Cause(finding, True, run, idle)
