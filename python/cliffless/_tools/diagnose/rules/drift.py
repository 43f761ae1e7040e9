"""Steps that get slower as the run goes on."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cliffless._tools.diagnose.cause import Cause, how_to_record_host, microseconds, short, time
from cliffless._tools.diagnose.costs import operator_costs
from cliffless._tools.diagnose.run import Run
from cliffless._tools.diagnose.traces import Intervals
from cliffless._tools.report import Finding, figure

FEWEST_STEPS = 5  # Fewer come in rising order too often by chance.
# A gentler rise needs stronger evidence. Each pair is a ratio of step times and Mann and Kendall's
# score, in standard deviations.
_RISES = ((1.5, 2.2), (1.3, 3.0), (1.15, 3.5))
_MOSTLY_RISING = 0.6  # Kendall's tau. In a long run, one change of load would pass on score alone.
_MOST_POINTS = 200  # The test compares every pair.
_MUCH = 0.3  # Of the rise: enough to name one operator for it.
_MORE_CALLS = 1.2


def find(run: Run, idle: Intervals) -> Iterator[Cause]:
    times = run.step_times.astype(np.float64)
    if len(times) < FEWEST_STEPS:
        return
    early, late = ends(times)
    if early <= 0 or not _rises(times, late / early):
        return
    evidence, remedy = _what_grew(run, late - early)
    finding = Finding(
        "drift",
        "step time",
        f"the rise holds over {len(times)} steps; {evidence}",
        remedy,
        microseconds(np.maximum(times - early, 0).sum()),
        summary=f"Steps get slower as the run goes on: from {time(early)} to {time(late)} "
        f"({figure(late / early)}×).",
    )
    yield Cause(finding, True, run)


def ends(values: NDArray[np.float64]) -> tuple[float, float]:
    """The medians of the first third and of the last."""
    third = math.ceil(len(values) / 3)
    return float(np.median(values[:third])), float(np.median(values[-third:]))


def _rises(times: NDArray[np.float64], ratio: float) -> bool:
    points = np.array([np.median(p) for p in np.array_split(times, min(len(times), _MOST_POINTS))])
    size = len(points)
    rising_pairs = np.triu(np.sign(points[None, :] - points[:, None])).sum()
    score = (rising_pairs - 1) / math.sqrt(size * (size - 1) * (2 * size + 5) / 18)
    tau = rising_pairs / math.comb(size, 2)
    steepest, *gentler = (ratio >= rise and score >= least for rise, least in _RISES)
    return bool(steepest or (any(gentler) and tau >= _MOSTLY_RISING))


def _what_grew(run: Run, rise: float) -> tuple[str, str]:
    growth: Counter[str] = Counter()
    calls = np.zeros(2)
    for key, cost in operator_costs(run, shapes=False).items():
        early, late = ends(cost.times)
        growth[key.name] += int(late - early)
        calls += ends(cost.calls)
    loading = ends(run.per_step(run.trace.intervals(run.loads)).astype(np.float64))
    if loading[1] - loading[0] >= _MUCH * rise:
        return (
            f"loading a batch grows from {time(loading[0])} to {time(loading[1])}",
            "look for a dataset that seeks from its start, a cache that fills up, or swapping",
        )
    if calls[1] >= _MORE_CALLS * calls[0] > 0:
        return (
            f"operator calls grow from {calls[0]:,.0f} to {calls[1]:,.0f} a step",
            "look for a list, a graph or hooks that grow with each step; detach what you keep",
        )
    if growth.total() >= _MUCH * rise:
        name, added = growth.most_common(1)[0]
        return (
            f"the calls are the same but take longer, {short(name)} by {time(added)} a step",
            "look for tensors that grow, for weights that decay into subnormal numbers, and for "
            "throttling, which `cliffless doctor` checks",
        )
    return (
        "the added time is outside any operator",
        "look for Python work that grows with the history, such as logging or garbage collection; "
        f"to see it, {how_to_record_host(run)}",
    )
