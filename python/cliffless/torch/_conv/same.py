"""Padding given by name. Where "same" pads the two ends differently, PyTorch copies the input.

We spare that copy in inference. In training it is what autograd keeps, so that a script may
overwrite the input.
"""

from typing import Any

from torch import Tensor

from cliffless._conv_problem import ConvArguments, make_problem
from cliffless._declined import Declined
from cliffless.torch._conv.calls import Forward, Geometry
from cliffless.torch._core.calls import cached, execute
from cliffless.torch._core.dispatch import are_plain, needs_graph
from cliffless.torch._core.overrides import Composite


@cached
def _plan(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: str,
    dilation: list[int],
    groups: int,
) -> Forward | None:
    """None where PyTorch may have an error to raise, or a call to count."""
    if padding != "valid" and (padding != "same" or set(stride) != {1}):
        return None
    arguments = ConvArguments(stride, padding, dilation, groups)  # type: ignore[arg-type]
    try:
        axes = make_problem(x.shape, weight.shape, arguments).axes
    except ValueError:
        return None
    geometry = Geometry((*stride,), (), (*dilation,), False, (0,), groups)
    pads = [(axis.pad_begin, axis.pad_end) for axis in axes]
    try:
        return Forward(x, weight, bias, geometry.with_pads(pads))
    except Declined:
        return None


def _convolution_mode(x: Tensor, weight: Tensor, bias: Tensor | None, *arguments: Any) -> Any:
    # Plainness comes first: under torch.compile the sizes may be symbols.
    if needs_graph(x, weight, bias) or not are_plain(x, weight, bias):
        return NotImplemented
    call = _plan(x, weight, bias, *arguments)
    return NotImplemented if call is None else execute(call, (x, weight, bias))


OVERRIDES = (Composite("_convolution_mode", "convolution", _convolution_mode),)
