"""BatchNormalization as PyTorch's one operator, where Keras spells out the arithmetic."""

import math
from typing import Any

import torch
from keras.src.backend.torch.core import convert_to_tensor
from keras.src.layers.normalization.batch_normalization import BatchNormalization
from torch import Tensor

from cliffless.keras._patch import Patch, decline, overrides
from cliffless.torch._dispatch import Declined, degenerate, require_float32, require_plain


def _call(layer: Any, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
    if not isinstance(inputs, Tensor) or (mask is not None and len(mask.shape) != inputs.dim() - 1):
        return NotImplemented
    learns = bool(training and layer.trainable)
    variables = layer.gamma, layer.beta, layer.moving_mean, layer.moving_variance
    tensors: list[Any] = [None if v is None else convert_to_tensor(v) for v in (inputs, *variables)]
    x, scale, offset, mean, variance = tensors
    try:
        require_plain(tensors)
        require_float32(*tensors)
        _require_offered(layer, x, mask, learns)
    except Declined as declined:
        return decline("batch_norm", declined.reason, x)

    # Two axes keep channels-last data in place whatever its rank; PyTorch has no 1D form of it.
    axis = layer.axis % x.dim()
    channels, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    view = x.reshape((-1, channels) if inner == 1 else (-1, channels, inner))
    if learns:
        output = _train(layer, view, scale, offset)
    else:
        # Autograd keeps these, and a training call may overwrite them before the backward pass.
        mean, variance = mean.detach().clone(), variance.detach().clone()
        output = torch.batch_norm(
            view, scale, offset, mean, variance, False, 0, layer.epsilon, False
        )
    return output.view(x.shape)


def _require_offered(layer: Any, x: Tensor, mask: Any, learns: bool) -> None:
    if layer.compute_dtype != "float32":
        raise Declined(f"dtype is {layer.compute_dtype}")
    if x.numel() == 0 or (learns and x.numel() == x.shape[layer.axis]):
        raise degenerate()
    if learns and mask is not None:
        raise Declined("masked statistics")
    if learns and layer.renorm:
        raise Declined("renormalisation")
    if learns and overrides(layer, BatchNormalization, "_moments"):
        raise Declined("custom statistics")


def _train(layer: Any, x: Tensor, scale: Tensor | None, offset: Tensor | None) -> Tensor:
    channels = x.shape[1]
    # With a momentum of one, PyTorch leaves the batch's own statistics in these.
    mean, unbiased = x.new_zeros(channels), x.new_zeros(channels)
    output = torch.batch_norm(x, scale, offset, mean, unbiased, True, 1, layer.epsilon, False)
    variance = unbiased * (1 - channels / x.numel())  # Keras averages the biased one.
    for moving, latest in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        moving.assign(torch.add(moving.value * layer.momentum, latest, alpha=1 - layer.momentum))
    return output


PATCHES = (Patch(BatchNormalization, "call", _call, "norm"),)
