"""What a run recorded, in all its processes."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from cliffless._tools.bench.roofline import Roof, Work
from cliffless._tools.report import count
from cliffless._tools.run.declined import Declined, costliest_first
from cliffless._tools.run.ranks import Rank

# The relative error above which --check fails. Over long sums, PyTorch's own rounding nears it.
TOLERANCE = 1e-3
# Our kernels flush subnormals and a reference may not, so results below this count as zero.
NEGLIGIBLE = 1e-30

# Cold caches make a call in a run slower than in a replay, but not by this much.
_BUSY_SLOWDOWN = 3
_BUSY_SHARE_OF_RUN = 0.02  # Below it, cold caches under small layers are the likelier cause.
_BUSY_SHARE = 0.1  # Of all layers' time. Less, lost in that way, is not worth a word.
_FEW_CALLS = 3

Key = tuple[str, str, tuple[str, ...]]  # A row's layer, direction and plans.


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
    is_disturbed: bool = False  # Whether other programs took the cores meanwhile.

    @property
    def gain(self) -> float:
        return self.stock / self.ours


@dataclass
class Use:
    """A row's calls from the modules of one name."""

    calls: int = 0
    seconds: float = 0.0


@dataclass
class Warm:
    """A row's calls, less the first from each module."""

    calls: int = 0
    seconds: float = 0.0
    span: float = 0.0  # With all that the process did since our call before.
    longest_span: float = 0.0

    def add(self, other: "Warm") -> None:
        self.calls += other.calls
        self.seconds += other.seconds
        self.span += other.span
        self.longest_span = max(self.longest_span, other.longest_span)

    @property
    def usual_span(self) -> float:
        """Without what happened only once between two steps, such as loading another data set."""
        if self.calls < _FEW_CALLS:
            return self.span
        return (self.span - self.longest_span) * self.calls / (self.calls - 1)


class Pace(NamedTuple):
    """Where the time of one process went."""

    seconds: float
    layer_seconds: float
    rest: dict[str, float]  # Seconds, by what took them.
    step_seconds: float  # Of all warm steps. 0 if there were none.
    warm_calls: dict[Key, int]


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
    framework: str = "PyTorch"
    uses: dict[str, Use] = field(default_factory=dict)  # "" is outside any module.
    warm: Warm = field(default_factory=Warm)

    @property
    def key(self) -> Key:
        return self.layer, self.direction, self.plans

    def count(self, name: str, calls: int, seconds: float, work: Work) -> None:
        """`work` is that of one call."""
        use = self.uses.setdefault(name, Use())
        for each in (self, use):
            each.calls += calls
            each.seconds += seconds
        self.flops += calls * work.flops
        self.bytes += calls * work.bytes

    def absorb(self, other: "Row") -> None:
        for name, use in other.uses.items():
            self.count(name, use.calls, use.seconds, other.work)
        self.warm.add(other.warm)
        if other.errors is not None:
            self.add(Verdict(other.errors, other.strays), other.checked_calls)
        self.comparison = self.comparison or other.comparison
        self.unchecked = self.unchecked or other.unchecked
        self.uncompared = self.uncompared or other.uncompared

    def add(self, verdict: Verdict, calls: int = 1) -> None:
        known = self.errors or {}
        self.errors = known | {
            result: max(error, known.get(result, 0)) for result, error in verdict.errors.items()
        }
        self.strays = verdict.strays | self.strays
        self.checked_calls += calls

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
    pace: Pace | None = None  # Of the process that spent most time in our layers.
    processes: int = 0  # Those in which our layers ran.
    frameworks: set[str] = field(default_factory=set)  # Those that were imported.
    engines: Counter[str] = field(default_factory=Counter)  # What ran as whole graphs.
    obstacles: list[str] = field(default_factory=list)  # Sentences on what we could not reach.
    gpu: list[str] = field(default_factory=list)  # A headline, and then details.
    traced: str = ""
    is_command: bool = False  # Whether it was another program that started Python.
    is_block: bool = False  # As opposed to a whole program.

    def absorb(self, other: "Run") -> None:
        """Adds another process of the job."""
        rows = {row.key: row for row in self.rows}
        for row in other.rows:
            if row.key in rows:
                rows[row.key].absorb(row)
            else:
                self.rows.append(row)
        if other.pace and (not self.pace or other.pace.layer_seconds > self.pace.layer_seconds):
            self.pace, self.threads = other.pace, other.threads
            self.allocator_left = other.allocator_left
        self.declined = dict(Counter(self.declined) + Counter(other.declined))
        for reason, seconds in other.declined_seconds.items():
            self.declined_seconds[reason] = self.declined_seconds.get(reason, 0) + seconds
        self.processes += other.processes
        self.frameworks |= other.frameworks
        self.engines += other.engines
        self.obstacles += [each for each in other.obstacles if each not in self.obstacles]
        self.gpu = max(self.gpu, other.gpu, key=len)
        self.traced = self.traced or other.traced

    @property
    def stock(self) -> str:
        """The frameworks whose layers these are."""
        names = {row.framework for row in self.rows} or self.frameworks & {"JAX", "PyTorch"}
        return " and ".join(sorted(names)) or "PyTorch"

    def replayed(self) -> Comparison | None:
        """The time of all compared calls."""
        compared = [(row.calls, row.comparison) for row in self.rows if row.comparison]
        ours = sum(calls * comparison.ours for calls, comparison in compared)
        stock = sum(calls * comparison.stock for calls, comparison in compared)
        return Comparison(ours, stock) if compared else None

    def step_gain(self) -> float | None:
        """The warm steps' time with what the replays say that we saved, over their time."""
        if not self.pace or not self.pace.step_seconds or not self.replayed():
            return None
        saved = sum(
            self.pace.warm_calls.get(row.key, 0) * (row.comparison.stock - row.comparison.ours)
            for row in self.rows
            if row.comparison
        )
        return max(1 + saved / self.pace.step_seconds, 0)

    def is_replay_disturbed(self) -> bool:
        rows = (row for row in self.rows if row.comparison and row.comparison.is_disturbed)
        disturbed = sum(row.calls * row.comparison.stock for row in rows if row.comparison)
        return (replayed := self.replayed()) is not None and disturbed > replayed.stock / 2

    def slowed(self) -> list[tuple[Row, float]]:
        """The rows that ran several times slower than in the replay, each with that factor."""
        found, lost = [], 0.0
        for row in self.rows:
            expected = row.warm.calls * row.comparison.ours if row.comparison else 0
            if row.warm.calls >= _FEW_CALLS and row.warm.seconds > _BUSY_SLOWDOWN * expected > 0:
                found.append((row, row.warm.seconds / expected))
                lost += row.warm.seconds - expected
        least = max(_BUSY_SHARE * total_seconds(self.rows), _BUSY_SHARE_OF_RUN * self.seconds)
        return found if lost > least else []

    def declines(self) -> list[Declined]:
        return costliest_first(
            self.declined, self.declined_seconds, self.seconds * max(self.processes, 1)
        )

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


def total_seconds(rows: list[Row]) -> float:
    return sum(row.seconds for row in rows)
