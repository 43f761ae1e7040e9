"""A ConvLSTM's step as two convolutions, where Keras has two for each gate."""

from typing import Any

from torch import Tensor

from cliffless.keras import _trials
from cliffless.keras._internals import find, overrides
from cliffless.keras._patch import Patch
from cliffless.keras._tensors import to_tensor


def _call(self: Any, inputs: Any, states: Any, training: bool = False) -> Any:
    drops = training and (self.dropout or self.recurrent_dropout)  # Each gate has its own mask.
    if (
        drops
        or not isinstance(inputs, Tensor)
        or overrides(self, find("ConvLSTMCell"), "input_conv", "recurrent_conv")
    ):
        return NotImplemented
    hidden, memory = map(to_tensor, states)
    axis = -1 if self.data_format == "channels_last" else 1
    sums = self.input_conv(inputs, self.kernel, padding=self.padding)
    if self.use_bias:
        bias = to_tensor(self.bias)
        sums = sums + (bias if axis == -1 else bias.view(-1, *[1] * self.rank))
    admit, forget, candidate, emit = (
        sums + self.recurrent_conv(hidden, self.recurrent_kernel)
    ).chunk(4, axis)
    gate, squash = self.recurrent_activation, self.activation
    memory = gate(forget) * memory + gate(admit) * squash(candidate)
    hidden = gate(emit) * squash(memory)
    return hidden, [hidden, memory]


PATCHES = (Patch("ConvLSTMCell", "call", _call, "recurrent", _trials.conv_lstm),)
