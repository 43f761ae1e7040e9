"""The folder through which the processes of a job hand in what they recorded."""

import contextlib
import dataclasses
import fcntl
import hashlib
import json
import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from cliffless._tools.run.session import Settings
from cliffless._tools.run.summary import Row, Run

_POLL_SECONDS = 0.02
_FINISHING = b"."  # Begins a member's file once it only has its replays left to do.


class Job:
    """Each member has a file, which it keeps locked while it works."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        self._own: tuple[int, Path] | None = None  # With the process that it belongs to.

    @classmethod
    def create(cls, settings: Settings) -> "Job":
        job = cls(tempfile.mkdtemp(prefix="cliffless-"))
        (job.folder / "settings").write_text(json.dumps(dataclasses.asdict(settings)))
        return job

    def settings(self) -> Settings:
        """Raises OSError if the job is over."""
        with open(self.folder / "settings") as file:
            if os.fstat(file.fileno()).st_uid != os.getuid():  # Another user's, of the same name.
                raise PermissionError(self.folder)
            return Settings(**json.load(file))

    def announce(self) -> None:
        """Asks the leader to wait for this process."""
        if self._own is None or self._own[0] != os.getpid():
            self._own = os.getpid(), self.folder / f"{time.monotonic_ns():020}-{os.getpid()}.run"
            with contextlib.suppress(OSError):
                # Never written to: the program may close it, and open a file of its own there.
                fcntl.lockf(os.open(self._own[1], os.O_WRONLY | os.O_CREAT), fcntl.LOCK_EX)

    @contextlib.contextmanager
    def handing_in(self, run: Run) -> Iterator[None]:
        """The block may complete `run`. Raises OSError if the job is over."""
        self.announce()
        assert self._own is not None
        with open(self._own[1], "wb", buffering=0) as file:  # Closing it ends the lock.
            file.write(_FINISHING)
            yield
            file.write(pickle.dumps(run))

    @contextlib.contextmanager
    def replaying(self) -> Iterator[None]:
        """One process at a time, so that they do not slow each other."""
        with open(self.folder / "replaying", "wb") as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            yield

    def is_first_with(self, row: Row) -> bool:
        try:
            (self.folder / hashlib.sha256(repr(row.key).encode()).hexdigest()).touch(exist_ok=False)
        except OSError:
            return False
        return True

    def collect(self, run: Run, patience: float) -> None:
        """Adds the members to `run`, and ends the job. `patience` is for those that still work."""
        deadline, uncounted = time.monotonic() + patience, 0
        for path in sorted(self.folder.glob("*.run")):
            while _is_locked(path) and (path.stat().st_size or time.monotonic() < deadline):
                time.sleep(_POLL_SECONDS)
            try:
                run.absorb(pickle.loads(path.read_bytes()[len(_FINISHING) :]))
            except (EOFError, pickle.UnpicklingError):
                uncounted += 1
        if uncounted:
            run.obstacles.append(
                f"Not counted: {uncounted} of the job's processes, killed or still running."
            )
        for python in {os.fsdecode(path.read_bytes()) for path in self.folder.glob("*.missed")}:
            run.obstacles.append(f"{python} lacks cliffless, so its processes ran on stock.")
        self.remove()

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _is_locked(path: Path) -> bool:
    with open(path, "rb") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return True
    return False
