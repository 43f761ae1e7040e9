"""Times each call that runs on our kernels, by distinct layer."""

import contextlib
import os
import threading
import time
import weakref
from typing import Any, NamedTuple

import torch

from cliffless._tools import allocator
from cliffless._tools.bench import clocks, probes
from cliffless._tools.bench.roofline import Roof, Work
from cliffless._tools.run import apart, check
from cliffless._tools.run.check_schedule import Schedule
from cliffless._tools.run.compare import Replay
from cliffless._tools.run.summary import Row, Run
from cliffless.torch import _switch
from cliffless.torch._core import calls, stats
from cliffless.torch._core.calls import Call, Operands

# A call this long may have made large tensors, and will not notice a look at the peak memory.
_LONG_CALL_SECONDS = 0.005


class _Record(NamedTuple):
    row: Row
    replay: Replay | None
    schedule: Schedule


class Recorder:
    def __init__(self, check: bool, compare: bool = False) -> None:
        self._check = check
        # A replay keeps a pooling's indices, which pile up where each batch has its own shape.
        self._keeps_replays = compare
        self._lock = threading.Lock()
        self._records: dict[tuple[object, ...], _Record] = {}
        self._record_of_call: weakref.WeakKeyDictionary[Call, tuple[_Record, Work]]
        self._record_of_call = weakref.WeakKeyDictionary()

    def start(self, algorithm: str = "auto", gpu: bool = False) -> None:
        calls.observe(self._observe)
        os.register_at_fork(after_in_child=_stop_observing)  # Nobody reads a child's rows.
        _switch.gpu_by_default = gpu
        _switch.enable(algorithm=algorithm, gpu=gpu)

    def stop(self, run: Run, interrupted: bool = False) -> None:
        """Adds what was recorded to `run`."""
        _stop_observing()
        run.threads = calls.EXECUTOR.threads()
        run.declined = stats.stats()["declined"]
        run.declined_seconds = dict(stats.declined_seconds)
        with self._lock:
            recorded = list(self._records.values())
        for row, replay, _ in recorded:
            if replay is not None and not interrupted:
                try:
                    row.comparison = replay.race()
                except apart.Failed as failure:
                    row.uncompared = str(failure)
            run.rows.append(row)
        if run.rows and run.rank.number == 0:
            run.roof = _measure_roof(run.rows)

    def _observe(self, call: Call, operands: Operands) -> Any:
        start = time.perf_counter()
        results = call.run(operands)
        seconds = time.perf_counter() - start
        if seconds > _LONG_CALL_SECONDS:
            allocator.follow_peak()
        with self._lock:
            known = self._record_of_call.get(call)
            if known is None:
                work = Work(call.flops(), call.bytes_moved(operands, results))
                known = self._record_of_call[call] = self._find_record(call, operands), work
            (row, _, schedule), work = known
            number = row.calls = row.calls + 1
            row.flops += work.flops
            row.bytes += work.bytes
            row.seconds += seconds
        if self._check and schedule.is_due(number, call, operands):
            try:
                verdict = check.examine(call, operands, results, seconds)
            except apart.Failed as failure:
                row.unchecked = str(failure)
            else:
                with self._lock:
                    row.add(verdict)
        return results

    def _find_record(self, call: Call, operands: Operands) -> _Record:
        key = layer, direction, plans = call.layer(), call.direction, call.plans()
        if key not in self._records:
            replay = Replay(call, operands) if self._keeps_replays else None
            self._records[key] = _Record(Row(layer, direction, plans), replay, Schedule())
        return self._records[key]


def _measure_roof(rows: list[Row]) -> Roof | None:
    """None if the script left no memory for it, or PyTorch in a mode that cannot be timed."""
    with contextlib.suppress(RuntimeError):
        roof, clock = Roof(), clocks.Clock(torch.device("cpu"))
        probes.measure_roof(roof, clock, [row.work for row in rows])
        return roof
    return None


def _stop_observing() -> None:
    calls.observe(None)
