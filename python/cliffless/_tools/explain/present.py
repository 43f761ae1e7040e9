"""An analysis as JSON data, as a page, and on the terminal."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from cliffless._tools.explain.analysis import Analysis, Row
from cliffless._tools.explain.devices import Cpu, Gpu, Tpu
from cliffless._tools.explain.target import DATA_CHANNELS, Target, training_passes
from cliffless._tools.layers import PASSES
from cliffless._tools.report import (
    Bar,
    Bars,
    Cell,
    Finding,
    Notes,
    Point,
    Report,
    Roofline,
    Table,
    count,
    duration,
    figure,
    percent,
    quantity,
    terminal,
)
from cliffless._tools.report.sections import Entry

_PASS_TITLES = ("forward", "input grad", "weight grad")
_SHOWN_OF_A_KIND = 2  # On the terminal, where a network would otherwise repeat itself.


def to_json(analysis: Analysis) -> dict[str, Any]:
    return {
        "device": analysis.target.device.name,
        "dtype": analysis.target.dtype,
        "verdict": _verdict(analysis),
        "findings": [finding.to_json() for finding in analysis.findings],
        "layers": [row.to_json() for row in analysis.rows],
        "not_costed": analysis.not_costed,
        "notes": list(_notes(analysis)),
    }


def page(title: str, analysis: Analysis) -> Report:
    roof = analysis.target.roof
    points = [
        Point(row.layer.name, row.layer.flops, row.bytes, cost.seconds, f"bound by {cost.bound}")
        for row in analysis.rows
        for cost in [row.estimate.passes["forward"]]
    ]
    slowest_first = sorted(analysis.rows, key=lambda row: -row.step.seconds)
    bars = [Bar(row.layer.name, _training_seconds(row)) for row in slowest_first]
    caption = (
        "Estimated forward passes. FLOPs are the direct method's, so Winograd can pass the roof."
    )
    sections = (
        Roofline("Roofline", roof.flops, roof.bandwidth, points, caption),
        Bars("Estimated time by layer", _PASS_TITLES, bars),
        _table(analysis, is_wide=True),
        Notes("Notes", list(_notes(analysis))),
    )
    return Report(title, _verdict(analysis), analysis.findings, sections)


def show(analysis: Analysis) -> None:
    """The answer comes last, where a long table leaves the reader."""
    if len(analysis.rows) == 1:
        row = analysis.rows[0]
        terminal.print_text(f"{row.layer} ({row.estimate.method})", "bold")
    if analysis.rows:
        terminal.print_table(_table(analysis, is_wide=False))
        terminal.print_text()
    for note in _notes(analysis):
        terminal.print_text(note, "dim")
    seen: Counter[str] = Counter()
    shown: list[Finding] = []
    for finding in analysis.findings:
        seen[finding.kind] += 1
        shown += [finding] * (seen[finding.kind] <= _SHOWN_OF_A_KIND)
    terminal.print_findings(shown)
    terminal.print_text()
    if hidden := len(analysis.findings) - len(shown):
        more = count(hidden, "smaller finding")
        terminal.print_text(f"The JSON data and the page have {more} of these kinds.", "dim")
    terminal.print_text(_verdict(analysis), "bold")


def _training_seconds(row: Row) -> list[float]:
    run = training_passes(row.layer)
    return [row.estimate.passes[name].seconds * (name in run) for name in PASSES]


def _verdict(analysis: Analysis) -> str:
    rows = analysis.rows
    if not rows:
        return "There is no convolution or recurrent layer to estimate."
    forward = sum(row.estimate.passes["forward"].seconds for row in rows)
    step = sum(row.step.seconds for row in rows)
    slowest = max(rows, key=lambda row: row.step.seconds)
    subject = "the layer takes" if len(rows) == 1 else f"the {len(rows)} layers take"
    text = (
        f"On {analysis.target}, {subject} an estimated {duration(forward)} forward "
        f"and {duration(step)} for a training step"
    )
    if len(rows) == 1:
        text += f", bound by {slowest.step.bound}."
    else:
        text += f"; {slowest.layer.name} takes most, {percent(slowest.step.seconds / step)}."
    if not analysis.findings:
        return f"{text} No known cliff applies."
    return f"{text} Look first at {analysis.findings[0].summary}"


def _table(analysis: Analysis, is_wide: bool) -> Table:
    def entries(row: Row) -> Iterator[Entry]:
        estimate = row.estimate
        yield row.layer.name
        yield Cell(quantity(row.layer.flops, "").strip(), row.layer.flops)
        yield Cell(quantity(row.bytes, "B"), row.bytes)
        yield estimate.passes["forward"].bound
        yield Cell(f"{figure(estimate.padding_factor)}×", estimate.padding_factor)
        yield from (Cell(duration(cost.seconds), cost.seconds) for cost in estimate.passes.values())
        if is_wide:
            yield from (str(row.layer), estimate.method)

    columns = ("layer", "FLOPs", "bytes", "bound by", "padding", *_PASS_TITLES)
    rows = [list(entries(row)) for row in analysis.rows]
    return Table("Layers", columns + ("problem", "method") * is_wide, rows)


def _notes(analysis: Analysis) -> Iterator[str]:
    if analysis.rows:
        yield f"All times are estimates. {_trust(analysis.target)}"
    if any(training_passes(row.layer) != PASSES for row in analysis.rows):
        yield (
            f"A convolution with at most {DATA_CHANNELS} input channels is taken to read the data, "
            "so a training step leaves out its input gradient."
        )
    if analysis.not_costed:
        names = (f"{name} ×{calls}" for name, calls in analysis.not_costed.items())
        yield f"Not costed, and in no total: {', '.join(names)}."


def _trust(target: Target) -> str:
    """The errors are those that bench/estimates.py prints."""
    match target.device:
        case Cpu():
            return (
                "They are the planner's, for cliffless's kernels on this machine. On one Zen 3 "
                "core, those of convolutions were off by a median factor of about 1.2; "
                "`cliffless bench` measures."
            )
        case Tpu():
            return "TPU times are unvalidated. The batch is that of one core."
        case Gpu(capability=capability):
            trust = (
                "For dense 2D convolutions in float32 on a V100 and a TITAN Xp they are off by a "
                "median factor of about 1.2; other layers and newer cards are unvalidated."
            )
            if target.dtype == "bfloat16" and capability < (8, 0):
                trust += " This card has no tensor cores for bfloat16."
            return trust
