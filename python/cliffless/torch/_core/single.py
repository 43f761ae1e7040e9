"""A call that is one plan, and says the rest about itself as plain data."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cliffless._native import Plan
from cliffless.torch._core.calls import Call, Fresh, Slots


class Description(NamedTuple):
    operator: str  # As in stats(). That of a backward pass ends in "_backward".
    layer: str
    flops: int
    stock: Callable[..., Any]  # Takes the operands.


class SingleCall(Call):
    def __init__(
        self, about: Description, plan: Plan, results: dict[str, Fresh | None], slots: Slots
    ) -> None:
        self._about = about
        self._plan = plan
        self.operator = about.operator
        self.direction = "backward" if about.operator.endswith("_backward") else "forward"
        self.results = tuple(results)
        self.set_launch(list(results.values()), (plan, slots))

    def layer(self) -> str:
        return self._about.layer

    def plans(self) -> tuple[str, ...]:
        return (self._plan.describe(),)

    def flops(self) -> int:
        return self._about.flops

    def run_stock(self, operands: Sequence[Any]) -> Any:
        return self._about.stock(*operands)
