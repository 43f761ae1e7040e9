"""What it takes to check a candidate against stock PyTorch, and to race the two."""

import math
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from cliffless._conv_problem import Shape
from cliffless.torch._gpu import device

LEAST_GAIN = 1.2
_TOLL_SECONDS = 30e-6  # An allowance for the way through Python that an adopted call takes.
_BAND = 4096  # Elements.
_ROUNDS = 5
_TURN_SECONDS = 0.01
_MOST_CALLS = 100


class Verdict(NamedTuple):
    candidate: str = ""  # The one to use. Empty leaves the calls to PyTorch.
    note: str = ""  # Why there is none.
    stock_seconds: float = 0.0
    our_seconds: float = 0.0
    channels_last: bool = False  # The layout of stock's result.


class Job(Protocol):
    """One call's description, which can be pickled."""

    def kind(self) -> str:
        """The same for all calls that share a verdict."""

    def examine(self, index: int) -> Verdict:
        """Only in a process of its own: a faulting kernel spoils the whole CUDA context."""


def size_class(size: int) -> str:
    """Sizes within a factor of two share a verdict, so that changing shapes need few."""
    low = 1 << max(size.bit_length() - 1, 0)
    return str(size) if size < 2 else f"{low}..{2 * low - 1}"


class GuardedMemory:
    """Tensors full of NaN, between bands of it. A stray read or a missed write spoils a result."""

    def __init__(self, index: int) -> None:
        self._device = device.named(index)
        self._blocks: list[Tensor] = []

    def allocate(self, shape: Shape, strides: Shape, dtype: torch.dtype) -> Tensor:
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        block = torch.full((span + 2 * _BAND,), math.nan, dtype=dtype, device=self._device)
        self._blocks.append(block)
        return block.as_strided(shape, strides, _BAND)

    def filled(
        self, shape: Shape, strides: Shape, dtype: torch.dtype, fill: Callable[[Tensor], object]
    ) -> Tensor:
        tensor = self.allocate(shape, strides, dtype)
        fill(self._blocks[-1][_BAND:-_BAND])
        return tensor

    def is_intact(self) -> bool:
        bands = (band for block in self._blocks for band in (block[:_BAND], block[-_BAND:]))
        return all(band.isnan().all() for band in bands)


def is_as_accurate(ours: Tensor, stock: Tensor, exact: Tensor) -> bool:
    """Twice stock's error is allowed, or else two roundings, or what float32 is promised."""
    least = max(torch.finfo(ours.dtype).eps, 1e-5) * float(exact.norm())
    our_error, stock_error = (float((each.double() - exact).norm()) for each in (ours, stock))
    return ours.dtype is stock.dtype and our_error <= max(2 * stock_error, least)


def race(
    index: int, stock: Callable[[], object], candidates: Mapping[str, Callable[[], object]]
) -> Verdict:
    works = {"": stock, **candidates}
    for work in works.values():
        _seconds(index, work, 1)  # Loads and autotunes.
    best = {name: _seconds(index, work, 1) for name, work in works.items()}
    for _ in range(_ROUNDS):
        for name, work in works.items():
            calls = min(math.ceil(_TURN_SECONDS / best[name]), _MOST_CALLS)
            best[name] = min(best[name], _seconds(index, work, calls))
    winner = min(candidates, key=best.__getitem__)
    stock_seconds, our_seconds = best[""], best[winner] + _TOLL_SECONDS
    if stock_seconds >= LEAST_GAIN * our_seconds:
        return Verdict(winner, "", stock_seconds, our_seconds)
    note = f"{winner} ran at {stock_seconds / our_seconds:.2f}× PyTorch's speed"
    return Verdict("", note, stock_seconds, our_seconds)


def _seconds(index: int, work: Callable[[], object], calls: int) -> float:
    """By the wall clock, since a small layer's time is the host's."""
    device.wait(index)
    start = time.perf_counter()
    for _ in range(calls):
        work()
    device.wait(index)
    return (time.perf_counter() - start) / calls
