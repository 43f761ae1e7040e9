"""Starting and stopping PyTorch's profiler."""

import sys
import traceback
from typing import Any

from cliffless._tools.run.trace_ticker import TICK_SECONDS

_MOST_STEPLESS_SECONDS = 1.0  # Nothing counts its operators, and a second can hold 500,000.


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
        import torch
        from torch._C._profiler import RecordScope

        settings = torch.autograd.profiler.profile(record_shapes=True, use_kineto=True)
        settings._prepare_trace()
        # Without the script's own ranges: one that ends under the next profile corrupts memory.
        scopes = {RecordScope.FUNCTION, RecordScope.BACKWARD_FUNCTION}
        enable: Any = torch._C._autograd._enable_profiler
        enable(settings.config(), settings.kineto_activities, scopes)
        self._seconds = 0.0
        self._result: Any = None

    def tick(self) -> None:
        if self._result is None and not _is_importing():
            self._seconds += TICK_SECONDS
            if self._seconds > _MOST_STEPLESS_SECONDS and not is_in_backward():
                self.stop()

    def stop(self) -> Any:
        import torch

        if self._result is None:
            self._seconds = -float("inf")  # No tick may stop it a second time.
            self._result = torch._C._autograd._disable_profiler()
        return self._result


def is_in_backward() -> bool:
    """Autograd restores the thread's state afterwards, and with it a profiler that was stopped."""
    import torch

    return torch._C._current_graph_task_id() != -1


def _is_importing() -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in frames)
