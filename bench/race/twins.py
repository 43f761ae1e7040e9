"""Measures the cliff that one innocent change makes, on the pairs of pairs.py.

stock  PyTorch's time after the change over ours
cliff  our time after the change, over what the faster side's time before it warrants
"""

import re

import torch
from support.options import make_parser
from support.race import Entry, race, start_racing

import cliffless.torch
from race.pairs import PAIRS, Pair
from race.table import Row, Table

TURN_SECONDS = 0.05


def require_agreement(name: str, pair: Pair) -> None:
    def results() -> torch.Tensor:
        return torch.cat([tensor.detach().double().flatten() for tensor in pair.changed()])

    expected = results()
    with cliffless.torch.enabled():
        error = float((results() - expected).norm() / expected.norm())
    if not error < pair.tolerance:
        raise RuntimeError(f"{name} differs from stock by {error:.1e}")


def measure(pair: Pair, rounds: int) -> Row:
    works = pair.twin, pair.changed
    entries = [Entry(work, ours, may_decline=True) for work in works for ours in (False, True)]
    *before, stock, ours = race(entries, rounds, TURN_SECONDS)
    return Row(stock, ours, {"stock": stock / ours, "cliff": ours / min(before) / pair.fair})


def main() -> None:
    options = make_parser(__doc__, only="the pairs' names", rounds=4).parse_args()
    start_racing()
    table = Table()
    for name, build in PAIRS.items():
        if re.search(options.only, name):
            require_agreement(name, pair := build())
            table.add(name, measure(pair, options.rounds))
    print(table.summary("twins"))


if __name__ == "__main__":
    main()
