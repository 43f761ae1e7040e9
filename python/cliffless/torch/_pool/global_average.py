"""Global average pooling. PyTorch turns it into a mean, which would pass us by."""

from typing import Any

import torch
from torch import Tensor

from cliffless._conv_problem import Shape
from cliffless._torch_internals import quick_apply
from cliffless.torch._core.calls import cached, execute
from cliffless.torch._core.dispatch import Declined, are_plain, hidden_from_dynamo, needs_graph
from cliffless.torch._core.registry import is_on
from cliffless.torch._pool.calls import Backward, Forward, mean_backward
from cliffless.torch._pool.layer import Layer, Pooling


def adaptive_avg_pool(rank: int, x: Tensor, size: list[int]) -> Any:
    # Plainness comes first: under torch.compile the sizes may be symbols.
    if not are_plain(x) or size != [1] * rank:
        return NotImplemented
    call = _plan_forward(x, rank)
    if call is None:
        return NotImplemented
    return _apply(x, call) if needs_graph(x) else execute(call, (x,))


@cached
def _plan_forward(x: Tensor, rank: int) -> Forward | None:
    try:
        return Forward(Layer(Pooling("adaptive_avg_pool", rank, (1,) * rank), x), x, False)
    except Declined:
        return None


@cached
def _plan_backward(grad: Tensor, rank: int, shape: Shape, strides: Shape) -> Backward:
    x = torch.empty_strided(shape, strides, device="meta")
    return Backward(Layer(Pooling("adaptive_avg_pool", rank, (1,) * rank), x), grad, None)


class _Mean(torch.autograd.Function):
    """Like PyTorch's, it saves no tensor."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, call: Forward) -> Any:
        ctx.layer, ctx.strides = call.pooled, x.stride()
        return execute(call, (x,))

    @staticmethod
    @hidden_from_dynamo
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        layer = ctx.layer
        # PyTorch's result follows a gradient whose samples are interleaved. Ours is contiguous.
        is_interleaved = grad.shape[1] > 1 and 0 < grad.stride(0) <= grad.stride(1)
        is_ours = is_on("pooling") and not torch.is_grad_enabled() and are_plain(grad)
        if is_ours and (layer.is_channels_last or not is_interleaved):
            call = _plan_backward(grad, layer.pooling.rank, layer.input_shape, ctx.strides)
            return execute(call, (grad, None)), None
        return mean_backward(layer, grad), None


_apply = quick_apply(_Mean)
