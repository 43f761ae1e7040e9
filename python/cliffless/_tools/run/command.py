"""The flags of `cliffless run` and the order of its steps."""

import argparse
import contextlib
import functools
import os
import signal
import sys
import time
from collections.abc import Callable

from cliffless import _native
from cliffless._tools import allocator
from cliffless._tools.report import ReportFile, add_report_flag, report_file
from cliffless._tools.report.inputs import MIB, open_input, read_at_most
from cliffless._tools.run import (
    inheritance,
    program,
    ranks,
    report,
    roof,
    script,
    termination,
    text,
    trace,
)
from cliffless._tools.run.job import Job
from cliffless._tools.run.process import Process
from cliffless._tools.run.session import Settings
from cliffless._tools.run.summary import Run

_MISMATCH_STATUS = 1
_LOST_REPORT_STATUS = 2
_LARGEST_SCRIPT = 64 * MIB
# Seconds to wait for the processes that outlive the first, as other ranks do by a moment.
_PATIENCE, _HURRIED_PATIENCE = 10, 2


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [-h] [--algorithm direct] [--gpu] [--compare] [--check] [--report FILE] "
        "[--trace DIR] [--leave-allocator] [--verbose] "
        "(script.py | -m module | command) [argument ...]"
    )
    parser.description = (
        "Runs a script, a module or any command, with PyTorch, JAX, Keras and ONNX Runtime on "
        "cliffless in every Python process, then prints where the time went to standard error."
    )
    parser.add_argument(
        "--algorithm",
        choices=("auto", "direct"),
        default="auto",
        help="direct keeps convolutions from Winograd's method (default: %(default)s)",
    )
    parser.add_argument(
        "--gpu",
        action="store_true",
        help="also replace slow calls on an NVIDIA GPU, where a check proves ours right and faster",
    )
    parser.add_argument(
        "--compare", action="store_true", help="afterwards, time each layer beside the stock one"
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="compare some calls of each layer with the framework's, and fail on a mismatch",
    )
    add_report_flag(parser)
    trace.add_flag(parser)
    parser.add_argument(
        "--leave-allocator",
        action="store_true",
        help="do not make malloc keep freed memory, which otherwise saves page faults",
    )
    parser.add_argument(
        "--verbose", action="store_true", help="also list every distinct layer, with its plans"
    )
    parser.add_argument(
        "-m", dest="module", action="store_true", help="run a module, as python -m does"
    )
    # One positional for both, since argparse would drop a "--" that followed the script's name.
    parser.add_argument("argv", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(execute=functools.partial(_execute, parser))


def _execute(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int | str | None:
    argv = options.argv[1:] if options.argv[:1] == ["--"] else options.argv
    if not argv:
        parser.error("name the script, module or command to run")
    is_command = not options.module and program.is_command(argv[0])
    left = "--leave-allocator was given" if options.leave_allocator else None
    if not left and not is_command:
        # This may restart the process, so it comes before the script is read, perhaps from a pipe.
        left = allocator.tune(argv)
    if options.algorithm == "direct":  # Also for the script's own enable(), and for its children.
        os.environ["CLIFFLESS_ALGORITHM"] = "direct"
    try:
        _native.instruction_set()
        start = None if is_command else _python_program(argv, options.module)
    except ValueError as error:
        parser.error(str(error))
    tracer = trace.tracer(parser, options.trace)
    leader = _Leader(parser, options, argv)
    if start is None:
        try:
            return leader.run_command(argv, left)
        except OSError as error:
            parser.error(f"cannot run {argv[0]}: {error.strerror}")
    process = Process(leader.settings, leader.job, left, tracer, leader.conclude)
    outcome = start()
    status = process.finish(hurries=outcome.interrupted)
    return outcome.finish() or status


def _python_program(argv: list[str], is_module: bool) -> Callable[[], script.Outcome]:
    if is_module:
        if not script.has_module(argv[0]):
            raise ValueError(f"there is no module named {argv[0]!r}")
        return functools.partial(script.run_module, argv)
    if not os.path.lexists(argv[0]) and os.sep not in argv[0] and not argv[0].endswith(".py"):
        raise ValueError(f"cannot read {argv[0]}: No such file or command")
    with open_input(argv[0]) as file:
        return functools.partial(script.run, read_at_most(file, _LARGEST_SCRIPT, "a script"), argv)


class _Leader:
    """Speaks for the whole job."""

    def __init__(
        self, parser: argparse.ArgumentParser, options: argparse.Namespace, argv: list[str]
    ) -> None:
        self._name = "-m " * options.module + os.path.basename(argv[0])
        self._is_verbose = options.verbose
        self._rank = ranks.current()
        speaks = self._rank.number == 0
        # Any of the script's arguments may name a file that it reads, as in --config=run.json.
        inputs = [*argv, *(argument.partition("=")[2] for argument in argv)]
        self._report = report_file(parser, options.report, inputs) if speaks else None
        self.settings = Settings(
            options.algorithm,
            options.gpu,
            options.compare and speaks,
            options.check,
            options.trace and os.path.realpath(options.trace),
            options.leave_allocator,
        )
        self.job: Job | None = None
        self._obstacles = []
        try:
            self.job = Job.create(self.settings)
        except OSError as error:
            self._obstacles.append(f"Other processes ran on stock: {error.strerror}.")

    def run_command(self, argv: list[str], allocator_left: str | None) -> int:
        began, environment = time.monotonic(), dict(os.environ)
        if self.job is not None:
            environment = inheritance.extended(environment, str(self.job.folder))
        try:
            status = program.run(argv, environment)
        except OSError:
            if self.job is not None:
                self.job.remove()
            raise
        seconds, check = time.monotonic() - began, self.settings.check
        run = Run(seconds, _native.instruction_set(), check, self._rank, allocator_left)
        run.is_command = True
        called_for = self.conclude(run, hurries=status < 0)
        if -status in (signal.SIGINT, signal.SIGTERM):
            termination.end_by(-status)
        return 128 - status if status < 0 else status or called_for

    def conclude(self, run: Run, hurries: bool) -> int:
        run.rank = self._rank
        run.obstacles += self._obstacles
        if self.job is not None:
            self.job.collect(run, _HURRIED_PATIENCE if hurries else _PATIENCE)
        if self.settings.trace and not run.traced and self._rank.number == 0:
            run.traced = "\ncliffless: no trace was written: no process called a PyTorch module.\n"
        if (self._is_verbose or self._report) and self._rank.number == 0 and not hurries:
            run.roof = roof.measure(run)
        _write_to_standard_error(text.render(run, self._is_verbose))
        status = _write_report(self._report, self._name, run) if self._report else 0
        return _MISMATCH_STATUS if run.mismatches() else status


def _write_report(file: ReportFile, script_name: str, run: Run) -> int:
    try:
        report.write(file, script_name, run)
    except OSError as error:
        _write_to_standard_error(f"\ncliffless: {file.failure(error)}\n")
        return _LOST_REPORT_STATUS
    return 0


def _write_to_standard_error(text: str) -> None:
    """To the real one, whatever the script has made of sys.stderr, and after its own output."""
    for stream in (sys.stdout, sys.stderr):
        # It may be unset, broken, in use beneath a signal's handler, or closed.
        with contextlib.suppress(AttributeError, OSError, RuntimeError, ValueError):
            stream.flush()
    with (
        contextlib.suppress(OSError),
        open(2, "w", errors="replace", closefd=False) as standard_error,
    ):
        standard_error.write(text)
