"""The roofline and the line plot, as inline SVG."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from cliffless._tools.report.markup import Markup, colour, join, legend, share, tag
from cliffless._tools.report.sections import LinePlot, Roofline
from cliffless._tools.report.text import duration, quantity

_MOST_TICKS = 7  # What fits across a phone.
_MARGIN = 1.3  # Keeps the extreme points off the frame.

_Place = tuple[float, float]  # From the left and from the bottom, each from 0 to 1.
_Ticks = Sequence[tuple[float, str]]


class _LogAxis:
    def __init__(self, values: Sequence[float]) -> None:
        self.low, self.high = min(values) / _MARGIN, max(values) * _MARGIN

    def place(self, value: float) -> float:
        return math.log(value / self.low) / math.log(self.high / self.low)

    def ticks(self, word: Callable[[float], str]) -> _Ticks:
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        for multiples in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
            values = [multiple * 10.0**power for power in powers for multiple in multiples]
            values = [value for value in values if self.low <= value <= self.high]
            if len(values) <= _MOST_TICKS:
                break
        return _thinned([(self.place(value), word(value)) for value in values])


def roofline(plot: Roofline) -> Markup:
    points = [p for p in plot.points if all(map(_is_drawable, (p.flops, p.bytes, p.seconds)))]
    if not points or not _is_drawable(plot.peak_flops) or not _is_drawable(plot.bandwidth):
        return Markup()
    ridge = plot.peak_flops / plot.bandwidth
    across = _LogAxis([ridge / 4, ridge * 4, *(p.flops / p.bytes for p in points)])
    corners = [(across.low, across.low * plot.bandwidth), (ridge, plot.peak_flops)]
    corners.append((across.high, plot.peak_flops))
    up = _LogAxis([*(rate for _, rate in corners), *(p.flops / p.seconds for p in points)])
    roof = [(across.place(x), up.place(y)) for x, y in corners]
    marks = [_segment(*ends, "roof") for ends in itertools.pairwise(roof)]
    series = list(dict.fromkeys(point.series for point in points))
    for point in points:
        intensity, rate = point.flops / point.bytes, point.flops / point.seconds
        name = ", ".join(filter(None, (point.label, point.series)))
        title = f"{name}: {duration(point.seconds)}, {quantity(rate, 'FLOP/s')}"
        place = across.place(intensity), up.place(rate)
        marks.append(_dot(place, colour(series.index(point.series)), title))
    limits = f"{quantity(plot.peak_flops, 'FLOP/s')} and {quantity(plot.bandwidth, 'B/s')}"
    return join(
        legend(series),
        _frame(
            marks,
            ("FLOPs per byte", across.ticks(lambda value: f"{value:g}")),
            (f"GFLOP/s, under a roof of {limits}", up.ticks(lambda value: f"{value / 1e9:g}")),
        ),
    )


def line_plot(plot: LinePlot) -> Markup:
    times = [time for line in plot.lines for time in line.seconds if time and _is_drawable(time)]
    if not times:
        return Markup()
    up = _LogAxis(times)
    ticks = [((index + 0.5) / len(plot.ticks), tick) for index, tick in enumerate(plot.ticks)]
    marks: list[Markup] = []
    for index, line in enumerate(plot.lines):
        dots = [
            ((x, up.place(time)), f"{line.label}, {plot.axis} {tick}: {duration(time)}")
            for (x, tick), time in zip(ticks, line.seconds, strict=True)
            if time and _is_drawable(time)
        ]
        style = colour(index) + " dashed" * line.dashed
        marks += (_segment(start, end, style) for (start, _), (end, _) in itertools.pairwise(dots))
        marks += (_dot(place, style, title) for place, title in dots)
    return join(
        legend([line.label for line in plot.lines]),
        _frame(
            marks,
            (plot.axis, ticks),
            ("milliseconds", up.ticks(lambda value: f"{value * 1e3:g}")),
        ),
    )


def _frame(marks: Sequence[Markup], across: tuple[str, _Ticks], up: tuple[str, _Ticks]) -> Markup:
    def grid() -> Iterator[Markup]:
        wide_enough = _thinned(across[1])
        for x, text in across[1]:
            yield _segment((x, 0), (x, 1), "grid")
            style = "across" if (x, text) in wide_enough else "across optional"
            yield tag("text", text, x=share(x), y="100%", dy=18, class_=style)
        for y, text in up[1]:
            yield _segment((0, y), (1, y), "grid")
            yield tag("text", text, x=-6, y=share(1 - y), dy=4, class_="up")
        yield tag("rect", width="100%", height="100%", class_="frame")
        yield tag("text", across[0], x="50%", y="100%", dy=38, class_="across")

    picture = tag("svg", grid(), marks, role="img", aria_label=f"{up[0]}, by {across[0]}")
    return join(tag("p", up[0], class_="axis"), tag("div", picture, class_="plot"))


def _segment(start: _Place, end: _Place, style: str) -> Markup:
    (x1, y1), (x2, y2) = start, end
    return tag("line", x1=share(x1), y1=share(1 - y1), x2=share(x2), y2=share(1 - y2), class_=style)


def _dot(place: _Place, style: str, title: str) -> Markup:
    x, y = place
    return tag("circle", tag("title", title), cx=share(x), cy=share(1 - y), r=4.5, class_=style)


def _thinned(ticks: _Ticks) -> _Ticks:
    return ticks[:: max(math.ceil(len(ticks) / _MOST_TICKS), 1)]


def _is_drawable(value: float) -> bool:
    return 0 < value < math.inf
