"""Checks real models against stock PyTorch, then races a training step and batch-1 inference.

Each figure is PyTorch's time over ours. The models come unchanged from transformers and MONAI.
ResNet-50 and Whisper are pretrained, and come from the Hugging Face Hub on first use (250 MB).
"""

import copy
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from support.options import make_parser
from support.race import Entry, on_cliffless, race, restart_with_tuned_malloc
from support.scores import Score, summary_line
from support.steps import training_step
from torch import Tensor, nn

from cliffless import _native
from cliffless._tools.run import ranks, summary
from cliffless._tools.run.recorder import Recorder

AGREEMENT = 1e-4
# Rounding flips ReLUs, and deep batch norm amplifies it. Where it exceeds AGREEMENT, we may lie
# this many times as far from float64 as stock PyTorch does. Each layer is also checked alone.
ROUNDING_ALLOWANCE = 5.0


class Model(NamedTuple):
    build: Callable[[], nn.Module]
    sample: tuple[int, ...]  # The shape of one input.
    batch: int  # In training.


def image_classifier(config: Any) -> nn.Module:
    return transformers.AutoModelForImageClassification.from_config(config)


def resnet() -> nn.Module:
    return transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")


def whisper_encoder() -> nn.Module:
    return transformers.WhisperModel.from_pretrained("openai/whisper-tiny").get_encoder()


def unet() -> nn.Module:
    from monai.networks.nets import UNet  # Takes seconds.

    return UNet(3, 1, 2, channels=(16, 32, 64, 128, 256), strides=(2, 2, 2, 2), num_res_units=2)


IMAGE = 3, 224, 224
MODELS = {
    "resnet50": Model(resnet, IMAGE, 8),
    "whisper_encoder": Model(whisper_encoder, (80, 3000), 2),
    "convnext": Model(lambda: image_classifier(transformers.ConvNextConfig()), IMAGE, 8),
    "mobilenet_v2": Model(lambda: image_classifier(transformers.MobileNetV2Config()), IMAGE, 8),
    "regnet": Model(lambda: image_classifier(transformers.RegNetConfig()), IMAGE, 8),
    "unet3d": Model(unet, (1, 96, 96, 96), 2),
}


def predict(net: nn.Module, x: Tensor) -> Tensor:
    output = net(x)
    return output if isinstance(output, Tensor) else output[0]


def results(net: nn.Module, x: Tensor) -> dict[str, Tensor]:
    """From a copy without dropout, since our masks are not PyTorch's."""
    net = copy.deepcopy(net).to(x.dtype).train()
    for module in net.modules():
        if isinstance(module, nn.Dropout):
            module.eval()
        elif isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0  # Without real statistics, an untrained net infers zeros.
    output = predict(net, x)
    grad = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(x.dtype)
    trained = [parameter for parameter in net.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(output, trained, grad)
    with torch.inference_mode():
        inferred = predict(net.eval(), x[:1])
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


def measure(label: str, net: nn.Module, x: Tensor, trains: bool, rounds: int) -> Score:
    net.train(trains)
    if trains:
        work = training_step(net, lambda: predict(net, x))
    else:
        work = torch.inference_mode()(lambda: predict(net, x[:1]))
    entries = [Entry(work, ours=False), Entry(work, ours=True)]
    race(entries, rounds=1, turn_seconds=0)  # Grows the heap.
    stock, ours = race(entries, rounds, turn_seconds=0.3)
    details = f"stock {stock * 1e3:7.1f} ms  ours {ours * 1e3:7.1f} ms"
    return Score(label, stock / ours, target=1.0, details=details)


def main() -> None:
    parser = make_parser(
        __doc__, only="labels such as 'resnet50 training' and 'unet3d inference'", rounds=3
    )
    options = parser.parse_args()

    restart_with_tuned_malloc()
    transformers.logging.disable_progress_bar()
    print(f"{_native.instruction_set()}, threads {torch.get_num_threads()}")
    scores = []
    for name, model in MODELS.items():
        tasks = [t for t in ("training", "inference") if re.search(options.only, f"{name} {t}")]
        if not tasks:
            continue
        torch.manual_seed(0)
        net, x = model.build(), torch.randn(model.batch, *model.sample)
        print(check(name, net, x[:2]), flush=True)
        for task in tasks:
            trains = task == "training"
            scores.append(measure(f"{name} {task}", net, x, trains, options.rounds))
            print(scores[-1], flush=True)
    if not scores:
        parser.error(f"{options.only!r} leaves no row to time")
    print(summary_line("models", scores))


if __name__ == "__main__":
    main()
