"""Recurrent layers with their gradients. `recur` is the one entry point for integrations."""

from typing import Any

import torch
from torch import Tensor

from cliffless._torch_internals import quick_apply, will_be_used
from cliffless.torch._core import stats
from cliffless.torch._core.calls import Operands
from cliffless.torch._core.dispatch import Declined, hidden_from_dynamo, needs_graph, require_plain
from cliffless.torch._rnn import calls, plain
from cliffless.torch._rnn.problem import Inputs, Outputs, Settings, flatten, unflatten
from cliffless.torch._rnn.saving import safe_to_save


@hidden_from_dynamo
def recur(settings: Settings, inputs: Inputs) -> Outputs:
    """Runs on our kernels, enabled or not. What they cannot take runs in plain operations."""
    if not torch.compiler.is_dynamo_compiling():
        try:
            return recur_fused(settings, flatten(settings, inputs))
        except Declined as declined:
            stats.decline(settings.operator, declined.reason)
    return plain.run(settings, inputs)


def recur_fused(settings: Settings, operands: Operands) -> Outputs:
    """As `recur`, on flattened inputs, but raises Declined for what our kernels cannot take."""
    require_plain(operands)
    if not needs_graph(*operands):
        return calls.forward(settings, operands, False)[0]
    outputs: Outputs = _apply(settings, *safe_to_save(settings, operands))
    return outputs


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
        edges = iter(ctx.next_functions)  # An absent operand has none.
        wanted = [
            operand is not None and will_be_used(next(edges)[0])
            for operand in operands[: settings.differentiable]
        ]
        gradients: Operands = ()
        if any(wanted) and any(grad is not None for grad in grads):
            first, *others = _gradients(settings, operands, grads, tuple(wanted))
            if first is not None and (operands[0].stride(-1) != 1 or torch.is_grad_enabled()):
                first = _laid_out_as_by_pytorch(first, settings, unflatten(settings, operands))
            gradients = first, *others
        return None, *gradients, *[None] * (len(operands) - 1 - len(gradients))


_apply = quick_apply(_Recurrence)


def _laid_out_as_by_pytorch(gradient: Tensor, settings: Settings, inputs: Inputs) -> Tensor:
    """A sequence's gradient lies step after step, unless the sequence is a transposed matrix."""
    order = (1, 0) if settings.batch_first else (0, 0)
    sequence, gradient = inputs.sequence.transpose(*order), gradient.transpose(*order)
    is_plain_lstm = settings.cell == "lstm" and inputs.weights[0].projection is None
    is_for_onednn = is_plain_lstm and inputs.batch_sizes is None and torch.backends.mkldnn.enabled
    if sequence.movedim(-1, 0).is_contiguous() and not (is_for_onednn or sequence.is_contiguous()):
        return gradient.movedim(-1, 0).contiguous().movedim(0, -1).transpose(*order)
    return gradient.contiguous().transpose(*order)


def _gradients(
    settings: Settings, operands: Operands, grads: Operands, wanted: tuple[bool, ...]
) -> Operands:
    creates_graph = torch.is_grad_enabled()
    try:
        if creates_graph:
            raise Declined("double backward")
        require_plain(operands + grads)
        return calls.backward(settings, operands + grads, wanted)
    except Declined as declined:
        stats.decline(f"{settings.operator}_backward", declined.reason)

    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Views keep apart the operands that are one tensor, or that were computed from each other.
        leaves = tuple(None if t is None else t.view_as(t) for t in operands[: len(wanted)])
        outputs = plain.run(settings, unflatten(settings, leaves + operands[len(wanted) :]))
        return calls.differentiate(outputs, grads, leaves, wanted, create_graph=creates_graph)
