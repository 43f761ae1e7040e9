"""The time loop of Keras's recurrent layers on the jax backend. Keras still draws the masks."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from cliffless._declined import Declined, degenerate
from cliffless.jax._recurrence import recur
from cliffless.jax._rnn import Layer, Operands
from cliffless.keras._cells import as_list, kind_of

_TYPES = "float32", "bfloat16", "float16"


def inner_loop(
    self: Any, sequences: Any, initial_state: Any, mask: Any, training: bool = False
) -> Any:
    """Raises Declined for what we do not offer, before it has had any effect."""
    cell, states, mask = self.cell, as_list(initial_state), as_list(mask)[0]
    kind, activations = kind_of(cell)
    if not all(isinstance(each, jax.Array | np.ndarray) for each in (sequences, *states)):
        raise Declined("nested inputs or states")
    if len(states) != 1 + (kind == "lstm"):
        raise degenerate()
    # The cell is not called, so it falls to us to give its weights the type that it computes in.
    kernel, recurrent_kernel, bias = (
        None if weight is None else keras.ops.cast(weight, cell.compute_dtype)
        for weight in (cell.kernel, cell.recurrent_kernel, cell.bias)
    )
    operands = Operands(
        *(sequences, states[0], states[1] if kind == "lstm" else None, kernel, recurrent_kernel),
        *(bias if kind == "gru" and bias is not None else [bias]),
    )._replace(mask=None if mask is None else jnp.asarray(mask, bool))
    _require_fit(self, operands)
    if training:
        drawn = cell.get_dropout_mask(sequences[:, 0]), cell.get_recurrent_dropout_mask(states[0])
        inputs, recurrent = (m if m is None else jnp.stack(as_list(m)) for m in drawn)
        operands = operands._replace(input_dropout=inputs, recurrent_dropout=recurrent)
    layer = Layer(
        kind,
        activations,
        "reverse" if self.go_backwards else "forward",
        "zero" if self.zero_output_for_mask and not self.unroll else "repeat",
        bool(self.return_sequences),
        tuple(None if each is None else each.shape for each in operands),
        sequences.dtype.name,
    )
    return _as_keras_gives(self, layer, operands, recur(layer, operands))


def _require_fit(layer: Any, operands: Operands) -> None:
    sequence, hidden, cell, kernel, *_ = operands
    arrays = [each for each in operands if each is not None]
    if getattr(layer, "use_cudnn", None) is True:  # Keras raises, and says why.
        raise Declined("use_cudnn=True")
    if any(not jax.typeof(each).sharding.mesh.empty for each in arrays):
        raise Declined("sharded over devices")
    if any(jax.export.is_symbolic_dim(size) for each in arrays for size in each.shape):
        raise Declined("symbolic shapes")
    if sequence.dtype.name not in _TYPES:
        raise Declined(f"dtype is {sequence.dtype.name}")
    types = {each.dtype.name for each in arrays if each is not operands.mask}
    if {*types, layer.compute_dtype} != {sequence.dtype.name}:
        raise Declined("tensors of several types")
    state_shapes = {state.shape for state in (hidden, cell) if state is not None}
    if (
        sequence.shape[2:] != kernel.shape[:1]
        or sequence.size == 0
        or state_shapes != {(sequence.shape[0], layer.cell.units)}
    ):
        raise degenerate()
    if operands.mask is not None and operands.mask.shape != sequence.shape[:2]:
        raise Declined("the mask is not batch × steps")


def _as_keras_gives(self: Any, layer: Layer, operands: Operands, outputs: Sequence[Any]) -> Any:
    """The last output, the outputs in the order of the steps taken, and the states."""
    states, mask = list(outputs[layer.gives_sequence :]), operands.mask
    if mask is not None and self.go_backwards:
        mask = mask[:, ::-1]
    last = states[0]
    if mask is not None and layer.masked_output == "zero":
        last = jnp.where(mask[:, -1:], last, 0)
    elif mask is not None and self.unroll:
        last = jnp.where(mask.any(1, keepdims=True), last, 0)
    if not layer.gives_sequence:
        return last, last[:, None], states
    sequence = outputs[0][:, ::-1] if self.go_backwards else outputs[0]
    if mask is not None and layer.masked_output == "repeat" and not self.unroll:
        # Until a step counts, this backend shows the initial state.
        has_begun = mask.cumsum(1) > 0
        sequence = jnp.where(has_begun[..., None], sequence, operands.hidden[:, None])
    return last, sequence, states
