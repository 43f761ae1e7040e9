"""Which of Keras's recurrent cells we have kernels for, on any backend."""

from typing import Any, Literal

from keras import activations
from keras.layers import GRUCell, LSTMCell, SimpleRNNCell

from cliffless._declined import Declined
from cliffless._native import RnnActivation
from cliffless.keras._internals import overrides

Cell = Literal["lstm", "gru", "gru_reset_before", "rnn_tanh", "rnn_relu"]
CELLS: dict[type, Cell] = {LSTMCell: "lstm", GRUCell: "gru", SimpleRNNCell: "rnn_tanh"}
_ACTIVATIONS = {getattr(activations, each.name): each.name for each in RnnActivation}


def kind_of(cell: Any) -> tuple[Cell, tuple[str, str]]:
    """With its activations."""
    kind = CELLS.get(type(cell))
    if kind is None or overrides(cell, type(cell), "call"):
        raise Declined(f"custom cell {type(cell).__name__}")
    if cell.activity_regularizer is not None:
        raise Declined("the cell has an activity regulariser")
    if 1 in (cell.dropout, cell.recurrent_dropout):  # Keras's own paths disagree on its meaning.
        raise Declined("dropout rate is 1")
    if kind == "rnn_tanh" and cell.activation in (activations.relu, activations.tanh):
        return "rnn_relu" if cell.activation is activations.relu else kind, ("sigmoid", "tanh")
    names = [
        next((n for f, n in _ACTIVATIONS.items() if f is getattr(cell, a, None)), "")
        for a in ("recurrent_activation", "activation")
    ]
    if kind == "rnn_tanh" or not names[1]:
        raise Declined(f"activation is {_name_of(cell.activation)}")
    if not names[0]:
        raise Declined(f"recurrent activation is {_name_of(cell.recurrent_activation)}")
    return "gru_reset_before" if kind == "gru" and not cell.reset_after else kind, (
        names[0],
        names[1],
    )


def operator_of(cell: Any) -> str:
    """Under which a declined call is counted."""
    kinds = (kind for base, kind in CELLS.items() if isinstance(cell, base))
    return next(kinds, "rnn").removesuffix("_tanh")


def is_convolutional(cell: Any) -> bool:
    return type(cell).__name__ == "ConvLSTMCell"


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)
