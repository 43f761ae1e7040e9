"""Gathers a run's rows by the modules that made them, whatever their batches and lengths."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from cliffless._tools.run.summary import Row, Run, Use

_NUMBER = re.compile(r"(?<![a-z\d])\d+")  # Not the end of "float16".
_RECURRENT = "lstm", "gru", "rnn"


class Module(NamedTuple):
    name: str  # Empty outside any module.
    layer: str  # With a range for each size that varied.
    calls: int  # Forward.
    seconds: float  # In both directions.
    gain: float | None


def costliest_first(run: Run) -> list[Module]:
    groups: defaultdict[tuple[str, Hashable], list[tuple[Row, Use]]] = defaultdict(list)
    forward_identities: dict[tuple[str, str], Hashable] = {}
    for row in sorted(run.rows, key=lambda row: row.direction != "forward"):
        for name, use in row.uses.items():
            identity = _identity(row.layer, is_named=bool(name))
            if name and (name, identity) not in groups:
                # A gradient in JAX may be a convolution of quite another shape.
                known = forward_identities.setdefault((name, row.layer.split()[0]), identity)
                identity = identity if row.direction == "forward" else known
            groups[name, identity].append((row, use))
    modules = [_merge(name, members) for (name, _), members in groups.items()]
    return sorted(modules, key=lambda module: -module.seconds)


def _identity(layer: str, is_named: bool) -> Hashable:
    """What a module keeps from call to call: its kind, its channels and its kernel."""
    kind, numbers = layer.split()[0], _NUMBER.findall(layer)
    before, _, after = layer.partition("→")
    if kind.startswith(_RECURRENT):
        return kind, *_NUMBER.findall(before)[-1:], *_NUMBER.findall(after)[:1]
    if kind.startswith("conv"):
        # JAX states an input's gradient as a convolution with its channels the other way round.
        outputs, *kernel = _NUMBER.findall(" ".join(after.split()[:3]))
        return kind, *sorted([numbers[1], outputs]), *kernel
    return kind if is_named else (kind, *numbers[1:2])


def _merge(name: str, members: list[tuple[Row, Use]]) -> Module:
    forward = [(row, use) for row, use in members if row.direction == "forward"] or members
    compared = [(row.comparison, use.calls) for row, use in members if row.comparison]
    ours = sum(comparison.ours * calls for comparison, calls in compared)
    stock = sum(comparison.stock * calls for comparison, calls in compared)
    return Module(
        name,
        _with_ranges([row.layer for row, _ in forward]),
        sum(use.calls for _, use in forward),
        sum(use.seconds for _, use in members),
        stock / ours if ours else None,
    )


def _with_ranges(layers: list[str]) -> str:
    """Such as "conv 1×80×(120..900) → 256 kernel 3"."""
    forms = [_NUMBER.sub("#", layer) for layer in layers]
    ((usual, _),) = Counter(forms).most_common(1)
    alike = (layer for layer, form in zip(layers, forms, strict=True) if form == usual)
    columns = zip(*(map(int, _NUMBER.findall(layer)) for layer in alike), strict=True)
    ranges = (str(min(c)) if min(c) == max(c) else f"({min(c)}..{max(c)})" for c in columns)
    return re.sub("#", lambda _: next(ranges), usual)
