"""`--report`: what a run recorded, as findings, a page and JSON."""

from collections.abc import Iterator
from typing import Any

from cliffless._tools.bench import roofline
from cliffless._tools.report import (
    Bar,
    Bars,
    Cell,
    Finding,
    Notes,
    Point,
    Report,
    ReportFile,
    Roofline,
    Section,
    Table,
    count,
    duration,
    percent,
)
from cliffless._tools.report.sections import Entry
from cliffless._tools.run import answer, details, modules, summary, text
from cliffless._tools.run.summary import Row, Run

_DIRECTIONS = ("forward", "backward")
_NOTABLE_TIME = 0.05  # Of all layers' time. A smaller loss is not worth a finding.
_SHORT_CALL_SECONDS = 100e-6  # Below this, the fixed cost of a call weighs as much as its work.
_NOTABLE_SLOWDOWN = 1.1  # Replays differ by less than this from run to run.
_FEW_CALLS = 5  # Fewer leave the first, with its page faults, in charge of the mean.
_MOST_NAMED = 3  # Layers, in the evidence of one finding.
_WAYS_OUT = {
    "PyTorch": "cliffless.torch.enable(exclude=[...]) gives this kind of layer back to PyTorch",
    "JAX": "cliffless.jax.disable() gives every layer back to JAX",
}


def write(file: ReportFile, script: str, run: Run) -> None:
    title = script if run.is_block else f"cliffless run {script}"
    sentences, findings = answer.sentences(run), _findings(run)
    data = {
        "script": script,
        "verdict": " ".join(sentences),
        "findings": findings,
        "script_ms": run.seconds * 1e3,
        "instruction_set": run.instruction_set,
        "threads": run.threads,
        "roofline": run.roof and run.roof.to_json(),
        "step_gain": run.step_gain(),
        "processes": run.processes,
        "rest_ms": {name: s * 1e3 for name, s in run.pace.rest.items()} if run.pace else {},
        "modules": [_module_data(module) for module in modules.costliest_first(run)],
        "layers": [_data(run, row) for _, rows in run.layers() for row in rows],
        "declined": run.declined,
        "declined_ms": {reason: seconds * 1e3 for reason, seconds in run.declined_seconds.items()},
    }
    file.write(Report(title, sentences[0], findings, [*_sections(run)], sentences[1:]), data)


def _findings(run: Run) -> list[Finding]:
    """Wrong numbers come before lost time."""
    mismatches = [
        Finding(
            "mismatch",
            row.layer,
            row.faults(result),
            f"report this line as a bug; {_WAYS_OUT[row.framework]}",
            summary=f"The {result} of {row.layer} differs from {row.framework}'s.",
        )
        for row, result, _ in run.mismatches()
    ]
    losses = [*_below_roofline(run), *_slower_than_pytorch(run)]
    losses.sort(key=lambda finding: -(finding.lost_us or 0))
    declined = [
        Finding(
            "declined",
            each.reason,
            f"{each.reason} ({each.amount})",
            each.remedy,
            summary=f"cliffless left {count(each.calls, 'call')} to {run.stock}.",
        )
        for each in run.declines()
    ]
    return [*mismatches, *_busy(run), *losses, *declined]


def _busy(run: Run) -> Iterator[Finding]:
    if slowed := sorted(run.slowed(), key=lambda each: -each[0].warm.seconds):
        named = [f"{row.layer}, {row.direction}: {factor:.1f}×" for row, factor in slowed]
        if len(named) > _MOST_NAMED:
            named[_MOST_NAMED:] = [f"and {len(named) - _MOST_NAMED} more"]
        yield Finding(
            "busy_machine",
            slowed[0][0].layer,
            "; ".join(named),
            "`cliffless doctor` looks for what competes with the script",
            sum(row.warm.seconds * (1 - 1 / factor) for row, factor in slowed) * 1e6,
            summary="Layers ran several times slower in the run than in the replay.",
        )


def _below_roofline(run: Run) -> Iterator[Finding]:
    if run.roof is None:
        return
    notable = _NOTABLE_TIME * summary.total_seconds(run.rows)
    for row in run.rows:
        floor, each = run.roof.seconds(row.work), row.seconds / row.calls
        lost = (each - floor) * row.calls
        if floor / each >= roofline.LOW_SHARE or lost < notable:
            continue
        if row.calls < _FEW_CALLS:
            remedy = "run more steps before judging it, since first calls meet cold memory"
        elif each < _SHORT_CALL_SECONDS:
            remedy = "use a larger batch, which spreads the fixed cost of such short calls"
        else:
            remedy = (
                "`cliffless doctor` looks for what competes with the script; for a convolution "
                "or recurrent layer, `cliffless bench --sweep` looks for a faster neighbour"
            )
        yield Finding(
            "below_roofline",
            row.layer,
            f"{duration(each)} a call over {count(row.calls, 'call')}, where the "
            f"{run.roof.bound(row.work)} roof allows {duration(floor)}",
            remedy,
            lost * 1e6,
            summary=f"{row.layer}, {row.direction}: {percent(floor / each)} of the roofline.",
        )


def _slower_than_pytorch(run: Run) -> Iterator[Finding]:
    if run.is_replay_disturbed():
        return
    notable = _NOTABLE_TIME * summary.total_seconds(run.rows)
    for row in run.rows:
        ours, stock, _ = row.comparison or (0, 0, False)
        if ours > _NOTABLE_SLOWDOWN * stock and (lost := (ours - stock) * row.calls) > notable:
            yield Finding(
                "slower_than_pytorch",
                row.layer,
                f"in the replay, {duration(ours)} a call against stock's {duration(stock)}",
                _WAYS_OUT[row.framework],
                lost * 1e6,
                summary=f"{row.layer}, {row.direction}: {ours / stock:.2f}× stock's time.",
            )


def _sections(run: Run) -> Iterator[Section]:
    yield text.module_table(run)
    if roof := run.roof:
        points = [Point(r.layer, *r.work, r.seconds / r.calls, r.direction) for r in run.rows]
        points.sort(key=lambda point: _DIRECTIONS.index(point.series))  # For the bars' colours.
        yield Roofline("Roofline", roof.peak_flops, roof.bandwidth, points, roofline.CAPTION)
    bars = [
        Bar(layer, [sum(r.seconds for r in rows if r.direction == way) for way in _DIRECTIONS])
        for layer, rows in run.layers()
    ]
    yield Bars("Time by layer", _DIRECTIONS, bars)
    is_compared = any(row.comparison for row in run.rows)
    figures = "calls", "total", "per call", "roofline", *["vs stock"] * is_compared
    entries = [_entries(run, row) for _, rows in run.layers() for row in rows]
    yield Table("Layers", ("layer", "pass", *figures, "plan"), entries)
    notes = [f"Run with {run.instruction_set} on {count(run.threads, 'thread')}."] * bool(run.rows)
    yield Notes("Notes", [*notes, *run.gpu, *details.notes(run)])


def _entries(run: Run, row: Row) -> list[Entry]:
    entries: list[Entry] = [row.layer, row.direction, row.calls]
    entries += (Cell(duration(time), time) for time in (row.seconds, row.seconds / row.calls))
    entries.append(None if (share := run.share(row)) is None else Cell(percent(share), share))
    if row.comparison:
        entries.append(Cell(f"{row.comparison.gain:.2f}×", row.comparison.gain))
    return [*entries, "; ".join(row.plans)]


def _module_data(module: modules.Module) -> dict[str, Any]:
    name, layer, calls, seconds, gain = module
    return {
        "name": name,
        "layer": layer,
        "calls": calls,
        "total_ms": seconds * 1e3,
        "vs_stock": gain,
    }


def _data(run: Run, row: Row) -> dict[str, Any]:
    return {
        "name": row.layer,
        "pass": row.direction,
        "modules": [name for name in row.uses if name],
        "calls": row.calls,
        "total_ms": row.seconds * 1e3,
        **row.work._asdict(),
        "roofline_share": run.share(row),
        "plans": row.plans,
        "vs_stock": row.comparison and row.comparison.gain,
        "relative_errors": row.errors,
        "stray_elements": {result: strays.number for result, strays in row.strays.items()},
        "checked_calls": row.checked_calls,
        "unchecked": row.unchecked,
        "uncompared": row.uncompared,
    }
