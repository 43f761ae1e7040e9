"""Both directions of a Bidirectional in one call, which gives each a core of its own.

Where that cannot be, Keras calls the two layers in turn, and each is offered to us alone.
"""

from typing import Any

import torch
from keras.layers import GRU, LSTM, RNN, SimpleRNN
from torch import Tensor

from cliffless._declined import Declined
from cliffless.keras import _rnn, _trials
from cliffless.keras._cells import CELLS
from cliffless.keras._internals import find, overrides
from cliffless.keras._patch import Patch
from cliffless.keras._tensors import to_tensor
from cliffless.torch._core.number_types import name_of

_MERGES: dict[str | None, Any] = {
    "concat": lambda ahead, behind: torch.cat([ahead, behind], dim=-1),
    "sum": torch.add,
    "mul": torch.mul,
    "ave": lambda ahead, behind: (ahead + behind) / 2,
    None: lambda ahead, behind: (ahead, behind),
}


def _call(
    self: Any,
    sequences: Any,
    initial_state: Any = None,
    mask: Any = None,
    training: bool | None = None,
) -> Any:
    layers = self.forward_layer, self.backward_layer
    directions = _matching_directions(self, sequences, initial_state, mask)
    if directions is None:
        return NotImplemented
    if training is None and (context := find("get_global_attribute")("current_call_ctx")):
        training = context.get_value("training")  # Where the two layers would find it.

    dropout = []
    for layer, direction in zip(layers, directions, strict=True):
        # Keras draws in inference too, and a seeded run must use up the same numbers.
        dropout.append(_rnn.dropout_of(layer.cell, sequences, direction.states[0]))
        layer._maybe_reset_dropout_masks(layer.cell)
    result = _rnn.run(directions, sequences, mask, dropout if training else ())
    states = (*result.states[0], *result.states[1])
    if self.stateful:
        for variable, state in zip(self.states, states, strict=True):
            variable.assign(state)

    merge = self.merge_mode
    if not self.return_sequences:
        output = _MERGES[merge](*result.last)
    elif merge == "concat":
        output = result.sequence.contiguous()  # Keras's strides, which order a Dropout's draws.
    else:
        halves = result.sequence.chunk(2, dim=-1)
        # Autograd allows no write to a chunk.
        output = _MERGES[merge](*(halves if merge else map(torch.clone, halves)))
    if not self.return_state:
        return output
    return (*output, *states) if merge is None else (output, *states)


def _matching_directions(
    wrapper: Any, sequences: Any, initial_state: Any, mask: Any
) -> tuple[_rnn.Direction, _rnn.Direction] | None:
    layers = wrapper.forward_layer, wrapper.backward_layer
    if (
        not isinstance(sequences, Tensor)
        or wrapper.compute_dtype != name_of(sequences.dtype)
        or wrapper.merge_mode not in _MERGES
        or not all(map(_is_stock, layers))
        or not isinstance(initial_state, list | tuple | None)
        or (mask is None and find("get_keras_mask")(sequences) is not None)
    ):
        return None
    if initial_state is not None:
        half = len(initial_state) // 2
        states = [initial_state[:half], initial_state[half:]]
    else:
        states = [
            layer.states if layer.stateful else layer.get_initial_state(sequences.shape[0])
            for layer in layers
        ]
    try:
        ahead, behind = (
            _rnn.make_direction(layer, sequences, [*map(to_tensor, state)], mask)
            for layer, state in zip(layers, states, strict=True)
        )
    except Declined:
        return None
    matches = (
        ahead.settings.direction == "forward"
        and behind.settings == ahead.settings._replace(direction="reverse")
        and [w is None or w.shape for w in ahead.weights]
        == [w is None or w.shape for w in behind.weights]
    )
    return (ahead, behind) if matches else None


def _is_stock(layer: Any) -> bool:
    return (
        type(layer) in (LSTM, GRU, SimpleRNN, RNN)
        and type(layer.cell) in CELLS
        and layer.built
        and not overrides(layer, type(layer), "call", "inner_loop")
        and not _rnn.is_observed(layer)
    )


PATCHES = (Patch("Bidirectional", "call", _call, "recurrent", _trials.bidirectional),)
