"""Makes glibc's malloc keep freed memory, which it would return and then fault in page by page."""

import ctypes
import os
import sys
from collections.abc import Mapping

# A block in the heap is reused without faults, but may leave a hole. Blocks under this size go to
# the heap by glibc's defaults too.
_LEAST_MAPPED_BYTES = 32 << 20
# Holes add up to about three of the largest blocks. Any above this share of the process's peak are
# therefore mapped afresh, in huge pages, to hold the peak within 1.25× of the default's.
_LARGEST_KEPT_SHARE = 1 / 16
# Resident memory may exceed the most that malloc ever handed out by this many such blocks.
_ALLOWED_HOLES = 2

_SETTINGS = {
    "trim_threshold": 1 << 40,
    "mmap_threshold": _LEAST_MAPPED_BYTES,
    "hugetlb": 1,  # Transparent huge pages, from glibc 2.35.
    # This cache holds on to the slivers that alignment cuts off a tensor's block. The freed
    # block cannot then merge with them, and is too small for the next tensor of the same size.
    "tcache_count": 0,
}
_TUNABLES = ":".join(f"glibc.malloc.{name}={value}" for name, value in _SETTINGS.items())
_RESTARTED = "_CLIFFLESS_RESTARTED"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # For mallopt, which takes an int.
_LARGEST_INT = 2**31 - 1

_tuned_libc: ctypes.CDLL | None = None
_mapped_bytes = 0  # At the last look.
_most_needed_bytes = 0


class _HeapUsage(ctypes.Structure):
    """struct mallinfo2."""

    _fields_ = (
        ("before_mapped", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("unused", ctypes.c_size_t * 2),
        ("allocated", ctypes.c_size_t),
        ("free", ctypes.c_size_t),
        ("after_free", ctypes.c_size_t),
    )


def tune(argv: list[str], environment: Mapping[str, str] = os.environ) -> str | None:
    """Returns why the allocator was left alone, if it was. `argv` is the script's.

    glibc reads most settings only when a process starts, so this executes the command line again.
    The script and its children then see the environment that the user gave.
    """
    global _tuned_libc
    if os.environ.pop(_RESTARTED, None) == str(os.getpid()):
        given = os.environ.pop("GLIBC_TUNABLES", "").removeprefix(_TUNABLES)
        if given:
            os.environ["GLIBC_TUNABLES"] = given.removeprefix(":")
        _tuned_libc = ctypes.CDLL("libc.so.6")
        return None
    if reason := reason_to_leave():
        return reason
    if sys.orig_argv[-len(argv) :] != argv:
        return "another program called cliffless"
    own = os.environ.get("GLIBC_TUNABLES")
    added = {
        "GLIBC_TUNABLES": _TUNABLES if own is None else f"{_TUNABLES}:{own}",
        _RESTARTED: str(os.getpid()),
    }
    try:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], {**environment, **added})
    except OSError as error:
        return f"Python could not be restarted ({error.strerror})"


def keep_everything() -> str | None:
    """For a benchmark, whose few shapes leave few holes. Returns why it did not, if it did not."""
    if reason := reason_to_leave():
        return reason
    libc = ctypes.CDLL("libc.so.6")
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)  # Never.
    return None


def follow_peak() -> None:
    """Lets a process that has grown keep larger blocks."""
    if _tuned_libc is None:
        return
    try:
        with open("/proc/self/status", "rb") as status:
            text = status.read()
        peak, resident = (
            int(text.split(field)[1].split()[0]) * 1024 for field in (b"VmHWM:", b"RssAnon:")
        )
    except (OSError, IndexError):
        return
    threshold = max(int(peak * _LARGEST_KEPT_SHARE), _LEAST_MAPPED_BYTES)
    _tuned_libc.mallopt(_M_MMAP_THRESHOLD, min(threshold, _LARGEST_INT))
    _trim_waste(_tuned_libc, threshold, resident)


def _trim_waste(libc: ctypes.CDLL, threshold: int, resident: int) -> None:
    """Returns the heap's free pages if mapped blocks pile up, or if holes have raised the peak."""
    global _mapped_bytes, _most_needed_bytes
    if not hasattr(libc, "mallinfo2"):  # From glibc 2.33.
        return
    libc.mallinfo2.restype = _HeapUsage
    usage = libc.mallinfo2()
    _most_needed_bytes = max(_most_needed_bytes, usage.mapped + usage.allocated)
    is_wasteful = resident > _most_needed_bytes + _ALLOWED_HOLES * threshold
    if usage.free > threshold and (usage.mapped > _mapped_bytes or is_wasteful):
        libc.malloc_trim(ctypes.c_size_t(0))
    _mapped_bytes = usage.mapped


def reason_to_leave() -> str | None:
    if "glibc.malloc." in os.environ.get("GLIBC_TUNABLES", ""):
        return "GLIBC_TUNABLES configures it"
    for name in sorted(os.environ):
        if name.startswith("MALLOC_"):
            return f"{name} configures it"
    if not is_glibc():
        return "the C library is not glibc"
    return None if _glibc_serves_malloc() else "another allocator has replaced glibc's"


def is_glibc() -> bool:
    try:
        return bool(os.confstr("CS_GNU_LIBC_VERSION"))
    except (OSError, ValueError):
        return False


class _MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_int * 10),)


def _glibc_serves_malloc() -> bool:
    """Whether its statistics notice a block, as they do not under jemalloc or a sanitizer."""
    statistics = ctypes.CDLL("libc.so.6").mallinfo
    statistics.restype = _MallocInfo
    before = bytes(statistics())
    _block = bytes(1 << 20)
    return bytes(statistics()) != before
