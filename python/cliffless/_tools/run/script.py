"""Runs a script in this process as `python script.py` would."""

import atexit
import builtins
import importlib.machinery
import os
import sys
import threading
import time
from dataclasses import dataclass
from types import ModuleType


@dataclass
class Outcome:
    status: int | str | None = 0  # What sys.exit takes.
    interrupted: bool = False
    seconds: float = 0.0

    def finish(self) -> int | str | None:
        """Returns the exit status, or ends the process by SIGINT as Python does after Ctrl-C."""
        if self.interrupted:
            sys.excepthook = lambda *_: None  # The traceback has been shown.
            raise KeyboardInterrupt
        return self.status


def run(source: bytes, argv: list[str]) -> Outcome:
    """Returns once the script, its threads and its exit handlers are done."""
    path = os.path.abspath(argv[0])
    main = _become_main(path, argv)
    outcome = Outcome()
    start = time.perf_counter()
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except SystemExit as request:
        outcome.status = request.code
    except BaseException as error:
        _show(error)
        outcome.status, outcome.interrupted = 1, isinstance(error, KeyboardInterrupt)
    # The interpreter's own next steps, brought forward so that the summary covers them.
    try:
        threading._shutdown()  # type: ignore[attr-defined]
    except KeyboardInterrupt as error:
        _show(error)
        outcome.interrupted = True
    atexit._run_exitfuncs()
    outcome.seconds = time.perf_counter() - start
    return outcome


def _become_main(path: str, argv: list[str]) -> ModuleType:
    """Installs a fresh __main__ for good: pickle and spawned workers look the script up there."""
    main = ModuleType("__main__")
    vars(main).update(
        __file__=path,
        __cached__=None,
        __builtins__=builtins,
        __loader__=importlib.machinery.SourceFileLoader("__main__", path),
    )
    sys.modules["__main__"] = main
    sys.argv = list(argv)
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    return main


def _show(error: BaseException) -> None:
    """Prints the traceback without our own frame."""
    frames = error.__traceback__.tb_next if error.__traceback__ else None
    sys.excepthook(type(error), error.with_traceback(frames), frames)
