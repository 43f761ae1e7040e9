"""Tiny problems that show what a function of Keras's does on the torch backend."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import torch
from torch import Tensor

from cliffless._conv_problem import Shape
from cliffless.keras._internals import Unknown
from cliffless.keras._patch import Function, Refusal
from cliffless.keras._trial_layers import (
    DROPS,
    MASK,
    SEQUENCES,
    UNITS,
    around,
    make,
    recurrent,
    require_known_options,
)

_LAST, _FIRST = "channels_last", "channels_first"


def conv(function: Function) -> Iterator[Tensor]:
    yield from _operation(function, (2, 4, 5, 4), (2, 3, 2, 4), (1, 2), "same", _LAST, 1)
    yield from _operation(function, (2, 2, 6), (2, 2, 3), 1, "valid", _FIRST, 2)


def conv_transpose(function: Function) -> Iterator[Tensor]:
    yield from _operation(function, (2, 3, 2, 2), (3, 2, 3, 2), 2, "same", None, _LAST, 1)
    yield from _operation(function, (2, 2, 3), (2, 3, 2), 3, "valid", 1, _FIRST, 1)


def conv_layer(function: Function) -> Iterator[Tensor]:
    yield from _conv_layer(function, "Conv2D", 4, groups=2, padding="same", activation="tanh")
    yield from _conv_layer(function, "Conv2D", 3, dilation_rate=2, data_format=_FIRST)


def conv1d_layer(function: Function) -> Iterator[Tensor]:
    yield from _conv_layer(function, "Conv1D", 3, padding="causal", dilation_rate=2)


def depthwise_layer(function: Function) -> Iterator[Tensor]:
    yield from _conv_layer(function, "DepthwiseConv2D", depth_multiplier=2, padding="same")


def separable_layer(function: Function) -> Iterator[Tensor]:
    yield from _conv_layer(function, "SeparableConv2D", 3, depth_multiplier=2, strides=2)


def transposed_layer(function: Function) -> Iterator[Tensor]:
    yield from _conv_layer(function, "Conv2DTranspose", 3, strides=3, padding="same")


def batch_norm(function: Function) -> Iterator[Tensor]:
    for axis, training in ((-1, True), (1, False)):
        layer = make("BatchNormalization", axis=axis, momentum=0.75, epsilon=0.25)
        yield from _method(function, layer, SEQUENCES, training=training)


def lstm(function: Function) -> Iterator[Tensor]:
    yield from _inner_loop(function, recurrent("LSTM", **DROPS), _mask())
    functions = {"activation": "relu", "recurrent_activation": "hard_sigmoid"}
    yield from _inner_loop(function, recurrent("LSTM", **functions), None)
    yield from _inner_loop(function, recurrent("LSTM", dropout=0.5, go_backwards=True), None)


def gru(function: Function) -> Iterator[Tensor]:
    yield from _inner_loop(function, recurrent("GRU", **DROPS, reset_after=False), _mask())
    yield from _inner_loop(function, recurrent("GRU", dropout=0.5, go_backwards=True), None)


def rnn(function: Function) -> Iterator[Tensor]:
    layer = recurrent("SimpleRNN", **DROPS, zero_output_for_mask=True)
    yield from _inner_loop(function, layer, _mask())
    for cell in ("LSTMCell", "GRUCell"):
        yield from _inner_loop(function, around(cell), None)


def conv_lstm(function: Function) -> Iterator[Tensor]:
    cell = make("ConvLSTM1D", 2, 3, padding="same", data_format=_LAST, seed=1).cell
    states = [_numbers((2, 4, 2), seed).requires_grad_() for seed in range(2)]
    cell.build((2, 1, 4, 3))
    yield from _method(function, cell, (2, 4, 3), states)


def bidirectional(function: Function) -> Iterator[Tensor]:
    layer = make("Bidirectional", recurrent("LSTM", **DROPS, return_state=True))
    yield from _method(function, layer, SEQUENCES, mask=_mask(), training=True)
    layer = make("Bidirectional", recurrent("GRU", dropout=0.5), merge_mode="ave")
    yield from _method(function, layer, SEQUENCES)
    # A SimpleRNN may lose its seed when it is copied for the two directions, and then draws one.
    require_known_options(keras.layers.SimpleRNN)
    layer = make("Bidirectional", around("SimpleRNNCell"), merge_mode=None)
    yield from _method(function, layer, SEQUENCES, training=True)


def _mask() -> Tensor:
    return torch.tensor(MASK)


def _numbers(shape: Sequence[int], seed: int) -> Tensor:
    """Eighths, which stay exact where PyTorch has been told to multiply in fewer bits."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-8, 9, tuple(shape), generator=generator, dtype=torch.float32) / 8


def _operation(function: Function, x: Shape, kernel: Shape, *options: Any) -> Iterator[Tensor]:
    leaves = [_numbers(x, 0).requires_grad_(), _numbers(kernel, 1).requires_grad_()]
    yield from _with_gradients(function(*leaves, *options), leaves)


def _conv_layer(function: Function, name: str, *filters: int, **options: Any) -> Iterator[Tensor]:
    layer = make(name, *filters, kernel_size=2, **{"data_format": _LAST, **options})
    yield from _method(function, layer, (2, 4, 4) if "1D" in name else (2, 4, 5, 4))


def _inner_loop(function: Function, layer: Any, mask: Tensor | None) -> Iterator[Tensor]:
    shape = SEQUENCES[0], UNITS
    states = [_numbers(shape, seed).requires_grad_() for seed in range(len(layer.state_size))]
    yield from _method(function, layer, SEQUENCES, states, mask, training=True)


def _method(
    function: Callable[..., Any], layer: Any, shape: Shape, *arguments: Any, **keywords: Any
) -> Iterator[Tensor]:
    """The outputs, the gradients, and the variables: moving statistics and the seeds' states."""
    if not layer.built:
        layer.build(shape)
    for part in layer.modules():
        require_known_options(type(part))
        vars(part)["_call_impl"] = part.forward  # Goes round PyTorch's global hooks.
    for seed, weight in enumerate(layer.weights):
        numbers = _numbers(weight.shape, seed)
        weight.assign(numbers if weight.trainable else numbers.abs())  # One is a variance.
    x = _numbers(shape, len(layer.weights)).requires_grad_()
    leaves = [x, *(weight.value for weight in layer.trainable_weights)]
    leaves += [t for t in keras.tree.flatten(arguments) if t is not None and t.requires_grad]
    yield from _with_gradients(function(layer, x, *arguments, **keywords), leaves)
    yield from (variable.value for variable in layer.non_trainable_variables)


def _with_gradients(result: Any, leaves: Sequence[Tensor]) -> Iterator[Tensor]:
    if result is NotImplemented or isinstance(result, Refusal):
        raise Unknown("our code declines a plain call")
    outputs = keras.tree.flatten(result)
    yield from outputs
    terms = [(y * _numbers(y.shape, seed)).sum() for seed, y in enumerate(outputs)]
    yield from (grad.flatten() for grad in torch.autograd.grad(terms, leaves))
