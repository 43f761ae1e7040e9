"""Where a script's steps end, and when enough of them have been recorded."""

import itertools
from collections import Counter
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
    """Where owners take turns, as an encoder and a decoder do, a step is one round of them.

    Where one has finished before the next begins, as with preprocessing, the slowest has the steps.
    """
    turns = [[*turn] for _, turn in itertools.groupby(returns, lambda each: each.owner)]
    counts = Counter(turn[0].owner for turn in turns)
    if recurring := [owner for owner, count in counts.items() if count > 1]:
        # The one that goes before the first's latest turn closes a round, unless it is made anew.
        closers = [a[0].owner for a, b in itertools.pairwise(turns) if b[0].owner == recurring[0]]
        is_anew = len(closers) > 1 and counts[closers[-1]] == 1
        closer = recurring[-1] if is_anew else closers[-1]
        ends = [turn[-1] for turn in turns if turn[0].owner == closer]
    elif repeated := [turn for turn in turns if len(turn) > 1]:
        ends = max(repeated, key=lambda turn: turn[-1].time_ns - turn[0].time_ns)
    else:
        ends = [*returns]
    return [end.time_ns for end in ends]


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
