"""Recurrent layers with their gradients. `recur` is the one entry point for integrations."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cliffless.torch import _rnn_calls, _rnn_plain, _stats
from cliffless.torch._calls import Operands
from cliffless.torch._dispatch import Declined, hidden_from_dynamo, require_plain, will_be_used
from cliffless.torch._rnn_problem import Inputs, Outputs, Settings, flatten, unflatten


@hidden_from_dynamo
def recur(settings: Settings, inputs: Inputs) -> Outputs:
    """Runs on our kernels, enabled or not. What they cannot take runs in plain operations."""
    if not torch.compiler.is_dynamo_compiling():
        try:
            return recur_fused(settings, flatten(settings, inputs))
        except Declined as declined:
            _stats.decline(settings.operator, declined.reason)
    return _rnn_plain.run(settings, inputs)


def recur_fused(settings: Settings, operands: Operands) -> Outputs:
    """As `recur`, on flattened inputs, but raises Declined for what our kernels cannot take."""
    require_plain(operands)
    if torch.is_grad_enabled() and torch._C._any_requires_grad(*operands):
        sequence, *rest = operands
        if sequence is not None and _may_be_overwritten(settings, sequence, rest[2]):
            sequence = sequence.clone()
        return _apply(settings, sequence, *rest)
    return _rnn_calls.forward(settings, operands, False)[0]


def _may_be_overwritten(settings: Settings, sequence: Tensor, input_weight: Tensor | None) -> bool:
    """Where PyTorch saves a copy of the input, or nothing, `x += rnn(x)[0]` is a valid script."""
    is_frozen = input_weight is not None and not input_weight.requires_grad
    is_transposed = settings.batch_first and sequence.dim() == 3 and min(sequence.shape[:2]) > 1
    return is_frozen or is_transposed or not sequence.is_contiguous()


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: Settings, *operands: Tensor | None) -> Outputs:
        outputs, saved = _rnn_calls.forward(settings, operands, True)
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
            gradients = _gradients(settings, operands, grads, tuple(wanted))
        return None, *gradients, *[None] * (len(operands) - 1 - len(gradients))


# Function.apply adds only what torch.func needs, and takes longer than a small layer's kernels.
_apply: Callable[..., Outputs] = super(torch.autograd.Function, _Recurrence).apply


def _gradients(
    settings: Settings, operands: Operands, grads: Operands, wanted: tuple[bool, ...]
) -> Operands:
    creates_graph = torch.is_grad_enabled()
    try:
        if creates_graph:
            raise Declined("double backward")
        require_plain(operands + grads)
        return _rnn_calls.backward(settings, operands + grads, wanted)
    except Declined as declined:
        _stats.decline(f"{settings.operator}_backward", declined.reason)

    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Views keep apart the operands that are one tensor, or that were computed from each other.
        leaves = tuple(None if t is None else t.view_as(t) for t in operands[: len(wanted)])
        outputs = _rnn_plain.run(settings, unflatten(settings, leaves + operands[len(wanted) :]))
        return _rnn_calls.differentiate(outputs, grads, leaves, wanted, create_graph=creates_graph)
