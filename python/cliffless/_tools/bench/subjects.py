"""Turns a layer into something to time: a function, its tensors, and each of its passes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

from cliffless._conv_problem import Shape, dense_strides
from cliffless._tools.bench.clocks import Job
from cliffless._tools.layers import ConvLayer, RnnLayer
from cliffless._tools.layers.forms import Form
from cliffless.torch._rnn import plain as rnn_plain
from cliffless.torch._rnn.autograd import recur
from cliffless.torch._rnn.dropout import draw
from cliffless.torch._rnn.operators import group_weights
from cliffless.torch._rnn.problem import Dropout, Inputs, Settings

# Which of a convolution's input and weight each pass differentiates.
_WANTED = {"grad_input": (True, False), "grad_weight": (False, True)}
_LARGEST_INTEGER = 2


class Tensors:
    """Random tensors, made once for each shape, so that a sweep shares what it can."""

    def __init__(
        self, device: torch.device, integers: bool = False, dtype: torch.dtype = torch.float32
    ) -> None:
        self.dtype = dtype
        self.device = device
        self._integers = integers
        self._generator = torch.Generator(device).manual_seed(0)
        self._made: dict[tuple[object, ...], Tensor] = {}

    def get(self, role: str, shape: Shape, channels_last: bool = False) -> Tensor:
        """Both layouts hold the same values."""
        key = role, shape, channels_last
        if key not in self._made:
            strides = dense_strides(shape, channels_last)
            tensor = torch.empty_strided(shape, strides, dtype=self.dtype, device=self.device)
            if channels_last:
                tensor.copy_(self.get(role, shape))
            elif self._integers:
                tensor.random_(-_LARGEST_INTEGER, _LARGEST_INTEGER + 1, generator=self._generator)
            else:
                tensor.uniform_(-1, 1, generator=self._generator)
            self._made[key] = tensor
        return self._made[key]


class ConvSubject:
    def __init__(self, layer: ConvLayer, form: Form, tensors: Tensors) -> None:
        self._function = form.compile()
        self._x, self._weight, self._grad = (
            tensors.get(role, shape, form.channels_last)
            for role, shape in (
                ("input", layer.input_shape),
                ("weight", layer.weight_shape),
                ("grad", layer.output_shape),
            )
        )

    def prepare(self, name: str) -> Callable[[], Any]:
        """The job of one pass, which returns its result."""
        if name == "forward":
            return functools.partial(self._function, self._x, self._weight)
        operands = [
            operand.detach().requires_grad_(is_wanted)
            for operand, is_wanted in zip((self._x, self._weight), _WANTED[name], strict=True)
        ]
        leaves = [operand for operand in operands if operand.requires_grad]
        job = _backward(self._function(*operands), leaves, self._grad)
        return lambda: job()[0]


class RnnSubject(NamedTuple):
    forward: Callable[[], Any]  # As in training. The sequence is its first result.
    leaves: Sequence[Tensor]
    grad: Tensor

    def prepare(self, name: str) -> Job:
        if name == "forward":
            return self.forward
        return _backward(self.forward()[0], self.leaves, self.grad)


def rnn_subject(
    layer: RnnLayer, tensors: Tensors, is_ours: bool, trains: bool = True
) -> RnnSubject:
    module = _module(layer, tensors.device).to(tensors.dtype)
    x = tensors.get("input", (layer.steps, layer.batch, layer.input_size)).detach().requires_grad_()
    grad = tensors.get("grad", (layer.steps, layer.batch, layer.output_size))
    leaves = [x, *module.parameters()]
    if not trains:
        return RnnSubject(torch.no_grad()(lambda: module(x)), leaves, grad)
    if not layer.recurrent_dropout:
        return RnnSubject(functools.partial(module, x), leaves, grad)
    # PyTorch's own layers have no such dropout, so its side is a loop of plain operations.
    settings = Settings(layer.cell, layer.layers, "both" if layer.directions == 2 else "forward")
    masks = draw(
        x, (settings.pseudo_layers, layer.batch, layer.state_size), layer.recurrent_dropout
    )
    inputs = Inputs(
        x,
        group_weights(settings, leaves[1:], True),
        dropout=[Dropout(recurrent=mask) for mask in masks.split(1)],
    )
    run = recur if is_ours else rnn_plain.run
    return RnnSubject(lambda: run(settings, inputs), leaves, grad)


def difference(actual: Tensor, expected: Tensor) -> float:
    """Relative, in the L2 norm. Infinite for another shape or a NaN."""
    if actual.shape != expected.shape:
        return math.inf
    error = float((actual - expected).norm()) / (float(expected.norm()) or 1.0)
    return math.inf if math.isnan(error) else error


def _module(layer: RnnLayer, device: torch.device) -> nn.Module:
    sizes = layer.input_size, layer.hidden, layer.layers
    options: dict[str, Any] = {"bidirectional": layer.directions == 2, "device": device}
    if layer.cell == "lstm":
        return nn.LSTM(*sizes, proj_size=layer.projection, **options)
    if layer.cell == "gru":
        return nn.GRU(*sizes, **options)
    return nn.RNN(*sizes, nonlinearity=layer.cell.removeprefix("rnn_"), **options)


def _backward(output: Tensor, leaves: Sequence[Tensor], grad: Tensor) -> Callable[[], Any]:
    edge = get_gradient_edge(output)  # Unlike the output itself, it holds no memory.
    return lambda: torch.autograd.grad([edge], leaves, [grad], retain_graph=True)
