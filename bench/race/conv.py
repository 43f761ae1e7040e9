"""Races each pass of the convolutions in a table against stock PyTorch.

best     PyTorch's time in its faster layout, over ours in our faster layout
default  the same with both sides contiguous, which is PyTorch's default
last     the same with both sides channels-last
limit    the least practical time over ours. It is the longer of two: the pass's FLOPs at the rate
         that PyTorch reaches on its best dense layer, and a plain copy of as many bytes.
"""

import re
from functools import partial
from pathlib import Path

import torch
from support.options import make_parser
from support.race import Entry, race, require_agreement, start_racing

from cliffless._tools.layers import PASSES, ConvLayer
from cliffless._tools.layers.csv_file import read_csv
from race.passes import Passes, useful_flops
from race.table import Row, Table

SHAPES = Path(__file__).resolve().parents[1] / "speed.csv"
DENSE = ConvLayer("dense", 2, 64, 64, (56, 56), (3, 3), pad_begin=(1,), pad_end=(1,))
TURN_SECONDS = 0.02


def measure(layer: ConvLayer, name: str, layouts: list[Passes], rounds: int) -> Row:
    works = [partial(passes.run, name) for passes in layouts]
    for work in works:
        require_agreement(f"{layer.name} {name}", work)
    source = torch.ones(layouts[0].elements // 2)
    entries = [Entry(work, ours) for work in works for ours in (False, True)]
    entries += [
        Entry(partial(Passes(DENSE, channels_last=True).run, "forward"), ours=False),
        Entry(partial(torch.zeros_like(source).copy_, source), ours=False),
    ]
    times = race(entries, rounds, TURN_SECONDS)
    if times[1] > times[0] or times[3] > times[2]:  # Noise alone can cost 30%: confirm a loss.
        times = list(map(min, times, race(entries, 3 * rounds, TURN_SECONDS)))
    stock, ours, stock_last, ours_last, dense, copy = times
    stock_best, ours_best = min(stock, stock_last), min(ours, ours_last)
    ratios = {
        "best": stock_best / ours_best,
        "default": stock / ours,
        "last": stock_last / ours_last,
        "limit": max(dense * useful_flops(layer) / useful_flops(DENSE), copy) / ours_best,
    }
    return Row(stock_best, ours_best, ratios)


def main() -> None:
    parser = make_parser(__doc__, only="labels such as 'pointwise_g2 grad_weight'", rounds=4)
    parser.add_argument("shapes", nargs="?", type=Path, default=SHAPES, help="default: %(default)s")
    options = parser.parse_args()
    try:
        layers = read_csv(options.shapes.read_bytes())
    except (OSError, ValueError) as error:
        parser.error(str(error))

    start_racing()
    table = Table()
    for layer in layers:
        names = [name for name in PASSES if re.search(options.only, f"{layer.name} {name}")]
        if names and isinstance(layer, ConvLayer):
            layouts = [Passes(layer, channels_last) for channels_last in (False, True)]
            for name in names:
                table.add(f"{layer.name} {name}", measure(layer, name, layouts, options.rounds))
    print(table.summary("conv"))


if __name__ == "__main__":
    main()
