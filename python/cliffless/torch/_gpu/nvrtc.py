"""Compiles CUDA source with the NVRTC that PyTorch brings."""

import ctypes
import importlib.util
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


class Nvrtc:
    """Raises RuntimeError for any failure."""

    def __init__(self, major: int) -> None:
        name = f"libnvrtc.so.{major}"
        spec = importlib.util.find_spec("nvidia")
        roots = (spec and spec.submodule_search_locations) or ()
        wheels = [path for root in roots for path in Path(root).glob(f"*/lib/{name}")]
        try:
            for path in wheels[:1]:  # NVRTC would not look for this beside itself.
                for builtins in path.parent.glob(f"libnvrtc-builtins.so.{major}*"):
                    ctypes.CDLL(str(builtins))
            self._library = ctypes.CDLL(str(wheels[0]) if wheels else name)
        except OSError as error:
            raise RuntimeError(f"NVRTC cannot be loaded: {error}") from None
        self._library.nvrtcGetErrorString.restype = ctypes.c_char_p
        numbers = ctypes.c_int(), ctypes.c_int()
        self._call("nvrtcVersion", *map(ctypes.byref, numbers))
        self.version = [number.value for number in numbers]

    def compile(self, source: str, headers: Mapping[str, str], options: Sequence[str]) -> bytes:
        """To a cubin, since an older driver may refuse PTX."""
        program = ctypes.c_void_p()
        included = len(headers), _strings([*headers.values()]), _strings([*headers])
        self._call("nvrtcCreateProgram", ctypes.byref(program), source.encode(), None, *included)
        try:
            options = "--std=c++17", *options
            if self._library.nvrtcCompileProgram(program, len(options), _strings(options)):
                log = self._fetch("nvrtcGetProgramLog", program).decode(errors="replace")
                raise RuntimeError(f"NVRTC failed: {log.strip(chr(0)).strip()}")
            return self._fetch("nvrtcGetCUBIN", program)
        finally:
            self._library.nvrtcDestroyProgram(ctypes.byref(program))

    def _fetch(self, getter: str, program: ctypes.c_void_p) -> bytes:
        size = ctypes.c_size_t()
        self._call(f"{getter}Size", program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        self._call(getter, program, content)
        return content.raw

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._library, function)(*arguments):
            error = self._library.nvrtcGetErrorString(status).decode()
            raise RuntimeError(f"{function} failed: {error}")


def _strings(texts: Sequence[str]) -> Any:
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))
