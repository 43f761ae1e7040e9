"""`--sweep`: a layer's neighbours, and which of them are estimated to be fast."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cliffless._tools.explain.subject import LEAST_GAIN
from cliffless._tools.explain.target import Target
from cliffless._tools.layers import Layer
from cliffless._tools.layers.sweep import Sweep


class Point(NamedTuple):
    value: int
    flops: int
    seconds: float
    is_fast: bool


class Swept(NamedTuple):
    name: str
    field: str
    points: Sequence[Point]

    @property
    def verdict(self) -> str:
        fast, slow = (
            ", ".join(str(point.value) for point in self.points if point.is_fast == is_fast)
            for is_fast in (True, False)
        )
        best = min(self.points, key=lambda point: point.seconds).value
        if not slow:
            return f"Every value of {self.field} is estimated to be fast; {best} takes least."
        least = f", of which {best} takes least" * (fast != str(best))
        return f"Fast values of {self.field}: {fast}{least}. Slow: {slow}."

    def to_json(self) -> dict[str, Any]:
        values = [
            {"value": value, "flops": flops, "step_ms": seconds * 1e3, "fast": is_fast}
            for value, flops, seconds, is_fast in self.points
        ]
        return {"name": self.name, "field": self.field, "values": values}


def sweep_all(sweep: Sweep, layers: Sequence[Layer], target: Target) -> list[Swept]:
    """Of the layers that have the field. Raises ValueError if none has."""
    found, refusals = [], []
    for layer in layers:
        try:
            found.append(_sweep(sweep, layer, target.of(layer)))
        except ValueError as error:
            refusals.append(f"cannot sweep {layer.name}: {error}")
    if refusals and not found:
        raise ValueError(refusals[0])
    return found


def _sweep(sweep: Sweep, layer: Layer, target: Target) -> Swept:
    """A value is slow if one with at least as much arithmetic takes less time."""
    costs = {
        value: (each.flops, target.estimate(each).total(target.passes(layer)).seconds)
        for value, each in sweep.neighbours(layer).items()
    }
    points = [
        Point(
            value,
            flops,
            seconds,
            not any(f >= flops and s * LEAST_GAIN < seconds for f, s in costs.values()),
        )
        for value, (flops, seconds) in costs.items()
    ]
    return Swept(layer.name, sweep.field, points)
