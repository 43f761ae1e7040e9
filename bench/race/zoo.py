"""Published models from transformers and MONAI, unchanged, each with the input it is raced on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers as hub
from torch import Tensor, nn

IMAGE = 3, 224, 224


class FirstOutput(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        output = self.net(x)
        first: Tensor = output if isinstance(output, Tensor) else output[0]
        return first


class Model(NamedTuple):
    build: Callable[[], nn.Module]
    sample: tuple[int, ...]  # The shape of one input.
    batch: int  # In training.
    is_pretrained: bool = False

    def prepare(self) -> tuple[nn.Module, Tensor]:
        torch.manual_seed(0)
        net, x = FirstOutput(self.build()), torch.randn(self.batch, *self.sample)
        if not self.is_pretrained:
            _keep_signals_alive(net, x)
        return net, x


def _keep_signals_alive(net: nn.Module, x: Tensor) -> None:
    """As built, some nets decay to subnormals, which slow PyTorch and would flatter us."""
    net.eval()
    for module in net.modules():
        if isinstance(module, nn.modules.conv._ConvNd | nn.BatchNorm2d):
            module.reset_parameters()
    momenta = {norm: norm.momentum for norm in net.modules() if isinstance(norm, nn.BatchNorm2d)}
    if momenta:
        for norm in momenta:
            norm.train().momentum = 1.0
        with torch.no_grad():
            net(x[:4])
        for norm, momentum in momenta.items():
            norm.momentum = momentum


def _classifier(config: Callable[[], Any]) -> Model:
    return Model(lambda: hub.AutoModelForImageClassification.from_config(config()), IMAGE, 8)


def _resnet() -> Any:
    return hub.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")


def _whisper_encoder() -> Any:
    return hub.WhisperModel.from_pretrained("openai/whisper-tiny").get_encoder()


def _efficientnet_b0() -> Any:
    config = hub.EfficientNetConfig(width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280)
    net = hub.AutoModelForImageClassification.from_config(config)
    net.efficientnet.pooler = nn.AdaptiveAvgPool2d(1)  # The same mean, in a form OpenVINO accepts.
    return net


def _monai() -> Any:
    from monai.networks import nets  # Takes seconds.

    return nets


def _unet3d() -> Any:
    channels = 16, 32, 64, 128, 256
    return _monai().UNet(3, 1, 2, channels, strides=(2, 2, 2, 2), num_res_units=2)


def _segresnet3d() -> Any:
    return _monai().SegResNet(init_filters=16, in_channels=4, out_channels=3)


MODELS = {
    "resnet50": Model(_resnet, IMAGE, 8, is_pretrained=True),
    "whisper_encoder": Model(_whisper_encoder, (80, 3000), 2, is_pretrained=True),
    "convnext": _classifier(hub.ConvNextConfig),
    "mobilenet_v2": _classifier(hub.MobileNetV2Config),
    "regnet": _classifier(hub.RegNetConfig),
    "efficientnet_b0": Model(_efficientnet_b0, IMAGE, 8),
    "unet2d": Model(lambda: _monai().BasicUNet(spatial_dims=2, in_channels=3), (3, 256, 256), 4),
    "unet3d": Model(_unet3d, (1, 96, 96, 96), 2),
    "segresnet3d": Model(_segresnet3d, (4, 64, 64, 64), 1),
    "hifigan": Model(lambda: hub.SpeechT5HifiGan(hub.SpeechT5HifiGanConfig()), (64, 80), 2),
    "encodec_encoder": Model(lambda: hub.EncodecModel(hub.EncodecConfig()).encoder, (1, 48000), 2),
}
