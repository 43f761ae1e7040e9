"""Races whole training steps of the nets in nets.py against stock PyTorch.

best     PyTorch's time in its faster layout, over ours in our faster layout
default  the same with both sides contiguous, which is PyTorch's default
"""

import copy
import re
import warnings
from functools import partial

import torch
from support.options import make_parser
from support.race import Entry, race, require_agreement, start_racing
from support.steps import training_step
from torch import Tensor, nn

from race.nets import WORKLOADS
from race.table import Row, Table

AGREEMENT = 2e-2  # Rounding flips a few ReLUs and pooling winners.
TURN_SECONDS = 0.2


def gradient(net: nn.Module, x: Tensor) -> Tensor:
    y = net(x)
    gradients = torch.autograd.grad(y, [*net.parameters()], torch.randn(y.shape))
    return torch.cat([each.flatten() for each in gradients])


def measure(name: str, rounds: int) -> Row:
    net, x = WORKLOADS[name]()
    require_agreement(name, partial(gradient, net, x), AGREEMENT)
    layout = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    twin = copy.deepcopy(net).to(memory_format=layout)  # type: ignore[call-overload]
    steps = (
        training_step(net, partial(net, x)),
        training_step(twin, partial(twin, x.to(memory_format=layout))),
    )
    entries = [Entry(step, ours) for step in steps for ours in (False, True)]
    race(entries, rounds=1, turn_seconds=0)  # Grows the heap.
    times = race(entries, rounds, TURN_SECONDS)
    stock, ours = min(times[0::2]), min(times[1::2])
    return Row(stock, ours, {"best": stock / ours, "default": times[0] / times[1]})


def main() -> None:
    options = make_parser(__doc__, only="the nets' names", rounds=4).parse_args()
    start_racing()
    warnings.filterwarnings("ignore", "Using padding='same' with even kernel")
    table = Table()
    for name in WORKLOADS:
        if re.search(options.only, name):
            table.add(name, measure(name, options.rounds))
    print(table.summary("steps"))


if __name__ == "__main__":
    main()
