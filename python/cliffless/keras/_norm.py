"""BatchNormalization as PyTorch's one operator, where Keras spells out the arithmetic."""

import functools
import math
from typing import Any

import keras
import torch
from torch import Tensor

from cliffless._conv_problem import Shape
from cliffless._declined import Declined, degenerate
from cliffless.keras import _trials
from cliffless.keras._internals import overrides
from cliffless.keras._patch import Patch, decline
from cliffless.keras._tensors import match_unit_axes, to_tensor
from cliffless.torch._core.dispatch import needs_graph, require_float32, require_plain
from cliffless.torch._core.number_types import common_type, name_of


def _call(self: Any, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
    if not isinstance(inputs, Tensor) or (mask is not None and len(mask.shape) != inputs.dim() - 1):
        return NotImplemented
    learns = bool(training and self.trainable)
    variables = self.gamma, self.beta, self.moving_mean, self.moving_variance
    tensors = [to_tensor(value) for value in (inputs, *variables)]
    x, scale, offset, mean, variance = tensors
    try:
        require_plain(tensors)
        common_type(x)
        require_float32(*tensors[1:])
        _require_offered(self, x, mask, learns)
    except Declined as declined:
        return decline("batch_norm", declined.reason, x)

    axis = self.axis % x.dim()
    strides, order = _output_layout(x.shape, x.stride(), axis)
    if needs_graph(x, scale, offset):
        # Autograd saves these. Keras saves the input only to differentiate its statistics.
        x = x if learns and x.requires_grad else x.clone()
        scale = None if scale is None else scale.clone()
        mean, variance = mean.detach().clone(), variance.detach().clone()
    # Taken in memory order, any layout is two or three axes; PyTorch has no 1D channels-last form.
    axes = tuple(range(x.dim()))
    stored = x.permute(order)
    channels, inner = x.shape[axis], math.prod(stored.shape[order.index(axis) + 1 :])
    view = stored.reshape((-1, channels) if inner == 1 else (-1, channels, inner))
    if learns:
        output = _train(self, view, scale, offset)
    else:
        output = torch.batch_norm(
            view, scale, offset, mean, variance, False, 0, self.epsilon, False
        )
    return match_unit_axes(output.reshape(stored.shape).movedim(axes, order), strides)


@functools.lru_cache(maxsize=512)
def _output_layout(shape: Shape, strides: Shape, axis: int) -> tuple[Shape, Shape]:
    """The strides that Keras's arithmetic gives, and the axes from outermost to innermost."""
    x = torch.empty_strided(shape, strides, dtype=torch.float32, device="cpu")
    strides = (x - x.new_empty([n if i == axis else 1 for i, n in enumerate(shape)])).stride()
    return strides, tuple(sorted(range(len(shape)), key=lambda i: -strides[i]))


def _require_offered(layer: Any, x: Tensor, mask: Any, learns: bool) -> None:
    if layer.compute_dtype != name_of(x.dtype):
        raise Declined(f"dtype is {layer.compute_dtype}")
    if x.numel() == 0 or (learns and x.numel() == x.shape[layer.axis]):
        raise degenerate()
    if learns and mask is not None:
        raise Declined("masked statistics")
    if learns and layer.renorm:
        raise Declined("renormalisation")
    if learns and overrides(layer, keras.layers.BatchNormalization, "_moments"):
        raise Declined("custom statistics")


def _train(layer: Any, x: Tensor, scale: Tensor | None, offset: Tensor | None) -> Tensor:
    channels = x.shape[1]
    # With a momentum of one, PyTorch leaves the batch's own statistics in these.
    mean, unbiased = (x.new_zeros(channels, dtype=torch.float32) for _ in range(2))
    output = torch.batch_norm(x, scale, offset, mean, unbiased, True, 1, layer.epsilon, False)
    variance = unbiased * (1 - channels / x.numel())  # Keras averages the biased one.
    for moving, latest in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        moving.assign(torch.add(moving.value * layer.momentum, latest, alpha=1 - layer.momentum))
    return output


PATCHES = (Patch("BatchNormalization", "call", _call, "norm", _trials.batch_norm),)
