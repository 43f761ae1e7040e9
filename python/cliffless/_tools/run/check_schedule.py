"""Which calls of a layer `--check` examines. Their number grows only with its logarithm."""

import math
from collections.abc import Hashable

import torch
from torch import Tensor

from cliffless._tools.run.check_conv import ConvCall
from cliffless.torch._core.calls import Call, Operands

# The second call is the first to meet trained weights, and often other data.
_USUAL_CALLS = frozenset((2, *(10**power for power in range(12))))
_MOST_KINDS = 16
_WIDEST_RANGE = 5  # In factors of 100. Beyond it, the small values are lost in any rounding.


class Schedule:
    def __init__(self) -> None:
        self._kinds: set[Hashable] = set()

    def is_due(self, number: int, call: Call, operands: Operands) -> bool:
        """`number` counts the layer's calls from 1."""
        known = len(self._kinds)
        if isinstance(call, ConvCall) and known < _MOST_KINDS:
            self._kinds.add(_kind_of_data(call, operands))
        return number in _USUAL_CALLS or len(self._kinds) > known


def _kind_of_data(call: ConvCall, operands: Operands) -> Hashable:
    """Tells apart data in which a leak would show differently."""
    *images, weight = (
        t.detach() for t in operands[: 2 + (call.direction == "backward")] if t is not None
    )
    live_taps = weight.any(dim=(0, 1)).flatten().tolist()
    return *live_taps, *(_kind_of_image(image) for image in images if image.numel())


def _kind_of_image(image: Tensor) -> Hashable:
    pixels = torch.maximum(image.amax(1), -image.amin(1))
    largest = float(pixels.max())
    if not 0 < largest < math.inf:
        return str(largest)
    is_zero = pixels == 0
    smallest = float(pixels.masked_fill_(is_zero, largest).min())
    size_of_holes = math.ceil(int(is_zero.sum()).bit_length() / 3)
    return size_of_holes, min(int(math.log(largest / smallest, 100)), _WIDEST_RANGE)
