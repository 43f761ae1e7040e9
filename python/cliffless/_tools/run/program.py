"""Runs any command as a child, and stands in for it towards whoever sends signals."""

import os
import shutil
import signal
import stat
from collections.abc import Mapping

_FORWARDED = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2),
}
_SENT_BY_KERNEL = 0x80  # SI_KERNEL
_IGNORED_BY_PYTHON = signal.SIGPIPE, signal.SIGXFSZ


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
    return first.startswith(b"\x7fELF") or (first.startswith(b"#!") and b"python" not in first)


def run(argv: list[str], environment: Mapping[str, str]) -> int:
    """Returns its exit status, or minus the signal that ended it. Raises OSError."""
    awaited = {signal.SIGCHLD, *_FORWARDED}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Ignoring it would lose the status.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    path = shutil.which(argv[0]) or os.path.abspath(argv[0])
    child = os.posix_spawn(path, argv, environment, setsigmask=mask, setsigdef=_IGNORED_BY_PYTHON)
    while not (ending := os.waitpid(child, os.WNOHANG))[0]:
        received = signal.sigwaitinfo(awaited)
        # What the kernel sends for the terminal has reached the child already.
        if received.si_signo in _FORWARDED and received.si_code != _SENT_BY_KERNEL:
            os.kill(child, received.si_signo)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    return os.waitstatus_to_exitcode(ending[1])
