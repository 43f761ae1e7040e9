"""Networks that were built to show cliffs, each with the input that it is raced on."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Workload = tuple[nn.Module, Tensor]


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = super().forward(x)
        return x + branch


def conv_bn_relu(source: int, result: int, kernel: int, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(source, result, kernel, padding=kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(result), nn.ReLU(inplace=True))


def bottlenecks(outer: int, inner: int, kernel: int, groups: int, side: int) -> Workload:
    def block() -> nn.Module:
        return Residual(
            conv_bn_relu(outer, inner, 1),
            conv_bn_relu(inner, inner, kernel, groups),
            conv_bn_relu(inner, outer, 1),
        )

    return nn.Sequential(block(), block()), torch.randn(16, outer, side, side)


def outer_product_net(kernel: int) -> Workload:
    def stage(source: int, result: int) -> nn.Module:
        return nn.Sequential(
            nn.Conv2d(source, result, kernel, padding="same", bias=False),
            nn.BatchNorm2d(result),
            nn.LeakyReLU(0.1, inplace=True),
            nn.Dropout(0.5),
            nn.MaxPool2d(2),
        )

    head = nn.Sequential(nn.Flatten(), nn.Linear(8192, 128), nn.Sigmoid(), nn.Linear(128, 13))
    return nn.Sequential(stage(1, 16), stage(16, 32), head), torch.randn(1000, 1, 65, 65)


def volume_stem() -> Workload:
    layers = nn.Conv3d(1, 64, 7, padding=3), nn.BatchNorm3d(64), nn.ReLU(inplace=True)
    return nn.Sequential(*layers), torch.randn(2, 1, 96, 96, 96)


def unet3d() -> Workload:
    def block(source: int, result: int) -> nn.Module:
        conv = nn.Conv3d(source, result, 3, padding=1)
        norm = nn.InstanceNorm3d(result, affine=True)
        return nn.Sequential(conv, norm, nn.LeakyReLU(inplace=True))

    lower = Residual(
        nn.MaxPool3d(2), block(32, 64), block(64, 64), nn.ConvTranspose3d(64, 32, 2, 2)
    )
    net = nn.Sequential(block(1, 32), block(32, 32), lower, block(32, 32), nn.Conv3d(32, 2, 1))
    return net, torch.randn(1, 1, 64, 64, 64)


def separable3d() -> Workload:
    def block() -> nn.Module:
        return Residual(
            nn.Conv3d(32, 32, 5, padding=2, groups=32),
            nn.GroupNorm(32, 32),
            nn.Conv3d(32, 64, 1),
            nn.GELU(),
            nn.Conv3d(64, 32, 1),
        )

    return nn.Sequential(block(), block()), torch.randn(1, 32, 48, 48, 48)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "grouped_pointwise": lambda: (nn.Conv2d(512, 128, 1, groups=2), torch.randn(32, 512, 64, 64)),
    "volume_stem": volume_stem,
    "outer_product_5x5": lambda: outer_product_net(5),
    "outer_product_4x4": lambda: outer_product_net(4),
    "resnet_blocks": lambda: bottlenecks(512, 128, 3, 1, 28),
    "resnext_blocks": lambda: bottlenecks(256, 128, 3, 32, 56),
    "mobilenet_blocks": lambda: bottlenecks(40, 240, 5, 240, 28),
    "large_kernel_blocks": lambda: bottlenecks(128, 128, 31, 128, 28),
    "unet3d": unet3d,
    "separable3d": separable3d,
}
