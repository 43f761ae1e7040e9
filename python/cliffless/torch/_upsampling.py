"""The operators that `interpolate` comes down to, but for its antialiased and "exact" modes."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from cliffless._conv_problem import Shape, dense_strides
from cliffless._declined import Declined, degenerate
from cliffless._native import Interpolation, NumberType, ResampleProblem, resample_plan
from cliffless._torch_internals import looks_channels_last
from cliffless.torch._core.calls import EXECUTOR
from cliffless.torch._core.number_types import common_type
from cliffless.torch._core.overrides import Planned, Primitive
from cliffless.torch._core.registry import stock_kernel
from cliffless.torch._core.single import Description, SingleCall

_OPERATORS = {
    "upsample_nearest1d": (Interpolation.nearest, 1),
    "upsample_nearest2d": (Interpolation.nearest, 2),
    "upsample_nearest3d": (Interpolation.nearest, 3),
    "upsample_linear1d": (Interpolation.linear, 1),
    "upsample_bilinear2d": (Interpolation.linear, 2),
    "upsample_trilinear3d": (Interpolation.linear, 3),
    "upsample_bicubic2d": (Interpolation.cubic, 2),
}
_CONTIGUOUS_GRADIENTS = "upsample_bicubic2d", "upsample_nearest3d"
_TAPS = {Interpolation.nearest: 1, Interpolation.linear: 2, Interpolation.cubic: 4}


def is_ambiguous(method: Interpolation, before: int, after: int, scale: float) -> bool:
    """Whether some of PyTorch's kernels would go by the sizes, and others by the scale."""
    is_shortcut = after == before or (after == 2 * before and method is Interpolation.nearest)
    return is_shortcut and scale > 0 and scale * before != after


def _problem(
    operator: str, shape: Shape, size: Shape, rest: Sequence[Any], number_type: NumberType
) -> ResampleProblem:
    """`rest` is any `align_corners`, and then the scales that were given."""
    method, rank = _OPERATORS[operator]
    if (len(shape), len(size)) != (rank + 2, rank):
        raise degenerate()
    aligns, *given = (False, *rest) if method is Interpolation.nearest else rest
    scales = [scale or 0.0 for scale in (*given, *[None] * rank)[:rank]]
    for before, after, scale in zip(shape[2:], size, scales, strict=True):
        if not aligns and is_ambiguous(method, before, after, scale):
            raise Declined("a scale that rounds to the same size, or to twice it")
    problem = ResampleProblem(method, shape, size, scales, aligns, number_type)
    try:
        _ = problem.output_shape
    except ValueError as error:
        raise degenerate(str(error)) from None
    return problem


def _planned(operator: str, is_backward: bool, source: Tensor, *arguments: Any) -> Planned:
    size, *rest = arguments
    shape = tuple(rest.pop(0) if is_backward else source.shape)
    problem = _problem(operator, shape, tuple(size), rest, common_type(source))
    if is_backward and source.shape != problem.output_shape:
        raise degenerate()
    method, rank = _OPERATORS[operator]
    keeps_layout = not is_backward or operator not in _CONTIGUOUS_GRADIENTS
    result = shape if is_backward else problem.output_shape
    strides = dense_strides(result, keeps_layout and looks_channels_last(source))
    suffix = "_backward" * is_backward
    about = Description(
        f"upsample{suffix}",
        str(problem),
        2 * _TAPS[method] * rank * math.prod(problem.output_shape),
        lambda source: stock_kernel(operator + suffix)(source, *arguments),
    )
    plan = resample_plan(EXECUTOR, problem, is_backward, source.stride(), strides)
    name = "grad_input" if is_backward else "output"
    return Planned(SingleCall(about, plan, {name: (result, strides, source.dtype)}, (0, 1)), (0,))


def _overrides() -> Iterator[Primitive]:
    for operator in _OPERATORS:
        yield Primitive(operator, "upsample", partial(_planned, operator, False))
        backward = partial(_planned, operator, True)
        yield Primitive(f"{operator}_backward", "upsample_backward", backward)


OVERRIDES = tuple(_overrides())
