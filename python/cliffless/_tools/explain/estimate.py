"""What the model of any device returns."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

Bound = Literal["compute", "memory", "launches"]


class Roof(NamedTuple):
    flops: float  # Per second.
    bandwidth: float  # Bytes per second.


class Cost(NamedTuple):
    """Of some kernels: their time, and what each resource alone would need. All are seconds."""

    seconds: float = 0.0
    compute: float = 0.0
    memory: float = 0.0
    launches: float = 0.0

    def then(self, other: "Cost") -> "Cost":
        return Cost(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def times(self, count: float) -> "Cost":
        return Cost(*(part * count for part in self))

    @property
    def bound(self) -> Bound:
        if self.launches > max(self.compute, self.memory):
            return "launches"
        return "compute" if self.compute >= self.memory else "memory"


@dataclass(frozen=True)
class Estimate:
    passes: Mapping[str, Cost]
    method: str  # Of the forward pass, in words.
    padding_factor: float = 1.0  # Of the input or the output, whichever the device pads more.

    def total(self, passes: Iterable[str]) -> Cost:
        return functools.reduce(Cost.then, (self.passes[name] for name in passes))


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple
