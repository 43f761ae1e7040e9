"""Where a script's steps end, and when enough of them have been recorded."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_MOST_STEPS = 12  # The cold one, and enough others to show a trend.
_LEAST_STEPS = 3  # With two warm steps in hand, slow ones need not be awaited:
_ENOUGH_WARM_SECONDS = 5.0


class Return(NamedTuple):
    """The end of an optimiser's step, or of an outermost module call."""

    owner: int
    time_ns: int


def step_ends(returns: Sequence[Return]) -> list[int]:
    """Where owners take turns, as a critic and a generator do, the last to join ends each step."""
    order: dict[int, int] = {}
    last_to_join = None
    for owner, _ in returns:
        if order.setdefault(owner, len(order)) < len(order) - 1:
            last_to_join = next(reversed(order))
    return [time_ns for owner, time_ns in returns if last_to_join in (None, owner)]


@dataclass
class Recording:
    profile: Any
    begin_ns: int
    module_calls: int = 0
    may_train: bool = False  # A model has run with gradients on.
    updates: list[Return] = field(default_factory=list)
    models: list[Return] = field(default_factory=list)
    functions: list[Return] = field(default_factory=list)  # Bare modules, such as a loss.

    def bounds_ns(self) -> list[int]:
        ends = step_ends(self.updates or self.models or self.functions)
        return [self.begin_ns, *ends]

    def has_enough(self) -> bool:
        ends = self.bounds_ns()[1:]
        is_slow = len(ends) >= _LEAST_STEPS and ends[-1] - ends[0] > _ENOUGH_WARM_SECONDS * 1e9
        return is_slow or len(ends) >= _MOST_STEPS
