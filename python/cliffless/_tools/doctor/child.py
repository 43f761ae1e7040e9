"""Runs a program that may crash, or hang so deep in a driver that it cannot be killed."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

_MOST_OUTPUT_BYTES = 1 << 20
_REAPING_SECONDS = 1.0


class Answer(NamedTuple):
    output: str  # Both streams, as far as they got.
    failure: str | None  # A predicate, such as "exited with status 9".


def ask(command: Sequence[str], seconds: float) -> Answer:
    # A file, because reading a pipe would wait for any process that had inherited it.
    # In memory, because the disk may be full.
    with open(os.memfd_create("answer"), "w+b") as output:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            return Answer("", f"could not be started ({error.strerror})")
        try:
            failure = _failure(process.wait(seconds))
        except subprocess.TimeoutExpired:
            failure = f"did not answer within {seconds:g} s"
        finally:
            if process.returncode is None:
                with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait(_REAPING_SECONDS)
        output.seek(0)
        return Answer(output.read(_MOST_OUTPUT_BYTES).decode(errors="replace"), failure)


def _failure(status: int) -> str | None:
    if status < 0:
        return f"was killed by a signal ({signal.strsignal(-status)})"
    return f"exited with status {status}" if status else None
