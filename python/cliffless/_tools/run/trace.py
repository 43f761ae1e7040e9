"""`--trace DIR`: records the first steps of an unchanged script with PyTorch's profiler.

What counts as a step is known only in hindsight, so the ProfilerStep marks are added to the file.
PyTorch is imported inside functions: this module is loaded before the script has set its variables.
"""

import argparse
import contextlib
import os
import time
from collections.abc import Iterator

from cliffless._tools.report.text import count, plain
from cliffless._tools.run import ranks
from cliffless._tools.run.trace_file import TraceFile
from cliffless._tools.run.trace_hooks import Hooks
from cliffless._tools.run.trace_profiler import (
    SteplessProfile,
    is_in_backward,
    start_profile,
    torch_internals,
)
from cliffless._tools.run.trace_steps import Recording, Return
from cliffless._tools.run.trace_ticker import MainThreadTicker, is_main_thread

# These end a recording in mid-step. A layer's call leaves some twenty events, with its backward.
_MOST_MODULE_CALLS = 20_000
_MOST_SECONDS = 120.0

_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")  # NVIDIA, WSL, AMD.


def add_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trace", metavar="DIR", help="record the first steps in DIR, for diagnose and diff"
    )


def tracer(parser: argparse.ArgumentParser, directory: str | None) -> "Tracer | None":
    """None without a directory. Exits through `parser.error` if it is unusable."""
    if directory is None:
        return None
    file = TraceFile(directory, ranks.current())
    try:
        file.check()
    except (OSError, ValueError) as error:
        parser.error(file.failure(error))
    return Tracer(file)


class Tracer:
    """Records the main thread, from its first batch or module call."""

    def __init__(self, file: TraceFile, needs_steps: bool = False) -> None:
        """With `needs_steps`, a process that calls no module is passed over, as a launcher is."""
        self._file = file
        self._needs_steps = needs_steps
        self._hooks: Hooks | None = None
        self._stepless: SteplessProfile | None = None
        self._recording: Recording | None = None
        self._written: Recording | None = None
        self._is_over = False
        self._notes: list[str] = []

    def start(self) -> None:
        """Once the script has imported PyTorch."""
        self._hooks = Hooks(self)
        os.register_at_fork(after_in_child=self._leave_to_parent)
        # Starting the profiler wakes the GPU's driver, which would then ignore the script's
        # CUDA_VISIBLE_DEVICES.
        has_gpu = any(map(os.path.exists, _GPU_DEVICE_FILES))
        if is_main_thread() and not has_gpu and not self._needs_steps:
            with self._sparing_the_script():
                self._stepless = SteplessProfile()
        MainThreadTicker(self._check_clock, until=lambda: self._is_over)

    def finish(self) -> str:
        """Writes what is still unwritten, and returns a paragraph for the user."""
        self._stop()
        if self._stepless is not None:
            with self._sparing_the_script():
                self._file.write(self._stepless.stop().save, [])
        self._end()
        if self._needs_steps and not self._file.is_written and not self._notes:
            return ""
        if not self._file.is_written:
            unused = "the script called no module" if self._hooks else "PyTorch was not imported"
            return f"\ncliffless: no trace was written: {'; '.join(self._notes) or unused}.\n"
        if self._file.rank.number != 0 and not self._notes:
            return ""
        steps = len(self._written.bounds_ns()) - 1 if self._written else 0
        what = count(steps, "step") if steps else "the script's start, which has no whole step,"
        where = plain(os.path.join(self._file.directory, self._file.path.name))
        others = ", beside the other ranks' files" * (self._file.rank.total > 1)
        notes = "".join(f"; {note}" for note in self._notes)
        return (
            f"\ncliffless: recorded {what} in {where}{others}{notes}. To see what was slow:\n"
            f"  cliffless diagnose {plain(self._file.argument())}\n"
        )

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.append(text)

    def work_begins(self, may_train: bool = False) -> None:
        """Training that follows a recorded evaluation is recorded in its place."""
        if self._recording is None and not self._is_over and (may_train or not self._written):
            with self._sparing_the_script():
                self._drop_stepless()
                self._recording = Recording(start_profile(), time.time_ns())
        if may_train and self._recording is not None:
            self._recording.may_train = True

    def module_called(self) -> None:
        if self._recording is not None:
            self._recording.module_calls += 1
            if self._recording.module_calls > _MOST_MODULE_CALLS:
                self._cut_short(f"{_MOST_MODULE_CALLS:,} module calls")

    def module_returned(self, owner: int, is_model: bool) -> None:
        if (recording := self._recording) is not None:
            returns = recording.models if is_model else recording.functions
            returns.append(Return(owner, time.time_ns()))
            # With gradients on, these may be the parts of a batch, and bare modules its transforms.
            if is_model and not recording.may_train and recording.has_enough():
                self._stop()

    def optimiser_returned(self, owner: int) -> None:
        if (recording := self._recording) is not None:
            recording.updates.append(Return(owner, time.time_ns()))
            if recording.has_enough():
                self._stop()

    def give_way(self) -> None:
        """A process has room for one profiler, and the script is about to start its own."""
        if self._recording is not None or not self._written:
            self.note("the script started its own profiler, whose traces diagnose also reads")
        self._drop_stepless()
        self._stop()
        self._end()

    def _check_clock(self) -> None:
        if self._stepless is not None:
            self._stepless.tick()
        if self._recording and time.time_ns() - self._recording.begin_ns > _MOST_SECONDS * 1e9:
            self._cut_short(f"{_MOST_SECONDS:g} s")

    def _cut_short(self, limit: str) -> None:
        if not is_in_backward():
            self.note(f"recording stopped at its limit of {limit}")
            self._stop()

    def _stop(self) -> None:
        recording, self._recording = self._recording, None
        if recording is None:
            return
        with self._sparing_the_script():
            recording.profile.stop()
            if recording.updates or not (self._written and self._written.models):
                self._file.write(recording.profile.export_chrome_trace, recording.bounds_ns())
                self._written = recording
            recording.profile = None
        if recording.may_train:
            self._end()

    def _drop_stepless(self) -> None:
        stepless, self._stepless = self._stepless, None
        if stepless is not None:
            stepless.stop()

    def _end(self) -> None:
        self._is_over = True
        if self._hooks is not None:
            self._hooks.remove()

    def _leave_to_parent(self) -> None:
        """A forked worker inherits the profiler, whose events would pile up there for good."""
        if self._recording is not None or self._stepless is not None:
            torch_internals().mute_profilers_in_this_thread()
        self._inherited = self._recording, self._stepless  # Destructors may wait for lost threads.
        self._recording = self._stepless = None
        self._end()

    @contextlib.contextmanager
    def _sparing_the_script(self) -> Iterator[None]:
        """A full disk or a refusing profiler ends the recording, and not the training."""
        assert self._hooks is not None
        try:
            with self._hooks.paused():
                yield
        except Exception as error:
            self.note(self._file.failure(error))
            self._end()
