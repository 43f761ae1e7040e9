"""`--compare`: times a recorded layer on our kernels and on PyTorch's, side by side."""

import ctypes
import math
import resource
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from cliffless._tools.run import apart
from cliffless._tools.run.summary import Comparison
from cliffless._torch_internals import library_path
from cliffless.torch._core.calls import Call, Operands

# Our turns come before and after PyTorch's, so that both meet the same noise. The first is cold.
_TURNS = 4
_SECONDS_PER_TURN = 0.008
_OMP_PAUSE_SOFT = 1
# A thread that shares its core is put off it every few milliseconds, and one that does not, seldom.
_BUSY_SWITCHES_PER_SECOND, _CHANCE_SWITCHES = 100, 5


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    def make_tensor(self) -> Tensor:
        reach = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        storage = torch.rand(max(reach + 1, 0), device="cpu").sub_(0.5).to(self.dtype)
        return storage.as_strided(self.shape, self.strides)


class Replay:
    """Remembers a call's layouts, and of its data only the masks and lengths."""

    def __init__(self, call: Call, operands: Operands) -> None:
        self._call = call
        self._operands = [_remember(operand) for operand in operands]

    def race(self) -> Comparison:
        """Raises `apart.Failed` if PyTorch cannot compute the layer."""
        operands = tuple(
            kept.make_tensor() if isinstance(kept, _Layout) else kept for kept in self._operands
        )

        def time_ours() -> float:
            return _best_seconds(lambda: self._call.run(operands), _TURNS // 2)

        def time_stock() -> tuple[float, bool]:
            start = time.perf_counter()
            seconds = _best_seconds(self._call.prepare_stock(operands), _TURNS)
            switches = resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw  # Since the fork.
            allowed = _CHANCE_SWITCHES + _BUSY_SWITCHES_PER_SECOND * (time.perf_counter() - start)
            return seconds, switches > allowed

        ours = time_ours()
        stock, is_disturbed = apart.run(time_stock, ours, on_new_thread=not _end_openmp_workers())
        return Comparison(min(ours, time_ours()), stock, is_disturbed)


def _end_openmp_workers() -> bool:
    """A child would count them as rivals, and put its own to sleep between calls."""
    pause = getattr(ctypes.CDLL(library_path()), "omp_pause_resource_all", None)  # OpenMP 5.
    return pause is not None and pause(_OMP_PAUSE_SOFT) == 0


def _remember(operand: Tensor | None) -> _Layout | Tensor | None:
    if operand is None:
        return None
    if operand.is_floating_point():
        return _Layout(operand.shape, operand.stride(), operand.dtype)
    # The call was planned for these strides, which `clone` need not keep.
    storage = operand.untyped_storage().clone()
    return operand.new_empty(0).set_(
        storage, operand.storage_offset(), operand.shape, operand.stride()
    )


def _best_seconds(work: Callable[[], object], turns: int) -> float:
    best = math.inf
    for _ in range(turns):
        end = time.perf_counter()
        deadline = end + _SECONDS_PER_TURN
        while (start := end) < deadline:
            work()
            end = time.perf_counter()
            best = min(best, end - start)
    return best
