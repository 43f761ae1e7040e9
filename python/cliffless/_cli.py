"""The `cliffless` command."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from cliffless._tools.report import plain
from cliffless._tools.report.streams import OutputLost, writing_to

# Each module has configure(parser), which also sets `execute`. Only the chosen one is imported.
_COMMANDS = {
    "run": (
        "run.command",
        "run a script or any command on our kernels, then show where its time went",
    ),
    "bench": ("bench.command", "measure layers here, beside PyTorch and the roofline"),
    "explain": ("explain.command", "estimate layers on a CPU, GPU or TPU, and say what to change"),
    "diagnose": ("diagnose.command", "say why a recorded run was slow"),
    "diff": ("diagnose.diff.command", "say why one run was slower than another"),
    "doctor": ("doctor.command", "say what on this machine will make runs slow"),
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation would break when a flag is added, and would claim a script's own flags.
        super().__init__(**settings, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        with writing_to(sys.stderr):  # One line, without the usage text.
            if sys.stderr is not None:
                print(f"{self.prog}: {plain(message)}", file=sys.stderr, flush=True)
        self.exit(2)

    def print_help(self, file: Any = None) -> None:
        with writing_to(file or sys.stdout):
            print(self.format_help(), end="", file=file, flush=True)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib import metadata  # It takes longer than all else that `run` imports.

        with writing_to(sys.stdout):
            print(f"cliffless {metadata.version('cliffless')}", flush=True)
        parser.exit()


def main(arguments: Sequence[str] | None = None) -> int | str | None:
    """Returns what sys.exit takes."""
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = _Parser(
        prog="cliffless", description="Neural network layers without performance cliffs."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if name in arguments[:1]:
            importlib.import_module(f"cliffless._tools.{module}").configure(command)
    try:
        options = parser.parse_args(arguments)
        status: int | str | None = options.execute(options)
    except OutputLost as error:
        parser.error(str(error))
    return status
