"""What the analysis commands do alike: take the flags of their output, and end with a status."""

import argparse
import signal
from collections.abc import Callable, Mapping
from typing import Any

from cliffless._tools.report.file import ReportFile, add_report_flag
from cliffless._tools.report.sections import Report

INTERRUPTED_STATUS = 128 + signal.SIGINT

_Action = Callable[[argparse.ArgumentParser, argparse.Namespace], int]


def set_action(parser: argparse.ArgumentParser, action: _Action, with_report: bool = True) -> None:
    """Adds --json and --report. `action` returns the exit status."""
    parser.add_argument("--json", action="store_true", help="print JSON in place of text")
    if with_report:
        add_report_flag(parser)

    def execute(options: argparse.Namespace) -> int:
        try:
            return action(parser, options)
        except KeyboardInterrupt:
            return INTERRUPTED_STATUS

    parser.set_defaults(execute=execute)


def write_report(
    parser: argparse.ArgumentParser, file: ReportFile, report: Report, data: Mapping[str, Any]
) -> None:
    """Exits through `parser.error` if it fails."""
    try:
        file.write(report, data)
    except OSError as error:
        parser.error(file.failure(error))
