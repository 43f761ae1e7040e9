"""One recurrent layer, on our kernels and in plain JAX."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cliffless._conv_problem import Shape
from cliffless._native import (
    RnnActivation,
    RnnCell,
    RnnDirection,
    RnnMaskedOutput,
    RnnPlan,
    RnnProblem,
)
from cliffless.jax import _job
from cliffless.jax._job import Slot


class Operands(NamedTuple):
    """Laid out as in Keras. Nothing after the biases is differentiated on our kernels."""

    sequence: Any  # batch × steps × features
    hidden: Any  # batch × units
    cell: Any  # Likewise, for an LSTM.
    kernel: Any  # features × gates * units
    recurrent_kernel: Any
    bias: Any = None
    recurrent_bias: Any = None
    mask: Any = None  # batch × steps
    input_dropout: Any = None  # 1 or gates × batch × features
    recurrent_dropout: Any = None


DIFFERENTIABLE = Operands._fields.index("mask")
_BY_STEP, _TRANSPOSED = (1, 0, 2), (1, 0)
_FUNCTIONS = {
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "hard_sigmoid": jax.nn.hard_sigmoid,
    "linear": lambda x: x,
}


class Layer(NamedTuple):
    cell: str  # A name of RnnCell. A GRU's gates are z, r, n.
    activations: tuple[str, str]  # Of the gates, and of the candidate.
    direction: str  # "forward" or "reverse"
    masked_output: str  # "zero" or "repeat"
    gives_sequence: bool  # Whether the outputs begin with it. The final states follow.
    shapes: tuple[Shape | None, ...]  # Of the operands.
    dtype: str

    @property
    def operator(self) -> str:
        return self.cell.partition("_")[0]

    def operands(self) -> Operands:
        """As ShapeDtypeStructs."""
        return Operands._make(
            shape and jax.ShapeDtypeStruct(shape, bool if field == "mask" else self.dtype)
            for field, shape in zip(Operands._fields, self.shapes, strict=True)
        )

    def outputs(self) -> list[Any]:
        sequence, hidden, cell, *_ = self.operands()
        whole = jax.ShapeDtypeStruct((*sequence.shape[:2], hidden.shape[1]), self.dtype)
        return [whole] * self.gives_sequence + [state for state in (hidden, cell) if state]

    def saved(self) -> Any:
        """As integers, so that JAX's checks for NaN pass over the parts that are never written."""
        return jax.ShapeDtypeStruct((RnnPlan(_problem(self), []).saved_floats(),), "uint32")


def forward(layer: Layer, operands: Operands, saves: bool, name: str) -> list[Any]:
    """The outputs, and then what is saved for `backward`, if anything."""
    saved = Slot(layer.saved()) if saves else None
    slots = [*_input_slots(operands), saved, *_output_slots(layer, layer.outputs())]
    results = _call(layer, slots, False, name)
    return _shaped(results[saves:], layer.outputs()) + results[:saves]


def backward(
    layer: Layer, operands: Operands, saved: Any, grads: Sequence[Any], wanted: Shape, name: str
) -> list[Any]:
    """The gradients of the operands whose places are `wanted`. A gradient of None is zero."""
    shapes = layer.operands()
    results = Operands._make(each if i in wanted else None for i, each in enumerate(shapes))
    slots = [
        *_input_slots(operands),
        Slot(saved),
        *_output_slots(layer, grads),
        *_differentiable_slots(results),
    ]
    return _shaped(_call(layer, slots, True, name), [shapes[i] for i in wanted])


def plain(layer: Layer, operands: Operands) -> list[Any]:
    """For other devices, exports, batches of models and higher derivatives."""
    gate, squash = (_FUNCTIONS[name] for name in layer.activations)
    gates = operands.kernel.shape[1] // operands.hidden.shape[1]

    def product(x: Any, factors: Any, kernel: Any, bias: Any) -> list[Any]:
        """One for each gate."""
        if factors is None or len(factors) == 1:
            whole = (x if factors is None else x * factors[0]) @ kernel
        else:
            pairs = zip(factors, jnp.split(kernel, gates, 1), strict=True)
            whole = jnp.concatenate([(x * each) @ part for each, part in pairs], -1)
        return list(jnp.split(whole if bias is None else whole + bias, gates, -1))

    def recur(hidden: Any) -> list[Any]:
        weights = operands.recurrent_kernel, operands.recurrent_bias
        return product(hidden, operands.recurrent_dropout, *weights)

    def advance(x: Sequence[Any], states: list[Any]) -> list[Any]:
        hidden, h = states[0], recur(states[0])
        if layer.cell == "lstm":
            cell = gate(x[1] + h[1]) * states[1] + gate(x[0] + h[0]) * squash(x[2] + h[2])
            return [gate(x[3] + h[3]) * squash(cell), cell]
        if layer.operator == "rnn":
            return [_FUNCTIONS[layer.cell.removeprefix("rnn_")](x[0] + h[0])]
        update, reset = gate(x[0] + h[0]), gate(x[1] + h[1])
        carried = reset * h[2] if layer.cell == "gru" else recur(reset * hidden)[2]
        return [update * hidden + (1 - update) * squash(x[2] + carried)]

    def step(carry: tuple[list[Any], Any], inputs: tuple[Any, Any]) -> tuple[Any, Any]:
        (states, shown), (x, counts) = carry, inputs
        new = advance(x, states)
        if counts is None:
            return (new, shown), new[0]
        shown = jnp.where(counts, new[0], shown if layer.masked_output == "repeat" else 0)
        kept = [jnp.where(counts, *pair) for pair in zip(new, states, strict=True)]
        return (kept, shown), shown

    by_step = operands.sequence.swapaxes(0, 1)
    inputs = product(by_step, operands.input_dropout, operands.kernel, operands.bias)
    mask = None if operands.mask is None else operands.mask.T[..., None]
    initial = [state for state in (operands.hidden, operands.cell) if state is not None]
    (final, _), outputs = jax.lax.scan(
        step,
        (initial, jnp.zeros_like(operands.hidden)),
        (inputs, mask),
        reverse=layer.direction == "reverse",
    )
    return [outputs.swapaxes(0, 1)] * layer.gives_sequence + final


def _settings(layer: Layer) -> list[Any]:
    """In the order in which the handler reads them."""
    sequence, hidden, *_ = layer.operands()
    batch, steps, features = sequence.shape
    return [
        *(RnnCell[layer.cell], steps, batch, features, hidden.shape[1]),
        *(RnnDirection[layer.direction], RnnMaskedOutput[layer.masked_output]),
        layer.operator == "gru",
        *(RnnActivation[name] for name in layer.activations),
    ]


def _problem(layer: Layer) -> RnnProblem:
    settings = _settings(layer)
    no_projection, one_layer, unpacked = 0, 1, 0
    arguments: list[Any] = [*settings[:5], no_projection, one_layer, *settings[5:8], unpacked]
    return RnnProblem(*arguments, *settings[8:])


def _call(layer: Layer, slots: list[Slot | None], is_backward: bool, name: str) -> list[Any]:
    fields = [_job.RNN, is_backward, *(getattr(each, "value", each) for each in _settings(layer))]
    problem = _problem(layer)
    label = _job.Label(
        name,
        ", ".join([str(problem), *{layer.dtype} - {"float32"}]),
        "backward" if is_backward else "forward",
        int(problem.flops()) * (1 + is_backward),
        _job.bytes_of(slots),
        (_job.RNN, layer),
    )
    return _job.call(slots, fields, label)


def _slot(array: Any, order: Shape | None = None) -> Slot | None:
    return None if array is None else Slot(array, order)


def _state_slot(state: Any) -> Slot | None:
    """A plan's states have an axis of layers."""
    if isinstance(state, jax.ShapeDtypeStruct):
        return Slot(jax.ShapeDtypeStruct((1, *state.shape), state.dtype))
    return None if state is None else Slot(state[None])


def _shaped(results: Sequence[Any], like: Sequence[Any]) -> list[Any]:
    return [result.reshape(each.shape) for result, each in zip(results, like, strict=True)]


def _differentiable_slots(operands: Operands) -> list[Slot | None]:
    projection = None
    return [
        _slot(operands.sequence, _BY_STEP),
        *map(_state_slot, (operands.hidden, operands.cell)),
        *(_slot(each, _TRANSPOSED) for each in (operands.kernel, operands.recurrent_kernel)),
        *map(_slot, (operands.bias, operands.recurrent_bias, projection)),
    ]


def _input_slots(operands: Operands) -> list[Slot | None]:
    batch_sizes = lengths = None
    return [
        *_differentiable_slots(operands),
        *(batch_sizes, lengths, _slot(operands.mask, _TRANSPOSED)),
        *map(_slot, (operands.input_dropout, operands.recurrent_dropout)),
    ]


def _output_slots(layer: Layer, outputs: Sequence[Any]) -> list[Slot | None]:
    sequence, hidden, cell = [*[None] * (not layer.gives_sequence), *outputs, None][:3]
    return [_slot(sequence, _BY_STEP), _state_slot(hidden), _state_slot(cell)]
