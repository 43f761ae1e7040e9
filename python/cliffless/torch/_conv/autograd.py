"""Gradients for what aten::convolution cannot express: uneven padding, and a chosen layout."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from cliffless._declined import Declined
from cliffless._torch_internals import quick_apply, will_be_used
from cliffless.torch._conv.calls import Backward, Forward, Geometry, backward_by
from cliffless.torch._core.calls import cached, execute
from cliffless.torch._core.dispatch import are_plain, hidden_from_dynamo, needs_graph
from cliffless.torch._core.registry import is_on

_plan_forward = cached(Forward)
_plan_backward = cached(Backward)


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Geometry,
    channels_last: bool | None = None,
    is_compiled: bool = False,
) -> Tensor:
    """As Forward, and differentiable. The caller has seen that the tensors `are_plain`.

    A compiled layer keeps to our kernels whether or not they are enabled.
    """
    if needs_graph(x, weight, bias):
        output: Tensor = _apply(x, weight, bias, geometry, channels_last, is_compiled)
    else:
        output = _forward(x, weight, bias, geometry, channels_last)
    return output


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    return execute(_plan_forward(x, weight, bias, *settings), (x, weight, bias))


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        geometry: Geometry,
        channels_last: bool | None,
        is_compiled: bool,
    ) -> Any:
        ctx.save_for_backward(x, weight)
        ctx.geometry, ctx.channels_last, ctx.is_compiled = geometry, channels_last, is_compiled
        return _forward(x, weight, bias, geometry, channels_last)

    @staticmethod
    @hidden_from_dynamo
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        wanted = _wanted_gradients(ctx)
        is_ours = ctx.is_compiled or is_on("convolution")
        if is_ours and not torch.is_grad_enabled() and are_plain(grad, x, weight):
            with contextlib.suppress(Declined):  # The operator then counts it.
                call = _plan_backward(grad, x, weight, ctx.geometry, wanted, ctx.channels_last)
                return *execute(call, (grad, x, weight)), None, None, None
        # Double backward and transforms need an operator that PyTorch knows.
        operator = torch.ops.aten.convolution_backward.default
        return *backward_by(operator, (grad, x, weight), ctx.geometry, wanted), None, None, None


_apply = quick_apply(_Convolution)


def _wanted_gradients(ctx: Any) -> list[bool]:
    """Narrower than ctx.needs_input_grad, which ignores what torch.autograd.grad asked for."""
    wanted = [will_be_used(node) for node, _ in ctx.next_functions]
    return wanted + [False] * (3 - len(wanted))  # An absent bias has no edge.
