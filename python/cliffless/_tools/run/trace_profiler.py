"""Starting and stopping PyTorch's profiler."""

import importlib
import sys
import traceback
from types import ModuleType
from typing import Any

from cliffless._tools.run.trace_ticker import TICK_SECONDS

_MOST_STEPLESS_SECONDS = 1.0  # Nothing counts its operators, and a second can hold 500,000.


def torch_internals() -> ModuleType:
    """Imported late, since a script may set PyTorch's variables before it imports it."""
    return importlib.import_module("cliffless._torch_internals")


def start_profile() -> Any:
    import torch
    from torch.profiler import ProfilerActivity, profile

    activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * torch.cuda.is_available()]
    started = profile(activities=activities, record_shapes=True)
    started.start()
    return started


class SteplessProfile:
    """Runs from PyTorch's import, in case the script uses no module, loader or optimiser."""

    def __init__(self) -> None:
        # Without the script's own ranges: one that ends under the next profile corrupts memory.
        torch_internals().start_operator_profile()
        self._seconds = 0.0
        self._result: Any = None

    def tick(self) -> None:
        if self._result is None and not _is_importing():
            self._seconds += TICK_SECONDS
            if self._seconds > _MOST_STEPLESS_SECONDS and not is_in_backward():
                self.stop()

    def stop(self) -> Any:
        if self._result is None:
            self._seconds = -float("inf")  # No tick may stop it a second time.
            self._result = torch_internals().stop_operator_profile()
        return self._result


def is_in_backward() -> bool:
    """Autograd restores the thread's state afterwards, and with it a profiler that was stopped."""
    return bool(torch_internals().is_in_backward())


def _is_importing() -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in frames)
