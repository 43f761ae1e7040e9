"""What a program can tell of a layer's tensors besides their values."""

from typing import Any

import keras
from torch import Tensor

from cliffless._conv_problem import Shape


def to_tensor(value: Any) -> Any:
    """On Keras's current device. None stays None."""
    return None if value is None else keras.ops.convert_to_tensor(value)


def match_unit_axes(tensor: Tensor, strides: Shape) -> Tensor:
    """The stride of an axis of size one can decide the layout of the next layer's output."""
    if tensor.stride() == strides or 1 not in tensor.shape:
        return tensor
    axes = zip(tensor.shape, tensor.stride(), strides, strict=True)
    if all(size == 1 or stride == wanted for size, stride, wanted in axes):
        return tensor.as_strided(tensor.shape, strides)
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
