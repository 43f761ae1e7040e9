"""Planned calls: what every operation offers to the plan cache and to `cliffless run`."""

import abc
import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch

from cliffless import _torch_internals as internals
from cliffless._conv_problem import Shape
from cliffless._native import Plan
from cliffless._native.torch import BoxedKernel, CacheEntry, Launch, PlanCache, TorchExecutor
from cliffless.torch._core import stats
from cliffless.torch._core.dispatch import hidden_from_dynamo

Operands = tuple[torch.Tensor | None, ...]
Slots = Sequence[int | None]  # Indices into a list of tensors. None is an absent tensor.
Fresh = tuple[Shape, Shape, torch.dtype]  # A result's shape, strides and type.

EXECUTOR = TorchExecutor(internals.library_path())
empty = internals.allocator()

_Call = TypeVar("_Call", bound="Call")


class Call(abc.ABC):
    """One direction of one layer, planned for tensors of fixed shapes and strides."""

    operator: str  # As in stats().
    direction: str  # "forward" or "backward".
    results: tuple[str, ...]  # Names what `run` returns: one tensor, or a tuple.
    launch: Launch
    momentum = 0.0  # A batch norm's. A cumulative average changes it at every step.
    # Where the plan rests on a setting of PyTorch's: says whether that is still the same.
    assumption: Callable[[], bool] | None = None

    def set_launch(self, results: Sequence[Fresh | None], *steps: tuple[Plan, Slots]) -> None:
        """A step's slots count through the operands, and then through the results."""
        self.launch = Launch(empty, results, steps)

    def with_momentum(self: _Call, momentum: float) -> _Call:
        if momentum == self.momentum:
            return self
        call = copy.copy(self)
        call.momentum = momentum
        return call

    def run(self, operands: Any) -> Any:
        """Computes on our kernels."""
        return self.launch.call(operands, self.momentum)

    @abc.abstractmethod
    def layer(self) -> str:
        """One line that tells this layer from others, the same in both directions."""

    @abc.abstractmethod
    def plans(self) -> tuple[str, ...]:
        """Each plan in words."""

    @abc.abstractmethod
    def run_stock(self, operands: Any) -> Any:
        """Computes the same on PyTorch's kernels, whether or not we are enabled."""

    def prepare_stock(self, operands: Any) -> Callable[[], object]:
        """The part of PyTorch's work that stands against `run` in a race."""
        return lambda: self.run_stock(operands)

    @abc.abstractmethod
    def flops(self) -> int:
        """Of the direct method. A comparison counts as one."""

    def bytes_moved(self, operands: Operands, results: Any) -> int:
        """The least: each operand read once, and each result written once."""
        tensors = *operands, *(results if isinstance(results, tuple) else (results,))
        return sum(_distinct_bytes(tensor) for tensor in tensors if tensor is not None)


def _distinct_bytes(tensor: torch.Tensor) -> int:
    """An expanded axis, as in the gradient of a sum, holds one value."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.element_size() * math.prod(size if step else min(size, 1) for size, step in axes)


Observer = Callable[[Call, Operands], Any]
_observer: Observer | None = None


def observe(observer: Observer | None) -> Observer | None:
    """From now on `observer` runs each call, if it is not None. Returns the one before."""
    global _observer
    before, _observer = _observer, observer
    BoxedKernel.set_observed(observer is not None)
    return before


def execute(call: Call, operands: Operands) -> Any:
    result = call.run(operands) if _observer is None else _observer(call, operands)
    stats.ran[call.operator].add(1)
    return result


_caches: list[PlanCache] = []
_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")


def plan_cache(plan: Callable[..., CacheEntry], momentum_at: int | None = None) -> PlanCache:
    _caches.append(PlanCache(hidden_from_dynamo(plan), torch.Tensor, EXECUTOR, momentum_at))
    return _caches[-1]


def cached(plan: Callable[_Arguments, _Value]) -> Callable[_Arguments, _Value]:
    """Remembers what a function of positional arguments returns. Tensors count by their layouts."""

    def make_entry(*arguments: Any) -> CacheEntry:
        value = plan(*arguments)  # type: ignore[call-arg]
        return CacheEntry(value, getattr(value, "assumption", None))

    return plan_cache(make_entry).value_for  # type: ignore[return-value]


def forget_plans() -> None:
    for cache in _caches:
        cache.clear()
