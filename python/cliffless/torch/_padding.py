"""Reflect, replicate and circular padding."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cliffless._conv_problem import Shape, dense_strides
from cliffless._declined import Declined, degenerate
from cliffless._native import PadMode, PadProblem, pad_plan
from cliffless._torch_internals import looks_channels_last, quick_apply
from cliffless.torch._core.calls import EXECUTOR, cached, execute
from cliffless.torch._core.dispatch import (
    are_plain,
    hidden_from_dynamo,
    needs_graph,
    require_float32,
)
from cliffless.torch._core.overrides import Composite, Override, Planned, Primitive
from cliffless.torch._core.registry import is_on, stock_kernel
from cliffless.torch._core.single import Description, SingleCall

_Pads = Sequence[int]  # As F.pad takes them: two for each axis, from the last.


def _problem(mode: PadMode, shape: Shape, pads: _Pads) -> PadProblem:
    rank = len(pads) // 2
    if (
        len(pads) % 2
        or not 1 <= rank <= 3
        or len(shape) - rank not in (1, 2)
        or 0 in shape[-rank - 1 :]
    ):
        raise degenerate()
    if min(pads) < 0:
        raise Declined("negative padding")
    whole = [0] * (len(shape) - rank)
    problem = PadProblem(mode, shape, [*whole, *pads[-2::-2]], [*whole, *pads[::-2]])
    try:
        _ = problem.output_shape
    except ValueError as error:
        raise degenerate(str(error)) from None
    return problem


def _call(
    problem: PadProblem,
    source: Tensor,
    input_shape: Shape | None,
    channels_last: bool,
    stock: Callable[[Tensor], Tensor],
) -> SingleCall:
    """The backward pass, if `input_shape` is given."""
    is_backward = input_shape is not None
    shape = problem.output_shape if input_shape is None else input_shape
    strides = dense_strides(shape, channels_last)
    about = Description("pad_backward" if is_backward else "pad", str(problem), 0, stock)
    plan = pad_plan(EXECUTOR, problem, is_backward, source.stride(), strides)
    name = "grad_input" if is_backward else "output"
    return SingleCall(about, plan, {name: (shape, strides, torch.float32)}, (0, 1))


def _keeps_channels_last(x: Tensor, rank: int) -> bool:
    return x.dim() == rank + 2 and looks_channels_last(x)


def _forward(operator: str, mode: PadMode, rank: int, x: Tensor, pads: _Pads) -> Planned:
    require_float32(x)
    if len(pads) != 2 * rank:
        raise degenerate()
    problem = _problem(mode, tuple(x.shape), pads)

    def stock(x: Tensor) -> Any:
        return stock_kernel(operator)(x, pads)

    return Planned(_call(problem, x, None, _keeps_channels_last(x, rank), stock), (0,))


def _backward(
    operator: str, mode: PadMode, rank: int, grad: Tensor, x: Tensor, pads: _Pads
) -> Planned:
    require_float32(grad, x)
    shape, strides = tuple(x.shape), x.stride()
    if len(pads) != 2 * rank or grad.shape != (problem := _problem(mode, shape, pads)).output_shape:
        raise degenerate()

    def stock(grad: Tensor) -> Any:
        return stock_kernel(operator)(grad, grad.new_empty_strided(shape, strides), pads)

    return Planned(_call(problem, grad, shape, _keeps_channels_last(x, rank), stock), (0,))


def _circular(x: Tensor, pads: _Pads) -> Any:
    """PyTorch makes it from slices, each of which copies the whole gradient."""
    call = _plan_circular(x, pads) if x.dtype is torch.float32 and are_plain(x) else None
    if call is None:
        return NotImplemented
    return _apply(call, pads, x) if needs_graph(x) else execute(call, (x,))


@cached
def _plan_circular(x: Tensor, pads: _Pads) -> SingleCall | None:
    try:
        problem = _problem(PadMode.circular, tuple(x.shape), pads)
    except Declined:
        return None
    return _call(problem, x, None, False, lambda x: stock_kernel("_pad_circular")(x, pads))


@cached
def _plan_circular_backward(grad: Tensor, shape: Shape, pads: _Pads) -> SingleCall:
    problem = _problem(PadMode.circular, shape, pads)
    return _call(problem, grad, shape, False, partial(_fold_ends, pads=pads))


def _fold_ends(grad: Tensor, pads: _Pads) -> Tensor:
    """The gradient of circular padding, by operators that autograd and transforms know."""
    for back, (before, after) in enumerate(zip(pads[::2], pads[1::2], strict=True)):
        size = grad.shape[-1 - back] - before - after
        first, middle, last = grad.split([before, size, after], -1 - back)
        inner = [0, 0] * back
        grad = middle + torch.constant_pad_nd(first, [*inner, size - before, 0])
        grad = grad + torch.constant_pad_nd(last, [*inner, 0, size - after])
    return grad.contiguous()


class _CircularPad(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: SingleCall, pads: _Pads, x: Tensor) -> Any:
        context.layer = tuple(x.shape), pads
        return execute(call, (x,))

    @staticmethod
    @hidden_from_dynamo
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled() or not (is_on("padding") and are_plain(grad)):
            return None, None, _fold_ends(grad, context.layer[1])
        return None, None, execute(_plan_circular_backward(grad, *context.layer), (grad,))


_apply = quick_apply(_CircularPad)


def _primitives() -> Iterator[Primitive]:
    for name, mode in (("reflection", PadMode.reflect), ("replication", PadMode.replicate)):
        for rank in (1, 2, 3):
            forward, backward = f"{name}_pad{rank}d", f"{name}_pad{rank}d_backward"
            yield Primitive(forward, "pad", partial(_forward, forward, mode, rank))
            yield Primitive(backward, "pad_backward", partial(_backward, backward, mode, rank))


OVERRIDES: tuple[Override, ...] = (*_primitives(), Composite("_pad_circular", "pad", _circular))
