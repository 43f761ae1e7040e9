"""A convolution's double backward as three ordinary passes.

PyTorch swaps the batch and the channels, and so runs one odd convolution for each group.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cliffless.torch._core.dispatch import are_plain
from cliffless.torch._core.number_types import NUMBER_TYPES
from cliffless.torch._core.overrides import Composite


def _double_backward(
    on_input: Tensor | None,
    on_weight: Tensor | None,
    on_bias: Tensor | None,
    grad: Tensor | None,
    weight: Tensor,
    x: Tensor,
    *arguments: Any,
) -> Any:
    """Takes the gradients that arrive on the three gradients. Returns those of the next three."""
    geometry, wanted = arguments[:-1], arguments[-1]
    if grad is None or not are_plain(on_input, on_weight, on_bias, grad, weight, x):
        return NotImplemented
    if x.dtype not in NUMBER_TYPES or not (x.numel() and weight.numel()):
        return NotImplemented

    def backward(source: Tensor, filters: Tensor, mask: Sequence[bool]) -> Any:
        return torch.ops.aten.convolution_backward.default(
            grad, source, filters, None, *geometry, mask
        )

    of_grad = None
    for source, filters in ((on_input, weight), (x, on_weight)):
        if wanted[0] and source is not None and filters is not None:
            term = torch.convolution(
                source, filters, on_bias if of_grad is None else None, *geometry
            )
            of_grad = term if of_grad is None else of_grad + term
    if wanted[0] and of_grad is None and on_bias is not None:
        of_grad = on_bias.view(-1, *[1] * (grad.dim() - 2)).expand(grad.shape)
    of_input = of_weight = None
    if wanted[1] and on_weight is not None:
        of_input = backward(x, on_weight, (True, False, False))[0]
    if wanted[2] and on_input is not None:
        of_weight = backward(on_input, weight, (False, True, False))[1]
    return of_grad, of_input, of_weight


OVERRIDES = (Composite("_convolution_double_backward", "convolution", _double_backward),)
