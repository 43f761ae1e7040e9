"""Counts the calls that ran on our kernels and those that we left to PyTorch."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from cliffless._native.torch import Tally

_Result = TypeVar("_Result")

ran: defaultdict[str, Tally] = defaultdict(Tally)  # Boxed kernels count without Python.
declined: defaultdict[str, int] = defaultdict(int)
declined_seconds: defaultdict[str, float] = defaultdict(float)


def decline(operator: str, reason: str) -> None:
    """For a call whose time cannot be told from that of its neighbours."""
    declined[f"{operator}: {reason}"] += 1


def hand_back(
    operator: str, reason: str, stock: Callable[..., _Result], *arguments: Any
) -> _Result:
    """Runs a declined call. One that raises is not counted."""
    start = time.perf_counter()
    result = stock(*arguments)
    declined_seconds[f"{operator}: {reason}"] += time.perf_counter() - start
    decline(operator, reason)
    return result


def stats() -> dict[str, dict[str, int]]:
    """Calls so far: {"ran": {operator: calls}, "declined": {"operator: reason": calls}}."""
    counts = {operator: tally.count for operator, tally in ran.copy().items() if tally.count}
    return {"ran": counts, "declined": dict(declined)}
