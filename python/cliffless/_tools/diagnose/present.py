"""A diagnosis or a difference as the sections of a report, for the page and for the terminal."""

from dataclasses import replace

from cliffless._tools.diagnose import picture, top
from cliffless._tools.diagnose.cause import short, time
from cliffless._tools.diagnose.changes import operator_changes
from cliffless._tools.diagnose.diagnosis import Diagnosis, break_down, devices_of
from cliffless._tools.diagnose.diff.difference import Difference
from cliffless._tools.report import (
    Bar,
    Bars,
    Cell,
    Notes,
    Point,
    Report,
    Roofline,
    Section,
    Table,
    Timeline,
    percent,
    quantity,
    terminal,
)
from cliffless._tools.report.sections import Entry

_CANNOT_SHOW = "What the recording cannot show"
_CONVOLUTIONS = "Convolutions"
_TOP = "Where the time goes"
_CATEGORIES = "Time by HLO category"
_MOST_IN_TERMINAL = 5  # Rows of those three. The page and the JSON have them all.
_MOST_OPERATORS = 12
_LEAST_MINOR = 0.01  # Of the time. A smaller loss is not worth a mention.


def diagnosis_report(diagnosis: Diagnosis, title: str) -> Report:
    job, run = diagnosis.job, diagnosis.run
    sections: list[Section] = [
        picture.timeline(job, {finding.kind for finding in diagnosis.findings}),
        _runs(diagnosis),
        _devices(diagnosis),
        *_where_time_goes(diagnosis),
        picture.step_plot({run.label: run}),
        *_convolutions(diagnosis),
        Notes(_CANNOT_SHOW, diagnosis.blind_spots),
    ]
    return Report(title, diagnosis.verdict, diagnosis.findings, sections)


def difference_report(difference: Difference, title: str, with_plots: bool) -> Report:
    gains = [
        f"{gain.subject} ({gain.kind}): {time((gain.lost_us or 0) * 1e3)} a step"
        for gain in difference.gains
    ]
    sections: list[Section] = [
        *(_plots(difference) if with_plots else ()),
        Notes("Time saved", gains),
        Notes(_CANNOT_SHOW, difference.blind_spots),
    ]
    return Report(title, difference.verdict, difference.findings, sections)


def show(report: Report) -> None:
    terminal.print_verdict_and_findings(report.verdict, report.findings)
    for section in report.sections:
        if isinstance(section, Table) and section.rows:
            if (
                section.title in (_CONVOLUTIONS, _TOP, _CATEGORIES)
                and len(section.rows) > _MOST_IN_TERMINAL
            ):
                cut = f"The costliest {_MOST_IN_TERMINAL} of {len(section.rows)}. {section.caption}"
                section = replace(
                    section, rows=section.rows[:_MOST_IN_TERMINAL], caption=cut.strip()
                )
            terminal.print_table(section)
        elif isinstance(section, Notes) and section.lines:
            terminal.print_text()
            terminal.print_text(f"{section.title}:", "bold")
            for line in section.lines:
                terminal.print_text(f"- {line}")


def _time(nanoseconds: float) -> Cell:
    return Cell(time(nanoseconds), float(nanoseconds))


def _runs(diagnosis: Diagnosis) -> Table:
    job = diagnosis.job
    columns = ["trace", "device", "steps", "step", "span", "busy", "idle"]
    rows = []
    for run in job.runs:
        span, busy, _ = break_down(run)
        idle = 1 - busy / span if span else 0
        row: list[Entry] = [run.label, run.device_name, len(run.step_times), _time(run.step_time)]
        row += [_time(span * 1e3), _time(busy * 1e3), Cell(percent(idle), idle)]
        if rank := job.exchanges.get(run):
            row += [_time(rank.waiting().length), _time(rank.moving().length)]
        rows.append(row + [None, None] * (bool(job.exchanges) and not rank))
    whole = max(diagnosis.run.window.length, 1) / 1e3
    minor = [
        f"{finding.kind} {percent((finding.lost_us or 0) / whole)}"
        for finding in diagnosis.minor
        if (finding.lost_us or 0) >= _LEAST_MINOR * whole and finding.kind != "cold_start"
    ]
    caption = f"Too small or too brief for a finding: {', '.join(minor)}." if minor else ""
    if warm_up := (diagnosis.run.cold | diagnosis.run.warming_time).length:
        caption = f"Steps are counted after {time(warm_up)} of warm-up. {caption}".strip()
    return Table("Runs", columns + ["waiting", "transfer"] * bool(job.exchanges), rows, caption)


def _devices(diagnosis: Diagnosis) -> Table:
    run = diagnosis.run
    rows: list[list[Entry]] = [
        [f"{device.kind} {device.id}", device.name, *(_time(us * 1e3) for us in figures)]
        for device, figures in devices_of(run)
    ]
    has_several = len(rows) > 1 and run.trace.format in ("xspace", "nsight", "rocprof")
    caption = (
        f"Findings are of the busiest, {run.unit} {run.trace.devices[0].id}." if has_several else ""
    )
    return Table(
        "Devices", ["device", "name", "span", "busy", "idle"], rows * (len(rows) > 1), caption
    )


def _where_time_goes(diagnosis: Diagnosis) -> list[Section]:
    def figures(entry: top.Entry) -> list[Entry]:
        share = Cell(percent(entry.share), entry.share)
        return [short(entry.name), entry.calls, _time(entry.total_us * 1e3), share]

    what, shared = "kernel" if diagnosis.run.on_gpu else "operator", ["calls", "total", "share"]
    rows = [[*figures(e), f"{short(e.operator)} {e.shapes}".strip()] for e in diagnosis.top]
    return [
        Table(_TOP, [what, *shared, "longest call"], rows),
        Table(_CATEGORIES, ["HLO category", *shared], [*map(figures, diagnosis.categories)]),
    ]


def _convolutions(diagnosis: Diagnosis) -> list[Section]:
    roof, layers = diagnosis.roof, diagnosis.convolutions
    rows: list[list[Entry]] = []
    for layer in layers:
        rate, share = layer.geometry.flops / layer.seconds, layer.roofline_share(roof)
        rows.append(
            [
                str(layer.geometry),
                layer.geometry.direction,
                layer.calls,
                _time(layer.seconds * 1e9),
                Cell(quantity(rate, "FLOP/s"), rate),
                None if share is None else Cell(percent(share), share),
            ]
        )
    caption = f"The roofline is from {roof.source}; Winograd kernels may pass it." if roof else ""
    columns = ["convolution", "pass", "calls", "each", "rate", "roofline"]
    table = Table(_CONVOLUTIONS, columns, rows, caption)
    if not roof or not layers or (size := layers[0].geometry.item_size) not in roof.flops:
        return [table]
    points = [
        Point(str(shape), shape.flops, shape.bytes, layer.seconds, shape.direction)
        for layer in layers
        if (shape := layer.geometry).item_size == size
    ]
    return [Roofline("Roofline", roof.flops[size], roof.bandwidth, points), table]


def _plots(difference: Difference) -> list[Section]:
    jobs = {"before": difference.before, "after": difference.after}
    kinds = {finding.kind for finding in (*difference.findings, *difference.gains)}
    kinds |= {"slow_fallback"} if "kernel_changed" in kinds else set()
    lanes = [picture.median_step(job, label, kinds) for label, job in jobs.items()]
    runs = {label: job.pace_setter for label, job in jobs.items()}
    changes = sorted(
        operator_changes(runs["before"], runs["after"]), key=lambda change: -abs(change.growth)
    )
    bars = [
        Bar(str(change.key), (change.before.time / 1e9, change.after.time / 1e9))
        for change in changes[:_MOST_OPERATORS]
        if change.growth
    ]
    return [
        Timeline("The median step of each run", lanes, picture.CAPTION),
        Bars("The operators that changed most", list(jobs), bars, "Time a step.", stacked=False),
        picture.step_plot(runs),
    ]
