"""Makes a Python process that is just starting a member of the job that started it."""

import contextlib
import os
import sys

from cliffless._tools import allocator
from cliffless._tools.run import inheritance, ranks
from cliffless._tools.run.job import Job
from cliffless._tools.run.process import Process
from cliffless._tools.run.trace import Tracer
from cliffless._tools.run.trace_file import TraceFile


def start() -> None:
    if (folder := inheritance.take_job()) is None or _is_one_of_our_tools():
        return
    job = Job(folder)
    try:
        settings = job.settings()
    except OSError:
        return
    if settings.leave_allocator:
        left: str | None = "--leave-allocator was given"
    elif not sys.orig_argv or not os.path.samefile("/proc/self/exe", sys.executable):
        left = "another program embeds Python"
    else:
        left = allocator.tune(sys.orig_argv, inheritance.extended(os.environ, folder))
    Process(settings, job, left, _tracer(settings.trace))


def _is_one_of_our_tools() -> bool:
    """They compare with stock, or lead a job of their own."""
    first, second = [*sys.orig_argv[1:], "", ""][:2]
    command = second if first == "-m" else os.path.basename(first)
    return command == "cliffless" or second.startswith("from cliffless.torch._gpu")


def _tracer(directory: str | None) -> Tracer | None:
    if directory is not None and "--multiprocessing-fork" not in sys.orig_argv:
        with contextlib.suppress(OSError, ValueError):  # Another process has taken the name.
            file = TraceFile(directory, ranks.current())
            file.check()
            return Tracer(file, needs_steps=True)
    return None
