"""A benchmark's results as a page, and on the terminal."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cliffless._tools.bench import cliffs, roofline
from cliffless._tools.bench.results import STOCK, Case, Measurement, Results
from cliffless._tools.report import (
    Bar,
    Bars,
    Cell,
    Finding,
    Line,
    LinePlot,
    Notes,
    Point,
    Report,
    Roofline,
    Section,
    Table,
    duration,
    percent,
    terminal,
)
from cliffless._tools.report.sections import Entry

_COLUMNS = ("pass", "run by", "time", "spread", "first call", "roofline", "vs PyTorch")
_PLOT_WIDTH = 28  # Characters. With the figures beside it, this fits 80 columns.


def page(title: str, verdict: str, found: Sequence[Finding], results: Results) -> Report:
    return Report(title, verdict, found, [*_sections(results), Notes("Notes", [*_notes(results)])])


def show(verdict: str, found: Sequence[Finding], results: Results) -> None:
    """The answer comes last, where a long table leaves the reader."""
    for case in results.cases:
        terminal.print_text()
        terminal.print_text(f"{case.name}: {case.own.layer}", "bold")
        rows = [
            [*[each.value] * bool(results.swept), *row]
            for each in case.measurements
            for row in _rows(results, each)
        ]
        terminal.print_table(Table("", (*filter(None, [results.swept]), *_COLUMNS), rows))
        if results.swept:
            terminal.print_table(_text_plot(results, case))
    terminal.print_text()
    for note in _notes(results):
        terminal.print_text(note, "dim")
    terminal.print_findings(found)
    terminal.print_text()
    terminal.print_text(verdict, "bold")


def _sections(results: Results) -> Iterator[Section]:
    if not results.cases:
        return
    labelled, libraries = results.labelled(), results.cases[0].own.libraries
    for case in results.cases if results.swept else ():
        plot = _sweep_plot(results, case)
        yield replace(plot, caption=cliffs.verdict(results, case)) if results.cases[1:] else plot
    points = [
        Point(f"{label}, {name}", *each.works[name], timing.median, library)
        for label, each in labelled
        for library in libraries
        for name, timing in each.timings[library].items()
    ]
    roof = results.roof
    yield Roofline("Roofline", roof.peak_flops, roof.bandwidth, points, roofline.CAPTION)
    bars = [Bar(label, [each.total(n).median for n in libraries]) for label, each in labelled]
    if not results.swept:
        bars.sort(key=lambda bar: -max(bar.seconds))
    yield Bars("Time by layer", libraries, bars, stacked=False)
    rows = [
        [label, *row, str(each.layer)] for label, each in labelled for row in _rows(results, each)
    ]
    yield Table("Measurements", ("layer", *_COLUMNS, "problem"), rows)


def _rows(results: Results, measurement: Measurement) -> Iterator[list[Entry]]:
    for name, work in measurement.works.items():
        for contestant, passes in measurement.timings.items():
            timing = passes[name]
            share = results.roof.seconds(work) / timing.median
            gain = measurement.timings[STOCK][name].median / timing.median
            yield [
                name,
                contestant,
                Cell(duration(timing.median), timing.median),
                Cell(f"±{timing.spread:.0%}", timing.spread),
                Cell(duration(timing.first), timing.first),
                Cell(percent(share), share),
                None if contestant == STOCK else Cell(f"{gain:.2f}×", gain),
            ]


def _sweep_plot(results: Results, case: Case) -> LinePlot:
    points = case.measurements
    lines = [Line(n, [each.total(n).median for each in points]) for n in case.own.libraries]
    lines.append(Line("roofline", [*map(results.floor, points)], dashed=True))
    ticks = [str(each.value) for each in points]
    title = f"Time of {case.name} by {results.swept}, {case.own.scope}"
    return LinePlot(title, results.swept or "", ticks, lines)


def _text_plot(results: Results, case: Case) -> Table:
    points = [(each, library) for library in case.own.libraries for each in case.measurements]
    longest = max(each.total(library).median for each, library in points)
    block = "█" if terminal.console().encoding.startswith("utf") else "#"
    rows: list[list[Entry]] = []
    for each, library in points:
        seconds, share = each.total(library).median, results.share(each, library)
        bar = block * max(round(seconds / longest * _PLOT_WIDTH), 1)
        figures = Cell(duration(seconds), seconds), Cell(percent(share), share)
        rows.append([library, each.value, *figures, bar])
    return Table("", ("run by", results.swept or "", case.own.scope, "roofline", ""), rows)


def _notes(results: Results) -> Iterator[str]:
    if results.cases:
        yield (
            f"Measured on {results.setup}. A time is the median of interleaved turns, and its "
            "spread is half the distance between their quartiles."
        )
        yield f"{roofline.CAVEAT} The limits are {results.roof.describe()}."
    yield from results.notes
    for name, reason in results.skipped:
        yield f"Not measured: {name}, because {reason}."
    if results.other_operators:
        listed = ", ".join(f"{name} ×{number}" for name, number in results.other_operators.items())
        yield f"Other operators, which are not measured: {listed}."
    if results.interrupted:
        yield "Interrupted: only the layers that were finished are shown."
