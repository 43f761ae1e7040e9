"""Timelines: when each rank computes, transfers, waits, and loses time to a finding."""

from collections.abc import Collection, Iterator

import numpy as np

from cliffless._tools.diagnose.job import Job
from cliffless._tools.diagnose.run import Run
from cliffless._tools.diagnose.traces import Intervals
from cliffless._tools.report import Interval, Lane, LinePlot, Timeline
from cliffless._tools.report import Line as PlotLine

_SLICES = 800  # A set with more ranges than this is summed up by slices of the run.
_MOST_RUNS = 16
_MOST_STEPS = 100
CAPTION = "Blank stretches are idle time that no finding explains."


def timeline(job: Job, kinds: Collection[str]) -> Timeline:
    """Ranks are set on one clock by the ends of their collectives."""
    shown = dict.fromkeys([*job.runs[: _MOST_RUNS - 1], job.pace_setter, *job.runs])
    runs = [run for run in job.runs if run in list(shown)[:_MOST_RUNS]]
    offsets = {
        run: rank.clock_offset if (rank := job.exchanges.get(run)) and rank.is_matched else 0
        for run in runs
    }
    lanes = [_step_lane(runs[0], offsets[runs[0]])]
    for run in runs:
        label = run.label if len(job.runs) > 1 else run.device_name
        bounds = int(run.steps.start[0]), int(run.steps.end[-1])
        lanes.append(Lane(label, list(_marks(job, run, kinds, bounds, offsets[run]))))
    left_out = f" {len(runs)} of {len(job.runs)} traces are drawn." * (len(runs) < len(job.runs))
    return Timeline("Timeline", lanes, CAPTION + left_out)


def median_step(job: Job, label: str, kinds: Collection[str]) -> Lane:
    run = job.pace_setter
    step = np.argsort(run.step_times)[len(run.step_times) // 2]
    bounds = int(run.start[step]), int(run.end[step])
    return Lane(label, list(_marks(job, run, kinds, bounds, -bounds[0])))


def step_plot(runs: dict[str, Run]) -> LinePlot:
    """The warm steps; a long run's are shown as the medians of equal stretches."""
    points = min(max(len(run.step_times) for run in runs.values()), _MOST_STEPS)
    lines, ticks = [], list(range(points))
    for label, run in runs.items():
        parts = np.array_split(run.step_times, points)
        lines.append(
            PlotLine(label, [float(np.median(p)) / 1e9 if len(p) else None for p in parts])
        )
        ticks = np.maximum(ticks, np.cumsum([len(part) for part in parts])).tolist()
    return LinePlot("Step times", "warm step", [str(tick) for tick in ticks], lines * (points > 1))


def _step_lane(run: Run, offset: int) -> Lane:
    steps, marks = run.steps, []
    stride = -(-len(steps.numbers) // _MOST_STEPS)
    for turn, index in enumerate(range(0, len(steps.numbers), stride)):
        last = min(index + stride, len(steps.numbers)) - 1
        start, end = (float(steps.start[index] + offset), float(steps.end[last] + offset))
        series = "warm-up" if index < run.warming else "step"
        # A sliver is left blank, to part each step from the next.
        gap = min((steps.end[-1] - steps.start[0]) / _SLICES, (end - start) / 4) * bool(turn)
        marks.append(
            Interval((start + gap) / 1e3, end / 1e3, series, f"step {steps.numbers[index]}")
        )
    return Lane("steps", marks)


def _marks(
    job: Job, run: Run, kinds: Collection[str], bounds: tuple[int, int], offset: int
) -> Iterator[Interval]:
    series = [
        (cause.finding.kind.replace("_", " "), cause.instants)
        for cause in job.causes[run]
        if cause.finding.kind in kinds
    ]
    if rank := job.exchanges.get(run):
        series += [("waiting for a rank", rank.waiting()), ("transfer", rank.moving())]
    free = Intervals([bounds[0]], [bounds[1]])
    for name, instants in (*series, ("computing", run.computing)):
        shown, free = instants & free, free - instants
        start, length = shown.start, shown.end - shown.start
        if len(shown) > _SLICES:
            edges = np.linspace(*bounds, _SLICES + 1).astype(np.int64)
            start, length = edges[:-1], shown.overlap(edges[:-1], edges[1:])
        for begin, size in zip((start + offset).tolist(), length.tolist(), strict=True):
            yield Interval(begin / 1e3, (begin + size) / 1e3, name)
