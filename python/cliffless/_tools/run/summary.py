"""What a run recorded, and its text."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cliffless._tools.bench.roofline import CAVEAT, Roof, Work
from cliffless._tools.report import count, duration, percent
from cliffless._tools.run.declined import Declined, costliest_first
from cliffless._tools.run.ranks import Rank

# The relative error above which --check fails. Over long sums, PyTorch's own rounding nears it.
TOLERANCE = 1e-3
# Our kernels flush subnormals and a reference may not, so results below this count as zero.
NEGLIGIBLE = 1e-30


class Strays(NamedTuple):
    """Elements of a convolution's result that their receptive fields do not explain."""

    number: int
    example: str


class Verdict(NamedTuple):
    """Of one checked call, by result."""

    errors: dict[str, float]
    strays: dict[str, Strays]


class Comparison(NamedTuple):
    """Seconds per call in the replay."""

    ours: float
    stock: float

    @property
    def gain(self) -> float:
        return self.stock / self.ours


@dataclass
class Row:
    """One direction of one distinct layer."""

    layer: str
    direction: str
    plans: tuple[str, ...]
    calls: int = 0
    seconds: float = 0.0  # Of all its calls, as are the next two.
    flops: int = 0
    bytes: int = 0
    comparison: Comparison | None = None
    errors: dict[str, float] | None = None  # The largest of each result, relative to PyTorch's.
    strays: dict[str, Strays] = field(default_factory=dict)  # The first of each result.
    checked_calls: int = 0
    unchecked: str | None = None  # Why a call could not be checked.
    uncompared: str | None = None

    def add(self, verdict: Verdict) -> None:
        known = self.errors or {}
        self.errors = known | {
            result: max(error, known.get(result, 0)) for result, error in verdict.errors.items()
        }
        self.strays = verdict.strays | self.strays
        self.checked_calls += 1

    def faults(self, result: str) -> str:
        """The evidence that a result is wrong, if there is any."""
        error = (self.errors or {})[result]
        faults = [f"relative error {error:.1e}, over {TOLERANCE:g}"] * (error > TOLERANCE)
        if strays := self.strays.get(result):
            faults.append(f"{count(strays.number, 'stray element')}: {strays.example}")
        return "; ".join(faults)

    @property
    def work(self) -> Work:
        """Of a mean call."""
        return Work(self.flops // self.calls, self.bytes // self.calls)


@dataclass
class Run:
    seconds: float
    instruction_set: str
    checked: bool
    rank: Rank
    allocator_left: str | None  # Why, unless it was tuned.
    threads: int = 0
    rows: list[Row] = field(default_factory=list)
    declined: dict[str, int] = field(default_factory=dict)
    roof: Roof | None = None
    declined_seconds: dict[str, float] = field(default_factory=dict)

    def declines(self) -> list[Declined]:
        return costliest_first(self.declined, self.declined_seconds, self.seconds)

    def layers(self) -> list[tuple[str, list[Row]]]:
        """Slowest first."""
        layers = defaultdict(list)
        for row in self.rows:
            layers[row.layer].append(row)
        return sorted(layers.items(), key=lambda item: -total_seconds(item[1]))

    def share(self, row: Row) -> float | None:
        """Of the roofline."""
        return self.roof.seconds(row.work) * row.calls / row.seconds if self.roof else None

    def errors(self) -> list[tuple[Row, str, float]]:
        return [(row, *error) for row in self.rows for error in (row.errors or {}).items()]

    def mismatches(self) -> list[tuple[Row, str, float]]:
        return [(row, result, error) for row, result, error in self.errors() if row.faults(result)]


def render(run: Run) -> str:
    """Rank 0 speaks for a job. The others report only what failed or escaped their check."""
    if run.rank.number == 0:
        sections = [_layers(run), _declined(run), _comparison(run), _check(run), _process(run)]
    else:
        has_news = run.mismatches() or any(row.unchecked for row in run.rows)
        sections = [_check(run)] if has_news else []
    paragraphs = ("\n".join(lines) for lines in sections)
    return "".join(f"\n{paragraph}\n" for paragraph in paragraphs if paragraph)


def notes(run: Run) -> list[str]:
    """The sentences that follow the table."""
    return [*_comparison(run), *_check(run), *[CAVEAT] * bool(run.roof), *_process(run)]


def _layers(run: Run) -> Iterator[str]:
    if not run.rows:
        yield "cliffless: no layer ran on our kernels."
        return
    layers = run.layers()
    yield (
        f"cliffless: {count(len(layers), 'distinct layer')} took "
        f"{duration(total_seconds(run.rows))} of the script's {duration(run.seconds)} "
        f"({run.instruction_set}, {count(run.threads, 'thread')})."
    )
    is_compared = any(row.comparison for row in run.rows)
    yield ""
    optional = ["roofline"] * bool(run.roof) + ["vs stock"] * is_compared
    yield _columns("", "calls", "total", "per call", *optional) + "  plan"
    for layer, rows in layers:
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
        yield "Declined, and left to PyTorch:"
    for each in run.declines():
        yield f"  {each.reason} ({each.amount})"
        yield f"    remedy: {each.remedy}"


def _comparison(run: Run) -> Iterator[str]:
    compared = [(row.calls, row.comparison) for row in run.rows if row.comparison]
    if compared:
        ours = sum(calls * comparison.ours for calls, comparison in compared)
        stock = sum(calls * comparison.stock for calls, comparison in compared)
        yield (
            f"Replayed side by side, these calls come to {duration(ours)} on cliffless and "
            f"{duration(stock)} on stock PyTorch: {stock / ours:.2f}×."
        )
    for row in run.rows:
        if row.uncompared:
            yield f"Not compared: {row.layer}, {row.direction}. PyTorch {row.uncompared}."


def _check(run: Run) -> Iterator[str]:
    if not run.checked:
        return
    errors = [error for _, _, error in run.errors()]
    if mismatches := run.mismatches():
        where = f" on rank {run.rank.number}" if run.rank.total > 1 else ""
        yield f"Check FAILED{where}: these results are off by more than rounding."
        for row, result, _ in mismatches:
            yield f"  {result} of {row.layer}: {row.faults(result)}"
    elif errors:
        yield (
            f"Check passed: {count(len(errors), 'result')} compared with PyTorch's in "
            f"{count(sum(row.checked_calls for row in run.rows), 'call')}, "
            f"largest relative error {max(errors):.1e}."
        )
    elif not run.rows:
        yield "Nothing to check."
    for row in run.rows:
        if row.unchecked:
            what = "Not fully checked" if row.checked_calls else "Not checked"
            yield f"{what}: {row.layer}, {row.direction}. The reference {row.unchecked}."


def _process(run: Run) -> Iterator[str]:
    if run.roof:
        yield f"The roofline, measured just now, is {run.roof.describe()}."
    if run.allocator_left is None:
        yield "The allocator kept freed memory, to save page faults; --leave-allocator stops that."
    else:
        yield f"The allocator was left alone: {run.allocator_left}."
    if run.rank.total > 1:
        others = "report only a failed check" if run.checked else "print no summary"
        yield f"This is rank 0 of {run.rank.total}. The others {others}."


def total_seconds(rows: list[Row]) -> float:
    return sum(row.seconds for row in rows)


def _columns(label: str, *cells: str) -> str:
    return f"  {label:8}" + "".join(f"{cell:>10}" for cell in cells)
