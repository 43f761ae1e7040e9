"""The process in which candidates are tried, and the way to it."""

import contextlib
import os
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe

import torch

from cliffless.torch._gpu import device
from cliffless.torch._gpu.trial import Job, Verdict

PROGRAM = f"from {__name__} import serve; serve()"
_FAULT = "it failed: "
_IDLE_SECONDS = 10  # It then ends, which gives its GPU memory back.


class NoVerdict(Exception):
    """Another run may get one."""


class Examiner:
    def __init__(self) -> None:
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def examine(self, job: Job, index: int, settings: device.Settings, seconds: float) -> Verdict:
        try:
            answer = self._ask((job, index, settings), seconds)
        except OSError as error:
            answer = NoVerdict(f"the check could not run: {error}")
        except BaseException:  # A late answer must not be taken for that of the next question.
            self.stop()
            raise
        if isinstance(answer, NoVerdict):
            self.stop()
            raise answer
        return answer

    def stop(self) -> int | None:
        """Returns the exit status."""
        if self._child is None:
            return None
        (process, connection), self._child = self._child, None
        connection.close()
        process.kill()
        return process.wait()

    def _ask(self, question: object, seconds: float) -> Verdict | NoVerdict:
        was_running = self._child is not None
        connection = self._child[1] if self._child else self._start()
        try:
            connection.send(question)
            if not connection.poll(seconds):
                return NoVerdict("the time for checking was spent")
            answer: Verdict | NoVerdict = connection.recv()
        except (EOFError, ConnectionError):
            status = self.stop()
            if was_running:  # It may have ended for being idle.
                return self._ask(question, seconds)
            return NoVerdict(f"the check crashed, with status {status}")
        if isinstance(answer, Verdict) and answer.note.startswith(_FAULT):
            self.stop()
        return answer

    def _start(self) -> Connection:
        ours, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-c", PROGRAM, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        self._child = process, ours
        return ours


def serve() -> None:
    connection = Connection(int(sys.argv[1]))
    with contextlib.suppress(EOFError):
        while connection.poll(_IDLE_SECONDS):
            connection.send(_answer(*connection.recv()))


def _answer(job: Job, index: int, settings: device.Settings) -> Verdict | NoVerdict:
    try:
        # Without memory for a context, or on a GPU that admits one process, this fails.
        torch.zeros(1, device=device.named(index))
        settings.apply()
    except RuntimeError as error:
        return NoVerdict(f"the check could not use the GPU: {_first_line(error)}")
    try:
        torch.manual_seed(0)
        return job.examine(index)
    except RuntimeError as error:
        if "memory" in str(error).lower() and "illegal" not in str(error).lower():
            return NoVerdict("the GPU had no memory for a check")
        if "NVRTC cannot be loaded" in str(error):
            return NoVerdict(_first_line(error))
        return Verdict(note=_FAULT + _first_line(error))
    finally:
        with contextlib.suppress(RuntimeError):
            torch.cuda.empty_cache()


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
