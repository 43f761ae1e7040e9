"""A custom call to our handler. binding/jax/job.cc reads the numbers that describe it."""

import functools
import json
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from cliffless._conv_problem import Shape
from cliffless._native import NumberType
from cliffless._native.jax import handler

CONV, RNN = range(2)
UNLISTED = "cliffless-trial"  # `cliffless run` passes over the calls in a scope of this name.
# A program from JAX's compilation cache must not meet a handler that reads its numbers otherwise.
_TARGET = "cliffless_1"

observers: set[Callable[[], None]] = set()  # Told whenever a call is compiled.


class Slot(NamedTuple):
    """A row-major array as one of a plan's tensors."""

    array: Any  # An operand, or the ShapeDtypeStruct of a result.
    order: Sequence[int] | None = None  # The array's axes in the plan's order, if that differs.

    @property
    def shape(self) -> Shape:
        return self._ordered(self.array.shape)

    @property
    def strides(self) -> Shape:
        shape = self.array.shape
        return self._ordered([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])

    def _ordered(self, values: Sequence[int]) -> Shape:
        return tuple(int(values[axis]) for axis in self.order or range(len(values)))


class Label(NamedTuple):
    """Tells `cliffless run` what a call is, and how to make it again."""

    name: str  # The scopes that the program has named.
    layer: str
    direction: str
    flops: int
    bytes: int
    recipe: Any  # The kind of the job, and the fields of its description.


@functools.cache
def register() -> None:
    """Raises if XLA does not speak our version of its foreign function interface.

    Not in `enable`: before the backend starts, a refusal would come later and stop the program.
    """
    jax.ffi.register_ffi_target(_TARGET, handler(), platform="cpu")


def call(slots: Sequence[Slot | None], fields: Sequence[int], label: Label) -> list[Any]:
    """Returns the results, in the order of their slots. `fields` begin with the kind."""
    for observer in tuple(observers):
        observer()
    present = [(index, slot.array) for index, slot in enumerate(slots) if slot is not None]
    results = {index: array for index, array in present if isinstance(array, jax.ShapeDtypeStruct)}
    operands = {index: array for index, array in present if index not in results}
    buffers = [*operands, *results]
    numbers = [len(slots)]
    for index, slot in enumerate(slots):
        if slot is None:
            numbers += -1, 0, 0, 0
            continue
        kind = NumberType.__members__.get(slot.array.dtype.name, NumberType.float32)  # Or opaque.
        rank = len(slot.shape)
        numbers += buffers.index(index), rank, *slot.shape, rank, *slot.strides, kind.value
    run = jax.ffi.ffi_call(_TARGET, list(results.values()))
    job = np.array([*numbers, *fields], np.int64)
    return list(run(*operands.values(), job=job, label=json.dumps(label)))


def bytes_of(slots: Sequence[Slot | None]) -> int:
    return sum(math.prod(slot.shape) * slot.array.dtype.itemsize for slot in slots if slot)
