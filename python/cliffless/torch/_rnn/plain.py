"""What the recurrent kernels compute, in plain PyTorch operations.

It serves any device and number type, and can be differentiated any number of times.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import linear

from cliffless.torch._rnn.problem import GATES, Dropout, Inputs, Outputs, Settings, Weights, measure

_State = tuple[Tensor, ...]  # The hidden state, and an LSTM's cell state.


def run(settings: Settings, inputs: Inputs) -> Outputs:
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
            output, final = _PseudoLayer(settings, inputs.weights[pseudo_layer], dropout).run(
                x,
                tuple(state[pseudo_layer] for state in states),
                counted,
                is_reverse=side == 1 or settings.direction == "reverse",
            )
            halves.append(output)
            finals.append(final)
        x = torch.cat(halves, dim=-1)
    hidden, *cell = (torch.stack(state) for state in zip(*finals, strict=True))
    return unpad(x), hidden, cell[0] if cell else None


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
        self._weights = weight.chunk(gates)
        self._biases = [None] * gates if bias is None else bias.chunk(gates)
        self._masks = [] if mask is None else mask.detach().unbind()

    def gate(self, index: int, x: Tensor) -> Tensor:
        if self._masks:
            x = x * self._masks[index % len(self._masks)]
        return linear(x, self._weights[index], self._biases[index])

    def all_gates(self, x: Tensor) -> Tensor:
        if len(self._masks) > 1:
            return torch.cat([self.gate(index, x) for index in range(len(self._masks))], dim=-1)
        return linear(x * self._masks[0] if self._masks else x, *self._whole)


class _PseudoLayer:
    """One direction of one layer."""

    def __init__(self, settings: Settings, weights: Weights, dropout: Dropout) -> None:
        gates = GATES[settings.cell]
        self._settings = settings
        self._input = _Product(weights.input, weights.input_bias, dropout.input, gates)
        self._recurrent = _Product(
            weights.recurrent, weights.recurrent_bias, dropout.recurrent, gates
        )
        self._projection = weights.projection

    def run(
        self, x: Tensor, state: _State, counted: Tensor | None, is_reverse: bool
    ) -> tuple[Tensor, _State]:
        drives = self._input.all_gates(x).unbind()
        repeats = self._settings.masked_output == "repeat"
        output = torch.zeros_like(state[0])
        outputs = [output] * len(drives)
        for step in range(len(drives))[:: -1 if is_reverse else 1]:
            stepped = self._step(drives[step], state)
            if counted is None:
                output, state = stepped[0], stepped
            else:
                counts = counted[step]
                output = torch.where(counts, stepped[0], output if repeats else 0)
                state = tuple(
                    torch.where(counts, *pair) for pair in zip(stepped, state, strict=True)
                )
            outputs[step] = output
        return torch.stack(outputs), state

    def _step(self, drive: Tensor, state: _State) -> _State:
        cell, hidden = self._settings.cell, state[0]
        if cell in ("gru", "gru_reset_before"):
            return (self._gru_step(drive.chunk(3, dim=-1), hidden),)
        total = drive + self._recurrent.all_gates(hidden)
        if cell != "lstm":
            return (total.tanh() if cell == "rnn_tanh" else total.relu(),)
        admit, forget, candidate, emit = total.chunk(4, dim=-1)
        memory = forget.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
        hidden = emit.sigmoid() * memory.tanh()
        return hidden if self._projection is None else linear(hidden, self._projection), memory

    def _gru_step(self, drives: Sequence[Tensor], hidden: Tensor) -> Tensor:
        recurrent = self._recurrent
        reset, update = (
            (drives[gate] + recurrent.gate(gate, hidden)).sigmoid()
            for gate in ((1, 0) if self._settings.update_gate_first else (0, 1))
        )
        if self._settings.cell == "gru":
            candidate = (drives[2] + reset * recurrent.gate(2, hidden)).tanh()
        else:
            candidate = (drives[2] + recurrent.gate(2, reset * hidden)).tanh()
        return candidate + update * (hidden - candidate)
