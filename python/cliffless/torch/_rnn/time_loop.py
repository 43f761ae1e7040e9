"""One direction's time loop on kernels that also have float64, and second derivatives.

src/cpu/rnn/generic.h lists the tensors. The input's product stays with PyTorch.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cliffless._declined import Declined
from cliffless._native import RnnCell, TimeLoop, time_loop_plan
from cliffless._torch_internals import quick_apply, will_be_used
from cliffless.torch._core import stats
from cliffless.torch._core.calls import EXECUTOR, Fresh, Operands, cached, execute
from cliffless.torch._core.dispatch import are_plain, hidden_from_dynamo, needs_graph
from cliffless.torch._core.layouts import contiguous_strides
from cliffless.torch._core.number_types import NUMBER_TYPES, type_label
from cliffless.torch._core.single import Description, SingleCall
from cliffless.torch._rnn import plain
from cliffless.torch._rnn.calls import differentiate
from cliffless.torch._rnn.problem import USUAL_ACTIVATIONS, Cell, Inputs, Settings, Weights

# How many tensors the derivative of each order takes. It returns as many as the next one adds.
_TENSORS = 5, 7, 12, 19
_GRADIENTS = "grad_drives", "grad_hidden", "grad_cell", "grad_weight", "grad_bias"
_RESULTS = ("output", "cell"), _GRADIENTS, (*_GRADIENTS, "grad_grad_output", "grad_grad_cell")


class _Pass(NamedTuple):
    cell: Cell
    order: int
    wanted: tuple[bool, ...]
    is_needed: bool = True  # Otherwise only its derivatives are, and its results hold anything.


def require_offered(settings: Settings, inputs: Inputs, job: str) -> None:
    obstacles = {
        "a projection": inputs.weights[0].projection is not None,
        "recurrent dropout": any(masks.recurrent is not None for masks in inputs.dropout),
        "reset_after=False": settings.cell == "gru_reset_before",
        "other activations": settings.activations != USUAL_ACTIVATIONS,
    }
    for obstacle, is_present in obstacles.items():
        if is_present:
            raise Declined(f"{job} with {obstacle}")


def run(
    layer: plain.PseudoLayer,
    drives: Tensor,
    state: plain.State,
    counted: Tensor | None,
    is_rehearsal: bool = False,
) -> tuple[Tensor, plain.State]:
    """As plain.time_loop. A rehearsal is made only to be differentiated."""
    settings, weight, bias = layer.settings, layer.weights.recurrent, layer.weights.recurrent_bias
    if settings.update_gate_first:
        drives, weight = _swap_gates(drives, -1), _swap_gates(weight, 0)
        bias = None if bias is None else _swap_gates(bias, 0)
    if layer.is_reverse:
        drives, counted = drives.flip(0), None if counted is None else counted.flip(0)
    is_lstm = settings.cell == "lstm"
    forward = _Pass(settings.cell, 0, (True, is_lstm), not (is_rehearsal and layer.is_last))
    output, cell = _derivative(forward, counted, drives, *(*state, None)[:2], weight, bias)
    final = (output[-1], cell) if is_lstm else (output[-1],)
    if counted is not None:
        shows = counted.cummax(0).values if settings.masked_output == "repeat" else counted
        output = torch.where(shows, output, 0)
    return output.flip(0) if layer.is_reverse else output, final


def _swap_gates(tensor: Tensor, axis: int) -> Tensor:
    first, second, third = tensor.chunk(3, axis)
    return torch.cat([second, first, third], axis)


def _derivative(which: _Pass, counted: Tensor | None, *tensors: Tensor | None) -> Any:
    return (_apply if needs_graph(*tensors) else _compute)(which, counted, *tensors)


def _compute(which: _Pass, counted: Tensor | None, *tensors: Any) -> Any:
    if not which.is_needed:
        drives, hidden, cell = tensors[:3]
        return hidden.new_empty(
            len(drives), *hidden.shape
        ), None if cell is None else torch.empty_like(cell)
    operands = tuple(None if t is None else t.contiguous() for t in (counted, *tensors))
    return execute(_plan(which, operands), operands)


@cached
def _plan(which: _Pass, operands: Any) -> SingleCall:
    _, drives, hidden, cell, weight, bias, *_ = operands
    (steps, batch, _), units, order = drives.shape, hidden.shape[1], which.order
    shapes = [(steps, batch, units), hidden.shape]
    if order > 0:
        shapes = [
            None if t is None else t.shape for t in (drives, hidden, cell, weight, bias)
        ] + shapes
    results: dict[str, Fresh | None] = {
        name: (tuple(shape), contiguous_strides(shape), drives.dtype) if is_wanted else None
        for name, shape, is_wanted in zip(_RESULTS[order], shapes, which.wanted, strict=False)
    }
    made: list[int | None] = [*range(len(operands), len(operands) + len(results))]
    absent: list[int | None] = [None] * 5
    outputs, gradients = (made, absent) if order == 0 else (made[5:] or absent[:2], made[:5])
    given = [*range(1, len(operands)), *[None] * (_TENSORS[2] - _TENSORS[order])]
    name = ", ".join(
        [f"{which.cell} time loop {steps}×{batch} → {units}", *type_label(drives.dtype)]
    )
    problem = TimeLoop(NUMBER_TYPES[drives.dtype], RnnCell[which.cell], steps, batch, units, order)
    about = Description(
        which.cell + ("", "_backward", "_double_backward")[order],
        name,
        2 * steps * batch * weight.numel() * 3**order,
        partial(_in_stock, which),
    )
    return SingleCall(
        about, time_loop_plan(EXECUTOR, problem, name), results, [*given, *outputs, *gradients, 0]
    )


def _in_stock(which: _Pass, counted: Tensor | None, *tensors: Tensor | None) -> Operands:
    with torch.inference_mode(False), torch.enable_grad():
        leaves = [None if t is None else t.detach().clone().requires_grad_() for t in tensors]
        results = _in_plain_operations(which, counted, leaves)
    return tuple(None if t is None else t.detach() for t in results)


def _in_plain_operations(which: _Pass, counted: Tensor | None, tensors: Sequence[Any]) -> Operands:
    if which.order == 0:
        drives, hidden, cell, weight, bias = tensors
        layer = plain.PseudoLayer(
            Settings(which.cell, masked_output="repeat"),
            Weights(weight, weight, None, bias),
            None,
            False,
            False,
        )
        output, final = plain.time_loop(
            layer, drives, (hidden,) if cell is None else (hidden, cell), counted
        )
        if counted is not None:
            output = torch.where(counted.cummax(0).values, output, hidden)
        return output, None if cell is None else final[1]
    count = _TENSORS[which.order - 1]
    leaves = tuple(None if t is None else t.view_as(t).requires_grad_() for t in tensors[:count])
    earlier = _Pass(which.cell, which.order - 1, tuple(t is not None for t in tensors[count:]))
    results = _in_plain_operations(earlier, counted, leaves)
    return differentiate(results, tuple(tensors[count:]), leaves, which.wanted, create_graph=True)


class _Derivative(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, which: _Pass, counted: Tensor | None, *tensors: Tensor | None) -> Any:
        ctx.save_for_backward(counted, *tensors)
        ctx.set_materialize_grads(False)
        ctx.which = which
        return _compute(which, counted, *tensors)

    @staticmethod
    @hidden_from_dynamo
    def backward(ctx: Any, *grads: Tensor | None) -> Operands:
        counted, *tensors = ctx.saved_tensors
        edges = iter(ctx.next_functions[counted is not None :])  # An absent tensor has none.
        wanted = tuple(t is not None and will_be_used(next(edges)[0]) for t in tensors)
        if not any(wanted) or all(grad is None for grad in grads):
            return (None,) * (2 + len(tensors))
        which, tensors = _Pass(ctx.which.cell, ctx.which.order + 1, wanted), [*tensors, *grads]
        if which.order <= 2 and are_plain(*tensors):
            return None, None, *_derivative(which, counted, *tensors)
        reason = "traced or transformed" if which.order <= 2 else "a third derivative"
        with torch.enable_grad():
            return (
                None,
                None,
                *stats.hand_back(
                    f"{which.cell}_backward", reason, _in_plain_operations, which, counted, tensors
                ),
            )


_apply = quick_apply(_Derivative)
