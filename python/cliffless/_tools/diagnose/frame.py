"""What `diagnose` and `diff` do alike: read traces, and deliver the answer."""

import argparse
import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import rich.progress

from cliffless._tools.diagnose import present
from cliffless._tools.diagnose.traces import Progress, Recording, TraceError, open_traces
from cliffless._tools.report import Report, ReportFile, plain, report_file, terminal, write_report

_SHOWN_FROM_BYTES = 50 << 20  # Less is read before a progress bar would help.


def checked_report(
    parser: argparse.ArgumentParser, name: str | None, paths: Sequence[str]
) -> ReportFile | None:
    """A folder's files are inputs too."""
    return report_file(parser, name, _files(paths))


def read(parser: argparse.ArgumentParser, paths: Sequence[str]) -> Recording:
    if not all(paths):
        parser.error("the name of a trace is empty")
    try:
        with _progress_bar(paths) as progress:
            return open_traces(*paths, progress=progress)
    except TraceError as error:
        parser.error(str(error))


def title(command: str, paths: Sequence[str]) -> str:
    return " ".join(("cliffless", command, *(Path(path).name or path for path in paths[:2]))) + (
        " …" * (len(paths) > 2)
    )


def deliver(
    parser: argparse.ArgumentParser,
    as_json: bool,
    file: ReportFile | None,
    data: Mapping[str, Any],
    make_report: Callable[[], Report],
) -> None:
    for warning in data["warnings"]:
        terminal.console(stderr=True).print(plain(f"warning: {warning}"), soft_wrap=True)
    report = make_report() if file or not as_json else None
    if as_json:
        terminal.print_json(data)
    elif report:
        present.show(report)
    if file and report:
        write_report(parser, file, report, data)


def _files(paths: Sequence[str]) -> list[str]:
    files = list(paths)
    for path in paths:
        with contextlib.suppress(OSError, ValueError):  # Not a folder, or the reader will say so.
            files += [os.path.join(path, name) for name in os.listdir(path)]
    return [file for file in files if os.path.isfile(file)]


@contextlib.contextmanager
def _progress_bar(paths: Sequence[str]) -> Iterator[Progress | None]:
    console = terminal.console(stderr=True)
    total = sum(map(os.path.getsize, _files(paths)))
    if not console.is_interactive or total < _SHOWN_FROM_BYTES:
        yield None
        return
    with rich.progress.Progress(console=console, transient=True) as bar:
        task = bar.add_task("reading", total=total)
        yield lambda _, size: bar.advance(task, size)
