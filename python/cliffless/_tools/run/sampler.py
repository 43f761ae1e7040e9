"""Looks now and then at what a PyTorch program does between our calls."""

import _thread
import os
import sys
import time
import traceback
from collections import defaultdict
from types import CodeType, FrameType

from cliffless._tools.run.module_names import innermost_module

_SECONDS_BETWEEN = 0.02  # A look takes the GIL for some tens of microseconds.
# By a part of the name of any file on the stack. The first that fits holds.
_ACTIVITIES = {
    "<frozen importlib": "imports",
    "/torch/_dynamo/convert_frame": "compiling",
    "/torch/utils/data/": "loading data",
    "/torch/autograd/graph": "other layers' gradients",
    "/torch/distributed/distributed_c10d": "communication",
}
_OPTIMISERS = "/torch/optim/", "/keras/src/optimizers/"


class Sampler:
    def __init__(self, ours: CodeType) -> None:
        """Passes over the looks at which `ours` is on the stack."""
        self.thread = _thread.get_ident()  # The one to look at.
        self._ours = ours
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._is_over = False
        _thread.start_new_thread(self._watch, ())  # The program never sees it among its own.

    def stop(self, seconds: float) -> dict[str, float]:
        """Shares `seconds` out among the activities that were seen."""
        self._is_over = True
        seen = dict(self._seconds) or {"other work": 1.0}
        return {activity: seconds * part / sum(seen.values()) for activity, part in seen.items()}

    def _watch(self) -> None:
        before = time.monotonic()
        while not self._is_over:
            time.sleep(_SECONDS_BETWEEN)
            activity = self._activity(sys._current_frames().get(self.thread))
            now = time.monotonic()
            if activity is not None:
                self._seconds[activity] += now - before
            before = now

    def _activity(self, innermost: FrameType | None) -> str | None:
        if innermost is None:
            return "waiting"  # The thread has ended, as a server's do.
        codes = [frame.f_code for frame, _ in traceback.walk_stack(innermost)]
        if self._ours in codes:
            return None
        files = "\n".join(code.co_filename for code in codes)
        for part, activity in _ACTIVITIES.items():
            if part in files:
                return activity
        # An optimiser may call the model, as it does in Lightning.
        if (module := innermost_module(innermost)) is not None:
            return type(module).__name__
        if any(part in files for part in _OPTIMISERS):
            return "the optimiser"
        file, function = os.path.basename(codes[0].co_filename), codes[0].co_name
        return file if function == "<module>" else f"{function} in {file}"
