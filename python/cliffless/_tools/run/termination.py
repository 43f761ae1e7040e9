"""Has a last word when SIGTERM would end the process, which it then still does."""

import _thread
import os
import posix
import signal
import time
from collections.abc import Callable
from typing import Any, NoReturn

from cliffless._native import termination

_MAIN_THREAD_SECONDS = 1  # If it has not answered by then, it waits in C.

_set_handler, _get_handler = signal.signal, signal.getsignal
_last_word: Callable[[], None] = lambda: None  # noqa: E731
_watched_process = 0


def before_sigterm(last_word: Callable[[], None]) -> None:
    """From `defer` on. A program that handles SIGTERM itself, or ignores it, sees no change."""
    global _last_word
    _last_word = last_word
    signal.signal, signal.getsignal = _signal, _getsignal
    if _get_handler(signal.SIGTERM) == signal.SIG_DFL:
        _signal(signal.SIGTERM, signal.SIG_DFL)


def defer(with_thread: bool = True) -> None:
    """The thread has the last word if the main one cannot."""
    global _watched_process
    termination.defer()
    if with_thread and _watched_process != os.getpid():
        _watched_process = os.getpid()
        _thread.start_new_thread(_watch, ())


def end_by(number: int) -> NoReturn:
    """Ends the process as that signal does, from any thread."""
    import ctypes

    ctypes.CDLL(None).signal(number, None)  # Python lets only its main thread restore the default.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)
    posix._exit(128 + number)  # The first process of a container survives.


def _signal(signalnum: int, handler: Any) -> Any:
    is_default = signalnum == signal.SIGTERM and handler == signal.SIG_DFL
    before = _set_handler(signalnum, _handle if is_default else handler)
    if is_default:
        termination.intercept()
    return signal.SIG_DFL if before is _handle else before


def _getsignal(signalnum: int) -> Any:
    handler = _get_handler(signalnum)
    return signal.SIG_DFL if handler is _handle else handler


def _handle(*_: object) -> None:
    _last_word()


def _watch() -> None:
    termination.wait()
    time.sleep(_MAIN_THREAD_SECONDS)
    _last_word()
