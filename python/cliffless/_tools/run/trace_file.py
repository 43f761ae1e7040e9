"""One rank's file of `--trace DIR`, which never replaces a file that was there before."""

import contextlib
import functools
import gzip
import json
import mmap
import os
import re
import shlex
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from cliffless._tools.report.text import plain
from cliffless._tools.run import ranks

_FILE_NAME = "rank{}.trace.json.gz"


class TraceFile:
    def __init__(self, directory: str, rank: ranks.Rank) -> None:
        self.directory = directory  # As it was given.
        self.rank = rank
        # Resolved now, because the script may change directory.
        self.path = Path(os.path.realpath(directory), _FILE_NAME.format(rank.number))
        self.is_written = False

    def check(self) -> None:
        """Creates nothing, since the script may expect to make the directory itself."""
        if not self.directory:
            raise ValueError("the name is empty")
        nearest = next(filter(Path.exists, self.path.parents))
        if not nearest.is_dir():
            raise ValueError(f"{nearest} is not a directory")
        if os.path.lexists(self.path):
            raise ValueError(f"it already holds {self.path.name}; name another directory")
        tempfile.TemporaryFile(dir=nearest).close()

    def write(self, export: Callable[[str], object], bounds_ns: Sequence[int]) -> None:
        """Compresses what `export` saves, with a step between each two of `bounds_ns`."""
        with tempfile.TemporaryDirectory() as scratch:
            export(exported := os.path.join(scratch, "trace.json"))
            with (
                open(exported, "rb") as source,
                mmap.mmap(source.fileno(), 0, prot=mmap.PROT_READ) as text,
            ):
                events = re.search(rb'"traceEvents"\s*:\s*\[', text)
                base = re.search(rb'"baseTimeNanoseconds"\s*:\s*(\d+)', text)
                if events is None:
                    raise ValueError("the profiler saved no events")
                marks = _step_marks([ns - (int(base[1]) if base else 0) for ns in bounds_ns])
                with self._create() as out:
                    out.write(text.read(events.end()) + "".join(marks).encode())
                    out.writelines(iter(functools.partial(text.read, 1 << 20), b""))

    @contextlib.contextmanager
    def _create(self) -> Iterator[gzip.GzipFile]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with open(self.path, "wb" if self.is_written else "xb") as file:
            try:
                with gzip.GzipFile(fileobj=file, mode="wb", compresslevel=3) as compressed:
                    yield compressed
                self.is_written = True
            except BaseException:
                self.path.unlink(missing_ok=True)
                self.is_written = False
                raise

    def argument(self) -> str:
        """For a shell: the directory, or our files in it if there are others."""
        name = os.path.join(".", self.directory) if self.directory[0] == "-" else self.directory
        pattern = _FILE_NAME.format("*")
        if all(path.match(pattern) for path in self.path.parent.glob("*")):
            return shlex.quote(name)
        return os.path.join(shlex.quote(name), pattern)

    def failure(self, error: Exception) -> str:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        return plain(f"cannot write a trace to '{self.directory}': {cause}")


def _step_marks(bounds_ns: Sequence[int]) -> Iterator[str]:
    for number in range(len(bounds_ns) - 1):
        begin, end = bounds_ns[number : number + 2]
        mark = {"ph": "X", "cat": "user_annotation", "name": f"ProfilerStep#{number}"}
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        span = {"ts": begin / 1000, "dur": (end - begin - 1) / 1000, "args": {}}
        yield f"\n  {json.dumps(mark | place | span)},"
