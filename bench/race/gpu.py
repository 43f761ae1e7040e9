"""Checks and races training steps on a GPU, with and without `enable(gpu=True)`.

stock  PyTorch's time over ours, once warm
cudnn  for a layer with recurrent dropout: our time over that of cuDNN's layer without it
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from support.options import make_parser
from support.race import best_seconds
from torch import Tensor, nn

import cliffless.torch
from cliffless._tools.run import gpu as summary
from cliffless.torch._gpu import adoption, device
from race.table import Row, Table

AGREEMENT = {torch.float32: 5e-3, torch.bfloat16: 5e-2}  # cuDNN uses TF32.
TURN_SECONDS = 0.05
STEPS_IN_TURN = 5  # So that the host may run ahead, as it does in training.

Case = tuple[nn.Module, Tensor]


def depthwise(layer: Any, taps: int, *shape: int) -> Case:
    channels = shape[1]
    return layer(channels, channels, taps, padding=taps // 2, groups=channels), torch.randn(shape)


def sequence_last(case: Case) -> Case:
    return case[0], case[1].mT.contiguous().mT


def recurrent(kind: Any, hidden: int) -> Case:
    return kind(128, hidden, bidirectional=True, recurrent_dropout=0.2), torch.randn(100, 32, 128)


def tower(groups: int) -> Case:
    """Bound by the host, where a call that we only watch costs most."""
    layers = (nn.Conv2d(32, 32, 3, padding=1, groups=groups) for _ in range(50))
    return nn.Sequential(*(m for conv in layers for m in (conv, nn.BatchNorm2d(32)))), torch.randn(
        8, 32, 16, 16
    )


CASES: dict[str, Callable[[], Case]] = {
    "bilstm": lambda: recurrent(cliffless.torch.LSTM, 64),
    "large bigru": lambda: recurrent(cliffless.torch.GRU, 512),
    "depthwise 31": lambda: depthwise(nn.Conv2d, 31, 32, 128, 56, 56),
    "depthwise 7": lambda: depthwise(nn.Conv2d, 7, 64, 96, 56, 56),
    "depthwise 3D": lambda: depthwise(nn.Conv3d, 3, 4, 64, 32, 32, 32),
    "depthwise 1D": lambda: sequence_last(depthwise(nn.Conv1d, 31, 32, 512, 1000)),
    "grouped 1×1": lambda: (nn.Conv2d(512, 128, 1, groups=2), torch.randn(32, 512, 64, 64)),
    "patches 3D": lambda: (
        nn.Conv3d(3, 768, (2, 14, 14), (2, 14, 14)),
        torch.randn(512, 3, 2, 14, 14),
    ),
    "volume stem": lambda: (nn.Conv3d(1, 64, 7, 2, 3), torch.randn(4, 1, 96, 96, 96)),
    "dense tower": lambda: tower(1),
    "depthwise tower": lambda: tower(32),
}


def step(net: nn.Module, x: Tensor) -> list[Tensor]:
    y = net(x)
    y = y if isinstance(y, Tensor) else y[0]
    return [y, *torch.autograd.grad(y, [x, *net.parameters()], y.detach())]


def difference(net: nn.Module, x: Tensor) -> float:
    results = []
    for gpu in False, True:
        torch.manual_seed(0)
        with cliffless.torch.enabled(gpu=gpu):
            results.append(torch.cat([each.detach().float().flatten() for each in step(net, x)]))
    return float((results[1] - results[0]).norm() / results[0].norm())


def seconds(net: nn.Module, x: Tensor, gpu: bool) -> float:
    def steps() -> None:
        for _ in range(STEPS_IN_TURN):
            step(net, x)
        device.wait(0)

    with cliffless.torch.enabled(gpu=gpu):
        return best_seconds(steps, TURN_SECONDS) / STEPS_IN_TURN


def measure(net: nn.Module, x: Tensor, rounds: int) -> Row:
    entries = [(net, False), (net, True)]
    if isinstance(net, nn.RNNBase):
        fused = getattr(nn, net.mode)(net.input_size, net.hidden_size, bidirectional=True)
        entries.append((fused.to(x), False))
    times = [[seconds(each, x, gpu) for each, gpu in entries] for _ in range(rounds)]
    stock, ours, *cudnn = map(min, zip(*times, strict=True))
    return Row(stock, ours, {"stock": stock / ours} | ({"cudnn": ours / cudnn[0]} if cudnn else {}))


def main() -> None:
    parser = make_parser(__doc__, only="labels such as 'bilstm float32'", rounds=3)
    parser.add_argument("--json", help="also write the rows to this file, as they come")
    options = parser.parse_args()
    if not device.is_in_build():
        parser.error("this PyTorch was built without CUDA")
    adoption.BUDGET_SECONDS = 600
    table, rows = Table(), {}
    for dtype, agreement in AGREEMENT.items():
        for name, build in CASES.items():
            if not re.search(options.only, label := f"{name} {str(dtype).removeprefix('torch.')}"):
                continue
            net, x = build()
            net, x = net.to(device.named(0), dtype), x.to(device.named(0), dtype)
            gap = difference(net, x.requires_grad_())
            table.add(label, row := measure(net, x, options.rounds))
            rows[label] = {**row._asdict(), "difference": gap, "agrees": gap < agreement}
            if options.json:
                Path(options.json).write_text(
                    json.dumps({"rows": rows, "adopted": summary.lines()})
                )
    print(*summary.lines(), table.summary("gpu"), sep="\n")
    if wrong := [label for label, row in rows.items() if not row["agrees"]]:
        raise SystemExit(f"these differ from stock: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
