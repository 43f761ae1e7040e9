"""A run's summary, which fits one screen unless it is verbose."""

from collections.abc import Iterable, Iterator, Sequence

from cliffless._tools.report import Cell, Table, count, duration, percent, plain
from cliffless._tools.report.sections import Entry, entry_text
from cliffless._tools.run import answer, details, modules
from cliffless._tools.run.summary import Run, total_seconds

_SCREEN_LINES = 25
COSTLIEST = 10
_MOST_OF_A_KIND = 2  # Lines on mismatches, or on declined calls.
_LONGEST_NAME = 44
_LONGEST_LAYER = 64


def render(run: Run, verbose: bool = False, more: str = "--verbose") -> str:
    """`more` says how to see all. Rank 0 speaks for a job; the others tell only of their check."""
    checks = [*details.check_lines(run)]
    if run.rank.number != 0:
        verdict = [answer.check_verdict(run) or ""] * bool(run.mismatches())
        return _joined([[*verdict, *checks]]) + run.traced
    headline, *others = answer.sentences(run)
    head = [f"cliffless: {headline}", *others, *run.gpu[:1]]
    if verbose:
        table = _lines(module_table(run, COSTLIEST))
        return _joined([head + checks, table, *details.paragraphs(run)]) + run.traced
    head += [*_first_few(checks), *remarks(run)]
    # Two blank lines, the table's header and the line below it.
    room = _SCREEN_LINES - 4 - run.traced.count("\n")
    head = head[: room - 1]
    shown = min(COSTLIEST, room - len(head))
    table = _lines(module_table(run, shown))
    if table:
        hidden = len(modules.costliest_first(run)) - shown
        rest = f"{count(hidden, 'more layer')}. " * (hidden > 0)
        table.append(f"{rest}For every layer and its plans, use {more}.")
    return _joined([head, table]) + run.traced


def remarks(run: Run) -> Iterator[str]:
    declines = (f"Declined: {d.reason} ({d.amount}). Remedy: {d.remedy}." for d in run.declines())
    yield from _first_few([*declines])
    if uncompared := {row.layer for row in run.rows if row.uncompared}:
        yield f"Not compared: {count(len(uncompared), 'layer')}, on which {run.stock} failed."
    yield from details.rank_lines(run)
    if run.allocator_left and not run.is_block:
        yield details.allocator_line(run)


def module_table(run: Run, most: int | None = None) -> Table:
    total, is_compared = total_seconds(run.rows), bool(run.replayed())
    rows: list[list[Entry]] = []
    for name, layer, calls, seconds, gain in modules.costliest_first(run)[:most]:
        figures = Cell(duration(seconds), seconds), Cell(percent(seconds / total), seconds)
        gains = [None if gain is None else Cell(f"{gain:.2f}×", gain)] * is_compared
        rows.append([name or "(no module)", calls, *figures, *gains, layer])
    columns = "module", "calls", "time", "share", *["vs stock"] * is_compared, "layer"
    return Table("Modules", columns, rows, "Times and shares are of both passes, in our layers.")


def _lines(table: Table) -> list[str]:
    if not table.rows:
        return []
    rows = [list(table.columns)]
    for row in table.rows:
        name, *figures, layer = (plain(entry_text(entry)) for entry in row)
        name = name if len(name) <= _LONGEST_NAME else "..." + name[3 - _LONGEST_NAME :]
        layer = layer if len(layer) <= _LONGEST_LAYER else layer[: _LONGEST_LAYER - 3] + "..."
        rows.append([name, *figures, layer])
    first, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, figures, widths), layer])
        for name, *figures, layer in rows
    ]


def _first_few(lines: Sequence[str]) -> list[str]:
    *shown, last = [*lines[:_MOST_OF_A_KIND]] or [""]
    if len(lines) > _MOST_OF_A_KIND:
        last += f" ({len(lines) - _MOST_OF_A_KIND} more like this.)"
    return [*shown, last] if lines else []


def _joined(paragraphs: Iterable[Sequence[str]]) -> str:
    return "".join("\n" + "".join(f"{plain(line)}\n" for line in p) for p in paragraphs if p)
