"""Runs a function in a forked copy of this process, where a crash cannot reach the script."""

import contextlib
import faulthandler
import gc
import importlib
import math
import mmap
import os
import pickle
import posix
import resource
import signal
import warnings
from collections.abc import Callable
from threading import Thread
from typing import NoReturn, TypeVar

import torch

from cliffless.torch._core import calls

_Result = TypeVar("_Result")

_ANSWER_BYTES = 1 << 20
# Corrupt memory, or a lock that another thread held at the fork, can hang the copy.
_LEAST_SECONDS = 15
_SLOWEST_REFERENCE = 500  # In multiples of our processor time.
# Once autograd has threads for a GPU, it refuses with these words to work in a forked process.
_AUTOGRAD_REFUSES = "fork-based multiprocessing"


class Failed(Exception):
    """The message says how."""


def run(work: Callable[[], _Result], our_seconds: float, on_new_thread: bool = True) -> _Result:
    """`our_seconds` is what our kernels take for the layer, and sets the time limit.

    GNU OpenMP hangs in a child on a thread that had workers before the fork, but not on a new one.
    """
    # Autograd imports this on first use, which would take a second in every copy.
    importlib.import_module("torch.fx.experimental.symbolic_shapes")
    limit = _LEAST_SECONDS + math.ceil(_SLOWEST_REFERENCE * our_seconds * torch.get_num_threads())
    with mmap.mmap(-1, _ANSWER_BYTES) as answer:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # JAX warns of forks, but the copy does not use it.
                child = os.fork()
        except OSError as error:
            raise Failed(f"could not be started ({error.strerror})") from None
        if child == 0:
            _serve(work, answer, limit, on_new_thread)
        ending = _wait(child)
        if ending == signal.SIGALRM:
            raise Failed(f"did not finish in {limit} s")
        if ending or not answer[0]:
            raise Failed(f"crashed ({signal.strsignal(ending)})" if ending else "crashed")
        result: _Result | Failed = pickle.loads(answer)
    if not isinstance(result, Failed):
        return result
    if _AUTOGRAD_REFUSES in str(result):
        return work()
    raise result


def _wait(child: int) -> int:
    """Returns the signal that ended it, or 0."""
    try:
        _, status = os.waitpid(child, 0)
    except ChildProcessError:  # The script ignores SIGCHLD, or has reaped the child itself.
        return 0
    except BaseException:
        with contextlib.suppress(OSError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        raise
    return os.WTERMSIG(status) if os.WIFSIGNALED(status) else 0


def _serve(
    work: Callable[[], object], answer: mmap.mmap, limit: int, on_new_thread: bool
) -> NoReturn:
    def reply() -> None:
        try:
            result = work()
        except Exception as error:
            first_line = str(error).partition("\n")[0]
            result = Failed(f"raised {type(error).__name__}: {first_line}")
        answer.write(pickle.dumps(result))

    try:
        _leave_no_marks()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(limit)
        if on_new_thread:
            thread = Thread(target=reply)
            thread.start()
            thread.join()
        else:
            reply()
    finally:
        posix._exit(0)  # In a job, os._exit first hands in what the process recorded.


def _leave_no_marks() -> None:
    """None of the script's signal handlers or finalisers runs, and a crash leaves no output."""
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGALRM})
    calls.observe(None)
    gc.disable()
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(nowhere, stream)
