"""A TPU stores arrays in whole tiles, and spends time on the padding too."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from cliffless._conv_problem import spell
from cliffless._tools.diagnose import xla
from cliffless._tools.diagnose.cause import Cause, microseconds, portion, short, time
from cliffless._tools.diagnose.columns import by_kind
from cliffless._tools.diagnose.run import Run
from cliffless._tools.diagnose.traces import Intervals
from cliffless._tools.report import Finding, count, figure

_NOTABLE = 0.15
_LEAST_FACTOR = 1.25
_LEAST_BYTES = 1 << 20  # As stored. A smaller instruction's time is its fixed cost.
_WAITS = "-done", "-start", "infeed", "outfeed"


def find(run: Run, idle: Intervals) -> Iterator[Cause]:
    """An instruction is taken to lose the share of its time that padding has of its bytes."""
    trace = run.trace
    if trace.format != "xspace" or not run.on_gpu:
        return
    events = np.flatnonzero(run.work & run.counted)
    examples, kinds = by_kind(trace, events)
    losses: Counter[str] = Counter()
    worst: dict[str, xla.Array] = {}
    for event, spent in zip(examples, np.bincount(kinds, trace.duration[events]), strict=True):
        details = trace.details(event)
        arrays = [*xla.tiled_arrays(details.text)]
        stored, true = sum(a.stored_bytes for a in arrays), sum(a.bytes for a in arrays)
        if stored < max(_LEAST_FACTOR * true, _LEAST_BYTES) or details.category.endswith(_WAITS):
            continue
        layer = details.node.rstrip(":") or trace.name_of(event)
        losses[layer] += int(spent * (1 - true / stored))
        worst[layer] = max([*arrays, worst.get(layer, arrays[0])], key=_waste)
    if not (lost := losses.total()):
        return
    layer, its_loss = losses.most_common(1)[0]
    array = worst[layer]
    pairs = [pair for pair in zip(array.sizes, array.stored, strict=True) if pair[0] != pair[1]]
    changes = " and ".join(f"the axis of {size} to {stored}" for size, stored in pairs)
    finding = Finding(
        "padding",
        layer,
        f"in {layer}, an array of {spell(array.sizes)} is stored as {spell(array.stored)} "
        f"({figure(array.stored_bytes / array.bytes)}×), which costs an estimated "
        f"{time(its_loss)}; padding is found in {count(len(losses), 'layer')}",
        f"the tiles take {changes}: use a batch or a number of channels that fills them, or fold "
        "space into channels; `cliffless explain` ranks such changes for a layer",
        microseconds(lost),
        summary=f"The {run.unit} works on padding, most of all in {short(layer)}: an estimated "
        f"{portion(run, lost)}.",
    )
    yield Cause(finding, lost >= _NOTABLE * run.window.length, run)


def _waste(array: xla.Array) -> float:
    return array.stored_bytes - array.bytes
