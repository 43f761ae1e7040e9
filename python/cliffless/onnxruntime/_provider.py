"""Loads the provider's library into ONNX Runtime, and adds it to sessions."""

import ctypes
import functools
import threading
import weakref
from pathlib import Path
from typing import Any, NamedTuple

try:
    import onnxruntime
except ModuleNotFoundError as error:
    if error.name != "onnxruntime":
        raise
    raise ModuleNotFoundError("this needs ONNX Runtime: pip install onnxruntime") from None

NAME = "ClifflessExecutionProvider"
LIBRARY = Path(__file__).parents[1] / "_onnxruntime_provider.so"
_OLDEST = 1, 23, 2

_lock = threading.Lock()  # Registering twice raises.
_enabled: weakref.WeakSet[Any] = weakref.WeakSet()


class Counts(NamedTuple):
    nodes: int
    parts: int
    runs: int


def enable(session_options: Any) -> None:
    """Sessions made with these options then run what they can on cliffless.

    Set the number of threads first, and pass no `providers` to the session: ONNX Runtime would
    take those instead.
    """
    if not isinstance(session_options, onnxruntime.SessionOptions):
        kind = type(session_options).__name__
        raise TypeError(f"enable takes an onnxruntime.SessionOptions, not a {kind}")
    add_provider(session_options, {})


def add_provider(options: Any, settings: dict[str, str]) -> None:
    with _lock:
        if options not in _enabled:
            threads = str(options.intra_op_num_threads)
            options.add_provider_for_devices(_devices(), {"threads": threads, **settings})
            _enabled.add(options)


def counts() -> Counts:
    """Of all sessions so far."""
    values = (ctypes.c_int64 * len(Counts._fields))()
    if _devices.cache_info().currsize:
        ctypes.CDLL(str(LIBRARY)).cliffless_provider_counts(values)
    return Counts(*values)


@functools.cache
def _devices() -> list[Any]:
    version = onnxruntime.__version__
    if tuple(int(part) for part in version.split(".")[:3] if part.isdigit()) < _OLDEST:
        raise RuntimeError(f"cliffless needs ONNX Runtime 1.23.2 or later, not {version}")
    if not LIBRARY.exists():
        raise RuntimeError("this cliffless was built without ONNX Runtime's headers")
    onnxruntime.register_execution_provider_library(NAME, str(LIBRARY))
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]
