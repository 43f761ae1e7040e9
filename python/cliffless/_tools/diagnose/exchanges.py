"""Parts each collective into waiting for the last rank and moving data.

A collective ends everywhere at about the same time. So the rank that spends the least time in it
came last, and what the others spend beyond that is waiting. Only lengths are compared, and the
ranks' clocks need not agree.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cliffless._tools.diagnose.columns import by_kind
from cliffless._tools.diagnose.run import Run, item_size
from cliffless._tools.diagnose.traces import Details, Intervals, Mask, Times

UNKNOWN, ABSENT = -1, -2  # In place of the last rank: not matched, or a rank that has no trace.
# A collective that takes longer than a poor link would need is waiting for someone.
_POOR_LATENCY_NS, _POOR_BYTES_PER_NS = 10_000_000, 0.02
_MOST_SHIFTS = 256  # Collectives by which two recordings' beginnings may differ.
_MOST_COMPARED = 1000  # Collectives, to judge one shift.


@dataclass
class Exchanges:
    """One rank's collectives. The arrays have an entry for each."""

    run: Run
    events: Times
    transfer: Times  # The time that it took once every rank had come.
    last: Times  # The index among the runs of the rank that came last.
    sizes: Times  # In bytes, or 0 where that was not recorded.
    clock_offset: int = 0  # Added to this trace's times, it gives the first run's.

    @property
    def counted(self) -> Mask:
        return self.run.counted[self.events]

    @property
    def is_matched(self) -> bool:
        return bool((self.last >= 0).any())

    def waiting(self, chosen: Mask | slice = slice(None)) -> Intervals:
        """The time in which the rank does nothing else."""
        trace, events = self.run.trace, self.events[chosen]
        until = trace.start[events] + trace.duration[events] - self.transfer[chosen]
        return self._exposed(Intervals(trace.start[events], until))

    def moving(self) -> Intervals:
        """The transfers that no computation hides."""
        end = self.run.trace.start[self.events] + self.run.trace.duration[self.events]
        return self._exposed(Intervals(end - self.transfer, end)) - self.waiting()

    def _exposed(self, instants: Intervals) -> Intervals:
        return (instants & self.run.window) - self.run.computing


def match(runs: Sequence[Run]) -> list[Exchanges]:
    """Of the ranks of one job, which may be a single one."""
    ranks = [_unmatched(run) for run in runs]
    numbers = [set(run.steps.numbers) for run in runs if run.steps.source == "marked"]
    common = set.intersection(*numbers) if len(numbers) == len(runs) else set()
    series: defaultdict[tuple[object, ...], dict[int, Times]] = defaultdict(dict)
    for index, rank in enumerate(ranks):
        for key, positions in _series(rank, common).items():
            series[key][index] = positions
    offsets: defaultdict[int, list[Times]] = defaultdict(list)
    for members in series.values():
        if len(members) > 1 and (aligned := _aligned(ranks, members)):
            _compare(ranks, aligned)
            for index, positions in aligned.items() if 0 in aligned else ():
                offsets[index].append(_ends(ranks[0], aligned[0]) - _ends(ranks[index], positions))
    world_size = max(run.trace.world_size or 0 for run in runs)
    for index, rank in enumerate(ranks):
        if offsets[index]:
            rank.clock_offset = int(np.median(np.concatenate(offsets[index])))
        if len(runs) == 1 or len(runs) < world_size:
            _blame_absent_ranks(rank, world_size)
    return ranks


def _unmatched(run: Run) -> Exchanges:
    trace = run.trace
    events = np.flatnonzero(run.collectives)
    if (trace.launch[events] >= 0).all():  # Ranks launch in one order; streams may run in another.
        events = events[np.argsort(trace.launch[events], kind="stable")]
    examples, kind_of = by_kind(trace, events)
    sizes = np.array([_bytes(trace.details(event)) for event in examples], np.int64)
    last = np.full(len(events), UNKNOWN)
    return Exchanges(run, events, trace.duration[events], last, sizes[kind_of])


def _bytes(details: Details) -> int:
    shapes = [shape for shape in details.shapes if all(type(size) is int for size in shape)]
    elements = details.elements or sum(math.prod(shape) for shape in shapes if shape)
    size = elements * item_size(details.dtype or "".join(details.types[:1]))
    return size if 0 < size < 1 << 40 else 0


def _series(rank: Exchanges, common_steps: set[int]) -> dict[tuple[object, ...], Times]:
    """Positions among the rank's collectives, by what every rank calls them."""
    trace, steps = rank.run.trace, rank.run.steps
    examples, kind_of = by_kind(trace, rank.events)
    keys: dict[tuple[object, ...], int] = {}
    numbers = []
    for event in examples:
        name, details = trace.name_of(event), trace.details(event)
        # Only a reduction has the same size on every rank.
        size = _bytes(details) if "reduce" in name.lower() else 0
        numbers.append(keys.setdefault((name, details.group, size), len(keys)))
    key_of = np.array(numbers, np.int64)[kind_of]
    if common_steps:
        is_common = np.array([*(number in common_steps for number in steps.numbers), False])
        key_of[~is_common[steps.of_event[rank.events]]] = -1
    order = np.argsort(key_of, kind="stable")
    bounds = np.searchsorted(key_of[order], np.arange(len(keys) + 1))
    found = {key: order[bounds[number] : bounds[number + 1]] for key, number in keys.items()}
    return {key: positions for key, positions in found.items() if len(positions)}


def _aligned(ranks: list[Exchanges], members: dict[int, Times]) -> dict[int, Times]:
    """Where some ranks recorded more collectives, finds the stretch that has the others' rhythm."""
    shortest = min(members, key=lambda index: len(members[index]))
    size = len(members[shortest])
    if all(len(positions) == size for positions in members.values()):
        return members
    if size < 3:
        return {}
    rhythm = _ends(ranks[shortest], members[shortest][:_MOST_COMPARED])
    aligned = {}
    for index, positions in members.items():
        ends = _ends(ranks[index], positions)
        shifts = range(min(len(ends) - size, _MOST_SHIFTS) + 1)
        shift = int(np.argmin([np.std(ends[s : s + len(rhythm)] - rhythm) for s in shifts]))
        aligned[index] = positions[shift : shift + size]
    return aligned


def _compare(ranks: list[Exchanges], members: dict[int, Times]) -> None:
    lengths = np.array([ranks[index].transfer[positions] for index, positions in members.items()])
    least, last = lengths.min(axis=0), np.array(list(members))[lengths.argmin(axis=0)]
    for index, positions in members.items():
        ranks[index].transfer[positions] = least
        ranks[index].last[positions] = last


def _blame_absent_ranks(rank: Exchanges, world_size: int) -> None:
    """A gather or an all-to-all may bring in what every other rank sends."""
    trace = rank.run.trace
    senders = np.where(trace.named("(?i)reduce|broadcast")[rank.events], 1, max(world_size, 2))
    longest = _POOR_LATENCY_NS + rank.sizes / _POOR_BYTES_PER_NS * senders
    is_late = (rank.sizes > 0) & (rank.transfer > longest)
    rank.transfer[is_late] = longest[is_late]
    rank.last[is_late] = ABSENT


def _ends(rank: Exchanges, positions: Times) -> Times:
    events = rank.events[positions]
    return rank.run.trace.start[events] + rank.run.trace.duration[events]
