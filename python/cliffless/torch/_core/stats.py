"""Counts the calls that ran on our kernels and those that we left to PyTorch."""

from collections import defaultdict

ran: defaultdict[str, int] = defaultdict(int)
declined: defaultdict[str, int] = defaultdict(int)


def decline(operator: str, reason: str) -> None:
    declined[f"{operator}: {reason}"] += 1


def stats() -> dict[str, dict[str, int]]:
    """Calls so far: {"ran": {operator: calls}, "declined": {"operator: reason": calls}}."""
    return {"ran": dict(ran), "declined": dict(declined)}
