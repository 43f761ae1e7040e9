"""Times calls on a device."""

import itertools
import time
from collections.abc import Callable

import torch

Job = Callable[[], object]


class Clock:
    """For the CPU, whose work is done when a call returns."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def wall_seconds(self, job: Job) -> float:
        """One call, with all that the host does for it, such as compiling and autotuning."""
        self._finish_queued_work()
        start = time.perf_counter()
        job()
        self._finish_queued_work()
        return time.perf_counter() - start

    def seconds(self, job: Job, calls: int) -> list[float]:
        """Of each of several calls in a row."""
        return [self.wall_seconds(job) for _ in range(calls)]

    def _finish_queued_work(self) -> None:
        pass


class CudaClock(Clock):
    """A call only queues work, so steady calls are timed by events in the same queue."""

    def seconds(self, job: Job, calls: int) -> list[float]:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(calls + 1)]
        stream = torch.cuda.current_stream(self.device)
        self._finish_queued_work()
        job()  # Untimed, or the first interval would hold an idle device's wait for a launch.
        events[0].record(stream)
        for event in events[1:]:
            job()
            event.record(stream)
        self._finish_queued_work()
        return [start.elapsed_time(end) * 1e-3 for start, end in itertools.pairwise(events)]

    def _finish_queued_work(self) -> None:
        torch.cuda.synchronize(self.device)


def clock_for(device: torch.device) -> Clock:
    return CudaClock(device) if device.type == "cuda" else Clock(device)
