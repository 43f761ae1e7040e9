"""Describes a stack of recurrent layers and its tensors, as cliffless/rnn.h does, and checks them.

As in cuDNN, a *pseudo-layer* is one direction of one layer. Lists of them go layer 0 forward,
layer 0 reverse, layer 1 forward, and so on.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from cliffless._conv_problem import Shape, spell
from cliffless.torch._core.calls import Operands

Cell = Literal["lstm", "gru", "gru_reset_before", "rnn_tanh", "rnn_relu"]
Outputs = tuple[Any, Tensor, Tensor | None]  # The sequence, and the final hidden and cell state.

GATES: dict[Cell, int] = {"lstm": 4, "gru": 3, "gru_reset_before": 3, "rnn_tanh": 1, "rnn_relu": 1}
USUAL_ACTIVATIONS = "sigmoid", "tanh"


class Settings(NamedTuple):
    """All that the tensors do not tell."""

    cell: Cell
    layers: int = 1
    direction: Literal["forward", "reverse", "both"] = "forward"
    batch_first: bool = False  # Swaps the first two axes of unpacked sequences and of the mask.
    masked_output: Literal["zero", "repeat"] = "zero"
    update_gate_first: bool = False
    activations: tuple[str, str] = USUAL_ACTIVATIONS  # Of the gates, and of the candidate.
    autocast: tuple[str, ...] = ()  # Under it, the types of the output, the cell and the products.
    is_one_step: bool = False  # As in nn.LSTMCell: no axis of steps or of layers, and no sequence.

    @property
    def operator(self) -> str:
        """As in stats()."""
        return "gru" if self.cell == "gru_reset_before" else self.cell + "_cell" * self.is_one_step

    @property
    def directions(self) -> int:
        return 2 if self.direction == "both" else 1

    @property
    def pseudo_layers(self) -> int:
        return self.layers * self.directions

    @property
    def differentiable(self) -> int:
        """How many of the leading operands can have a gradient."""
        return FIRST_WEIGHT + self.pseudo_layers * len(Weights._fields)


class Weights(NamedTuple):
    input: Tensor  # gates * hidden × the layer's input size
    recurrent: Tensor  # gates * hidden × state size
    input_bias: Tensor | None = None  # gates * hidden
    recurrent_bias: Tensor | None = None  # gates * hidden
    projection: Tensor | None = None  # state size × hidden


class Dropout(NamedTuple):
    """Factors on what enters the two products, already scaled."""

    input: Tensor | None = None  # 1 or gates × batch × the layer's input size
    recurrent: Tensor | None = None  # 1 or gates × batch × state size


class Inputs(NamedTuple):
    """Strides are free. Nothing after `cell` is differentiated."""

    sequence: Tensor  # steps × batch × input size, or if packed, rows × input size
    weights: Sequence[Weights]  # For each pseudo-layer.
    hidden: Tensor | None = None  # pseudo-layers × batch × state size; None is zeros
    cell: Tensor | None = None  # pseudo-layers × batch × hidden; LSTM only
    batch_sizes: Tensor | None = None  # int64, for each step; says that the sequence is packed
    lengths: Tensor | None = None  # int64, for each sample
    mask: Tensor | None = None  # bool, steps × batch; False masks a step
    dropout: Sequence[Dropout] = ()  # For each pseudo_layer, or empty.
    layer_dropout: Sequence[Tensor] = ()  # Factors on each layer's output but the last, or empty.


FIRST_WEIGHT = 3  # Among the operands.


def flatten(settings: Settings, inputs: Inputs) -> Operands:
    """In the order of the slots of RnnPlan."""
    sequence, weights, hidden, cell, batch_sizes, lengths, mask, dropout, layer_dropout = inputs
    pseudo_layers, gaps = settings.pseudo_layers, settings.layers - 1
    if (
        len(weights) != pseudo_layers
        or len(dropout) not in (0, pseudo_layers)
        or len(layer_dropout) not in (0, gaps)
    ):
        raise RuntimeError(
            f"{settings.operator}: {settings.layers} layers with direction {settings.direction!r} "
            f"take {pseudo_layers} sets of weights, 0 or {pseudo_layers} of dropout masks and "
            f"0 or {gaps} masks between layers, "
            f"not {len(weights)}, {len(dropout)} and {len(layer_dropout)}"
        )
    operands = [sequence, hidden, cell]
    for pseudo_layer in weights:
        operands += pseudo_layer
    operands += batch_sizes, lengths, mask
    for masks in dropout or ((None, None) * pseudo_layers,):
        operands += masks
    operands += layer_dropout or (None,) * gaps
    return tuple(operands)


def unflatten(settings: Settings, operands: Operands) -> Inputs:
    """Ignores any operands after those that `flatten` gives."""
    rest = iter(operands)

    def take(count: int) -> list[Tensor | None]:
        return [next(rest) for _ in range(count)]

    sequence, hidden, cell = (
        t[None] if settings.is_one_step and t is not None else t for t in take(FIRST_WEIGHT)
    )
    assert sequence is not None
    weights = [Weights._make(take(len(Weights._fields))) for _ in range(settings.pseudo_layers)]
    batch_sizes, lengths, mask = take(3)
    dropout = [Dropout(*take(2)) for _ in range(settings.pseudo_layers)]
    between = [factors for factors in take(settings.layers - 1) if factors is not None]
    return Inputs(sequence, weights, hidden, cell, batch_sizes, lengths, mask, dropout, between)


class Sizes(NamedTuple):
    """As in RnnProblem."""

    steps: int
    batch: int
    input_size: int
    hidden: int
    projection: int
    packed_rows: int

    @property
    def state_size(self) -> int:
        return self.projection or self.hidden


def measure(settings: Settings, inputs: Inputs) -> Sizes:
    """Raises RuntimeError, as PyTorch does, unless all tensors agree on the sizes."""
    try:
        sizes = _read_sizes(settings, inputs)
        _check_weights(settings, inputs, sizes)
        _check_states(settings, inputs, sizes)
        _check_masks(settings, inputs, sizes)
    except ValueError as error:
        raise RuntimeError(f"{settings.operator}: {error}") from None
    return sizes


def _read_sizes(settings: Settings, inputs: Inputs) -> Sizes:
    """The first layer's recurrent weights and projection decide the hidden size."""
    sequence, batch_sizes, first = inputs.sequence, inputs.batch_sizes, inputs.weights[0]
    _require_rank("the input", sequence, 3 if batch_sizes is None else 2)
    _require_rank("the recurrent weight", first.recurrent, 2)
    hidden, projection = first.recurrent.shape[1], 0
    if first.projection is not None:
        if settings.cell != "lstm":
            raise ValueError("only an LSTM has a projection")
        _require_rank("the projection weight", first.projection, 2)
        projection, hidden = first.projection.shape

    if batch_sizes is None:
        steps, batch, rows = *sequence.shape[:2], 0
        if settings.batch_first:
            steps, batch = batch, steps
    else:
        _require_rank("batch_sizes", batch_sizes, 1)
        _require_dtype("batch_sizes", batch_sizes, torch.int64)
        if inputs.lengths is not None or inputs.mask is not None or settings.batch_first:
            raise ValueError("a packed sequence takes no lengths, mask or batch_first")
        steps, rows = batch_sizes.shape[0], sequence.shape[0]
        batch = int(batch_sizes[0]) if steps else 0
    if steps == 0:
        raise ValueError("Expected sequence length to be larger than 0 in RNN")  # PyTorch's words.
    return Sizes(steps, batch, sequence.shape[-1], hidden, projection, rows)


def _input_size(settings: Settings, sizes: Sizes, pseudo_layer: int) -> int:
    is_first = pseudo_layer < settings.directions
    return sizes.input_size if is_first else settings.directions * sizes.state_size


def _check_weights(settings: Settings, inputs: Inputs, sizes: Sizes) -> None:
    rows = GATES[settings.cell] * sizes.hidden
    for pseudo_layer, weights in enumerate(inputs.weights):
        names = weight_names(settings, pseudo_layer)
        if (weights.projection is None) != (inputs.weights[0].projection is None):
            raise ValueError(f"{names[-1]} must be given for every layer or for none")
        shapes = (
            (rows, _input_size(settings, sizes, pseudo_layer)),
            (rows, sizes.state_size),
            (rows,),
            (rows,),
            (sizes.projection, sizes.hidden),
        )
        for index in (1, 0, 2, 3, 4):  # The one that gave the hidden size comes first.
            _require_shape(names[index], weights[index], sizes, shapes[index])


def weight_names(settings: Settings, pseudo_layer: int) -> list[str]:
    """As in the state_dict of nn.LSTM, in the order of Weights."""
    layer, side = divmod(pseudo_layer, settings.directions)
    suffix = f"_l{layer}_reverse" if side else f"_l{layer}"
    return [name + suffix for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")]


def _check_states(settings: Settings, inputs: Inputs, sizes: Sizes) -> None:
    if inputs.cell is not None and settings.cell != "lstm":
        raise ValueError("only an LSTM has a cell state")
    leading = settings.pseudo_layers, sizes.batch
    _require_shape("the initial hidden state", inputs.hidden, sizes, (*leading, sizes.state_size))
    _require_shape("the initial cell state", inputs.cell, sizes, (*leading, sizes.hidden))


def _check_masks(settings: Settings, inputs: Inputs, sizes: Sizes) -> None:
    positions = inputs.sequence.shape[:-1]
    _require_shape("lengths", inputs.lengths, sizes, (sizes.batch,))
    _require_dtype("lengths", inputs.lengths, torch.int64)
    _require_shape("the mask", inputs.mask, sizes, positions)
    _require_dtype("the mask", inputs.mask, torch.bool)
    for pseudo_layer, masks in enumerate(inputs.dropout):
        widths = _input_size(settings, sizes, pseudo_layer), sizes.state_size
        for name, mask, width in zip(Dropout._fields, masks, widths, strict=True):
            if mask is not None:
                count = 1 if mask.shape[:1] == (1,) else GATES[settings.cell]
                _require_shape(f"the {name} dropout mask", mask, sizes, (count, sizes.batch, width))
    for factors in inputs.layer_dropout:
        shape = *positions, settings.directions * sizes.state_size
        _require_shape("the dropout mask between layers", factors, sizes, shape)


def _require_rank(name: str, tensor: Tensor, rank: int) -> None:
    if tensor.dim() != rank:
        raise ValueError(f"{name} is {spell(tensor.shape)}, but must be {rank}-dimensional")


def _require_shape(name: str, tensor: Tensor | None, sizes: Sizes, shape: Shape) -> None:
    if tensor is not None and tensor.shape != shape:
        raise ValueError(
            f"{name} is {spell(tensor.shape)}, but must be {spell(shape)} (batch {sizes.batch}, "
            f"input size {sizes.input_size}, hidden size {sizes.hidden})"
        )


def _require_dtype(name: str, tensor: Tensor | None, dtype: torch.dtype) -> None:
    if tensor is not None and tensor.dtype is not dtype:
        raise ValueError(f"{name} holds {tensor.dtype}, but must hold {dtype}")
