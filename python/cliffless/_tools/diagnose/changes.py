"""How each operator's cost differs between two runs, or between two ranks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cliffless._tools.diagnose.cause import short, time
from cliffless._tools.diagnose.costs import Cost, Key, operator_costs
from cliffless._tools.diagnose.run import NOTHING, Run
from cliffless._tools.diagnose.traces import Intervals
from cliffless._tools.report import figure

_MOST_OF_IT = 0.5
_EVERYWHERE = 0.8  # Of the operators' time: what must slow down alike to suspect the machine.
_ALIKE = 2  # The factor by which an operator's relative growth may differ from the whole's.
_FEWEST_ALIKE = 3  # Operators. One layer's forward and backward are not everything.


@dataclass(frozen=True)
class Change:
    key: Key
    before: Cost
    after: Cost
    former: Key | None = None  # Where the operator had other shapes or settings before.
    replaces: float = 0  # For a new operator, its part of the time of those that are gone.
    fell_back: bool = False  # To a reference kernel, which the trace may not name.
    backward: float = 0  # The growth of other operators that are its unfused backward pass.

    @property
    def growth(self) -> float:
        return self.after.time - self.before.time - self.replaces + self.backward

    @property
    def is_repeated(self) -> bool:
        """Whether the very same call is made more often."""
        return self.kind == "more_calls" and self.before.count > 0 and self.former is None

    @property
    def subject(self) -> str:
        is_convolution = "::conv" in self.key.name and "convolution" not in self.key.name
        return f"{'the convolution ' * is_convolution}{self.key}"

    @cached_property
    def kind(self) -> str:
        before, after = self.before, self.after
        if before.count and self.former is None and (self.fell_back or self._has_other_kernels()):
            return "kernel_changed"
        if after.count > before.count:
            by_calls = (after.count - before.count) * before.time / (before.count or 1)
            if not before.count or by_calls >= _MOST_OF_IT * self.growth:
                return "more_calls"
        return "slower_op"

    @property
    def kernels(self) -> tuple[str, str]:
        """The chief one that went, and the chief one that came."""
        old = _chief(self.before.kernels, self.after.kernels)
        new = _chief(self.after.kernels, self.before.kernels)
        new = "a reference kernel" if self.fell_back and old == new else new
        return (old, new) if short(old) == short(new) else (short(old), short(new))

    @property
    def evidence(self) -> str:
        times = f"{time(self.after.time)} a step, up from {time(self.before.time)}"
        if self.backward:
            times += f", and {time(self.backward)} more in the backward pass"
        if self.kind == "kernel_changed":
            return "it runs on {1} in place of {0}, and takes {2}".format(*self.kernels, times)
        if self.kind == "more_calls":
            calls = f"{self.after.count:,g} a step, up from {self.before.count:,g}"
            return f"its calls number {calls}, and take {times}"
        ratio = f" ({figure(self.after.time / self.before.time)}×)" if self.before.time else ""
        if self.former is None:
            return f"the same calls take {times}{ratio}"
        was, now = (
            key.settings if self.former.shapes == self.key.shapes else key.shapes
            for key in (self.former, self.key)
        )
        return f"its arguments are {now} in place of {was}, and it takes {times}{ratio}"

    def _has_other_kernels(self) -> bool:
        before, after = self.before.kernels, self.after.kernels
        came = sum(spent for name, spent in after.items() if name not in before)
        went = sum(spent for name, spent in before.items() if name not in after)
        enough = _MOST_OF_IT * min(after.total(), abs(self.growth))
        return came > enough or went > _MOST_OF_IT * before.total()


def operator_changes(
    before: Run,
    after: Run,
    without: tuple[Intervals, Intervals] = (NOTHING, NOTHING),
    *,
    on_host: bool = False,
) -> list[Change]:
    """An operator's calls on shapes that only one run has are pooled, and compared as one."""
    shapes = before.trace.has_shapes == after.trace.has_shapes
    old, new = (
        operator_costs(run, left_out, on_host=on_host, shapes=shapes)
        for run, left_out in zip((before, after), without, strict=True)
    )
    changes = [Change(key, old[key], cost) for key, cost in new.items() if key in old]
    unpaired: defaultdict[str, tuple[dict[Key, Cost], ...]] = defaultdict(lambda: ({}, {}))
    for side, (own, other) in enumerate(((old, new), (new, old))):
        for key in own:
            if key not in other:
                unpaired[key.name][side][key] = own[key]
    # New operators may only stand in for others, as compiled ones do.
    vanished = sum(_pooled(gone).time for gone, come in unpaired.values() if not come)
    appeared = sum(_pooled(come).time for gone, come in unpaired.values() if not gone)
    replaced = min(vanished / max(appeared, 1), 1)
    for gone, come in unpaired.values():
        former, chief = (
            max(side, key=lambda k: side[k].time, default=None) for side in (gone, come)
        )
        if chief is not None:
            cost = _pooled(come)
            changes.append(
                Change(chief, _pooled(gone), cost, former, replaced * cost.time * (not gone))
            )
    return changes


def is_everywhere(changes: Sequence[Change]) -> bool:
    """Whether the same calls slow down by a like factor throughout, as on a slower machine."""
    base, growth = sum(c.before.time for c in changes), sum(c.growth for c in changes)
    if base <= 0 or growth <= 0:
        return False
    alike = [
        change
        for change in changes
        if change.kind == "slower_op"
        and change.former is None
        and 1 / _ALIKE <= change.growth * base / (growth * change.before.time or np.inf) <= _ALIKE
    ]
    return (
        len({change.key.name for change in alike}) >= _FEWEST_ALIKE
        and sum(change.growth for change in alike) >= _EVERYWHERE * growth
        and sum(change.before.time for change in alike) >= _EVERYWHERE * base
    )


def _chief(kernels: Counter[str], others: Counter[str]) -> str:
    names = [name for name, _ in kernels.most_common()]
    return next((name for name in names if name not in others), (*names, "its default kernel")[0])


def _pooled(costs: dict[Key, Cost]) -> Cost:
    if not costs:
        return Cost(np.zeros(1), np.zeros(1))
    parts = list(costs.values())
    pool = Cost(np.sum([c.times for c in parts], axis=0), np.sum([c.calls for c in parts], axis=0))
    pool.example = max(parts, key=lambda cost: cost.time).example
    return pool
