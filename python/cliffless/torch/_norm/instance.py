"""Instance norm as a group norm with a group per channel.

PyTorch makes it from a batch norm, at the price of copies: of the gradient of an activation that
works in place on the result, which is a view, and even in inference of an input that is not
contiguous.
"""

from typing import Any

import torch
from torch import Tensor

from cliffless._declined import Declined
from cliffless._native import NormKind
from cliffless._torch_internals import quick_apply, will_be_used
from cliffless.torch._core.calls import cached, execute
from cliffless.torch._core.dispatch import are_plain, hidden_from_dynamo, needs_graph
from cliffless.torch._core.registry import is_on
from cliffless.torch._norm.calls import (
    Backward,
    BackwardOperands,
    Forward,
    ForwardOperands,
    Outputs,
    Settings,
    Vector,
    instance_backward_by,
)


def instance_norm(
    x: Tensor,
    weight: Vector,
    bias: Vector,
    running_mean: Vector,
    running_variance: Vector,
    use_input_statistics: bool,
    _momentum: float,
    epsilon: float,
    _cudnn_enabled: bool,
) -> Any:
    """What it leaves to PyTorch to take apart comes back to us as a batch norm."""
    is_tracked = running_mean is not None or running_variance is not None
    if is_tracked or not use_input_statistics or not are_plain(x, weight, bias) or x.dim() < 3:
        return NotImplemented
    is_recorded = needs_graph(x, weight, bias)
    if is_recorded:
        # PyTorch saves these copies, so a script may overwrite the originals. Its view decides
        # the order in which gradients are added, and so the strides of their sum.
        x, weight = x.contiguous().view(x.shape), None if weight is None else weight.clone()
    call = _plan_forward(x, weight, bias, epsilon)
    if call is None:
        return NotImplemented
    if is_recorded:
        return _apply(call, epsilon, x, weight, bias)
    return execute(call, (x, weight, bias, None, None))[0]


@cached
def _plan_forward(x: Tensor, weight: Vector, bias: Vector, epsilon: float) -> Forward | None:
    try:
        return Forward((x, weight, bias, None, None), _settings(x, epsilon))
    except Declined:
        return None


@cached
def _plan_backward(operands: BackwardOperands, wanted: list[bool]) -> Backward:
    return Backward(operands, _settings(operands[1], 0.0), wanted)


def _settings(x: Tensor, epsilon: float) -> Settings:
    return Settings(NormKind.group, epsilon, groups=x.shape[1], is_instance=True)


class _InstanceNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, call: Forward, epsilon: float, x: Tensor, weight: Vector, bias: Vector
    ) -> Tensor:
        operands: ForwardOperands = x, weight, bias, None, None
        outputs: Outputs = execute(call, operands)
        output, mean, inverse_deviation = outputs
        context.epsilon = epsilon
        context.has_inputs = True, weight is not None, bias is not None
        context.save_for_backward(x, weight, mean, inverse_deviation)
        return output

    @staticmethod
    @hidden_from_dynamo
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, inverse_deviation = context.saved_tensors
        operands = grad, x, weight, None, None, mean, inverse_deviation
        nodes = (node for node, _ in context.next_functions)
        # Only tensors have nodes, and a missing weight or bias is none.
        wanted = [will_be_used(next(nodes)) if has else False for has in context.has_inputs]
        if torch.is_grad_enabled() or not (is_on("norm") and are_plain(grad, x, weight)):
            # Through the dispatcher, for double backward and for transforms.
            kernel = torch.ops.aten.native_batch_norm_backward
            return None, None, *instance_backward_by(kernel, operands, context.epsilon, wanted)
        return None, None, *execute(_plan_backward(operands, wanted), operands)


_apply = quick_apply(_InstanceNorm)
