"""Bars and timelines: labelled rows, each with a strip of inline SVG."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from cliffless._tools.report.markup import Markup, colour, join, legend, share, tag
from cliffless._tools.report.sections import Bars, Interval, Timeline
from cliffless._tools.report.text import duration

_MOST_BARS = 24  # About a screenful.
_SLICES = 400  # Of a crowded lane: about two pixels each.


def bars(plot: Bars) -> Markup:
    shown = plot.bars[:_MOST_BARS]
    lengths = [sum(bar.seconds) if plot.stacked else max(bar.seconds, default=0) for bar in shown]
    longest = max(lengths, default=0)
    if not 0 < longest < math.inf:
        return Markup()
    rows = []
    for bar, length in zip(shown, lengths, strict=True):
        blocks, start = [], 0.0
        for index, (name, seconds) in enumerate(zip(plot.series, bar.seconds, strict=True)):
            band = (0, 1) if plot.stacked else (index / len(plot.series), 1 / len(plot.series))
            title = f"{name}: {duration(seconds)}"
            blocks.append(_block((start / longest, seconds / longest), band, index, title))
            start += seconds * plot.stacked
        figures = duration(length) if plot.stacked else " / ".join(map(duration, bar.seconds))
        rows.append(_row(bar.label, blocks, figures))
    cut = f"The first {len(shown)} of {len(plot.bars)} are drawn."
    return join(
        legend(plot.series),
        tag("div", rows, class_="strips"),
        tag("p", cut, class_="caption") if len(shown) < len(plot.bars) else "",
    )


def timeline(plot: Timeline) -> Markup:
    lanes = [
        [part for part in lane.intervals if 0 < part.end_us - part.start_us < math.inf]
        for lane in plot.lanes
    ]
    everything = [interval for lane in lanes for interval in lane]
    if not everything:
        return Markup()
    origin = min(interval.start_us for interval in everything)
    span = max(interval.end_us for interval in everything) - origin
    series = list(dict.fromkeys(interval.series for interval in everything))
    rows = []
    for lane, intervals in zip(plot.lanes, lanes, strict=True):
        draw = _each_interval if len(intervals) <= _SLICES else _each_slice
        rows.append(_row(lane.label, list(draw(intervals, origin, span, series))))
    scale = [tag("span", duration(span * 1e-6 * part)) for part in (0, 0.5, 1)]
    rows.append(join(tag("span"), tag("div", scale, class_="scale")))
    return join(legend(series), tag("div", rows, class_="strips lanes"))


def _each_interval(
    intervals: Sequence[Interval], origin: float, span: float, series: Sequence[str]
) -> Iterator[Markup]:
    for interval in intervals:
        length = interval.end_us - interval.start_us
        title = ": ".join(
            filter(None, (interval.label or interval.series, duration(length * 1e-6)))
        )
        extent = (interval.start_us - origin) / span, length / span
        yield _block(extent, (0, 1), series.index(interval.series), title)


def _each_slice(
    intervals: Sequence[Interval], origin: float, span: float, series: Sequence[str]
) -> Iterator[Markup]:
    """Heights show how much of a slice is covered. Merging neighbours would hide short gaps."""
    covered: list[defaultdict[str, float]] = [defaultdict(float) for _ in range(_SLICES)]
    for interval in intervals:
        start = (interval.start_us - origin) / span * _SLICES
        end = (interval.end_us - origin) / span * _SLICES
        for index in range(int(start), min(math.ceil(end), _SLICES)):
            covered[index][interval.series] += min(end, index + 1) - max(start, index)
    for index, parts in enumerate(covered):
        top, whole = 1.0, max(sum(parts.values()), 1.0)
        for number, name in enumerate(series):
            if name in parts:
                height = parts[name] / whole
                top -= height
                yield _block((index / _SLICES, 1 / _SLICES), (top, height), number, "")


def _block(
    extent: tuple[float, float], band: tuple[float, float], series: int, title: str
) -> Markup:
    """`extent` is the left edge and the width, and `band` the top edge and the height."""
    x, width, y, height = (share(max(value, 0)) for value in (*extent, *band))
    hint = tag("title", title) if title else ""
    return tag("rect", hint, x=x, y=y, width=width, height=height, class_=colour(series))


def _row(label: str, blocks: Sequence[Markup], figures: str = "") -> Markup:
    return join(
        tag("span", label, class_="label"),
        tag("svg", blocks, role="img", aria_label=f"{label} {figures}"),
        tag("span", figures, class_="figures") if figures else "",
    )
