"""The flags of `cliffless run` and the order of its steps."""

import argparse
import contextlib
import functools
import os
import sys
from typing import TYPE_CHECKING

from cliffless import _native
from cliffless._tools import allocator
from cliffless._tools.report import ReportFile, add_report_flag, report_file
from cliffless._tools.report.inputs import MIB, open_input, read_at_most
from cliffless._tools.run import ranks, report, script, summary, trace
from cliffless._tools.run.import_hook import after_import

if TYPE_CHECKING:
    from cliffless._tools.run.recorder import Recorder

_MISMATCH_STATUS = 1
_LOST_REPORT_STATUS = 2
_LARGEST_SCRIPT = 64 * MIB


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [-h] [--algorithm direct] [--gpu] [--compare] [--check] [--report FILE] "
        "[--trace DIR] [--leave-allocator] script.py [argument ...]"
    )
    parser.description = (
        "Runs a script as python would, with PyTorch, Keras and ONNX Runtime on cliffless, "
        "then prints each distinct layer's calls, time, share of the roofline and plan "
        "to standard error."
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
        "--compare", action="store_true", help="afterwards, time each layer beside stock PyTorch"
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="compare some calls of each layer with PyTorch's, and fail on a mismatch",
    )
    add_report_flag(parser)
    trace.add_flag(parser)
    parser.add_argument(
        "--leave-allocator",
        action="store_true",
        help="do not make malloc keep freed memory, which otherwise saves page faults",
    )
    # One positional for both, since argparse would drop a "--" that followed the script's name.
    parser.add_argument("argv", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(execute=functools.partial(_execute, parser))


def _execute(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int | str | None:
    argv = options.argv[1:] if options.argv[:1] == ["--"] else options.argv
    if not argv:
        parser.error("name the script to run")
    # This may restart the process, so it comes before the script is read, perhaps from a pipe.
    left = "--leave-allocator was given" if options.leave_allocator else allocator.tune(argv)
    if options.algorithm == "direct":  # Also for the script's own enable(), and for its children.
        os.environ["CLIFFLESS_ALGORITHM"] = "direct"
    try:
        instruction_set = _native.instruction_set()
        with open_input(argv[0]) as file:
            source = read_at_most(file, _LARGEST_SCRIPT, "a script")
    except ValueError as error:
        parser.error(str(error))
    rank = ranks.current()
    # Any of the script's arguments may name a file that it reads, as in --config=run.json.
    inputs = [*argv, *(argument.partition("=")[2] for argument in argv)]
    report_to = report_file(parser, options.report, inputs) if rank.number == 0 else None
    tracer = trace.tracer(parser, options.trace)

    recorder: Recorder | None = None

    def start_recording() -> None:
        from cliffless._tools.run.recorder import Recorder

        nonlocal recorder
        recorder = Recorder(check=options.check, compare=options.compare and rank.number == 0)
        recorder.start(options.algorithm, options.gpu)
        if tracer is not None:
            tracer.start()

    # Importing PyTorch here would ignore what the script sets first, such as OMP_NUM_THREADS.
    after_import("torch", start_recording)
    after_import("keras", _enable_keras)
    after_import("onnxruntime", _enable_onnxruntime)
    process = os.getpid()
    outcome = script.run(source, argv)
    if os.getpid() != process:  # A child that the script forked has come to the script's end.
        return outcome.finish()

    traced = tracer.finish() if tracer is not None else ""  # Before any replay or probe.
    run = summary.Run(outcome.seconds, instruction_set, options.check, rank, allocator_left=left)
    if recorder is not None:
        recorder.stop(run, outcome.interrupted)
    if options.gpu and recorder is not None:
        from cliffless._tools.run import gpu

        traced = "\n" + "".join(f"{line}\n" for line in gpu.lines()) + traced
    _write_to_standard_error(summary.render(run) + _engine_lines() + traced)
    status = _write_report(report_to, argv[0], run) if report_to else 0
    return outcome.finish() or (_MISMATCH_STATUS if run.mismatches() else status)


def _write_report(file: ReportFile, script_name: str, run: summary.Run) -> int:
    try:
        report.write(file, os.path.basename(script_name), run)
    except OSError as error:
        _write_to_standard_error(f"\ncliffless: {file.failure(error)}\n")
        return _LOST_REPORT_STATUS
    return 0


def _enable_keras() -> None:
    import cliffless.keras

    cliffless.keras.enable()


def _enable_onnxruntime() -> None:
    # The script may be in the midst of importing our own package for it.
    import onnxruntime

    construct = onnxruntime.InferenceSession.__init__

    @functools.wraps(construct)
    def construct_first(*arguments: object, **keywords: object) -> None:
        from cliffless.onnxruntime._sessions import construct_with_provider

        construct_with_provider(construct, arguments, keywords)

    onnxruntime.InferenceSession.__init__ = construct_first


def _engine_lines() -> str:
    """What ran as whole graphs, and so has no rows of layers."""
    lines = ""
    if provider := sys.modules.get("cliffless.onnxruntime._provider"):
        nodes, parts, runs = provider.counts()
        lines += f"\nONNX Runtime: {nodes} nodes in {parts} parts ran {runs} times on cliffless.\n"
    if (torch := sys.modules.get("cliffless.torch")) and (
        runs := torch.stats()["ran"].get("graph")
    ):
        lines += f"\nParts of compiled models ran {runs} times on the graph engine.\n"
    return lines


def _write_to_standard_error(text: str) -> None:
    """To the real one, whatever the script has made of sys.stderr, and after its own output."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):  # Unset, broken or closed.
            stream.flush()
    with (
        contextlib.suppress(OSError),
        open(2, "w", errors="replace", closefd=False) as standard_error,
    ):
        standard_error.write(text)
