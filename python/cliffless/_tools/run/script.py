"""Runs a script or a module in this process, as `python` would."""

import atexit
import builtins
import importlib.machinery
import importlib.util
import os
import runpy
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType


@dataclass
class Outcome:
    status: int | str | None = 0  # What sys.exit takes.
    interrupted: bool = False

    def finish(self) -> int | str | None:
        """Returns the exit status, or ends the process by SIGINT as Python does after Ctrl-C."""
        if self.interrupted:
            sys.excepthook = lambda *_: None  # The traceback has been shown.
            raise KeyboardInterrupt
        return self.status


def run(source: bytes, argv: list[str]) -> Outcome:
    path = os.path.abspath(argv[0])
    main = _become_main(argv, os.path.dirname(os.path.realpath(path)))
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    return _to_the_end(lambda: exec(compile(source, path, "exec", dont_inherit=True), vars(main)))


def has_module(name: str) -> bool:
    """Judges by its outermost package, since to look further would run that package."""
    package = name.partition(".")[0]
    is_here = package and importlib.machinery.PathFinder.find_spec(package, [os.getcwd()])
    return bool(
        package and (is_here or package in sys.modules or importlib.util.find_spec(package))
    )


def run_module(argv: list[str]) -> Outcome:
    _become_main(["-m", *argv[1:]], os.getcwd())
    # What the interpreter calls for -m. The public function would not leave __main__ in place.
    return _to_the_end(lambda: runpy._run_module_as_main(argv[0]))  # type: ignore[attr-defined]


def _to_the_end(main: Callable[[], object]) -> Outcome:
    """Returns once the program, its threads and its exit handlers are done."""
    outcome = Outcome()
    try:
        main()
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
    return outcome


def _become_main(argv: list[str], folder: str) -> ModuleType:
    """Installs a fresh __main__ for good: pickle and spawned workers look the script up there."""
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    sys.modules["__main__"] = main
    sys.argv = list(argv)
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = folder
    return main


def _show(error: BaseException) -> None:
    """Prints the traceback without our own frames."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    sys.excepthook(type(error), error.with_traceback(frames), frames)
