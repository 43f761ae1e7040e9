"""The trace reader and timeline arithmetic. Times are integer nanoseconds.

Open traces through `cliffless._tools.diagnose.traces`, whose `Trace` documents the columns.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

class TraceError(ValueError):
    """The file is no trace that can be read; the message names the cause."""

class Intervals:
    """A set of instants, kept as sorted, disjoint, non-empty ranges [start, end)."""

    def __init__(self, start: ArrayLike, end: ArrayLike) -> None:
        """The union of the ranges, which may overlap and come in any order."""
    @property
    def start(self) -> NDArray[np.int64]: ...
    @property
    def end(self) -> NDArray[np.int64]: ...
    @property
    def length(self) -> int:
        """The time covered: for a device's events, its busy time."""
    @property
    def span(self) -> int:
        """From the first start to the last end; idle time is `span - length`."""
    def gaps(self) -> Intervals:
        """What the span holds besides these ranges."""
    def clip(self, start: int, end: int) -> Intervals: ...
    def overlap(self, start: ArrayLike, end: ArrayLike) -> NDArray[np.int64]:
        """For each given range, how much of it this set covers."""
    def __len__(self) -> int: ...
    def __or__(self, other: Intervals, /) -> Intervals: ...
    def __and__(self, other: Intervals, /) -> Intervals: ...
    def __sub__(self, other: Intervals, /) -> Intervals: ...

class Events:
    """One file's events as read-only columns, sorted by start, a parent before its children."""

    @property
    def format(
        self,
    ) -> Literal[
        "pytorch", "tensorflow", "onnxruntime", "onednn", "xspace", "nsight", "rocprof", "chrome"
    ]: ...
    @property
    def origin(self) -> int: ...
    @property
    def truncated(self) -> bool: ...
    @property
    def start(self) -> NDArray[np.int64]: ...
    @property
    def duration(self) -> NDArray[np.int64]: ...
    @property
    def self_time(self) -> NDArray[np.int64]: ...
    @property
    def category(self) -> NDArray[np.uint8]: ...
    @property
    def name(self) -> NDArray[np.int32]: ...
    @property
    def track(self) -> NDArray[np.int32]: ...
    @property
    def detail(self) -> NDArray[np.int32]: ...
    @property
    def parent(self) -> NDArray[np.int32]: ...
    @property
    def launch(self) -> NDArray[np.int32]: ...
    def names(self) -> list[str]: ...
    def details(self, index: int) -> str:
        """A JSON object of the arguments worth keeping. Number 0 is the empty string."""
    def has_detail(self, key: str) -> bool: ...
    def tracks(self) -> list[tuple[str, str, str, bool]]:
        """Each row's process, thread, label, and whether it is a device's stream."""
    def devices(self) -> list[tuple[str, str, str]]:
        """Each one's id, kind and name, where the metadata does not have them."""
    def metadata(self) -> list[tuple[str, str]]:
        """What the file says beside its events, as keys and JSON values."""
    def warnings(self) -> list[str]: ...
    def enclosing(self, wanted: NDArray[np.bool_], outermost: bool) -> NDArray[np.int32]: ...
    def intervals(self, wanted: NDArray[np.bool_]) -> Intervals: ...
    def break_down(self, wanted: NDArray[np.bool_]) -> tuple[float, float]:
        """Span and busy time, in microseconds."""
    def time_by_name(self, wanted: NDArray[np.bool_]) -> NDArray[np.int64]: ...

def read(source: Callable[[int], bytes]) -> Events:
    """Reads a trace from `source(size)`, which returns b"" at the end, as a file's `read` does."""
