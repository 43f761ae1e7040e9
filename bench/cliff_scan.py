"""Varies one thing at a time around a few base layers, beside stock PyTorch.

A layer's work is the longer of its useful FLOPs at peak and its compulsory bytes at copy speed.
A step between neighbours, in either direction, costs the change in time over the change in work.
Where their plans differ in Winograd's saving, up to that much of the change counts as work.
The plot shows time over work without that saving, which is the same for both sides.
"""

import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from matplotlib.figure import Figure
from support.options import make_parser
from support.race import best_seconds, on_cliffless
from support.scores import verdict

from cliffless import _native
from cliffless._tools import allocator

PASSES = ("forward", "grad_input", "grad_weight")
LAYOUTS = {"first": torch.contiguous_format, "last": torch.channels_last}
ALLOWED_STEP = 1.5
SHORTEST_JUDGED_SECONDS = 100e-6
TURN_SECONDS = 1e-3  # Short, because there are thousands of points.
CONFIRMING_ROUNDS = 8  # Noise alone can make a step, so a suspect one is timed again.


@dataclass(frozen=True)
class Layer:
    batch: int
    in_channels: int
    out_channels: int
    groups: int
    height: int
    width: int
    kernel: int
    dilation: int = 1
    padding: int | None = None  # None keeps the size, give or take a pixel.

    @property
    def pad(self) -> int:
        return (self.kernel - 1) * self.dilation // 2 if self.padding is None else self.padding

    def output_size(self, size: int) -> int:
        return size + 2 * self.pad - (self.kernel - 1) * self.dilation

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of the input, the weight and the output."""
        return [
            (self.batch, self.in_channels, self.height, self.width),
            (self.out_channels, self.in_channels // self.groups, self.kernel, self.kernel),
            (self.batch, self.out_channels, *map(self.output_size, (self.height, self.width))),
        ]

    @property
    def bytes(self) -> int:
        return 4 * sum(map(math.prod, self.shapes))

    @property
    def flops(self) -> int:
        """Leaving out taps that fall on padding."""
        products = math.prod(
            sum(
                0 <= position + tap * self.dilation - self.pad < size
                for position in range(self.output_size(size))
                for tap in range(self.kernel)
            )
            for size in (self.height, self.width)
        )
        return 2 * self.batch * self.out_channels * self.in_channels // self.groups * products


def sweeps() -> dict[str, dict[int, Layer]]:
    """By "base field", the layer at each value of that field."""
    dense = Layer(2, 48, 48, groups=1, height=28, width=28, kernel=3)
    depthwise = Layer(4, 64, 64, groups=64, height=40, width=40, kernel=3)
    pointwise = Layer(2, 96, 96, groups=1, height=32, width=32, kernel=1)

    def vary(base: Layer, fields: str, values: Iterable[int]) -> dict[int, Layer]:
        return {value: replace(base, **dict.fromkeys(fields.split(), value)) for value in values}

    def group_counts(base: Layer) -> dict[int, Layer]:
        wide = replace(base, in_channels=192, out_channels=192)
        return vary(wide, "groups", (count for count in range(1, 193) if 192 % count == 0))

    sizes, batches = range(1, 131), range(1, 18)
    return {
        "dense channels": vary(dense, "in_channels out_channels", sizes),
        "dense in_channels": vary(dense, "in_channels", range(1, 35)),
        "dense out_channels": vary(dense, "out_channels", range(1, 35)),
        "dense width": vary(dense, "width", sizes),
        "dense groups": group_counts(dense),
        "dense kernel": vary(
            replace(dense, batch=1, in_channels=32, out_channels=32), "kernel", range(1, 32)
        ),
        "dense dilation": vary(dense, "dilation", range(1, 17)),
        "dense padding": vary(dense, "padding", range(9)),
        "dense batch": vary(dense, "batch", batches),
        "depthwise channels": vary(depthwise, "in_channels out_channels groups", sizes),
        "depthwise width": vary(depthwise, "width", sizes),
        "depthwise kernel": vary(replace(depthwise, batch=1), "kernel", range(1, 32)),
        "depthwise dilation": vary(depthwise, "dilation", range(1, 17)),
        "depthwise padding": vary(depthwise, "padding", range(9)),
        "depthwise batch": vary(depthwise, "batch", batches),
        "pointwise channels": vary(pointwise, "in_channels out_channels", sizes),
        "pointwise groups": group_counts(pointwise),
        "pointwise batch": vary(pointwise, "batch", batches),
    }


class Call:
    """One pass of a layer in one layout, through PyTorch's operators."""

    def __init__(self, layer: Layer, conv_pass: str, layout: str) -> None:
        self.layer, self.conv_pass = layer, conv_pass
        self.tensors = [
            torch.empty(shape, memory_format=LAYOUTS[layout]).uniform_(-1, 1)
            for shape in layer.shapes
        ]
        pad, dilation = [layer.pad] * 2, [layer.dilation] * 2
        self.geometry = ([1, 1], pad, dilation, False, [0, 0], layer.groups)
        self.wanted = [conv_pass == "grad_input", conv_pass == "grad_weight", False]

    def __call__(self) -> None:
        x, weight, grad = self.tensors
        if self.conv_pass == "forward":
            torch.convolution(x, weight, None, *self.geometry)
        else:
            backward = torch.ops.aten.convolution_backward.default
            backward(grad, x, weight, None, *self.geometry, self.wanted)

    def describe_plan(self) -> str:
        layer = self.layer
        axes = [
            _native.ConvAxis(size, layer.kernel, 1, layer.dilation, layer.pad, layer.pad, 0)
            for size in (layer.height, layer.width)
        ]
        problem = _native.ConvProblem(
            layer.batch, layer.in_channels, layer.out_channels, layer.groups, axes, False
        )
        strides = _native.ConvStrides(*(tensor.stride() for tensor in self.tensors))
        return _native.ConvPlan(problem, _native.ConvPass[self.conv_pass], strides).describe()


def winograd_saving(plan: str) -> float:
    """How many times fewer products the plan takes than a direct one."""
    if "winograd" not in plan.lower():
        return 1
    found = re.search(r"F\((\d+)(?:×\d+)?, ?(\d+)", plan)
    if found is None:
        raise RuntimeError(f"cannot find the tile size in {plan!r}")
    outputs, taps = map(int, found.groups())
    return (outputs * taps / (outputs + taps - 1)) ** 2


@dataclass(frozen=True)
class Limits:
    flops_per_second: float
    bytes_per_second: float

    @staticmethod
    def measure() -> "Limits":
        """The peak is the rate of stock PyTorch on its best dense layer."""
        dense = Layer(2, 64, 64, groups=1, height=56, width=56, kernel=3)
        source, target = torch.ones(1 << 19), torch.ones(1 << 19)
        return Limits(
            dense.flops / best_seconds(Call(dense, "forward", "last"), 0.5),
            2 * source.nbytes / best_seconds(lambda: target.copy_(source), 0.2),
        )

    def work(self, layer: Layer, saving: float = 1) -> float:
        return max(
            layer.flops / saving / self.flops_per_second, layer.bytes / self.bytes_per_second
        )


@dataclass
class Point:
    value: int
    plan: str
    work: float
    reduced_work: float  # Less Winograd's saving.
    ours: float = math.inf
    stock: float = math.inf


@dataclass
class Step:
    cost: float
    curve: str
    start: Point
    end: Point

    def __str__(self) -> str:
        return (
            f"{self.cost:5.2f}×  {self.curve} {self.start.value} → {self.end.value}: "
            f"{self.start.ours * 1e6:.0f} → {self.end.ours * 1e6:.0f} µs"
        )


def steps_of(curve: str, points: list[Point]) -> list[Step]:
    steps = []
    for pair in itertools.pairwise(points):
        if min(point.ours for point in pair) < SHORTEST_JUDGED_SECONDS:
            continue
        for start, end in (pair, pair[::-1]):
            change = max(end.work / start.work, end.reduced_work / start.reduced_work)
            steps.append(Step(end.ours / start.ours / change, curve, start, end))
    return steps


def scan(calls: dict[int, Call], limits: Limits, rounds: int) -> list[Point]:
    points = []
    for value, call in calls.items():
        plan = call.describe_plan()
        reduced_work = limits.work(call.layer, winograd_saving(plan))
        points.append(Point(value, plan, limits.work(call.layer), reduced_work))

    def time_ours(chosen: list[Point]) -> None:
        with on_cliffless():
            for point in chosen:
                point.ours = min(point.ours, best_seconds(calls[point.value], TURN_SECONDS))

    for _ in range(rounds):
        time_ours(points)
        for point in points:
            point.stock = min(point.stock, best_seconds(calls[point.value], TURN_SECONDS))
    for _ in range(CONFIRMING_ROUNDS):
        suspects = [step for step in steps_of("", points) if step.cost > 0.8 * ALLOWED_STEP]
        if suspects:
            time_ours([point for step in suspects for point in (step.start, step.end)])
    return points


Curves = dict[tuple[str, str], list[Point]]  # By pass and layout.


def plot(results: dict[str, Curves], path: Path) -> None:
    figure = Figure(figsize=(13, 2.1 * len(results) + 0.6), layout="constrained")
    rows = figure.subplots(len(results), len(PASSES), sharey="row", squeeze=False)
    lines = {}
    for row, (sweep, curves) in zip(rows, results.items(), strict=True):
        row[0].set_yscale("log")
        row[0].set_ylabel("time / work")
        for (conv_pass, layout), points in curves.items():
            axes = row[PASSES.index(conv_pass)]
            axes.set_title(f"{sweep}, {conv_pass}", fontsize=10)
            axes.grid(visible=True, alpha=0.3)
            if sweep.endswith("groups"):
                axes.set_xscale("log", base=2)
            values, style = [point.value for point in points], "-" if layout == "first" else "--"
            for side, colour, ratios in (
                ("PyTorch", "tab:orange", [point.stock / point.work for point in points]),
                ("cliffless", "tab:blue", [point.ours / point.work for point in points]),
            ):
                [lines[f"{side}, channels-{layout}"]] = axes.plot(
                    values, ratios, style, color=colour, linewidth=1.1
                )
    figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=4)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = make_parser(__doc__, only="labels such as 'dense width forward last'", rounds=2)
    parser.add_argument("--verbose", action="store_true", help="print every point with its plan")
    parser.add_argument("--plot", type=Path, default=Path("build/cliffs.png"))
    options = parser.parse_args()

    allocator.keep_everything()  # Page faults on fresh results cost more than most kernels do.
    limits = Limits.measure()
    print(
        f"{_native.instruction_set()}, threads {torch.get_num_threads()}, "
        f"peak {limits.flops_per_second / 1e9:.0f} GFLOP/s, "
        f"copy {limits.bytes_per_second / 1e9:.0f} GB/s"
    )
    results: dict[str, Curves] = {}
    steps: list[Step] = []
    for (sweep, layers), conv_pass, layout in itertools.product(sweeps().items(), PASSES, LAYOUTS):
        curve = f"{sweep} {conv_pass} {layout}"
        if not re.search(options.only, curve):
            continue
        calls = {value: Call(layer, conv_pass, layout) for value, layer in layers.items()}
        points = scan(calls, limits, options.rounds)
        results.setdefault(sweep, {})[conv_pass, layout] = points
        own_steps = steps_of(curve, points)
        steps += own_steps
        worst = max(own_steps, key=lambda step: step.cost, default=f"{'':8}{curve}: too short")
        print(worst, flush=True)
        for point in points if options.verbose else ():
            times = f"ours {point.ours * 1e6:8.0f} µs  stock {point.stock * 1e6:8.0f} µs"
            print(f"{point.value:12} {times}  work {point.work * 1e6:8.0f} µs  {point.plan}")
    if not results:
        parser.error(f"no curve matches {options.only!r}")

    plot(results, options.plot)
    steps.sort(key=lambda step: -step.cost)
    print(f"\nThe plot is {options.plot}. The worst steps:")
    for step in steps[:10]:
        print(f"{step}\n          from {step.start.plan}\n          to   {step.end.plan}")
    if steps:
        over = sum(step.cost > ALLOWED_STEP for step in steps)
        print(
            f"cliffs: worst step {steps[0].cost:.2f}×; {over} of {len(steps)} steps are over "
            f"{ALLOWED_STEP}× ({verdict(not over)})"
        )


if __name__ == "__main__":
    main()
