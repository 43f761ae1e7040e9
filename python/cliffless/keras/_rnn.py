"""The time loop of Keras's recurrent layers. Keras still draws the masks and keeps the states."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from keras.layers import GRU, LSTM, GRUCell
from torch import Tensor

from cliffless._declined import Declined, degenerate
from cliffless._torch_internals import has_hooks
from cliffless.keras import _trials
from cliffless.keras._cells import as_list, is_convolutional, kind_of, operator_of
from cliffless.keras._patch import Patch, decline
from cliffless.keras._tensors import to_tensor
from cliffless.torch._core.dispatch import require_plain
from cliffless.torch._core.number_types import common_type, name_of
from cliffless.torch._core.registry import is_on
from cliffless.torch._gpu import device
from cliffless.torch._gpu import recurrent as on_gpu
from cliffless.torch._rnn.autograd import recur
from cliffless.torch._rnn.problem import USUAL_ACTIVATIONS, Cell, Dropout, Inputs, Settings, Weights


class Direction(NamedTuple):
    """One Keras layer, checked against its operands."""

    settings: Settings
    weights: Weights
    states: Sequence[Tensor]
    last_is_state: bool  # Whether Keras returns one tensor for both, so that a write changes both.


class Result(NamedTuple):
    sequence: Tensor  # batch × steps × the directions' units, in the input's order of steps
    last: list[Tensor]  # For each direction, the output of the step that it took last.
    states: list[list[Tensor]]  # For each direction.


def make_direction(layer: Any, sequences: Any, states: Sequence[Any], mask: Any) -> Direction:
    """Raises Declined for what we do not offer. It has no side effects."""
    cell = layer.cell
    kind, functions = kind_of(cell)
    if has_hooks(cell):
        raise Declined("the cell has hooks")
    if not all(isinstance(tensor, Tensor) for tensor in (sequences, *states)):
        raise Declined("nested inputs or states")
    weights = _weights_of(cell, kind)
    tensors = sequences, *states, *weights
    # On a GPU, Keras gives all other layers to cuDNN.
    is_loop = mask is not None or cell.recurrent_dropout or functions != USUAL_ACTIVATIONS
    is_for_gpu = is_loop and device.index_of(sequences) is not None and is_on(on_gpu.FAMILY)
    if not is_for_gpu:
        require_plain(tensors)
    common_type(sequences, *tensors, has_float64=True)
    if {layer.compute_dtype, cell.compute_dtype} != {name_of(sequences.dtype)}:
        raise Declined("tensors of several types")
    if (
        sequences.shape[2:] != weights.input.shape[1:]
        or sequences.numel() == 0
        or len(states) != (2 if kind == "lstm" else 1)
        or any(state.shape != (sequences.shape[0], cell.units) for state in states)
    ):
        raise degenerate()
    if mask is not None and not (isinstance(mask, Tensor) and mask.shape == sequences.shape[:2]):
        raise Declined("the mask is not batch × steps")
    settings = Settings(
        kind,
        direction="reverse" if layer.go_backwards else "forward",
        batch_first=True,
        masked_output="zero" if layer.zero_output_for_mask else "repeat",
        update_gate_first=isinstance(cell, GRUCell),
        activations=functions,
    )
    if is_for_gpu and not on_gpu.adopted(settings, Inputs(sequences, [weights])):
        raise Declined(f"device is {sequences.device.type}")
    return Direction(settings, weights, states, mask is None and (layer.unroll or _is_fused(layer)))


def _is_fused(layer: Any) -> bool:
    """Whether Keras has a loop of its own for the layer, apart from the generic one."""
    has_loop = isinstance(layer, LSTM) or (isinstance(layer, GRU) and layer.reset_after)
    return bool(has_loop and layer.use_cudnn and not layer.recurrent_dropout)


def is_observed(layer: Any) -> bool:
    """Whether somebody would miss it, were the layer not called."""
    return has_hooks(layer) or layer.activity_regularizer is not None


def _weights_of(cell: Any, kind: Cell) -> Weights:
    kernel, recurrent = to_tensor(cell.kernel), to_tensor(cell.recurrent_kernel)
    if cell.bias is None:
        return Weights(kernel.T, recurrent.T)
    bias = to_tensor(cell.bias)
    return Weights(kernel.T, recurrent.T, *(bias.unbind() if kind == "gru" else [bias]))


def dropout_of(cell: Any, sequences: Tensor, hidden: Tensor) -> Dropout:
    """The masks that the cell holds for this call: one tensor, or a list with one for each gate."""
    drawn = cell.get_dropout_mask(sequences[:, 0]), cell.get_recurrent_dropout_mask(hidden)
    return Dropout(*(m if m is None else torch.stack(as_list(m)) for m in drawn))


def run(
    directions: Sequence[Direction],
    sequences: Tensor,
    mask: Tensor | None,
    dropout: Sequence[Dropout],
) -> Result:
    """Runs one direction, or a forward and a reverse one together."""
    settings = directions[0].settings
    if len(directions) == 2:
        settings = settings._replace(direction="both")
    # Stacking also copies a stateful layer's variables, which change before the backward pass.
    hidden, *cell = map(
        torch.stack, zip(*(direction.states for direction in directions), strict=True)
    )
    mask = None if mask is None else mask.bool()
    weights = [direction.weights for direction in directions]
    if settings.direction == "reverse" and 1 in sequences.shape[:2]:
        # Keras saves a flipped copy, so the input may be written to. `recur` copies other shapes.
        sequences = sequences.clone()
    inputs = Inputs(sequences, weights, hidden, cell[0] if cell else None)
    output, *finals = recur(settings, inputs._replace(mask=mask, dropout=dropout))
    # Copies, since a write to one view of a tensor would spoil the others for autograd.
    states = [
        [s[index].clone() for s in finals if s is not None] for index in range(len(directions))
    ]
    last = [
        _last_output(direction, state[0], mask)
        for direction, state in zip(directions, states, strict=True)
    ]
    return Result(output, last, states)


def _last_output(direction: Direction, hidden: Tensor, mask: Tensor | None) -> Tensor:
    """Taken from the state: a slice of the sequence would have a gradient of its full size."""
    if mask is None:
        return hidden if direction.last_is_state else hidden.clone()
    if direction.settings.masked_output == "repeat":
        shows = mask.any(1)
    else:
        shows = mask[:, 0 if direction.settings.direction == "reverse" else -1]
    return torch.where(shows[:, None], hidden, 0)


def _inner_loop(
    self: Any, sequences: Any, initial_state: Any, mask: Any, training: bool = False
) -> Any:
    mask = as_list(mask)[0]
    try:
        direction = make_direction(self, sequences, as_list(initial_state), mask)
    except Declined as declined:
        return decline(operator_of(self.cell), declined.reason, as_list(sequences)[0])
    dropout = [dropout_of(self.cell, sequences, direction.states[0])] if training else []
    output, (last,), (states,) = run([direction], sequences, mask, dropout)
    if not self.return_sequences:
        return last, last[:, None], states
    return last, output.flip(1) if self.go_backwards else output, states


def _generic_inner_loop(
    self: Any, sequences: Any, initial_state: Any, mask: Any, training: bool = False
) -> Any:
    if isinstance(self, LSTM | GRU):  # These come here only with what we have declined.
        return NotImplemented
    if is_convolutional(self.cell):  # Its steps are offered to us one by one.
        return NotImplemented
    return _inner_loop(self, sequences, initial_state, mask, training)


PATCHES = (
    Patch("LSTM", "inner_loop", _inner_loop, "recurrent", _trials.lstm),
    Patch("GRU", "inner_loop", _inner_loop, "recurrent", _trials.gru),
    Patch("RNN", "inner_loop", _generic_inner_loop, "recurrent", _trials.rnn),
)
