"""An analysis as JSON data, as a page, and on the terminal."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from cliffless._tools.explain.analysis import Analysis, Row
from cliffless._tools.explain.devices import Cpu, Gpu, Tpu
from cliffless._tools.explain.gpu_conv import is_asymmetric
from cliffless._tools.explain.gpu_conv_findings import AUTOTUNING, REFERENCE_KERNELS
from cliffless._tools.explain.sweeps import Swept
from cliffless._tools.explain.target import DATA_CHANNELS, Target
from cliffless._tools.layers import PASSES, ConvLayer
from cliffless._tools.report import (
    Bar,
    Bars,
    Cell,
    Finding,
    Notes,
    Point,
    Report,
    Roofline,
    Section,
    Table,
    count,
    duration,
    figure,
    percent,
    quantity,
    terminal,
)
from cliffless._tools.report.sections import Entry
from cliffless._tools.report.text import plain

_PASS_TITLES = ("forward", "input grad", "weight grad")
_SHOWN_SWEEPS = 3
_MOST_OF_A_MODEL, _SHOWN_OF_A_MODEL = 25, 10  # More layers would push the verdict off the screen.
_SHOWN_OF_A_KIND = 2  # On the terminal, where a network would otherwise repeat itself.


def to_json(analysis: Analysis) -> dict[str, Any]:
    return {
        "device": analysis.target.device.name,
        "dtype": analysis.target.dtype,
        "verdict": _verdict(analysis),
        "findings": [finding.to_json() for finding in analysis.findings],
        "layers": [row.to_json() for row in analysis.rows],
        "not_costed": dict(analysis.network.other_operators.most_common()),
        "left_out": analysis.network.left_out.total(),
        "sweeps": [swept.to_json() for swept in analysis.sweeps],
        "notes": [*_notes(analysis), *_how_to_measure(analysis)],
    }


def page(title: str, analysis: Analysis) -> Report:
    roof = analysis.target.roof
    points = [
        Point(row.layer.name, row.layer.flops, row.bytes, cost.seconds, f"bound by {cost.bound}")
        for row in analysis.rows
        for cost in [row.estimate.passes["forward"]]
    ]
    slowest_first = sorted(analysis.rows, key=lambda row: -row.step.seconds)
    bars = [Bar(row.layer.name, _step_seconds(analysis, row)) for row in slowest_first]
    caption = (
        "Estimated forward passes. FLOPs are the direct method's, so Winograd can pass the roof."
    )
    sections: tuple[Section, ...] = (
        Roofline("Roofline", roof.flops, roof.bandwidth, points, caption),
        Bars("Estimated time by layer", _PASS_TITLES, bars),
        *(_sweep_table(swept, analysis.target) for swept in analysis.sweeps),
        _table(analysis, is_wide=True),
        Notes("Notes", [*_notes(analysis), *_how_to_measure(analysis)]),
    )
    return Report(title, _verdict(analysis), analysis.findings, sections)


def show(analysis: Analysis) -> None:
    terminal.print_text(_verdict(analysis), "bold")
    for swept in analysis.sweeps[:_SHOWN_SWEEPS]:
        terminal.print_table(_sweep_table(swept, analysis.target))
    seen: Counter[str] = Counter()
    shown: list[Finding] = []
    for finding in analysis.findings:
        seen[finding.kind] += 1
        if any(finding.code == other.code for other in shown):
            finding = replace(finding, code="")
        shown += [finding] * (seen[finding.kind] <= _SHOWN_OF_A_KIND)
    terminal.print_findings(shown)
    if analysis.rows:
        terminal.print_table(_short_table(analysis))
    terminal.print_text()
    hidden = {
        "smaller finding": len(analysis.findings) - len(shown),
        "more sweep": len(analysis.sweeps) - _SHOWN_SWEEPS,
    }
    for noun, number in hidden.items():
        if number > 0:
            terminal.print_text(f"The JSON data and the page have {count(number, noun)}.", "dim")
    for note in _notes(analysis):
        terminal.print_text(note, "dim")
    for line in _how_to_measure(analysis):
        terminal.console().print(plain(line), soft_wrap=True)  # Unwrapped, to be pasted.


def _step_seconds(analysis: Analysis, row: Row) -> list[float]:
    run = analysis.target.passes(row.layer)
    return [row.estimate.passes[name].seconds * row.calls * (name in run) for name in PASSES]


def _verdict(analysis: Analysis) -> str:
    findings, left_out = analysis.findings, analysis.network.left_out
    sentences = [swept.verdict for swept in analysis.sweeps if len(analysis.sweeps) == 1]
    if len(analysis.sweeps) > 1:
        uneven = sum(not all(point.is_fast for point in each.points) for each in analysis.sweeps)
        sentences.append(
            f"{uneven} of {len(analysis.sweeps)} distinct layers have a slow value of "
            f"{analysis.sweeps[0].field} nearby."
        )
    if left_out:
        reasons = "; ".join(reason for reason, _ in left_out.most_common(3))
        sentences.append(f"{count(left_out.total(), 'layer')} could not be costed ({reasons}).")
    if not analysis.rows:
        return " ".join(sentences) or "There is no convolution or recurrent layer to estimate."
    sentences += _about_groups(analysis)
    sentences.append(_time_taken(analysis))
    if not left_out and len(analysis.rows) > 1:
        sentences.append("No layer was left out.")
    if findings:
        sentences.append(f"Look first at {findings[0].summary}")
    elif not left_out and all(p.is_fast for swept in analysis.sweeps for p in swept.points):
        sentences.append("No known cliff applies.")
    return " ".join(sentences)


def _about_groups(analysis: Analysis) -> list[str]:
    """Whoever asks about groups on a GPU has most often timed a first call."""
    target, findings = analysis.target, analysis.findings
    if findings and findings[0].kind == "slow_groups":
        row = next(row for row in analysis.rows if row.layer.name == findings[0].subject)
        if isinstance(layer := row.layer, ConvLayer) and layer.groups > 1:
            dense = target.of(layer).estimate(replace(layer, groups=1)).total(target.passes(layer))
            ratio = figure(row.step.seconds / dense.seconds)
            warm = f"Warm, {layer.name} takes an estimated {ratio}× as long as without groups."
            return [warm, AUTOTUNING]
    is_swept = any(swept.field == "groups" for swept in analysis.sweeps)
    return [AUTOTUNING] * (is_swept and isinstance(target.device, Gpu))


def _time_taken(analysis: Analysis) -> str:
    rows, target = analysis.rows, analysis.target
    forward = sum(row.estimate.passes["forward"].seconds * row.calls for row in rows)
    step = sum(row.step.seconds * row.calls for row in rows)
    slowest = max(rows, key=lambda row: row.step.seconds * row.calls)
    others = " other" * bool(analysis.network.left_out)
    subject = (
        f"the{others} layer takes" if len(rows) == 1 else f"the{others} {len(rows)} layers take"
    )
    if all(row.layer.is_quantised for row in rows):
        target = target.of(rows[0].layer)
    text = f"On {target}, {subject} an estimated {duration(forward)} forward"
    if not target.inference:
        text += f" and {duration(step)} for a training step"
    if len(rows) == 1:
        return f"{text}, bound by {slowest.step.bound}."
    if not step:
        return f"{text}."
    share = slowest.step.seconds * slowest.calls / step
    return f"{text}; {slowest.layer.name} takes most, {percent(share)}."


def _sweep_table(swept: Swept, target: Target) -> Table:
    rows: list[list[Entry]] = [
        [
            value,
            Cell(quantity(flops, "").strip(), flops),
            Cell(duration(time), time),
            "slow" * (not fast),
        ]
        for value, flops, time, fast in swept.points
    ]
    columns = swept.field, "FLOPs", target.step_name.removeprefix("a "), ""
    return Table(f"{swept.name} by {swept.field}", columns, rows, f"Estimates for {swept.name}.")


def _short_table(analysis: Analysis) -> Table:
    """A list of layers is shown whole, since each row was asked for."""
    rows, caption = analysis.rows, ""
    if len(rows) == 1:
        caption = f"{rows[0].layer} ({rows[0].estimate.method})"
    elif analysis.network.other_operators and len(rows) > _MOST_OF_A_MODEL:
        caption = f"The costliest {_SHOWN_OF_A_MODEL} of {len(rows)}; --json and --report have all."
        rows = sorted(rows, key=lambda row: -row.step.seconds * row.calls)[:_SHOWN_OF_A_MODEL]
    return replace(_table(replace(analysis, rows=rows), is_wide=False), caption=caption)


def _table(analysis: Analysis, is_wide: bool) -> Table:
    titles = _PASS_TITLES[: 1 if analysis.target.inference else None]

    def entries(row: Row) -> Iterator[Entry]:
        estimate = row.estimate
        yield row.layer.name + f" ×{row.calls}" * (row.calls != 1)
        yield Cell(quantity(row.layer.flops, "").strip(), row.layer.flops)
        yield Cell(quantity(row.bytes, "B"), row.bytes)
        yield estimate.passes["forward"].bound
        yield Cell(f"{figure(estimate.padding_factor)}×", estimate.padding_factor)
        for name in PASSES[: len(titles)]:
            seconds = estimate.passes[name].seconds
            is_run = name == "forward" or not row.layer.is_quantised
            yield Cell(duration(seconds), seconds) if is_run else None
        if is_wide:
            yield from (str(row.layer), estimate.method)

    columns = ("layer", "FLOPs", "bytes", "bound by", "padding", *titles)
    rows = [list(entries(row)) for row in analysis.rows]
    return Table("Layers", columns + ("problem", "method") * is_wide, rows)


def _notes(analysis: Analysis) -> Iterator[str]:
    if analysis.rows:
        yield f"All times are estimates. {_trust(analysis.target)}"
    yield from analysis.network.notes
    if unused := sum(not row.calls for row in analysis.rows):
        yield f"In branches that were not taken, and in no total: {count(unused, 'layer')} (×0)."
    if quantised := sum(row.layer.is_quantised for row in analysis.rows):
        yield f"{count(quantised, 'quantised layer')} count as int8, and forward alone."
    if any(len(analysis.target.passes(row.layer)) == 2 for row in analysis.rows):
        yield (
            f"A convolution with at most {DATA_CHANNELS} input channels is taken to read the data, "
            "so a training step leaves out its input gradient."
        )
    convolutions = (row.layer for row in analysis.rows if isinstance(row.layer, ConvLayer))
    if isinstance(analysis.target.device, Cpu) and any(map(is_asymmetric, convolutions)):
        yield f"Asymmetric padding costs cliffless's kernels nothing. {REFERENCE_KERNELS}"
    if others := analysis.network.other_operators:
        names = (f"{name} ×{calls}" for name, calls in others.most_common())
        yield f"Not costed, and in no total: {', '.join(names)}."


def _how_to_measure(analysis: Analysis) -> Iterator[str]:
    if analysis.rows and analysis.bench_command:
        where = " on such a card" * isinstance(analysis.target.device, Gpu)
        yield f"To measure{where}: `{analysis.bench_command}`"


def _trust(target: Target) -> str:
    """The errors are those that bench/estimates.py prints."""
    match target.device:
        case Cpu():
            return (
                "They are the planner's, for cliffless's kernels on this machine. On one Zen 3 "
                "core, those of convolutions were off by a median factor of about 1.2."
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
