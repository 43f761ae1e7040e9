"""The operators under nn.LSTM, nn.GRU and nn.RNN, for padded and for packed sequences."""

import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from torch import Tensor

from cliffless._declined import degenerate
from cliffless.torch._core.calls import Operands
from cliffless.torch._core.dispatch import require_plain
from cliffless.torch._core.overrides import Composite
from cliffless.torch._rnn.autograd import recur_fused, require_offered
from cliffless.torch._rnn.dropout import draw_between_layers
from cliffless.torch._rnn.large import require_no_second_derivative
from cliffless.torch._rnn.problem import (
    Cell,
    Inputs,
    Settings,
    Weights,
    flatten,
    measure,
    unflatten,
)


def group_weights(settings: Settings, flat: Sequence[Any], has_biases: bool) -> list[Weights]:
    """From the one list in which PyTorch keeps them."""
    pseudo_layers = settings.pseudo_layers
    least = 4 if has_biases else 2
    count = (
        least + 1 if settings.cell == "lstm" and len(flat) == pseudo_layers * (least + 1) else least
    )
    if pseudo_layers < 1 or len(flat) != pseudo_layers * count:
        raise RuntimeError(
            f"{settings.operator}: got {len(flat)} weights and biases for {settings.layers} "
            f"layers, which take {least * settings.directions} each"
        )
    starts = range(0, len(flat), count)
    if has_biases:
        return [Weights(*flat[at : at + count]) for at in starts]
    return [
        Weights(flat[at], flat[at + 1], None, None, *flat[at + 2 : at + count]) for at in starts
    ]


@functools.lru_cache(maxsize=256)
def _arrangement(
    cell: Cell, layers: int, bidirectional: bool, batch_first: bool, has_biases: bool, weights: int
) -> tuple[Settings, Callable[[Operands], Operands]]:
    """Settings, and a quick `flatten` of (None, sequence, hidden, cell, batch_sizes, *weights)."""
    settings = Settings(cell, layers, "both" if bidirectional else "forward", batch_first)
    at: Any = range(5 + weights)
    places = Inputs(at[1], group_weights(settings, at[5:], has_biases), *at[2:5])
    return settings, itemgetter(*(place or 0 for place in flatten(settings, places)))


def _padded(
    cell: Cell,
    sequence: Tensor,
    state: Any,
    flat_weights: list[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
    batch_sizes: Tensor | None = None,
) -> Any:
    if cell == "lstm" and len(state) != 2:
        raise RuntimeError(f"lstm expects two hidden states, not {len(state)}")
    hidden, memory = state if cell == "lstm" else (state, None)
    settings, arrange = _arrangement(
        cell, layers, bidirectional, batch_first, has_biases, len(flat_weights)
    )
    operands = arrange((None, sequence, hidden, memory, batch_sizes, *flat_weights))
    require_no_second_derivative(flat_weights[1])
    if dropout and training and layers > 1:
        operands = _with_dropout(settings, operands, dropout)
    outputs = recur_fused(settings, operands)
    return outputs if cell == "lstm" else outputs[:2]


def _with_dropout(settings: Settings, operands: Operands, probability: float) -> Operands:
    # A call that is declined must not have drawn anything.
    require_offered(settings, operands)
    if not 0 <= probability <= 1:
        raise degenerate()
    inputs = unflatten(settings, operands)
    state_size = measure(settings, inputs).state_size
    masks = draw_between_layers(settings, inputs.sequence, state_size, probability)
    return flatten(settings, inputs._replace(layer_dropout=masks))


def _packed(cell: Cell, rows: Tensor, batch_sizes: Tensor, *arguments: Any) -> Any:
    require_plain((rows, batch_sizes), knows_autocast=True)
    if batch_sizes.dim() == 1 and len(batch_sizes) > 1 and not batch_sizes[-1]:
        raise degenerate()  # Steps without samples.
    arguments += (False, batch_sizes)  # There is no batch_first.
    return _padded(cell, rows, *arguments)


_CELLS: tuple[Cell, ...] = ("lstm", "gru", "rnn_tanh", "rnn_relu")

OVERRIDES = tuple(
    Composite(f"{cell}.{overload}", cell, functools.partial(run, cell))
    for cell in _CELLS
    for overload, run in (("input", _padded), ("data", _packed))
)
