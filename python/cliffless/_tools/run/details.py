"""`--verbose`: every distinct layer with its plans, and all that a summary leaves out."""

from collections.abc import Iterator

from cliffless._tools.bench.roofline import CAVEAT
from cliffless._tools.report import duration, percent
from cliffless._tools.run.summary import Row, Run


def paragraphs(run: Run) -> list[list[str]]:
    return [[*_layers(run)], [*_declined(run)], run.gpu[1:], [*_comparison(run), *_process(run)]]


def notes(run: Run) -> list[str]:
    """The sentences that follow a report's table."""
    return [*_comparison(run), *check_lines(run), *[CAVEAT] * bool(run.roof), *_process(run)]


def check_lines(run: Run) -> Iterator[str]:
    """What failed the check, and then what escaped it."""
    for row, result, _ in run.mismatches():
        yield f"  {result} of {row.layer}: {row.faults(result)}"
    for row in run.rows:
        if row.unchecked:
            what = "Not fully checked" if row.checked_calls else "Not checked"
            yield f"{what}: {row.layer}, {row.direction}. The reference {row.unchecked}."


def allocator_line(run: Run) -> str:
    if run.allocator_left is None:
        return "The allocator kept freed memory, to save page faults; --leave-allocator stops that."
    return f"The allocator was left alone: {run.allocator_left}."


def rank_lines(run: Run) -> Iterator[str]:
    if run.rank.total > 1:
        others = "report only a failed check" if run.checked else "print no summary"
        yield f"This is rank 0 of {run.rank.total}. The others {others}."


def _layers(run: Run) -> Iterator[str]:
    if not run.rows:
        return
    optional = ["roofline"] * bool(run.roof) + ["vs stock"] * bool(run.replayed())
    yield _columns("", "calls", "total", "per call", *optional) + "  plan"
    for layer, rows in run.layers():
        yield layer
        for row in rows:
            yield from _row(row, run.share(row))


def _row(row: Row, share: float | None) -> Iterator[str]:
    cells = [str(row.calls), duration(row.seconds), duration(row.seconds / row.calls)]
    if share is not None:
        cells.append(percent(share))
    if row.comparison:
        cells.append(f"{row.comparison.gain:.2f}×")
    figures = _columns(row.direction, *cells)
    for plan in row.plans or ("",):
        yield f"{figures}  {plan}"
        figures = " " * len(figures)


def _declined(run: Run) -> Iterator[str]:
    if run.declined:
        yield f"Declined, and left to {run.stock}:"
    for each in run.declines():
        yield f"  {each.reason} ({each.amount})"
        yield f"    remedy: {each.remedy}"


def _comparison(run: Run) -> Iterator[str]:
    if replayed := run.replayed():
        yield (
            f"Replayed side by side, these calls come to {duration(replayed.ours)} on cliffless "
            f"and {duration(replayed.stock)} on stock {run.stock}: {replayed.gain:.2f}×."
        )
    for row in run.rows:
        if row.uncompared:
            yield f"Not compared: {row.layer}, {row.direction}. {row.framework} {row.uncompared}."


def _process(run: Run) -> Iterator[str]:
    if run.roof:
        yield f"The roofline, measured just now, is {run.roof.describe()}."
    yield from rank_lines(run)
    yield allocator_line(run)


def _columns(label: str, *cells: str) -> str:
    return f"  {label:8}" + "".join(f"{cell:>10}" for cell in cells)
