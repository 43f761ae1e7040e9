"""The operators under nn.LSTMCell, nn.GRUCell and nn.RNNCell, as one fused step each way."""

import functools
from typing import Any

import torch
from torch import Tensor

from cliffless._declined import Declined, degenerate
from cliffless._torch_internals import any_requires_grad, quick_apply, write_marks
from cliffless.torch._core.calls import Operands
from cliffless.torch._core.dispatch import hidden_from_dynamo, needs_graph
from cliffless.torch._core.overrides import Composite
from cliffless.torch._rnn import calls
from cliffless.torch._rnn.autograd import gradients_of
from cliffless.torch._rnn.large import require_no_second_derivative
from cliffless.torch._rnn.number_types import admit
from cliffless.torch._rnn.problem import GATES, Cell, Settings

_ABSENT = (None,) * 6  # The projection, the lengths and the masks.


def _step(
    settings: Settings,
    x: Tensor,
    state: Any,
    on_input: Tensor,
    on_state: Tensor,
    input_bias: Tensor | None = None,
    recurrent_bias: Tensor | None = None,
) -> Any:
    if x.dtype is torch.float64:  # Only the time loop has it, and one step gains nothing there.
        raise Declined("a single step in float64")
    is_lstm = settings.cell == "lstm"
    if is_lstm and len(state) != 2:
        raise degenerate()
    tensors = (
        x,
        *(state if is_lstm else (state, None)),
        on_input,
        on_state,
        input_bias,
        recurrent_bias,
    )
    require_no_second_derivative(on_state)
    settings = admit(settings, tensors + _ABSENT)
    try:
        if needs_graph(*tensors):
            hidden, cell = _apply(settings, *tensors)
        else:
            _, hidden, cell = calls.forward(settings, tensors + _ABSENT, False)[0]
    except RuntimeError as error:  # PyTorch broadcasts some operands, and has its own errors.
        raise degenerate(str(error)) from None
    return (hidden, cell) if is_lstm else hidden


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: Settings, *tensors: Any) -> Any:
        (_, *state), saved = calls.forward(settings, tensors + _ABSENT, True)
        # PyTorch saves only these, so a script may overwrite the others. No first derivative
        # reads those, and a copy of a weight at each step would cost more than the step.
        x, hidden, _, on_input, on_state, *_ = tensors
        gates_vary = any_requires_grad(x, hidden, *tensors[3:])
        kept = (
            on_input.requires_grad,
            on_state.requires_grad,
            gates_vary,
            x.requires_grad,
            hidden.requires_grad,
        )
        ctx.others = {
            slot: t
            for slot, t in enumerate(tensors)
            if t is not None and not (slot < 5 and kept[slot])
        }
        ctx.marks = write_marks([*ctx.others.values()])
        ctx.save_for_backward(
            *(t if is_kept else None for t, is_kept in zip(tensors, kept, strict=False)), saved
        )
        ctx.set_materialize_grads(False)
        ctx.settings = settings
        return tuple(state)

    @staticmethod
    @hidden_from_dynamo
    def backward(ctx: Any, *grads: Tensor | None) -> Operands:
        *kept, saved = ctx.saved_tensors
        if torch.is_grad_enabled() and write_marks([*ctx.others.values()]) != ctx.marks:
            raise RuntimeError(
                "a cell's second derivative needs an operand that has been overwritten"
            )
        tensors = (ctx.others.get(slot, tensor) for slot, tensor in enumerate((*kept, None, None)))
        return None, *gradients_of(ctx, (*tensors, *_ABSENT, saved), (None, *grads))[:-1]


_apply = quick_apply(_Step)

_CELLS: list[Cell] = [cell for cell in GATES if cell != "gru_reset_before"]
OVERRIDES = tuple(
    Composite(
        f"{cell}_cell", f"{cell}_cell", functools.partial(_step, Settings(cell, is_one_step=True))
    )
    for cell in _CELLS
)
