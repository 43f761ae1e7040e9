"""Checks published models against stock PyTorch, then races a training step and batch-1 inference.

stock    PyTorch's time over ours, with the model as it is written
compiled the same for our torch.compile backend; with --peers, against the fastest rival
provider with --peers, in inference: the fastest rival's time over our ONNX Runtime provider's

ResNet-50 and Whisper are pretrained, and come from the Hugging Face Hub on first use (250 MB).
"""

import copy
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
import transformers
from support.options import make_parser
from support.race import Entry, on_cliffless, race, start_racing
from support.steps import training_step
from torch import Tensor, nn

from cliffless import _native
from cliffless._tools.run import ranks, summary
from cliffless._tools.run.recorder import Recorder
from race import peers
from race.table import Row, Table
from race.zoo import MODELS

Work = Callable[[], Any]

DOORS = "compiled", "provider"
AGREEMENT = 1e-4
# Rounding flips ReLUs, and deep batch norm amplifies it. Where it exceeds AGREEMENT, we may lie
# this many times as far from float64 as stock PyTorch does. Each layer is also checked alone.
ROUNDING_ALLOWANCE = 5.0
TURN_SECONDS = 0.3
SETTLE_SECONDS = 0.15  # A runtime's idle threads spin for a while, and would slow the next.


def results(net: nn.Module, x: Tensor) -> dict[str, Tensor]:
    net = copy.deepcopy(net).to(x.dtype).train()
    torch.manual_seed(0)  # For the same dropout masks on both sides.
    output = net(x)
    grad = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(x.dtype)
    trained = [parameter for parameter in net.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(output, trained, grad)
    with torch.inference_mode():
        inferred = net.eval()(x[:1])
    return {
        "output": output.detach(),
        "gradients": torch.cat([gradient.flatten() for gradient in gradients]),
        "inference": inferred,
    }


def errors(actual: dict[str, Tensor], expected: dict[str, Tensor]) -> dict[str, float]:
    return {
        name: float((actual[name].double() - value).norm() / value.double().norm())
        for name, value in expected.items()
    }


def checked_results(label: str, net: nn.Module, x: Tensor) -> tuple[dict[str, Tensor], float]:
    """Ours, with the largest error of any one layer, as `cliffless run --check` finds it."""
    recorder = Recorder(check=True)
    run = summary.Run(0, _native.instruction_set(), True, ranks.Rank(), allocator_left=None)
    with on_cliffless():
        recorder.start()
        ours = results(net, x)
        recorder.stop(run)
    for row, result, error in run.mismatches():
        raise RuntimeError(f"{label}: {result} of {row.layer} differs from PyTorch by {error:.1e}")
    return ours, max(error for _, _, error in run.errors())


def check(label: str, net: nn.Module, x: Tensor) -> str:
    """Raises unless we agree with stock PyTorch, and says how closely."""
    stock = results(net, x)
    ours, worst_layer = checked_results(label, net, x)
    gaps = errors(ours, stock)
    words = {name: f"{name} {gap:.0e}" for name, gap in gaps.items()}
    if doubtful := [name for name, gap in gaps.items() if not gap <= AGREEMENT]:
        exact = results(net, x.double())
        our_errors, stock_errors = errors(ours, exact), errors(stock, exact)
        for name in doubtful:
            our_error, stock_error = our_errors[name], stock_errors[name]
            words[name] += f" (from float64: ours {our_error:.0e}, stock {stock_error:.0e})"
            if not our_error <= ROUNDING_ALLOWANCE * stock_error:
                raise RuntimeError(f"{label} differs from PyTorch: {words[name]}")
    return f"{label} differs from stock by: {', '.join(words.values())}, a layer {worst_layer:.0e}"


def compiled(net: nn.Module, freezing: bool) -> Any:
    torch.compiler.reset()
    return torch.compile(net, backend="cliffless", options={"freezing": freezing})


def measure(eager: Work, others: dict[str, Work], rounds: int, pause_seconds: float = 0) -> Row:
    works = {"stock": eager, **others}
    entries = [Entry(eager, ours=True), *(Entry(work, ours=False) for work in works.values())]
    race(entries, rounds=1, turn_seconds=0)  # Compiles, and grows the heap.
    ours, *rest = race(entries, rounds, TURN_SECONDS, pause_seconds)
    times = dict(zip(works, rest, strict=True))
    best = min(seconds for name, seconds in times.items() if name not in DOORS)
    doors = {name: best / times[name] for name in DOORS if name in times}
    return Row(times["stock"], ours, {"stock": times["stock"] / ours, **doors})


def measure_training(net: nn.Module, x: Tensor, rounds: int) -> Row:
    twin = compiled(net.train(), freezing=False)
    others = {"compiled": training_step(net, lambda: twin(x))}
    return measure(training_step(net, lambda: net(x)), others, rounds)


def measure_inference(net: nn.Module, x: Tensor, rounds: int, with_peers: bool) -> Row:
    twin, no_grad = compiled(net.eval(), freezing=True), torch.no_grad()
    others = {"compiled": no_grad(lambda: twin(x)), **(peers.load(net, x) if with_peers else {})}
    return measure(no_grad(lambda: net(x)), others, rounds, SETTLE_SECONDS if with_peers else 0)


def main() -> None:
    parser = make_parser(
        __doc__, only="labels such as 'resnet50 training' and 'unet3d inference'", rounds=3
    )
    parser.add_argument("--peers", action="store_true", help="also race two inference runtimes")
    parser.add_argument("--unchecked", action="store_true", help="skip the check, which is slow")
    options = parser.parse_args()

    start_racing()
    transformers.logging.disable_progress_bar()
    tables: dict[str, Table] = defaultdict(Table)
    for name, model in MODELS.items():
        tasks = [t for t in ("training", "inference") if re.search(options.only, f"{name} {t}")]
        if not tasks:
            continue
        net, x = model.prepare()
        if not options.unchecked:
            print(check(name, net, x[:2]), flush=True)
        for task in tasks:
            if task == "training":
                row = measure_training(net, x, options.rounds)
            else:
                row = measure_inference(net, x[:1], options.rounds, options.peers)
            tables[task].add(f"{name} {task}", row)
    if not tables:
        parser.error(f"{options.only!r} leaves no row to time")
    print("models, " + "; ".join(table.summary(task) for task, table in tables.items()))


if __name__ == "__main__":
    main()
