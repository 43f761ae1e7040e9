"""`--report FILE`: refuses a bad path before the work, and writes all of the file or none."""

import argparse
import contextlib
import json
import math
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cliffless._tools.report.finding import Finding
from cliffless._tools.report.sections import Report
from cliffless._tools.report.text import plain

_SUFFIXES = (".html", ".htm", ".json")


def add_report_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--report",
        metavar="FILE",
        help="also write a self-contained page to FILE.html, or the data to FILE.json",
    )


def report_file(
    parser: argparse.ArgumentParser,
    name: str | None,
    inputs: Iterable[str | os.PathLike[str] | None] = (),
) -> "ReportFile | None":
    """None without a name. Exits through `parser.error` if it is unusable, or one of `inputs`."""
    if name is None:
        return None
    try:
        return checked_file(name, inputs)
    except ValueError as error:
        parser.error(str(error))


def checked_file(name: str, inputs: Iterable[str | os.PathLike[str] | None] = ()) -> "ReportFile":
    """Raises ValueError if it is unusable, or one of `inputs`."""
    # Resolved now, because the work may change directory, and so that a link is written through.
    file = ReportFile(name, Path(os.path.realpath(name)))
    try:
        if not name.lower().endswith(_SUFFIXES):
            raise ValueError("the name must end in .html or .json")
        file.check(inputs)
    except (OSError, ValueError) as error:
        raise ValueError(file.failure(error)) from None
    return file


@dataclass(frozen=True)
class ReportFile:
    name: str  # As it was given.
    path: Path

    def check(self, inputs: Iterable[str | os.PathLike[str] | None]) -> None:
        if not self.path.parent.is_dir():
            raise ValueError(f"there is no directory {self.path.parent}")
        if self.path.exists():
            if not self.path.is_file():
                raise ValueError("it is a directory" if self.path.is_dir() else "it is not a file")
            if any(os.path.exists(path) and self.path.samefile(path) for path in inputs if path):
                raise ValueError("it is an input, and would be overwritten")
            if not os.access(self.path, os.W_OK):
                raise ValueError("it is read-only")
        with self._draft():
            pass

    def write(self, report: Report, data: Mapping[str, Any]) -> None:
        """The page of `report`, or `data` as JSON. For an OSError, see `failure`."""
        from cliffless._tools.report import page

        text = to_json(data) if self.name.lower().endswith(".json") else page.render(report)
        with self._draft() as draft:
            draft.write_text(text, encoding="utf-8")
            if self.path.exists():
                shutil.copymode(self.path, draft)
            draft.replace(self.path)

    def failure(self, error: Exception) -> str:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        return plain(f"cannot write the report to '{self.name}': {cause}")

    @contextlib.contextmanager
    def _draft(self) -> Iterator[Path]:
        draft = self.path.with_name(f".cliffless-{os.urandom(6).hex()}")
        draft.touch(exist_ok=False)
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)


def to_json(data: Mapping[str, Any]) -> str:
    """Takes findings as they are. JSON has no infinity or NaN, so those become null."""
    return json.dumps(_strict(data), indent=2, allow_nan=False) + "\n"


def _strict(value: Any) -> Any:
    if isinstance(value, Finding):
        value = value.to_json()
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
