"""Prepared calls: what every operation offers to the plan cache and to `cliffless run`."""

import abc
import math
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import torch

from cliffless import _native
from cliffless.torch._core import internals, stats

Operands = tuple[torch.Tensor | None, ...]

EXECUTOR = _native.TorchExecutor(internals.LIBRARY_PATH)


class Call(abc.ABC):
    """One direction of one layer, planned for tensors of fixed shapes and strides."""

    operator: str  # As in stats().
    direction: str  # "forward" or "backward".
    results: tuple[str, ...]  # Names what `run` returns: one tensor, or a tuple.

    @abc.abstractmethod
    def layer(self) -> str:
        """One line that tells this layer from others, the same in both directions."""

    @abc.abstractmethod
    def plans(self) -> tuple[str, ...]:
        """Each plan in words."""

    @abc.abstractmethod
    def run(self, operands: Any) -> Any:
        """Computes on our kernels."""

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


# While set, runs each call in the place of `execute`.
observer: Callable[[Call, Operands], Any] | None = None


def execute(call: Call, operands: Operands) -> Any:
    result = call.run(operands) if observer is None else observer(call, operands)
    stats.ran[call.operator] += 1
    return result


_Call = TypeVar("_Call", bound=Call)


class CallCache(dict[Hashable, _Call], Generic[_Call]):
    """Spares repeated calls the planning. Keys describe layouts, never contents or addresses."""

    # More than the distinct layers of any one model, and about a megabyte when full.
    CAPACITY = 512

    def keep(self, key: Hashable, call: _Call) -> _Call:
        if len(self) >= self.CAPACITY:
            self.clear()  # Unlike evicting one entry, this needs no lock and no work on a hit.
        self[key] = call
        return call
