"""The errors of `cliffless explain`, as factors between estimated and measured times.

GPU times are DeepBench's. CPU times are measured here, on bench/speed.csv in both layouts.
"""

import argparse
import csv
import functools
import math
import os
import statistics
import time
import timeit
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from support.scores import Score, summary_line

from cliffless._tools.explain import cpu, gpu_conv
from cliffless._tools.explain.devices import DEVICES
from cliffless._tools.explain.estimate import round_up
from cliffless._tools.explain.gpu_kernels import FITTED, Card, Constants
from cliffless._tools.layers import PASSES, ConvLayer
from cliffless._tools.layers.csv_file import read_csv

ROOT = Path(__file__).resolve().parent.parent
CARDS = {"V100": "v100", "TitanXp": "titan-xp"}
DTYPES = {"f32": "float32", "f16": "float16"}
COLUMNS = dict(zip(PASSES, ("forward_ms", "backward_data_ms", "backward_weights_ms"), strict=True))
MEDIAN_TARGETS = {"forward": 1.25, "grad_input": 1.4, "grad_weight": 1.4}
FORWARD_TAIL_TARGET = 1.6
CPU_TARGET = 1.25

MEASURED_SECONDS = 0.02  # For each pass of each layer, unless one call takes longer.
LINE_BYTES = 64

FIT_STEPS = (1.3, 1.1)
FIT_SWEEPS = 4
# A fit starts from round guesses, so that it owes nothing to the card that is held out.
FIT_START = Constants(5e-6, 0.8, 4, 0.5, 0.5, 2, 1.5, 0.5)


class Timing(NamedTuple):
    layer: ConvLayer
    device: str
    dtype: str
    pass_name: str
    seconds: float


def read_deepbench(shapes: Path) -> list[Timing]:
    layers = {layer.name: layer for layer in read_csv((shapes / "deepbench.csv").read_bytes())}
    timings = []
    with open(shapes / "deepbench_cudnn_ms.csv", newline="") as file:
        for row in csv.DictReader(file):
            # The half-precision times leave no room for transposes.
            layer = replace(layers[row["name"]], channels_last=row["dtype"] == "f16")
            timings += [
                Timing(layer, CARDS[row["device"]], DTYPES[row["dtype"]], name, float(ms) / 1e3)
                for name, column in COLUMNS.items()
                if (ms := row[column])
            ]
    return timings


def factor(estimated: float, measured: float) -> float:
    return max(estimated / measured, measured / estimated)


def factors(timings: Iterable[Timing], constants: Constants) -> list[float]:
    return [
        factor(
            gpu_conv.choose(layer, name, Card(DEVICES[device], dtype, constants)).cost.seconds,
            seconds,
        )
        for layer, device, dtype, name, seconds in timings
    ]


def tail(errors: Sequence[float]) -> float:
    return statistics.quantiles(errors, n=10, method="inclusive")[-1]


def fit(timings: Sequence[Timing]) -> Constants:
    """Lowers the mean logarithm of the error, one constant at a time."""

    def loss(constants: Constants) -> float:
        return sum(map(math.log, factors(timings, constants)))

    best, least = FIT_START, loss(FIT_START)
    for step in FIT_STEPS:
        for _ in range(FIT_SWEEPS):
            for name in Constants._fields:
                for scale in (step, 1 / step):
                    value = getattr(best, name) * scale
                    if name.endswith("_share"):
                        value = min(value, 1)
                    elif name.endswith("_slowdown"):
                        value = max(value, 1)
                    if (tried := loss(trial := best._replace(**{name: value}))) < least:
                        best, least = trial, tried
    return best


def gpu_scores(label: str, timings: Sequence[Timing], constants: Constants) -> list[Score]:
    scores = []
    for name, target in MEDIAN_TARGETS.items():
        errors = factors((timing for timing in timings if timing.pass_name == name), constants)
        details = f"{len(errors)} timings; 90th percentile {tail(errors):.2f}×"
        scores.append(Score(f"{label}, {name}", statistics.median(errors), target, True, details))
        if name == "forward":
            scores.append(Score(f"{label}, forward tail", tail(errors), FORWARD_TAIL_TARGET, True))
    return scores


def deepbench_scores(timings: Sequence[Timing], hold_out: bool) -> list[Score]:
    """The targets are for float32. The errors in float16 are printed alone."""
    for name in PASSES:
        half = (t for t in timings if t.dtype == "float16" and t.pass_name == name)
        errors = factors(half, FITTED)
        median = statistics.median(errors)
        print(f"v100 in float16, {name}: {median:.2f}×; 90th percentile {tail(errors):.2f}×")
    single = [timing for timing in timings if timing.dtype == "float32"]
    scores = gpu_scores("both cards", single, FITTED)
    for card in CARDS.values():
        own = [timing for timing in single if timing.device == card]
        scores += gpu_scores(card, own, FITTED)
        if hold_out:
            constants = fit([timing for timing in single if timing.device != card])
            scores += gpu_scores(f"{card} held out", own, constants)
    return scores


def measure(layer: ConvLayer, pass_name: str, pool: np.ndarray) -> float:
    """The quickest of a few warm calls, on tensors that are cut from `pool`."""
    addresses, address = [], round_up(pool.ctypes.data, LINE_BYTES)
    for shape in (layer.input_shape, layer.weight_shape, layer.output_shape):
        addresses.append(address)
        address += round_up(math.prod(shape) * pool.itemsize, LINE_BYTES)
    pool[: (address - pool.ctypes.data) // pool.itemsize] = 0.01  # Results stay finite.
    input, weight, output = addresses
    operands = {
        "forward": (input, weight, 0, output),
        "grad_input": (output, weight, input),
        "grad_weight": (input, output, weight),
    }[pass_name]
    run = functools.partial(getattr(cpu.plan_conv(layer, pass_name), pass_name), *operands)
    # One thread's processor time leaves out the turns that other programs take.
    is_alone = os.environ.get("CLIFFLESS_NUM_THREADS") == "1"
    timer = timeit.Timer(run, timer=time.thread_time if is_alone else time.perf_counter)
    warm_up = timer.timeit(1)
    return min(timer.repeat(max(int(MEASURED_SECONDS / warm_up), 1), 1))


def cpu_scores() -> list[Score]:
    speed = read_csv((ROOT / "bench/speed.csv").read_bytes())
    pool = np.empty(max(layer.elements for layer in speed) + 4 * LINE_BYTES, np.float32)
    errors: dict[str, list[float]] = {name: [] for name in PASSES}
    for layer in (replace(each, channels_last=last) for each in speed for last in (False, True)):
        for name, cost in cpu.estimate_conv(layer).passes.items():
            errors[name].append(factor(cost.seconds, measure(layer, name, pool)))
    return [
        Score(
            f"cpu, {name}",
            statistics.median(found),
            CPU_TARGET,
            True,
            f"{len(found)} timings; 90th percentile {tail(found):.2f}×",
        )
        for name, found in errors.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--shapes",
        type=Path,
        default=ROOT.parent / "shared/shapes",
        help="the directory of deepbench.csv and deepbench_cudnn_ms.csv",
    )
    parser.add_argument("--only", choices=("gpu", "cpu"))
    parser.add_argument("--fit", action="store_true", help="print constants fitted to all timings")
    parser.add_argument(
        "--hold-out",
        action="store_true",
        help="also score each card with constants fitted to the other alone (takes minutes)",
    )
    options = parser.parse_args()
    has_timings = (options.shapes / "deepbench_cudnn_ms.csv").exists()
    if not has_timings and (options.fit or options.hold_out or options.only == "gpu"):
        parser.error(f"{options.shapes} has no deepbench_cudnn_ms.csv")
    if options.fit:
        print(fit([t for t in read_deepbench(options.shapes) if t.dtype == "float32"]))
        return

    scores = []
    if not has_timings:
        print(f"GPUs are left out: {options.shapes} has no deepbench_cudnn_ms.csv")
    elif options.only != "cpu":
        scores += deepbench_scores(read_deepbench(options.shapes), options.hold_out)
    if options.only != "gpu":
        scores += cpu_scores()
    print(*scores, summary_line("estimates", scores), sep="\n")


if __name__ == "__main__":
    main()
