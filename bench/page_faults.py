"""Parts the gain of `cliffless run` on a training step into the kernels' and the allocator's.

Each net trains in three fresh processes:

stock      python
kernels    cliffless run --leave-allocator
both       cliffless run

The target is for peak resident memory: that of `both` over that of `stock`. A "varying" net draws
a new input shape for each step, which fragments a heap.
"""

import argparse
import itertools
import json
import os
import random
import re
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from support.options import make_parser
from support.scores import Score, summary_line
from torch import Tensor, nn

ALLOWED_PEAK = 1.25
WARM_STEPS = 3  # These grow the heap.
RUN = "-m", "cliffless", "run"
SET_UPS = {"stock": (), "kernels": (*RUN, "--leave-allocator"), "both": RUN}


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def normalised(conv: nn.Conv2d | nn.Conv3d) -> nn.Module:
    norm = nn.BatchNorm2d if isinstance(conv, nn.Conv2d) else nn.BatchNorm3d
    return nn.Sequential(conv, norm(conv.out_channels), nn.ReLU(inplace=True))


def bottlenecks(outer: int, inner: int, groups: int) -> nn.Module:
    def block() -> nn.Module:
        middle = nn.Conv2d(inner, inner, 3, padding=1, groups=groups)
        convs = nn.Conv2d(outer, inner, 1), middle, nn.Conv2d(inner, outer, 1)
        return Residual(*map(normalised, convs))

    return nn.Sequential(block(), block())


def pyramid() -> nn.Module:
    """Its first tensors dwarf the rest, so that each hole in a heap is large."""
    stages = (normalised(nn.Conv2d(*sizes, 5, padding=2)) for sizes in ((1, 16), (16, 32)))
    return nn.Sequential(*(nn.Sequential(stage, nn.MaxPool2d(2)) for stage in stages))


class Workload(NamedTuple):
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    varies: bool = False  # The last axis is then from half this size to all of it.
    steps: int = 5


WORKLOADS = {
    "grouped pointwise": Workload(lambda: nn.Conv2d(512, 128, 1, groups=2), (32, 512, 64, 64)),
    "volume stem": Workload(lambda: normalised(nn.Conv3d(1, 64, 7, padding=3)), (1, 1, 64, 64, 64)),
    "resnext": Workload(lambda: bottlenecks(256, 128, 32), (16, 256, 56, 56)),
    "resnext, varying": Workload(lambda: bottlenecks(256, 128, 32), (16, 256, 56, 56), True, 16),
    "pyramid, varying": Workload(pyramid, (500, 1, 64, 64), True, 12),
    "mobilenet, varying": Workload(lambda: bottlenecks(40, 240, 240), (16, 40, 28, 28), True, 60),
}


class Usage(NamedTuple):
    seconds: float  # For each step.
    faults: float  # For each step.
    peak_megabytes: float


def train(workload: Workload) -> Usage:
    random.seed(0)
    torch.manual_seed(0)
    net, (*leading, longest) = workload.build(), workload.shape
    x, seconds, faults = torch.rand(workload.shape), [], []
    for _ in range(WARM_STEPS + workload.steps):
        if workload.varies:
            x = torch.rand(*leading, random.randint(longest // 2, longest))
        before, start = resource.getrusage(resource.RUSAGE_SELF), time.perf_counter()
        net.zero_grad()
        output = net(x)
        output.backward(output.detach())
        del output
        seconds.append(time.perf_counter() - start)
        faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before.ru_minflt)
    return Usage(
        statistics.median(seconds[WARM_STEPS:]),
        statistics.mean(faults[WARM_STEPS:]),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    )


def train_in_child(name: str, set_up: str) -> Usage:
    command = [sys.executable, *SET_UPS[set_up], __file__, "--child", name]
    chosen = re.compile("GLIBC_TUNABLES|LD_PRELOAD|MALLOC_")
    environment = {key: value for key, value in os.environ.items() if not chosen.match(key)}
    child = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if child.returncode != 0:
        raise RuntimeError(f"{name} failed with the set-up {set_up!r}:\n{child.stderr}")
    return Usage(*json.loads(child.stdout))


def measure(name: str, rounds: int) -> dict[str, Usage]:
    """The best time of each set-up, with its most faults and its highest peak."""
    found: dict[str, list[Usage]] = {set_up: [] for set_up in SET_UPS}
    there_and_back = itertools.cycle([*SET_UPS, *reversed(SET_UPS)])
    for set_up in itertools.islice(there_and_back, rounds * len(SET_UPS)):
        found[set_up].append(train_in_child(name, set_up))
    columns = {set_up: [*zip(*usages, strict=True)] for set_up, usages in found.items()}
    return {
        set_up: Usage(min(seconds), max(faults), max(peaks))
        for set_up, (seconds, faults, peaks) in columns.items()
    }


def main() -> None:
    parser = make_parser(__doc__, only="; ".join(WORKLOADS), rounds=2)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()

    if options.child:
        print(json.dumps(train(WORKLOADS[options.child])))
        return

    names = [name for name in WORKLOADS if re.search(options.only, name)]
    if not names:
        parser.error(f"{options.only!r} leaves no row to time")
    scores, gains = [], []
    for name in names:
        usages = measure(name, options.rounds)
        stock, kernels, both = usages["stock"], usages["kernels"], usages["both"]
        print(name)
        for set_up, (seconds, faults, peak) in usages.items():
            print(
                f"  {set_up:10} {seconds * 1e3:8.1f} ms {stock.seconds / seconds:6.2f}×"
                f" {faults:9,.0f} faults a step {peak:7,.0f} MB at peak"
            )
        gains.append((stock.seconds / kernels.seconds, kernels.seconds / both.seconds))
        peak = both.peak_megabytes / stock.peak_megabytes
        scores.append(Score(f"peak memory of {name}", peak, ALLOWED_PEAK, at_most=True))
        print(scores[-1], flush=True)
    kernels_gain, allocator_gain = map(statistics.geometric_mean, zip(*gains, strict=True))
    print(
        f"{summary_line('page_faults', scores)}; the kernels gain {kernels_gain:.2f}× "
        f"and the allocator a further {allocator_gain:.2f}× (geomeans)"
    )


if __name__ == "__main__":
    main()
