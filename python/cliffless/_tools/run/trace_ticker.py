"""A clock for the main thread, while a script that we do not control is running on it."""

import ctypes
import threading
import time
from collections.abc import Callable

TICK_SECONDS = 0.1


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class MainThreadTicker:
    """Calls a function on the main thread, which owns the profiler, without taking a signal."""

    def __init__(self, tick: Callable[[], None], until: Callable[[], bool]) -> None:
        self._tick = tick
        self._until = until
        self._served = threading.Event()
        self._callback = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(self._serve)
        threading.Thread(target=self._ask, name="cliffless-trace", daemon=True).start()

    def _ask(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            if self._until():
                return
            self._served.clear()
            if ctypes.pythonapi.Py_AddPendingCall(self._callback, None) == 0:
                self._served.wait()

    def _serve(self, _argument: object) -> int:
        try:
            self._tick()
        finally:
            self._served.set()
        return 0
