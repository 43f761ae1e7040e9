"""The flags of `cliffless bench` and the order of its steps."""

import argparse
import math
import os
import re
from dataclasses import replace

from cliffless import _native
from cliffless._tools import allocator, layers
from cliffless._tools.bench import findings, present
from cliffless._tools.bench.results import BYTES, Case, Measurement, Results
from cliffless._tools.layers import Layer
from cliffless._tools.layers.sweep import Sweep
from cliffless._tools.report import (
    INTERRUPTED_STATUS,
    report_file,
    set_action,
    terminal,
    write_report,
)

_DEFAULT_SECONDS = 0.2


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [LAYERS] [option ...]"
    parser.description = (
        "Measures each pass of convolutions and recurrent layers on PyTorch and on cliffless, "
        "beside the roofline of this machine."
    )
    layers.add_arguments(parser)
    parser.add_argument(
        "--device", default="cpu", help="cpu (the default), or cuda or cuda:N for PyTorch on a GPU"
    )
    parser.add_argument(
        "--dtype",
        choices=BYTES,
        default="float32",
        metavar="T",
        help=f"one of {', '.join(BYTES)} (default: %(default)s)",
    )
    parser.add_argument(
        "--rewrites",
        action="store_true",
        help="also try equivalent forms in plain PyTorch, and print the code of any that wins",
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=_DEFAULT_SECONDS,
        metavar="S",
        help="the time to spend on each figure (default: %(default)s)",
    )
    set_action(parser, _execute)


def _execute(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    file = report_file(parser, options.report, [options.layers_file])
    try:
        results, cases = _plan(options)
        _measure(options, cases, results)
    except ValueError as error:
        parser.error(str(error))
    if not results.cases and not results.interrupted:
        parser.error("cannot measure {}: {}".format(*results.skipped[-1]))

    verdict, found = findings.verdict(results), findings.findings(results)
    data = {"verdict": verdict, "findings": found, **results.to_json()}
    if options.json:
        terminal.print_json(data)
    else:
        present.show(verdict, found, results)
    if file:
        subject = os.path.basename(options.layers_file or "") or cases[0].own.layer
        title = f"cliffless bench {subject}" + f" --sweep {options.sweep}" * bool(options.sweep)
        write_report(parser, file, present.page(title, verdict, found, results), data)
    return INTERRUPTED_STATUS if results.interrupted else 0


def _plan(options: argparse.Namespace) -> tuple[Results, list[Case]]:
    """Finds all the bad input that it can without PyTorch, which is slow to import."""
    _native.instruction_set()  # Reports a bad CLIFFLESS_* variable.
    device = options.device.lower()
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise ValueError(
            f"--device is {options.device!r}, but must be cpu, cuda or cuda:N; "
            "`cliffless explain` estimates other devices"
        )
    if not 0 < options.seconds < math.inf:
        raise ValueError(f"--seconds is {options.seconds:g}, but must be a positive number")
    sweep = None if options.sweep is None else Sweep.parse(options.sweep)
    network = layers.load(options)
    if not network.layers:
        raise ValueError(f"{options.layers_file} has no convolution or recurrent layer")

    results = Results(device, sweep.field if sweep else None, dtype=options.dtype)
    results.other_operators = dict(network.other_operators.most_common())
    results.notes += network.notes
    if any(layer.is_quantised for layer in network.layers):
        results.notes.append(f"Quantised layers are measured in {options.dtype}.")
    distinct: dict[Layer, list[str]] = {}
    for layer in network.layers:
        distinct.setdefault(replace(layer, name="", subnormal_share=0), []).append(layer.name)
    cases = []
    for layer, names in distinct.items():
        try:
            cases.append(_case(layer, names, sweep, options))
        except ValueError as error:
            results.skipped.append((names[0], str(error)))
    if not cases:
        raise ValueError("cannot sweep {}: {}".format(*results.skipped[0]))
    return results, cases


def _case(layer: Layer, names: list[str], sweep: Sweep | None, options: argparse.Namespace) -> Case:
    settings = {"dtype": options.dtype, "inference": options.inference}
    if sweep is None:
        own = Measurement(layer, **settings)
        return Case(names, [own], own)
    points = {
        value: Measurement(each, value, **settings)
        for value, each in sweep.neighbours(layer).items()
    }
    return Case(names, [*points.values()], points[sweep.own_value(layer)])


def _measure(options: argparse.Namespace, cases: list[Case], results: Results) -> None:
    try:
        from cliffless._tools.bench import devices, measure
    except ImportError as error:
        if error.name != "torch":
            raise ValueError(str(error)) from None
        raise ValueError("measuring needs PyTorch: pip install torch") from None

    device = devices.find(results.device)
    results.setup = devices.describe(device, results.dtype)
    if device.type == "cpu" and (left := allocator.keep_everything()):
        results.notes.append(f"Times may include page faults: malloc was left alone, as {left}.")
    try:
        measure.measure(cases, measure.Settings(device, options.seconds, options.rewrites), results)
    except KeyboardInterrupt:
        results.interrupted = True
    if options.rewrites and not any(case.own.rewrites for case in results.cases):
        results.notes.append("None of the rewrites applies here.")
