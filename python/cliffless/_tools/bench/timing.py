"""The times of one contestant, and when one is surely quicker than another."""

import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_LEAST_GAIN = 1.1  # Less than this comes and goes with the placement of memory.


class Timing(NamedTuple):
    """Seconds per call. The first call is in none of the other figures."""

    first: float
    median: float
    low: float  # The lower quartile of the turns.
    high: float  # The upper quartile.
    turns: int

    @classmethod
    def of(cls, first: float, turns: Sequence[float]) -> "Timing":
        low, median, high = statistics.quantiles(turns, method="inclusive")
        return cls(first, median, low, high, len(turns))

    @classmethod
    def total(cls, timings: Iterable["Timing"]) -> "Timing":
        first, median, low, high, turns = zip(*timings, strict=True)
        return cls(sum(first), sum(median), sum(low), sum(high), min(turns))

    @property
    def spread(self) -> float:
        """Half the distance between the quartiles, relative to the median."""
        return (self.high - self.low) / 2 / self.median

    def beats(self, other: "Timing") -> bool:
        return self.median * _LEAST_GAIN <= other.median and self.high < other.low
