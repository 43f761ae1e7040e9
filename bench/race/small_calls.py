"""Races the smallest call of each family against stock PyTorch: all that it costs is the call.

`infer` is under no_grad, and `train` takes the gradients too. Each ratio is the median over
neighbouring turns, since one lucky turn would decide a race of best times.
"""

import re
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
from support.options import make_parser
from support.race import Entry, race, start_racing
from torch import Tensor, nn

from race.table import Row, Table

TURN_SECONDS = 0.004
IMAGE, SEQUENCE = (2, 4, 4, 4), (1, 1, 4)
LAYERS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "conv": (lambda: nn.Conv2d(4, 4, 3), IMAGE),
    "conv_pointwise": (lambda: nn.Conv2d(4, 4, 1), (1, 4, 2, 2)),
    "conv_same": (lambda: nn.Conv2d(4, 4, 3, padding="same"), (1, 4, 4, 4)),
    "conv_transpose": (lambda: nn.ConvTranspose2d(4, 4, 2, 2), (1, 4, 2, 2)),
    "batch_norm": (lambda: nn.BatchNorm2d(4), IMAGE),
    "group_norm": (lambda: nn.GroupNorm(2, 4), IMAGE),
    "instance_norm": (lambda: nn.InstanceNorm2d(4, affine=True), IMAGE),
    "layer_norm": (lambda: nn.LayerNorm(4), IMAGE),
    "max_pool": (lambda: nn.MaxPool2d(2), IMAGE),
    "avg_pool": (lambda: nn.AvgPool2d(2), IMAGE),
    "adaptive_avg_pool": (lambda: nn.AdaptiveAvgPool2d(2), IMAGE),
    "upsample": (lambda: nn.Upsample(scale_factor=2), IMAGE),
    "reflect_pad": (lambda: nn.ReflectionPad2d(1), IMAGE),
    "circular_pad": (lambda: nn.CircularPad2d(1), IMAGE),
    "silu": (nn.SiLU, IMAGE),
    "gelu": (nn.GELU, IMAGE),
    "lstm": (lambda: nn.LSTM(4, 4), SEQUENCE),
    "gru": (lambda: nn.GRU(4, 4), SEQUENCE),
    "rnn": (lambda: nn.RNN(4, 4), SEQUENCE),
}


def make_work(layer: nn.Module, x: Tensor, trains: bool) -> Callable[[], object]:
    def forward() -> Any:
        output = layer(x)
        return output[0] if isinstance(output, tuple) else output

    if not trains:
        return forward
    grad = torch.ones_like(forward())
    return lambda: forward().backward(grad)


def main() -> None:
    options = make_parser(__doc__, only="labels such as 'max_pool train'", rounds=30).parse_args()
    start_racing()
    table = Table(unit="µs")
    for name, (build, shape) in LAYERS.items():
        for trains in (False, True):
            label = f"{name} {'train' if trains else 'infer'}"
            if not re.search(options.only, label):
                continue
            with torch.set_grad_enabled(trains):
                x = torch.randn(shape, requires_grad=trains)
                work = make_work(build().train(trains), x, trains)
                entries = [Entry(work, ours=False), Entry(work, ours=True)]
                turns = [race(entries, 2, TURN_SECONDS) for _ in range(options.rounds)]
            stock, ours = map(median, zip(*turns, strict=True))
            table.add(label, Row(stock, ours, {"stock": median(a / b for a, b in turns)}))
    print(table.summary("small_calls"))


if __name__ == "__main__":
    main()
