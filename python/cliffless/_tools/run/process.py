"""One Python process of a job, from its start to whatever ends it."""

import _thread
import atexit
import contextlib
import os
import posix
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from cliffless._tools.run import inheritance, termination
from cliffless._tools.run.frameworks import Frameworks
from cliffless._tools.run.import_hook import after_import
from cliffless._tools.run.job import Job
from cliffless._tools.run.session import Session, Settings
from cliffless._tools.run.summary import Row, Run
from cliffless._tools.run.trace import Tracer

# Takes the leader's own run, and whether to hurry. Returns the exit status that the run calls for.
Conclusion = Callable[[Run, bool], int]


class Process:
    """The leader concludes the job. Any other process, and any fork, hands its run in."""

    def __init__(
        self,
        settings: Settings,
        job: Job | None,
        allocator_left: str | None,
        tracer: Tracer | None,
        conclude: Conclusion | None = None,
    ) -> None:
        self._settings, self._job, self._allocator_left = settings, job, allocator_left
        self._tracer, self._conclude = tracer, conclude
        self._is_fork = self._has_worked = False
        self._begin()
        Frameworks(settings.algorithm, settings.gpu, self._work_begins)
        self._session = Session(settings, self._work_begins)
        if tracer is not None:
            after_import("torch", tracer.start)
        if job is not None:
            inheritance.pass_on(str(job.folder))
        os.register_at_fork(after_in_child=self._become_fork)
        # As multiprocessing's workers end.
        inheritance.replace_in_os("_exit", lambda status: self._exit(status))
        with contextlib.suppress(ValueError):  # Another thread than the main one called us.
            termination.before_sigterm(self._terminate)
        if conclude is None:
            atexit.register(self.finish)
        else:
            termination.defer(with_thread=False)

    def _begin(self) -> None:
        self._finishing = _thread.allocate_lock()
        self._is_finished = self._hurries = self._is_terminated = False

    def finish(self, hurries: bool = False) -> int:
        """Only the first call counts. Returns the exit status that the run calls for."""
        if hurries:
            self._hurries = True
        if not self._finishing.acquire(blocking=False):
            return 0
        try:
            return self._finish()
        finally:
            self._is_finished = True
            if self._is_terminated:
                termination.end_by(signal.SIGTERM)

    def _finish(self) -> int:
        traced = self._tracer.finish() if self._tracer else ""  # Before any replay or probe.
        run = self._session.stop(self._allocator_left, waits=not self._hurries)
        run.traced = traced
        if self._conclude is not None:
            self._replay(run)
            return self._conclude(run, self._hurries)
        is_news = run.rows or run.declined or run.engines or (run.frameworks and not self._is_fork)
        if self._job is not None and (is_news or self._has_worked):
            with contextlib.suppress(OSError), self._job.handing_in(run):
                self._replay(run)
        return 0

    def _replay(self, run: Run) -> None:
        # A loader's workers come and go with each epoch, and are not waited for.
        data = sys.modules.get("torch.utils.data")
        if not run.rows or self._hurries or (data and data.get_worker_info()):
            return

        def is_wanted(row: Row) -> bool:
            return not self._hurries and (self._job is None or self._job.is_first_with(row))

        with self._job.replaying() if self._job else contextlib.nullcontext():
            self._session.replay(is_wanted)

    def _work_begins(self) -> None:
        self._has_worked = True
        termination.defer()
        if self._job is not None and self._conclude is None:
            self._job.announce()

    def _become_fork(self) -> None:
        if self._finishing.locked():  # Nothing is recorded any more.
            self._is_finished = True
            return
        self._is_fork, self._has_worked, self._tracer, self._conclude = True, False, None, None
        self._begin()
        self._session.abandon()
        self._inherited = self._session  # Its destructors may wait for threads that are gone.
        self._session = Session(self._settings, self._work_begins, is_fork=True)

    def _exit(self, status: int) -> NoReturn:
        try:
            called_for = self.finish(hurries=status != 0)
            status = status or called_for
        finally:
            posix._exit(status)

    def _terminate(self) -> None:
        """If the process is already finishing, it ends as soon as that is done."""
        self._is_terminated = True
        self.finish(hurries=True)
        if self._is_finished:
            termination.end_by(signal.SIGTERM)
