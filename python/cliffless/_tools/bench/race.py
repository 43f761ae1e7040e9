"""Times contestants in turn, so that all meet the same noise."""

import math
import statistics
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from cliffless._tools.bench.clocks import Clock, Job
from cliffless._tools.bench.timing import Timing

_USUAL_ROUNDS = 9
_FEWEST_ROUNDS = 3  # Gives quartiles that mean something.
# Slow calls may overrun the time allowed by this factor before rounds are dropped.
_PATIENCE = 4


class Contestant(NamedTuple):
    prepare: Callable[[], Job]  # Untimed, such as the forward pass that a gradient needs.
    context: Callable[[], AbstractContextManager[object]]  # Holds during all of its calls.


def race(
    contestants: Sequence[Contestant],
    clock: Clock,
    seconds: float,
    on_progress: Callable[[float], None],
) -> list[Timing]:
    """Gives each about `seconds`. `on_progress` is told the share done, between turns."""
    jobs, firsts, estimates = [], [], []
    for contestant in contestants:
        on_progress(0)
        with contestant.context():
            jobs.append(job := contestant.prepare())
            firsts.append(clock.wall_seconds(job))
            estimates.append(clock.wall_seconds(job))  # Also the last of the warming up.

    affordable = int(_PATIENCE * seconds / statistics.mean(estimates))
    rounds = min(max(affordable, _FEWEST_ROUNDS), _USUAL_ROUNDS)
    turns: list[list[float]] = [[] for _ in contestants]
    order = list(range(len(contestants)))
    for round_number in range(rounds):
        for place, index in enumerate(order, start=1):
            calls = math.ceil(seconds / rounds / estimates[index])
            with contestants[index].context():
                turns[index].append(statistics.median(clock.seconds(jobs[index], calls)))
            estimates[index] = turns[index][-1]
            on_progress((round_number + place / len(order)) / rounds)
        order.reverse()  # Nobody always inherits the same caches, or the same end of a drift.
    return [Timing.of(first, times) for first, times in zip(firsts, turns, strict=True)]
