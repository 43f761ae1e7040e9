"""Runs any command as a child, and stands in for it towards whoever sends signals."""

import ctypes
import os
import shutil
import signal
import stat
import subprocess
import sys
from collections.abc import Mapping

_FORWARDED = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2),
}
_SENT_BY_KERNEL = 0x80  # SI_KERNEL
_SIGNAL_AT_PARENTS_DEATH = 1  # PR_SET_PDEATHSIG


def is_command(name: str) -> bool:
    """As opposed to a Python script, which needs neither a suffix nor the right to be executed."""
    if name.endswith(".py"):
        return False
    if not os.path.exists(name) or os.path.isdir(name):
        return shutil.which(name) is not None
    if not stat.S_ISREG(os.stat(name).st_mode) or not os.access(name, os.R_OK | os.X_OK):
        return False
    with open(name, "rb") as file:
        first = file.readline(256)
    if not first.startswith(b"#!"):
        return first.startswith(b"\x7fELF")
    return b"python" not in first or _is_of_another_environment(name, first[2:].split()[0])


def _is_of_another_environment(script: str, interpreter: bytes) -> bool:
    """An installed tool lies beside the interpreter that has its packages."""
    paths = script, os.fsdecode(interpreter), sys.executable
    folder, its, ours = (os.path.realpath(os.path.dirname(path)) for path in paths)
    return folder == its != ours


def run(argv: list[str], environment: Mapping[str, str]) -> int:
    """Returns its exit status, or minus the signal that ended it. Raises OSError."""
    awaited = {signal.SIGCHLD, *_FORWARDED}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Ignoring it would lose the status.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    path = shutil.which(argv[0]) or os.path.abspath(argv[0])
    control = ctypes.CDLL(None).prctl

    def prepare() -> None:
        control(_SIGNAL_AT_PARENTS_DEATH, signal.SIGKILL)  # The one that we cannot pass on.
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    child = subprocess.Popen(
        argv,
        executable=path,
        env=environment,
        close_fds=False,
        preexec_fn=prepare,
    )
    while (status := child.poll()) is None:
        received = signal.sigwaitinfo(awaited)
        # What the kernel sends for the terminal has reached the child already.
        if received.si_signo in _FORWARDED and received.si_code != _SENT_BY_KERNEL:
            child.send_signal(received.si_signo)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    return status
