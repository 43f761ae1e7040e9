"""The activations on which PyTorch is far from the speed of memory.

Those that take a Scalar, such as `elu`, stay with PyTorch. Its C interface cannot pass one, and a
kernel in Python would make small calls several times slower.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cliffless._conv_problem import Shape, spell
from cliffless._declined import Declined, degenerate
from cliffless._native import MapFunction, MapProblem, MapStep, map_plan
from cliffless.torch._core.calls import EXECUTOR, Fresh
from cliffless.torch._core.layouts import elementwise_strides
from cliffless.torch._core.number_types import common_type
from cliffless.torch._core.overrides import Planned, Primitive
from cliffless.torch._core.registry import stock_kernel
from cliffless.torch._core.single import Description, SingleCall

_FLOPS_PER_VALUE = 20  # About what an exponential and a division take.
_Steps = Sequence[tuple[MapFunction, int, int]]


def _call(
    names: tuple[str, str],
    inputs: Sequence[Tensor],
    steps: _Steps,
    results: dict[str, int],
    stock: Callable[..., Any],
    strides: Shape | None = None,
) -> SingleCall:
    """`names` are the operator's and the layer's. The inputs come in PyTorch's order."""
    number_type = common_type(*inputs)
    try:
        expanded = torch.broadcast_tensors(*inputs)
    except RuntimeError:
        raise degenerate() from None
    shape, layouts = tuple(expanded[0].shape), [tensor.stride() for tensor in expanded]
    if strides is None:
        strides = elementwise_strides(shape, layouts, any(t.shape != shape for t in inputs))
    layer = f"{names[1]} {spell(shape)}"
    problem = MapProblem(
        shape, len(inputs), [MapStep(*s) for s in steps], [*results.values()], number_type
    )
    try:
        plan = map_plan(EXECUTOR, problem, [*layouts, *[strides] * len(results)], layer)
    except ValueError:
        raise Declined("more than five axes, with gaps") from None
    about = Description(names[0], layer, _FLOPS_PER_VALUE * math.prod(shape), stock)
    fresh: dict[str, Fresh | None] = dict.fromkeys(results, (shape, strides, inputs[0].dtype))
    return SingleCall(about, plan, fresh, range(len(inputs) + len(results)))


def _variant(name: str, approximate: str | None) -> tuple[str, tuple[str, ...]]:
    """Our name for the function, and PyTorch's further arguments."""
    if approximate is None:
        return name, ()
    if approximate not in ("none", "tanh"):
        raise degenerate()
    return "gelu_tanh" if approximate == "tanh" else name, (approximate,)


def _forward(name: str, in_place: bool, x: Tensor, approximate: str | None = None) -> Planned:
    function, more = _variant(name, approximate)
    if in_place and any(n > 1 and step == 0 for n, step in zip(x.shape, x.stride(), strict=True)):
        raise degenerate()
    call = _call(
        (name, function),
        [x],
        [(MapFunction[function], 0, 0)],
        {"output": 1},
        lambda x: stock_kernel(name)(x, *more),
        x.stride() if in_place else None,
    )
    return Planned(call, (0,), in_place)


def _backward(name: str, grad: Tensor, x: Tensor, approximate: str | None = None) -> Planned:
    function, more = _variant(name, approximate)
    operator = f"{name}_backward"
    call = _call(
        (operator, function),
        [grad, x],
        [(MapFunction[f"{function}_grad"], 1, 0)],
        {"grad_input": 2},
        lambda grad, x: stock_kernel(operator)(grad, x, *more),
    )
    return Planned(call, (0, 1))


def _prelu_backward(grad: Tensor, x: Tensor, weight: Tensor) -> Planned:
    """Autograd sums the weight's gradient, which has the input's shape."""
    steps = [
        (MapFunction.prelu_slope, 0, 1),
        (MapFunction.multiply, 3, 2),
        (MapFunction.prelu_weight_grad, 0, 2),
    ]
    call = _call(
        ("prelu_backward", "prelu"),
        [x, weight, grad],
        steps,
        {"grad_input": 4, "grad_weight": 5},
        lambda x, weight, grad: stock_kernel("_prelu_kernel_backward")(grad, x, weight),
    )
    return Planned(call, (1, 2, 0))


_NAMES = "silu", "gelu", "mish"
OVERRIDES = (
    *(Primitive(name, name, partial(_forward, name, False)) for name in _NAMES),
    *(Primitive(f"{name}_", name, partial(_forward, name, True)) for name in _NAMES),
    *(Primitive(f"{n}_backward", f"{n}_backward", partial(_backward, n)) for n in _NAMES),
    Primitive("_prelu_kernel_backward", "prelu_backward", _prelu_backward),
)
