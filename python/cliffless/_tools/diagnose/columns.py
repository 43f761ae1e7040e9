"""Grouping over a trace's columns, a piece at a time, so that ten million events stay cheap."""

from collections.abc import Iterator

import numpy as np

from cliffless._tools.diagnose.traces import Indices, Mask, Times, Trace

_PIECE = 1 << 18  # Events. Sorting one piece takes some ten megabytes.


def pieces(size: int) -> Iterator[slice]:
    return (slice(start, start + _PIECE) for start in range(0, size, _PIECE))


def members(events: Mask) -> Iterator[Times]:
    """The indices of the chosen events."""
    return (np.flatnonzero(events[piece]) + piece.start for piece in pieces(len(events)))


def by_kind(trace: Trace, events: Times | Indices) -> tuple[Times, Indices]:
    """The first event with each name and arguments, and for every event, which of those it is."""
    numbers: dict[int, int] = {}
    examples: list[int] = []
    kind_of = np.empty(len(events), np.int32)
    for piece in pieces(len(events)):
        part = events[piece]
        identities = trace.name[part].astype(np.int64) << 32 | trace.detail[part]
        distinct, firsts, local = np.unique(identities, return_index=True, return_inverse=True)
        for identity, example in zip(distinct.tolist(), part[firsts].tolist(), strict=True):
            if identity not in numbers:
                numbers[identity] = len(examples)
                examples.append(example)
        kind_of[piece] = np.array([numbers[identity] for identity in distinct.tolist()])[local]
    return np.array(examples, np.int64), kind_of


def each_kind(trace: Trace, events: Times | Indices) -> list[Times]:
    """The events, parted by name and arguments."""
    examples, kind_of = by_kind(trace, events)
    ordered = events[np.argsort(kind_of, kind="stable")].astype(np.int64)
    return np.split(ordered, np.cumsum(np.bincount(kind_of)))[: len(examples)]


def outermost(trace: Trace, events: Mask) -> Mask:
    """Those of the events that no other of them holds."""
    found = np.zeros(len(trace), np.bool_)
    if events.any():
        holder = trace.enclosing(events, outermost=True)
        for part in members(events):
            found[part] = holder[part] == part
    return found


def inside(trace: Trace, events: Mask) -> Mask:
    """The events themselves, those that they hold, and the device work that they launch."""
    return trace.enclosing(events) >= 0 if events.any() else events


def holders(trace: Trace, events: Mask) -> Mask:
    """The host's events that hold any of these."""
    found = np.zeros(len(trace), np.bool_)
    level = trace.parent[events]
    while len(level := np.unique(level[level >= 0])):
        level = level[~found[level]]
        found[level] = True
        level = trace.parent[level]
    return found
