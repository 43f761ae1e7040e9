"""Applies the rules that need only one trace."""

from dataclasses import replace

import numpy as np

from cliffless._tools.diagnose.cause import Cause
from cliffless._tools.diagnose.rules import (
    cold_start,
    cpu_fallback,
    drift,
    host_sync,
    input_bound,
    launch_bound,
    layout_churn,
    padding,
    recompilation,
    slow_fallback,
    start_up,
    transfer_bound,
)
from cliffless._tools.diagnose.run import Run

# Each is offered the idle time that those before it left unexplained, so the specific come first.
_RULES = (
    cold_start,
    recompilation,
    input_bound,
    cpu_fallback,
    slow_fallback,
    host_sync,
    launch_bound,
)
_IDLING = ("recompilation", "input_bound", "cpu_fallback", "host_sync", "launch_bound")
_FEW_STEPS, _DWARFED = 2, 0.01  # The second is a share of the cold start.
_TOO_IDLE = 0.35  # A GPU that idles this much gets a finding, even if no one cause is large.


def find_causes(run: Run) -> list[Cause]:
    if alone := start_up.find(run):
        return [alone]
    causes, idle = [], run.idle
    for rule in (*_RULES, layout_churn, transfer_bound, padding):
        for cause in rule.find(run, idle):
            causes.append(cause)
            idle -= cause.instants
    causes = _beside_cold_start(run, _with_largest_idler(run, causes))
    if rising := list(drift.find(run, idle)):
        return rising + [_apart_from_drift(run, cause) for cause in causes]
    return causes


def _with_largest_idler(run: Run, causes: list[Cause]) -> list[Cause]:
    idlers = [cause for cause in causes if cause.finding.kind in _IDLING]
    if not run.on_gpu or not idlers or any(cause.notable for cause in idlers):
        return causes
    if sum(run.lasting_share(cause.instants) for cause in idlers) < _TOO_IDLE:
        return causes
    largest = max(idlers, key=lambda cause: cause.lost_us)
    return [replace(cause, notable=True) if cause is largest else cause for cause in causes]


def _beside_cold_start(run: Run, causes: list[Cause]) -> list[Cause]:
    """Of a run that is nearly all start-up, a step or two say little about the lasting pace."""
    cold = sum(c.lost_us for c in causes if c.finding.kind == "cold_start" and c.notable)
    if len(run.step_times) > _FEW_STEPS:
        return causes
    return [replace(c, notable=False) if c.lost_us < _DWARFED * cold else c for c in causes]


def _apart_from_drift(run: Run, cause: Cause) -> Cause:
    """A loss that mostly arose during the run is the drift itself, seen from another side."""
    losses = run.per_step(cause.instants & run.window).astype(np.float64)
    early, late = drift.ends(losses)
    return replace(cause, notable=False) if late > 2 * early else cause
