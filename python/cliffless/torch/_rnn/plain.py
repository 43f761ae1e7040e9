"""What the recurrent kernels compute, in plain PyTorch operations.

It serves any device and number type, and can be differentiated any number of times.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import hardsigmoid, linear

from cliffless.torch._rnn.problem import GATES, Dropout, Inputs, Outputs, Settings, Weights, measure

State = tuple[Tensor, ...]  # The hidden state, and an LSTM's cell state.


class PseudoLayer(NamedTuple):
    """One direction of one layer, apart from its input's product."""

    settings: Settings
    weights: Weights
    dropout: Tensor | None  # On the state.
    is_reverse: bool
    is_last: bool  # No other layer reads its results.


# Takes the input's products, the first state, and which steps count.
TimeLoop = Callable[[PseudoLayer, Tensor, State, Tensor | None], tuple[Tensor, State]]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "hard_sigmoid": hardsigmoid,
    "linear": lambda x: x,
}


def time_loop(
    layer: PseudoLayer, drives: Tensor, state: State, counted: Tensor | None
) -> tuple[Tensor, State]:
    step_once = _Cell(layer).step
    repeats = layer.settings.masked_output == "repeat"
    output = torch.zeros_like(state[0])
    outputs = [output] * len(drives)
    for step, drive in list(enumerate(drives.unbind()))[:: -1 if layer.is_reverse else 1]:
        stepped = step_once(drive, state)
        if counted is None:
            output, state = stepped[0], stepped
        else:
            counts = counted[step]
            output = torch.where(counts, stepped[0], output if repeats else 0)
            state = tuple(torch.where(counts, *pair) for pair in zip(stepped, state, strict=True))
        outputs[step] = output
    return torch.stack(outputs), state


def run(settings: Settings, inputs: Inputs, loop: TimeLoop = time_loop) -> Outputs:
    sizes = measure(settings, inputs)
    x = inputs.sequence
    counted, pad, unpad = _padded_form(settings, inputs, sizes.steps, sizes.batch)
    initial = [(inputs.hidden, sizes.state_size), (inputs.cell, sizes.hidden)]
    states = [
        x.new_zeros(settings.pseudo_layers, sizes.batch, width) if state is None else state
        for state, width in initial[: 2 if settings.cell == "lstm" else 1]
    ]

    x = pad(x)
    finals = []
    for layer in range(settings.layers):
        if layer > 0 and inputs.layer_dropout:
            x = x * pad(inputs.layer_dropout[layer - 1].detach())
        if counted is not None:
            x = torch.where(counted, x, 0)  # Not a product, which would keep a NaN.
        halves = []
        for side in range(settings.directions):
            pseudo_layer = layer * settings.directions + side
            dropout = inputs.dropout[pseudo_layer] if inputs.dropout else Dropout()
            weights = inputs.weights[pseudo_layer]
            is_reverse = side == 1 or settings.direction == "reverse"
            product = _Product(
                weights.input, weights.input_bias, dropout.input, GATES[settings.cell]
            )
            output, final = loop(
                PseudoLayer(
                    settings, weights, dropout.recurrent, is_reverse, layer + 1 == settings.layers
                ),
                product.all_gates(x),
                tuple(state[pseudo_layer] for state in states),
                counted,
            )
            halves.append(output)
            finals.append(final)
        x = torch.cat(halves, dim=-1) if len(halves) > 1 else halves[0]
    hidden, *cell = (
        state[0] if settings.is_one_step else torch.stack(state)
        for state in zip(*finals, strict=True)
    )
    return None if settings.is_one_step else unpad(x), hidden, cell[0] if cell else None


def _padded_form(
    settings: Settings, inputs: Inputs, steps: int, batch: int
) -> tuple[Tensor | None, Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]:
    """Which steps count (steps × batch × 1), and the ways to steps × batch × features and back."""
    device = inputs.sequence.device
    if inputs.batch_sizes is not None:
        present = torch.arange(batch, device="cpu") < inputs.batch_sizes[:, None]
        rows = present.flatten().nonzero().squeeze(1).to(device)

        def pad(packed: Tensor) -> Tensor:
            zeros = packed.new_zeros(steps * batch, packed.shape[1])
            return zeros.index_copy(0, rows, packed).view(steps, batch, packed.shape[1])

        return present[..., None].to(device), pad, lambda x: x.flatten(0, 1).index_select(0, rows)

    def swap(tensor: Tensor) -> Tensor:
        return tensor.transpose(0, 1) if settings.batch_first else tensor

    counted = None if inputs.mask is None else swap(inputs.mask).to(device)
    if inputs.lengths is not None:
        within = torch.arange(steps, device=device)[:, None] < inputs.lengths.to(device)
        counted = within if counted is None else counted & within
    return None if counted is None else counted[..., None], swap, swap


class _Product:
    """A weight matrix with its bias and dropout mask."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, mask: Tensor | None, gates: int
    ) -> None:
        self._whole = weight, bias
        self._gates = gates
        self._parts: list[tuple[Tensor, Tensor | None]] = []  # Split on first use.
        self._masks = [] if mask is None else mask.detach().unbind()

    def gate(self, index: int, x: Tensor) -> Tensor:
        if self._masks:
            x = x * self._masks[index % len(self._masks)]
        if not self._parts:
            weight, bias = self._whole
            biases = [None] * self._gates if bias is None else bias.chunk(self._gates)
            self._parts = [*zip(weight.chunk(self._gates), biases, strict=True)]
        return linear(x, *self._parts[index])

    def all_gates(self, x: Tensor) -> Tensor:
        if len(self._masks) > 1:
            return torch.cat([self.gate(index, x) for index in range(len(self._masks))], dim=-1)
        return linear(x * self._masks[0] if self._masks else x, *self._whole)


class _Cell:
    def __init__(self, layer: PseudoLayer) -> None:
        settings, weights = layer.settings, layer.weights
        self._settings = settings
        self._recurrent = _Product(
            weights.recurrent, weights.recurrent_bias, layer.dropout, GATES[settings.cell]
        )
        self._projection = weights.projection
        self._gate, self._squash = (_ACTIVATIONS[name] for name in settings.activations)

    def step(self, drive: Tensor, state: State) -> State:
        cell, hidden = self._settings.cell, state[0]
        if cell in ("gru", "gru_reset_before"):
            return (self._gru_step(drive.chunk(3, dim=-1), hidden),)
        total = drive + self._recurrent.all_gates(hidden)
        if cell != "lstm":
            return (total.tanh() if cell == "rnn_tanh" else total.relu(),)
        admit, forget, candidate, emit = total.chunk(4, dim=-1)
        memory = self._gate(forget) * state[1] + self._gate(admit) * self._squash(candidate)
        hidden = self._gate(emit) * self._squash(memory)
        return hidden if self._projection is None else linear(hidden, self._projection), memory

    def _gru_step(self, drives: Sequence[Tensor], hidden: Tensor) -> Tensor:
        recurrent = self._recurrent
        reset, update = (
            self._gate(drives[gate] + recurrent.gate(gate, hidden))
            for gate in ((1, 0) if self._settings.update_gate_first else (0, 1))
        )
        if self._settings.cell == "gru":
            candidate = self._squash(drives[2] + reset * recurrent.gate(2, hidden))
        else:
            candidate = self._squash(drives[2] + recurrent.gate(2, reset * hidden))
        return candidate + update * (hidden - candidate)
