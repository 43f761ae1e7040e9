"""Recurrent layers as fast as PyTorch alone can run them, for `cliffless run` to compare with."""

import functools
from collections.abc import Callable

import torch

from cliffless.torch._core.registry import stock_kernel
from cliffless.torch._rnn import plain
from cliffless.torch._rnn.problem import USUAL_ACTIVATIONS, Inputs, Outputs, Settings, measure


def prepare(settings: Settings, inputs: Inputs) -> Callable[[], Outputs]:
    """Arranges the arguments, so that a race times PyTorch's work alone.

    The run goes layer by layer, because PyTorch's operators take no masks for between layers.
    """
    if settings.is_one_step:
        return functools.partial(_step, settings, inputs)
    if not _has_operator(settings, inputs):
        return functools.partial(plain.run, settings, inputs)
    sizes, is_lstm = measure(settings, inputs), settings.cell == "lstm"
    hidden, cell = (
        inputs.sequence.new_zeros(settings.pseudo_layers, sizes.batch, width)
        if state is None
        else state
        for state, width in ((inputs.hidden, sizes.state_size), (inputs.cell, sizes.hidden))
    )
    has_biases = inputs.weights[0].input_bias is not None
    flags = has_biases, 1, 0.0, torch.is_grad_enabled(), settings.direction == "both"
    kernel = stock_kernel(f"{settings.cell}.{'input' if inputs.batch_sizes is None else 'data'}")

    def arguments_of(layer: int) -> tuple[object, ...]:
        pseudo_layers = slice(layer * settings.directions, (layer + 1) * settings.directions)
        state = [hidden[pseudo_layers], cell[pseudo_layers]] if is_lstm else hidden[pseudo_layers]
        weights = [
            w
            for pseudo_layer in inputs.weights[pseudo_layers]
            for w in pseudo_layer
            if w is not None
        ]
        if inputs.batch_sizes is None:
            return state, weights, *flags, settings.batch_first
        return inputs.batch_sizes, state, weights, *flags

    layers = [arguments_of(layer) for layer in range(settings.layers)]

    def run() -> Outputs:
        x, finals = inputs.sequence, []
        for layer, arguments in enumerate(layers):
            if layer > 0 and inputs.layer_dropout:
                x = x * inputs.layer_dropout[layer - 1]
            x, *states = kernel(x, *arguments)
            finals.append(states)
        if len(finals) > 1:
            states = [torch.cat(state) for state in zip(*finals, strict=True)]
        return x, states[0], states[1] if is_lstm else None

    return run


def _step(settings: Settings, inputs: Inputs) -> Outputs:
    x, *state = (t[0] for t in (inputs.sequence, inputs.hidden, inputs.cell) if t is not None)
    kernel, weights = stock_kernel(f"{settings.cell}_cell"), inputs.weights[0][:4]
    if settings.cell == "lstm":
        hidden, cell = kernel(x, state, *weights)
        return None, hidden, cell
    return None, kernel(x, *state, *weights), None


def _has_operator(settings: Settings, inputs: Inputs) -> bool:
    biases = [
        bias
        for pseudo_layer in inputs.weights
        for bias in (pseudo_layer.input_bias, pseudo_layer.recurrent_bias)
    ]
    masks = (
        inputs.lengths,
        inputs.mask,
        *(mask for pseudo_layer in inputs.dropout for mask in pseudo_layer),
    )
    return (
        settings.cell != "gru_reset_before"
        and settings.direction != "reverse"
        and not settings.update_gate_first
        and settings.activations == USUAL_ACTIVATIONS
        and len({bias is None for bias in biases}) == 1
        and all(mask is None for mask in masks)
    )
