"""Draws dropout masks from PyTorch's generator."""

from torch import Tensor

from cliffless._conv_problem import Shape
from cliffless.torch._rnn.problem import Settings


def draw(like: Tensor, shape: Shape, probability: float) -> Tensor:
    """Draws as torch.dropout does on a CPU, so that a seeded run drops the same elements."""
    keep = 1 - probability
    return like.new_empty(shape).bernoulli_(keep).div_(keep) if keep else like.new_zeros(shape)


def draw_between_layers(
    settings: Settings, sequence: Tensor, state_size: int, probability: float
) -> list[Tensor]:
    positions = sequence.shape[:-1]
    if settings.batch_first:  # PyTorch draws step after step in either case.
        positions = positions[::-1]
    shape = *positions, settings.directions * state_size
    masks = [draw(sequence, shape, probability) for _ in range(settings.layers - 1)]
    return [mask.transpose(0, 1) for mask in masks] if settings.batch_first else masks
