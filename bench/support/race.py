"""Times stock PyTorch and cliffless side by side."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import NamedTuple

import torch

import cliffless.torch
from cliffless import _native

AGREEMENT = 1e-3  # Only to catch a side that computes something else.

# With glibc's defaults, page faults on fresh results cost more than most kernels do. This asks for
# huge pages and keeps freed memory.
MALLOC_TUNABLES = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ("hugetlb=1", "mmap_max=0", f"trim_threshold={1 << 34}")
)


def restart_with_tuned_malloc() -> None:
    """glibc reads its settings only when a process starts."""
    if os.environ.get("GLIBC_TUNABLES") != MALLOC_TUNABLES:
        os.environ["GLIBC_TUNABLES"] = MALLOC_TUNABLES
        os.execv(sys.executable, sys.orig_argv)


def start_racing() -> None:
    restart_with_tuned_malloc()
    torch.manual_seed(0)
    print(f"{_native.instruction_set()}, threads {torch.get_num_threads()}", flush=True)


@contextlib.contextmanager
def on_cliffless(switch: ModuleType = cliffless.torch) -> Iterator[None]:
    """Fails unless cliffless took every call of the body. `switch` may also be cliffless.keras."""
    before = cliffless.torch.stats()
    switch.enable()
    try:
        yield
    finally:
        switch.disable()
    after = cliffless.torch.stats()
    if after["ran"] == before["ran"] or after["declined"] != before["declined"]:
        raise RuntimeError(f"cliffless did not run this work: {after}")


def require_agreement(
    label: str,
    work: Callable[[], torch.Tensor],
    tolerance: float = AGREEMENT,
    switch: ModuleType = cliffless.torch,
) -> None:
    """Both sides start from one seed, and so draw the same dropout masks."""
    torch.manual_seed(0)
    expected = work()
    torch.manual_seed(0)
    with on_cliffless(switch):
        error = float((work() - expected).norm() / expected.norm())
    if not error < tolerance:
        raise RuntimeError(f"{label} differs from stock by {error:.1e}")


def best_seconds(work: Callable[[], object], budget: float) -> float:
    """Repeats the work, at least once, until `budget` seconds are spent."""
    best, deadline = math.inf, time.perf_counter() + budget
    while True:
        start = time.perf_counter()
        work()
        end = time.perf_counter()
        best = min(best, end - start)
        if end > deadline:
            return best


class Entry(NamedTuple):
    work: Callable[[], object]
    ours: bool
    may_decline: bool = False


def race(
    entries: Sequence[Entry], rounds: int, turn_seconds: float = 0.1, pause_seconds: float = 0
) -> list[float]:
    """The best time of each entry. They take turns, there and back, to meet the same noise."""
    best = [math.inf] * len(entries)
    turns = list(enumerate(entries))
    for _ in range(rounds):
        for index, entry in turns:
            time.sleep(pause_seconds)
            switch = cliffless.torch.enabled if entry.may_decline else on_cliffless
            with switch() if entry.ours else contextlib.nullcontext():
                best[index] = min(best[index], best_seconds(entry.work, turn_seconds))
        turns.reverse()
    return best
