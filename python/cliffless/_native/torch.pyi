"""The headers in binding/torch/ describe each class."""

from collections.abc import Callable, Sequence
from typing import Any

from cliffless._native import Executor, Plan

_Slots = Sequence[int | None]

class TorchExecutor(Executor):
    def __init__(self, library: str, /) -> None: ...

class Launch:
    def __init__(
        self,
        empty: Callable[..., Any],
        results: Sequence[tuple[Any, ...] | None],
        steps: Sequence[tuple[Plan, _Slots]],
    ) -> None: ...
    def call(self, operands: tuple[Any, ...], momentum: float, /) -> Any: ...

class Tally:
    count: int
    def add(self, calls: int, /) -> None: ...

class Shortcut: ...

class CacheEntry:
    def __init__(
        self,
        value: object,
        assumption: Callable[[], bool] | None = None,
        shortcut: Shortcut | None = None,
    ) -> None: ...

class PlanCache:
    CAPACITY: int
    def __init__(
        self,
        plan: Callable[..., CacheEntry],
        tensor_type: type,
        executor: Executor,
        momentum_at: int | None,
    ) -> None: ...
    def value_for(self, *arguments: object) -> Any: ...
    def clear(self) -> None: ...
    def size(self) -> int: ...

class BoxedKernel:
    def pass_through(self, device: str, /) -> None: ...
    def install(self, key: str, /) -> None: ...
    def remove(self) -> None: ...
    def turn(self, is_on: bool) -> None: ...
    @staticmethod
    def set_observed(is_observed: bool, /) -> None: ...
    @staticmethod
    def is_any_running() -> bool: ...

class BoxedRoute:
    def __init__(
        self, library: str, wrap: Callable[..., Any], unwrap: Callable[..., Any], int_reader: str
    ) -> None: ...
    def shortcut(
        self, launch: Launch, places: _Slots, tally: Tally, is_in_place: bool
    ) -> Shortcut: ...
    def kernel(
        self, name: str, types: Sequence[str], cache: PlanCache, answer: Callable[..., Any]
    ) -> BoxedKernel: ...
