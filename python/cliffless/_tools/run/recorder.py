"""Times each call from PyTorch that runs on our kernels, by distinct layer and by module."""

import os
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from cliffless._tools import allocator
from cliffless._tools.bench.roofline import Work
from cliffless._tools.run import apart, check
from cliffless._tools.run.check_schedule import Schedule
from cliffless._tools.run.compare import Replay
from cliffless._tools.run.module_names import ModuleNames
from cliffless._tools.run.sampler import Sampler
from cliffless._tools.run.summary import Key, Row, Run, Warm, total_seconds
from cliffless.torch._core import calls, stats
from cliffless.torch._core.calls import Call, Operands

# A call this long may have made large tensors, and will not notice a look at the peak memory.
_LONG_CALL_SECONDS = 0.005

_active: list["Recorder"] = []  # A profiled block may lie within another, or within a run.


class _Record(NamedTuple):
    row: Row
    replay: Replay | None
    schedule: Schedule


class Recorder:
    def __init__(
        self, check: bool, compare: bool = False, on_work: Callable[[], None] = lambda: None
    ) -> None:
        """`on_work` is called after the first call."""
        self._check = check
        # A replay keeps a pooling's indices, which pile up where each batch has its own shape.
        self._keeps_replays = compare
        self._on_work = on_work
        self._process = os.getpid()
        self._lock = threading.RLock()  # A signal's handler may end the recording.
        self._records: dict[Key, _Record] = {}
        self._record_of_call: weakref.WeakKeyDictionary[Call, tuple[_Record, Work]]
        self._record_of_call = weakref.WeakKeyDictionary()
        self._names = ModuleNames()
        self._seen: set[tuple[str, str]] = set()
        self._sampler: Sampler | None = None
        self._began = self._first_call = self._last_end = time.monotonic()
        self._checking = 0.0
        self._before = stats.stats(), dict(stats.declined_seconds)

    def start(self, began: float | None = None) -> None:
        """`began` is the time.monotonic() at which the program did."""
        self._began = began or self._began
        _active.append(self)
        calls.observe(_observe)

    def stop(self, run: Run) -> dict[str, float]:
        """Adds what was recorded to `run`. Returns what took the rest of its time."""
        _keep_only(lambda recorder: recorder is not self)
        (before, seconds_before), now = self._before, stats.stats()
        run.threads = calls.EXECUTOR.threads()
        run.declined |= Counter(now["declined"]) - Counter(before["declined"])
        for reason in run.declined.keys() & stats.declined_seconds.keys():
            spent = stats.declined_seconds[reason] - seconds_before.get(reason, 0)
            run.declined_seconds[reason] = spent
        run.engines["graph"] = now["ran"].get("graph", 0) - before["ran"].get("graph", 0)
        with self._lock:
            rows = [record.row for record in self._records.values() if record.row.calls]
        run.rows += rows
        if self._sampler is None:
            return {}
        known = {"start-up": self._first_call - self._began, "the check": self._checking}
        unknown = run.seconds - sum(known.values()) - total_seconds(rows)
        return known | self._sampler.stop(max(unknown, 0))

    def replay(self, is_wanted: Callable[[Row], bool] = lambda _: True) -> None:
        """After `stop`."""
        for row, replay, _ in self._records.values():
            if replay is not None and is_wanted(row):
                try:
                    row.comparison = replay.race()
                except apart.Failed as failure:
                    row.uncompared = str(failure)

    def _note(
        self, call: Call, operands: Operands, results: Any, span: tuple[float, float]
    ) -> None:
        start, end = span
        with self._lock:
            if self._sampler is None:
                self._sampler, self._first_call = Sampler(_observe.__code__), start
                self._on_work()
            self._sampler.thread = threading.get_ident()
            known = self._record_of_call.get(call)
            if known is None:
                work = Work(call.flops(), call.bytes_moved(operands, results))
                known = self._record_of_call[call] = self._find_record(call, operands), work
            (row, _, schedule), work = known
            name = self._names.find(row.layer, row.direction)
            row.count(name, 1, end - start, work)
            # A new length is no reason for a module's call to be cold.
            if (caller := (name or row.layer, row.direction)) in self._seen:
                since = max(end - self._last_end, 0)
                row.warm.add(Warm(1, end - start, since, since))
            self._seen.add(caller)
            self._last_end, number = max(self._last_end, end), row.calls
        if self._check:
            if schedule.is_due(number, call, operands):
                self._examine(row, call, operands, results, end - start)
            self._last_end = time.monotonic()
            self._checking += self._last_end - end

    def _examine(
        self, row: Row, call: Call, operands: Operands, results: Any, seconds: float
    ) -> None:
        try:
            verdict = check.examine(call, operands, results, seconds)
        except apart.Failed as failure:
            row.unchecked = str(failure)
        else:
            with self._lock:
                row.add(verdict)

    def _find_record(self, call: Call, operands: Operands) -> _Record:
        key = call.layer(), call.direction, call.plans()
        if key not in self._records:
            replay = Replay(call, operands) if self._keeps_replays else None
            self._records[key] = _Record(Row(*key), replay, Schedule())
        return self._records[key]


def _observe(call: Call, operands: Operands) -> Any:
    start = time.monotonic()
    results = call.run(operands)
    end = time.monotonic()
    if end - start > _LONG_CALL_SECONDS:
        allocator.follow_peak()
    for recorder in _active:
        recorder._note(call, operands, results, (start, end))
    return results


def _keep_only(stays: Callable[[Recorder], bool]) -> None:
    global _active
    was_observing, _active = bool(_active), [*filter(stays, _active)]
    if was_observing and not _active:
        calls.observe(None)


os.register_at_fork(after_in_child=lambda: _keep_only(lambda r: r._process == os.getpid()))
