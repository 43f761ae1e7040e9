"""The flags of `cliffless diff`."""

import argparse
import re

from cliffless._tools.diagnose import frame, present
from cliffless._tools.diagnose.diff.difference import Difference
from cliffless._tools.report import set_action, terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Says why one run was slower than another, comparing a step of each, without warm-up."
    )
    parser.add_argument("before", metavar="BEFORE", help="a trace, or a folder of ranks")
    parser.add_argument("after", metavar="AFTER", help="the same, of the run in question")
    parser.add_argument(
        "--fail-over",
        type=_percentage,
        metavar="N%",
        help="exit with status 1 if the median step is more than N%% slower",
    )
    set_action(parser, _execute)


def _percentage(text: str) -> float:
    """The sign is required, because 0.5 could be half a percent or half."""
    if not re.fullmatch(r"\s*(\d{1,9}(\.\d*)?|\.\d+)\s*%\s*", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a percentage such as 10%")
    return float(text.strip().removesuffix("%"))


def _execute(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    paths = [options.before, options.after]
    file = frame.checked_report(parser, options.report, paths)
    before, after = (frame.read(parser, [path]) for path in paths)
    difference = Difference(before.traces, after.traces)
    warnings = list(dict.fromkeys(before.warnings + after.warnings))
    title = frame.title("diff", paths)
    frame.deliver(
        parser,
        options.json,
        file,
        difference.to_json() | {"warnings": warnings},
        lambda: present.difference_report(difference, title, with_plots=file is not None),
    )
    limit = options.fail_over
    if limit is None or round(100 * difference.change, 9) <= limit:
        return 0
    message = (
        f"cliffless diff: a step is {difference.change:.1%} slower, over the limit of {limit:g}%"
    )
    terminal.console(stderr=True).print(message, soft_wrap=True)
    return 1
