"""Counts the calls that ran on our kernels and those that we left to PyTorch."""

from collections import defaultdict

from cliffless._native.torch import Tally

ran: defaultdict[str, Tally] = defaultdict(Tally)  # Boxed kernels count without Python.
declined: defaultdict[str, int] = defaultdict(int)


def decline(operator: str, reason: str) -> None:
    declined[f"{operator}: {reason}"] += 1


def stats() -> dict[str, dict[str, int]]:
    """Calls so far: {"ran": {operator: calls}, "declined": {"operator: reason": calls}}."""
    counts = {operator: tally.count for operator, tally in ran.copy().items() if tally.count}
    return {"ran": counts, "declined": dict(declined)}
