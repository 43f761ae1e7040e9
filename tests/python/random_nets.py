"""Seeded random networks of all that the graph engine covers, and of some things that it lacks."""

import random

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

ACTIVATIONS = (
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.SiLU, nn.Hardswish, nn.Hardsigmoid, nn.Mish),
    *(nn.GELU, nn.Sigmoid, nn.Tanh, nn.PReLU),
)
IN_PLACE = ACTIVATIONS[:8]


class Apply(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def _add_in_place(x, branch):
    y = branch(x) * 1
    y += x
    return y


def _split_and_join(x, branch):
    first, second = x.chunk(2, 1)
    return torch.cat([second, branch(first)], 1)


class RandomNet:
    """Each block keeps the number of channels."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        torch.manual_seed(seed)
        self.rank = rng.choice([1, 2, 2, 2, 3])
        self.channels = rng.choice([4, 10, 16, 24])
        sides = [
            rng.randint(*{1: (30, 90), 2: (9, 26), 3: (6, 10)}[self.rank]) for _ in range(self.rank)
        ]
        self.x = torch.randn(rng.randint(1, 2), 3, *sides)
        blocks = [self.block() for _ in range(rng.randint(3, 6))]
        self.net = nn.Sequential(self.conv(3, self.channels), *blocks, self.head())
        for module in self.net.modules():
            if getattr(module, "running_mean", None) is not None:
                module.running_mean.normal_()
                module.running_var.uniform_(0.5, 2)
            if "Norm" in type(module).__name__ and getattr(module, "bias", None) is not None:
                nn.init.normal_(module.weight, 1, 0.3)
                nn.init.normal_(module.bias)

    def layer(self, name, *arguments, **keywords):
        return getattr(nn, f"{name}{self.rank}d")(*arguments, **keywords)

    def conv(self, before, after):
        """Keeps the size."""
        rng = self.rng
        kernel = rng.choice([1, 1, 3, 3, 4])
        groups = rng.choice([g for g in (1, 1, 2, before) if before % g == after % g == 0])
        mode = rng.choice(["zeros", "zeros", "reflect", "replicate"])
        conv = self.layer(
            "Conv", before, after, kernel, 1, "same", 1, groups, rng.random() < 0.5, mode
        )
        return weight_norm(conv) if rng.random() < 0.1 else conv

    def norm(self, channels):
        return self.rng.choice(
            [
                lambda: self.layer("BatchNorm", channels),
                lambda: self.layer("BatchNorm", channels, affine=False),
                lambda: self.layer("InstanceNorm", channels, affine=self.rng.random() < 0.5),
                lambda: nn.GroupNorm(self.rng.choice([1, 2 - channels % 2]), channels),
            ]
        )()

    def activation(self):
        kind = self.rng.choice(ACTIVATIONS)
        return kind(inplace=self.rng.random() < 0.5) if kind in IN_PLACE else kind()

    def unit(self, before, after):
        return nn.Sequential(self.conv(before, after), self.norm(after), self.activation())

    def block(self):
        rng, width, axes = self.rng, self.channels, tuple(range(2, 2 + self.rank))
        linear = ("linear", "bilinear", "trilinear")[self.rank - 1]
        last, back = (0, *axes, 1), (0, self.rank + 1, *range(1, self.rank + 1))
        choices = [
            lambda: self.unit(width, width),
            lambda: Apply(
                lambda x, a, b: F.relu(b(a(x)) + x), self.conv(width, width), self.norm(width)
            ),
            lambda: Apply(_add_in_place, self.unit(width, width)),
            lambda: Apply(_split_and_join, self.unit(width // 2, width // 2)),
            lambda: Apply(
                lambda x, a, b: b(torch.cat([a(x), x], 1)),
                self.unit(width, 5),
                self.conv(width + 5, width),
            ),
            lambda: Apply(
                lambda x, gate: x * gate(x.mean(axes, keepdim=True)).sigmoid(),
                self.layer("Conv", width, width, 1),
            ),
            lambda: Apply(
                lambda x, a, b: x + 0.5 * F.gelu(b(a(x.permute(last)))).permute(back),
                nn.LayerNorm(width),
                nn.Linear(width, width),
            ),
            lambda: nn.Sequential(
                self.layer(rng.choice(["MaxPool", "AvgPool"]), 3, 2, 1),
                nn.Upsample(scale_factor=2, mode=rng.choice(["nearest", linear])),
            ),
            lambda: nn.Sequential(
                Apply(lambda x: F.pad(x, (0, 1) * len(axes))),
                self.layer("Conv", width, width, 3, 2),
                self.layer("ConvTranspose", width, width, 4, 2),
                self.norm(width),
            ),
            lambda: Apply(lambda x: (2 - x[..., 1:]) / 3),
            lambda: Apply(lambda x: x.softmax(1) * 4),  # The engine lacks it.
        ]
        return rng.choice(choices)()

    def head(self):
        pooled = self.layer("AdaptiveAvgPool", 1), nn.Flatten(), nn.Linear(self.channels, 7)
        return self.rng.choice([nn.Identity(), self.conv(self.channels, 2), nn.Sequential(*pooled)])
