"""The operators under nn.Dropout and F.dropout."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from cliffless.torch import _dropout_checkpoint
from cliffless.torch._calls import execute
from cliffless.torch._dispatch import (
    COMPOSITE_KEYS,
    Override,
    are_plain,
    hidden_from_dynamo,
    is_installed,
    require_float32,
    require_plain,
)
from cliffless.torch._dropout_calls import Drop, forward_call


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, seed: Tensor, call: Drop) -> Any:
        # Saved as a tensor, so that checkpointing replaces it along with what it recomputes.
        ctx.save_for_backward(seed)
        ctx.call = call
        if call.is_in_place:
            ctx.mark_dirty(x)
        return execute(call, (x, seed))

    @staticmethod
    @hidden_from_dynamo
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (seed,) = ctx.saved_tensors
        if is_installed("dropout") and not torch.is_grad_enabled() and are_plain(grad):
            return execute(ctx.call.backward(), (grad, seed)), None, None
        # Double backward and transforms need an operator that PyTorch knows.
        return grad * ctx.call.mask(seed), None, None


def _dropout(is_in_place: bool, x: Tensor, probability: float, is_training: bool) -> Any:
    if not 0 <= probability < 1:
        return NotImplemented  # An error, or zeros without a draw.
    if not is_training or probability == 0:
        return x
    require_plain((x,))
    require_float32(x)
    if x.numel() == 0:
        return x
    needs_grad = x.requires_grad and torch.is_grad_enabled()
    call = forward_call(x, probability, is_in_place)
    if is_in_place and not _may_overwrite(x, call, needs_grad):
        return x.copy_(_dropout(False, x, probability, True))  # Raises what PyTorch would.
    seed = x.new_empty((), dtype=torch.int64).random_()
    _dropout_checkpoint.note_draw()
    if needs_grad:
        return _Dropout.apply(x, seed, call)
    if is_in_place:
        torch.autograd.graph.increment_version(x)
    return execute(call, (x, seed))


def _may_overwrite(x: Tensor, call: Drop, needs_grad: bool) -> bool:
    if needs_grad and (x if x._base is None else x._base).is_leaf:
        return False
    return call.fits(x) and (torch.is_inference_mode_enabled() or not x.is_inference())


OVERRIDES = tuple(
    Override(operator, "dropout", partial(_dropout, operator == "dropout_"), COMPOSITE_KEYS)
    for operator in ("dropout", "dropout_")
)
