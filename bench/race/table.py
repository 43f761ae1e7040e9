"""Prints a race's rows as they come, and sums them up."""

from collections import defaultdict
from statistics import geometric_mean
from typing import NamedTuple


class Row(NamedTuple):
    stock_seconds: float
    our_seconds: float
    ratios: dict[str, float]  # Above one is in our favour.


class Table:
    def __init__(self, unit: str = "ms") -> None:
        self._unit = unit
        self._columns: dict[str, list[float]] = defaultdict(list)

    def add(self, label: str, row: Row) -> None:
        stock, ours = (seconds * {"ms": 1e3, "µs": 1e6}[self._unit] for seconds in row[:2])
        times = f"stock {stock:8.2f} {self._unit}  ours {ours:8.2f} {self._unit}"
        ratios = "  ".join(f"{name} {ratio:5.2f}" for name, ratio in row.ratios.items())
        print(f"{label:36} {times}  {ratios}", flush=True)
        for name, ratio in row.ratios.items():
            self._columns[name].append(ratio)

    def summary(self, title: str) -> str:
        if not self._columns:
            raise SystemExit(f"{title}: no row is left to time")
        figures = (
            f"{name} {geometric_mean(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
            for name, ratios in self._columns.items()
        )
        return f"{title}: geometric mean and range of {', '.join(figures)}"
