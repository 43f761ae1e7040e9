"""Recurrent layers with their gradients. `recur` is the one entry point for integrations."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from cliffless._declined import Declined, degenerate
from cliffless._torch_internals import quick_apply, will_be_used
from cliffless.torch._core import stats
from cliffless.torch._core.calls import Operands, cached
from cliffless.torch._core.dispatch import hidden_from_dynamo, needs_graph, require_plain
from cliffless.torch._core.number_types import SHORT, common_type
from cliffless.torch._gpu import recurrent as on_gpu
from cliffless.torch._rnn import calls, large, plain, time_loop
from cliffless.torch._rnn.number_types import admit, check_types
from cliffless.torch._rnn.problem import Inputs, Outputs, Settings, flatten, measure, unflatten
from cliffless.torch._rnn.saving import safe_to_save


@hidden_from_dynamo
def recur(settings: Settings, inputs: Inputs) -> Outputs:
    """Runs on our kernels, enabled or not. What they cannot take runs in plain operations."""
    if not torch.compiler.is_dynamo_compiling():
        if account := on_gpu.adopted(settings, inputs):
            return on_gpu.run(account, settings, inputs)
        try:
            return recur_fused(settings, flatten(settings, inputs))
        except Declined as declined:
            reason = declined.reason
        return stats.hand_back(settings.operator, reason, plain.run, settings, inputs)
    return plain.run(settings, inputs)


def recur_fused(settings: Settings, operands: Any) -> Outputs:
    """As `recur`, on flattened inputs, but raises Declined for what our kernels cannot take."""
    settings = admit(settings, operands)
    is_recorded = needs_graph(*operands)
    if operands[0].dtype is torch.float64:
        _require_offered_in_float64(settings, operands)
        kept = safe_to_save(settings, operands) if is_recorded else operands
        return plain.run(settings, unflatten(settings, tuple(kept)), time_loop.run)
    if not is_recorded:
        return calls.forward(settings, operands, False)[0]
    outputs: Outputs = _apply(settings, *safe_to_save(settings, operands))
    return outputs


def require_offered(settings: Settings, operands: Any) -> None:
    """Declines the tensors that `recur_fused` would, before anything is drawn for them."""
    settings = admit(settings, operands)
    is_float64 = operands[0].dtype is torch.float64
    (_require_offered_in_float64 if is_float64 else check_types)(settings, operands)


@cached
def _require_offered_in_float64(settings: Settings, operands: Any) -> None:
    common_type(*operands[: settings.differentiable], has_float64=True)
    inputs = unflatten(settings, operands)
    time_loop.require_offered(settings, inputs, "float64")
    large.require_small_for_float64(inputs)
    if 0 in (measure(settings, inputs).state_size, inputs.sequence.numel()):
        raise degenerate()


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: Settings, *operands: Tensor | None) -> Outputs:
        outputs, saved = calls.forward(settings, operands, True)
        ctx.save_for_backward(*operands, saved)
        ctx.set_materialize_grads(False)
        ctx.settings = settings
        return outputs

    @staticmethod
    @hidden_from_dynamo
    def backward(ctx: Any, *grads: Tensor | None) -> Operands:
        settings, operands = ctx.settings, ctx.saved_tensors
        first, *others = gradients_of(ctx, operands, grads)
        if first is not None and (operands[0].stride(-1) != 1 or torch.is_grad_enabled()):
            first = _laid_out_as_by_pytorch(first, settings, unflatten(settings, operands))
        return None, first, *others, *[None] * (len(operands) - 2 - len(others))


_apply = quick_apply(_Recurrence)


def _laid_out_as_by_pytorch(gradient: Tensor, settings: Settings, inputs: Inputs) -> Tensor:
    """A sequence's gradient lies step after step, unless the sequence is a transposed matrix."""
    order = (1, 0) if settings.batch_first else (0, 0)
    sequence, gradient = inputs.sequence.transpose(*order), gradient.transpose(*order)
    is_plain_lstm = settings.cell == "lstm" and inputs.weights[0].projection is None
    is_for_onednn = is_plain_lstm and inputs.batch_sizes is None and torch.backends.mkldnn.enabled
    # Unless the weight is trained, PyTorch also heeds the stride of an axis of size one.
    is_matrix = sequence.movedim(-1, 0).is_contiguous() and (
        sequence.dim() == 2
        or inputs.weights[0].input.requires_grad
        or sequence.stride(0) == sequence.stride(1) * sequence.shape[1]
    )
    if is_matrix and not (is_for_onednn or sequence.is_contiguous()):
        return gradient.movedim(-1, 0).contiguous().movedim(0, -1).transpose(*order)
    return gradient.contiguous().transpose(*order)


def gradients_of(ctx: Any, operands: Operands, grads: Operands) -> Operands:
    """Of the differentiable operands. What the forward pass saved is the last of `operands`."""
    settings = ctx.settings
    edges = iter(ctx.next_functions)  # An absent operand has none.
    differentiable = operands[: settings.differentiable]
    wanted = tuple(t is not None and will_be_used(next(edges)[0]) for t in differentiable)
    if not any(wanted) or all(grad is None for grad in grads):
        return (None,) * len(wanted)
    try:
        require_plain(operands + grads, knows_autocast=True)
        if not torch.is_grad_enabled():
            return calls.backward(settings, operands + grads, wanted)
        inputs = unflatten(settings, operands)
        large.note_second_derivative(settings, inputs)
        time_loop.require_offered(settings, inputs, "double backward")
    except Declined as declined:
        reason = declined.reason
    else:
        return _by_autograd(
            settings, operands, grads, wanted, partial(time_loop.run, is_rehearsal=True)
        )
    operator = f"{settings.operator}_backward"
    return stats.hand_back(
        operator, reason, _by_autograd, settings, operands, grads, wanted, plain.time_loop
    )


def _by_autograd(
    settings: Settings,
    operands: Operands,
    grads: Operands,
    wanted: tuple[bool, ...],
    loop: plain.TimeLoop,
) -> Operands:
    creates_graph = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Views keep apart the operands that are one tensor, or that were computed from each other.
        leaves = tuple(None if t is None else t.view_as(t) for t in operands[: len(wanted)])
        widened = (
            t.float() if t is not None and t.dtype in SHORT else t
            for t in leaves + operands[len(wanted) :]
        )
        outputs = plain.run(settings, unflatten(settings, tuple(widened)), loop)
        return calls.differentiate(outputs, grads, leaves, wanted, create_graph=creates_graph)
