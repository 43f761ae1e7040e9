"""The parts of a report, as data. Every string is plain text, which the writers escape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cliffless._tools.report.finding import Finding
from cliffless._tools.report.text import figure


class Point(NamedTuple):
    label: str
    flops: float
    bytes: float
    seconds: float
    series: str = ""  # Points of a series share a colour, which the legend names.


@dataclass(frozen=True)
class Roofline:
    title: str
    peak_flops: float  # Per second.
    bandwidth: float  # Bytes per second.
    points: Sequence[Point]
    caption: str = ""


class Bar(NamedTuple):
    label: str
    seconds: Sequence[float]  # One for each of `Bars.series`.


@dataclass(frozen=True)
class Bars:
    """Times in the order given. Of very many bars, only the first are drawn."""

    title: str
    series: Sequence[str]
    bars: Sequence[Bar]
    caption: str = ""
    stacked: bool = True  # Parts of a whole. Otherwise rivals, drawn side by side.


class Line(NamedTuple):
    label: str
    seconds: Sequence[float | None]  # One for each of `LinePlot.ticks`.
    dashed: bool = False  # For a limit, as against a measurement.


@dataclass(frozen=True)
class LinePlot:
    """Times on a logarithmic axis, over evenly spaced ticks."""

    title: str
    axis: str
    ticks: Sequence[str]
    lines: Sequence[Line]
    caption: str = ""


class Cell(NamedTuple):
    """A number with its own wording, such as Cell("1.20 ms", 0.0012). It sorts by `value`."""

    text: str
    value: float


Entry = str | int | float | Cell | None


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Entry]]
    caption: str = ""

    def is_numeric(self, column: int) -> bool:
        return any(isinstance(row[column], int | float | Cell) for row in self.rows)


def entry_text(entry: Entry) -> str:
    if isinstance(entry, Cell):
        return entry.text
    if isinstance(entry, float):
        return figure(entry)
    return "" if entry is None else str(entry)


@dataclass(frozen=True)
class Notes:
    title: str
    lines: Sequence[str]


class Interval(NamedTuple):
    start_us: float
    end_us: float
    series: str = ""  # Intervals of a series share a colour, which the legend names.
    label: str = ""  # Shown under the pointer.


class Lane(NamedTuple):
    label: str
    intervals: Sequence[Interval]


@dataclass(frozen=True)
class Timeline:
    """Lanes on one time axis. A crowded lane is drawn as each series' share of each slice."""

    title: str
    lanes: Sequence[Lane]
    caption: str = ""


Section = Roofline | Bars | LinePlot | Table | Notes | Timeline


@dataclass(frozen=True)
class Report:
    title: str  # Such as "cliffless bench layers.csv".
    verdict: str  # The answer, in a sentence or two.
    findings: Sequence[Finding]  # Largest first.
    sections: Sequence[Section] = ()
    rest_of_answer: Sequence[str] = ()  # A line each, below the verdict.
