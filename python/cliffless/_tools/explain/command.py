"""The flags of `cliffless explain` and the order of its steps."""

import argparse
import os
import shlex
from dataclasses import replace

from cliffless import _native
from cliffless._tools import layers
from cliffless._tools.explain import present
from cliffless._tools.explain.analysis import analyse
from cliffless._tools.explain.device_file import choose_device
from cliffless._tools.explain.devices import DEVICES, Gpu, Tpu
from cliffless._tools.explain.dtypes import choose_dtype
from cliffless._tools.explain.target import Target
from cliffless._tools.layers.sweep import Sweep
from cliffless._tools.report import report_file, set_action, terminal, write_report


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [LAYERS] [--device NAME] [option ...]"
    parser.description = (
        "Estimates each pass of convolutions and recurrent layers on a device that you need not "
        "own, and says what to change."
    )
    layers.add_arguments(parser)
    parser.add_argument(
        "--device",
        default="cpu",
        metavar="NAME",
        help=f"one of {', '.join(DEVICES)}, or your own FILE.toml (default: %(default)s)",
    )
    parser.add_argument(
        "--dtype",
        metavar="T",
        help="float32, float16 or bfloat16 (default: float32, or bfloat16 on a TPU)",
    )
    set_action(parser, _execute)


def _execute(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    file = report_file(parser, options.report, [options.layers_file])
    try:
        _native.instruction_set()  # Reports a bad CLIFFLESS_* variable.
        device = choose_device(options.device)
        target = Target(device, choose_dtype(options.dtype, device), options.inference)
        sweep = None if options.sweep is None else Sweep.parse(options.sweep)
        analysis = analyse(layers.load(options), target, sweep)
    except ValueError as error:
        parser.error(str(error))

    analysis = replace(analysis, bench_command=_bench_command(options, target))
    data = present.to_json(analysis)
    if options.json:
        terminal.print_json(data)
    else:
        present.show(analysis)
    if file:
        subject = os.path.basename(options.layers_file or "") or analysis.rows[0].layer
        page = present.page(f"cliffless explain {subject} on {target}", analysis)
        write_report(parser, file, page, data)
    return 0


def _bench_command(options: argparse.Namespace, target: Target) -> str:
    if isinstance(target.device, Tpu):
        return ""
    words = ["cliffless", "bench", *layers.repeat(options)]
    words += ["--device", "cuda"] * isinstance(target.device, Gpu)
    words += ["--dtype", target.dtype] * (target.dtype != "float32")
    return shlex.join(words)
