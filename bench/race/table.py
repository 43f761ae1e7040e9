"""Prints a race's rows as they come, and sums them up."""

from collections import defaultdict
from statistics import geometric_mean
from typing import NamedTuple


class Row(NamedTuple):
    stock_seconds: float
    our_seconds: float
    ratios: dict[str, float]  # Above one is in our favour.


class Table:
    def __init__(self) -> None:
        self._columns: dict[str, list[float]] = defaultdict(list)

    def add(self, label: str, row: Row) -> None:
        times = f"stock {row.stock_seconds * 1e3:8.2f} ms  ours {row.our_seconds * 1e3:8.2f} ms"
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
