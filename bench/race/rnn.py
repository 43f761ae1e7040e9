"""Races recurrent layers against stock PyTorch.

net      a text classifier's training step: PyTorch's time over ours
dropout  the same step: our time with recurrent dropout over our time without
layer    one layer, training or inferring: PyTorch's time over ours
shapes   the same for each row of a shapes file that takes PyTorch under 2 s
growth   our time and memory for each step of a long sequence, over those of a short one
"""

import csv
import functools
import multiprocessing
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from support.options import make_parser
from support.race import Entry, best_seconds, on_cliffless, race, require_agreement, start_racing
from support.scores import Score, summary_line
from support.steps import training_step
from torch import Tensor, nn

import cliffless.torch

SHAPES = Path(__file__).resolve().parents[3] / "shared" / "shapes" / "rnn.csv"
CELLS = {"lstm": (nn.LSTM, 4), "gru": (nn.GRU, 3), "vanilla": (nn.RNN, 1)}  # With their gates.
LONGEST_SECONDS = 2.0
GROWTH_STEPS = (100, 1_000, 10_000)
ALLOWED_GROWTH = 1.5  # A long sequence no longer fits in the caches.

Work = Callable[[], Tensor]
Measure = Callable[[str, int], Score | None]  # Takes a label and the number of rounds.


def classifier_step(kind: Callable[..., nn.Module], packed: bool = False) -> Work:
    rnn, head = kind(128, 64, batch_first=True, bidirectional=True), nn.Linear(128, 1)
    x, lengths = torch.randn(32, 100, 128), torch.linspace(100, 20, 32).long()

    def forward() -> Tensor:
        if packed:
            hidden = rnn(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True))[0].data
        else:
            hidden = rnn(x)[0]
        scores: Tensor = head(hidden)
        return scores

    return training_step(nn.ModuleList([rnn, head]), forward)


@functools.cache
def machine_limits() -> tuple[float, float]:
    """FLOPs a second in a large product, and bytes a second from a matrix that outgrows caches."""
    square, wide = torch.ones(1024, 1024), torch.ones(4096, 8192)
    # The same product twice, for PyTorch's LSTM and its GRU use different libraries.
    image = square.view(1, 32, 32, 1024).permute(0, 3, 1, 2)
    products = lambda: square @ square, lambda: torch.conv2d(image, square[..., None, None])
    return (
        2 * len(square) ** 3 / min(best_seconds(product, 0.2) for product in products),
        wide.nbytes / best_seconds(wide.sum, 0.1),
    )


@dataclass(frozen=True)
class Layer:
    cell: str
    batch: int
    steps: int
    input_size: int
    hidden: int
    layers: int = 1
    directions: int = 2
    trains: bool = True

    def __str__(self) -> str:
        return f"{self.cell} {self.steps}×{self.batch}×{self.input_size}→{self.hidden}"

    def work(self) -> Work:
        kind, _ = CELLS[self.cell]
        rnn = kind(self.input_size, self.hidden, self.layers, bidirectional=self.directions == 2)
        x = torch.randn(self.steps, self.batch, self.input_size)
        if self.trains:
            return training_step(rnn, lambda: rnn(x)[0])
        return torch.inference_mode()(lambda: rnn(x)[0])

    def least_seconds(self) -> float:
        """The arithmetic at peak, or fetching the recurrent weights anew for each step."""
        flops_per_second, bytes_per_second = machine_limits()
        rows = self.steps * self.directions * CELLS[self.cell][1] * self.hidden
        inputs = self.input_size + (self.layers - 1) * self.directions * self.hidden
        recurrent = self.layers * self.hidden
        # Training adds both weight gradients, and a recurrent product backwards in time.
        columns = 2 * inputs + 3 * recurrent if self.trains else inputs + recurrent
        fetched = 2 * recurrent if self.trains else recurrent
        return max(
            2 * self.batch * rows * columns / flops_per_second,
            4 * rows * fetched / bytes_per_second,
        )


def against_stock(work: Work, target: float, label: str, rounds: int) -> Score:
    require_agreement(label, work)
    stock, ours = race([Entry(work, ours=False), Entry(work, ours=True)], rounds)
    details = f"stock {stock * 1e3:9.3f} ms  ours {ours * 1e3:9.3f} ms"
    return Score(label, stock / ours, target, details=details)


def measure_net(
    kind: type[nn.Module], packed: bool, target: float, label: str, rounds: int
) -> Score:
    return against_stock(classifier_step(kind, packed), target, label, rounds)


def measure_dropout(target: float, label: str, rounds: int) -> Score:
    kinds = nn.LSTM, functools.partial(cliffless.torch.LSTM, recurrent_dropout=0.2)
    plain, dropped = race([Entry(classifier_step(kind), ours=True) for kind in kinds], rounds)
    details = f"without {plain * 1e3:7.3f} ms  with {dropped * 1e3:9.3f} ms"
    return Score(label, dropped / plain, target, at_most=True, details=details)


def measure_layer(layer: Layer, target: float, label: str, rounds: int) -> Score:
    return against_stock(layer.work(), target, label, rounds)


def measure_if_short(layer: Layer, target: float, label: str, rounds: int) -> Score | None:
    """None if PyTorch takes too long."""
    if layer.least_seconds() > LONGEST_SECONDS:
        return None
    work = layer.work()
    # The first run also grows the heap, so a narrow miss gets a second chance.
    seconds = best_seconds(work, 0)
    if LONGEST_SECONDS < seconds < 2 * LONGEST_SECONDS:
        seconds = best_seconds(work, 0)
    if seconds > LONGEST_SECONDS:
        return None
    return against_stock(work, target, label, rounds)


def growth_score(label: str, figures: list[float], unit: str) -> Score:
    each_step = [figure / steps for figure, steps in zip(figures, GROWTH_STEPS, strict=True)]
    details = ", ".join(
        f"{figure:.1f} {unit} at {steps:,}"
        for figure, steps in zip(figures, GROWTH_STEPS, strict=True)
    )
    ratio = max(each_step[1:]) / each_step[0]
    return Score(label, ratio, ALLOWED_GROWTH, at_most=True, details=details)


def measure_time_growth(layer: Layer, label: str, rounds: int) -> Score:
    entries = [Entry(replace(layer, steps=steps).work(), ours=True) for steps in GROWTH_STEPS]
    race(entries, rounds=1, turn_seconds=0)  # Grows the heap.
    return growth_score(label, [seconds * 1e3 for seconds in race(entries, rounds)], "ms")


def peak_megabytes(layer: Layer) -> list[float]:
    """What each length adds to the resident memory of a fresh process."""

    def megabytes(field: str) -> float:
        return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024

    def peak_after(steps: int) -> float:
        with on_cliffless():
            replace(layer, steps=steps).work()()
        return megabytes("VmHWM")

    peak_after(1)  # Loads the code.
    before = megabytes("VmRSS")
    return [peak_after(steps) - before for steps in GROWTH_STEPS]


def measure_memory_growth(layer: Layer, label: str, _rounds: int) -> Score:
    os.environ.pop("GLIBC_TUNABLES", None)  # The child should give back what it frees.
    with multiprocessing.get_context("spawn").Pool(1) as child:
        return growth_score(label, child.apply(peak_megabytes, [layer]), "MB")


def read_layers(path: Path) -> Iterator[tuple[str, Layer]]:
    sizes = "batch", "steps", "input_size", "hidden", "layers", "directions"
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            trains = not row["name"].startswith("inference")
            yield (
                row["name"],
                Layer(row["cell"], trains=trains, **{size: int(row[size]) for size in sizes}),
            )


def rows(shapes: Path) -> Iterator[tuple[str, Measure]]:
    partial = functools.partial
    yield "net bilstm", partial(measure_net, nn.LSTM, False, 1.8)
    yield "net bilstm packed", partial(measure_net, nn.LSTM, True, 8)
    yield "net bigru", partial(measure_net, nn.GRU, False, 5)
    yield "dropout bilstm", partial(measure_dropout, 1.2)
    for cell in ("lstm", "gru"):
        single = Layer(cell, batch=1, steps=100, input_size=128, hidden=256)
        for layer, target in (
            (single, 1.8),
            (replace(single, trains=False), 1.8),
            (replace(single, batch=64, hidden=512), 1.3),
        ):
            task = "training" if layer.trains else "inference"
            yield f"layer {layer} {task}", partial(measure_layer, layer, target)
    if shapes.exists():
        for name, layer in read_layers(shapes):
            yield f"shapes {name} {layer}", partial(measure_if_short, layer, 0.95)
    else:
        print(f"{shapes} is absent, so its rows are left out")
    for cell in ("lstm", "gru"):
        layer = Layer(cell, batch=16, steps=1, input_size=128, hidden=64)
        yield f"growth {cell} time", partial(measure_time_growth, layer)
        yield f"growth {cell} memory", partial(measure_memory_growth, layer)


def main() -> None:
    parser = make_parser(
        __doc__, only="labels such as 'layer gru 100×1×128→256 inference'", rounds=3
    )
    parser.add_argument("--shapes", type=Path, default=SHAPES, help="default: %(default)s")
    options = parser.parse_args()

    start_racing()
    scores, too_long = [], 0
    for label, measure in rows(options.shapes):
        if not re.search(options.only, label):
            continue
        if score := measure(label, options.rounds):
            print(score, flush=True)
            scores.append(score)
        else:
            too_long += 1
    if too_long:
        print(f"left out, as PyTorch takes over {LONGEST_SECONDS:g} s: {too_long} rows")
    if not scores:
        parser.error(f"{options.only!r} leaves no row to time")
    print(summary_line("rnn", scores))


if __name__ == "__main__":
    main()
