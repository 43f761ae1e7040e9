"""A norm in training, with its residual and its activation in the same sweep, in both passes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, float32

from cliffless._conv_problem import dense_strides
from cliffless._declined import Declined
from cliffless._native import (
    MapFunction,
    MapStep,
    NormKind,
    NormPass,
    NormPlan,
    NormProblem,
    NormStrides,
)
from cliffless._native.torch import Launch
from cliffless._torch_internals import quick_apply
from cliffless.torch._core import stats
from cliffless.torch._core.calls import EXECUTOR, Fresh, cached, empty
from cliffless.torch._core.dispatch import are_plain, hidden_from_dynamo
from cliffless.torch._norm.calls import Vector


class FusedNorm(NamedTuple):
    groups: int | None  # None for a batch norm, and 0 for an instance norm.
    epsilon: float
    momentum: float = 0.0
    activation: str = ""  # A MapFunction that has a gradient. After a residual it must be a ReLU.
    alpha: float = 0.0
    beta: float = 0.0

    def run(self, x: Tensor, *rest: Vector) -> Any:
        """The rest are the weight, the bias, the running mean and variance, and the residual."""
        *vectors, residual = rest
        if residual is not None and (residual.shape, residual.stride()) != (x.shape, x.stride()):
            raise Declined("a residual with other strides")
        if not all(vector is None or vector.is_contiguous() for vector in vectors):
            raise Declined("a weight or bias with gaps")
        return _apply(self, _plan_forward(x, tuple(self)), x, *rest)

    @property
    def name(self) -> str:
        return {None: "batch_norm", 0: "instance_norm"}.get(self.groups, "group_norm")

    def plan(self, x: Tensor, norm_pass: NormPass) -> tuple[NormPlan, Fresh]:
        """With the layout of the statistics."""
        shape, strides = tuple(x.shape), x.stride()
        if strides not in (dense_strides(shape, False), dense_strides(shape, True)):
            raise Declined("an input with gaps")
        groups = 1 if self.groups is None else self.groups or shape[1]
        kind = NormKind.batch if self.groups is None else NormKind.group
        step = None
        if self.activation:
            function = self.activation + "_grad" * (norm_pass is NormPass.backward)
            step = MapStep(MapFunction[function], 0, 0, self.alpha, self.beta)
        try:
            problem = NormProblem(kind, shape, groups, self.epsilon)
            layouts = NormStrides(strides, strides, strides)
            plan = NormPlan(problem, norm_pass, layouts, [1] * 6, EXECUTOR, step)
        except ValueError:
            raise Declined("degenerate shapes or arguments") from None
        if plan.is_staged():
            raise Declined("very few values in a row")
        return plan, ((shape[1] if self.groups is None else shape[0] * groups,), (1,), float32)


@cached
def _plan_forward(x: Tensor, settings: tuple[Any, ...]) -> Launch:
    plan, statistics = FusedNorm(*settings).plan(x, NormPass.forward)
    output = tuple(x.shape), x.stride(), float32
    return Launch(empty, (output, statistics, statistics), [(plan, (0, 1, 2, 3, 4, 6, 7, 8, 5))])


@cached
def _plan_backward(x: Tensor, settings: tuple[Any, ...], has_residual: bool) -> Launch:
    """Takes the gradient, input, weight, mean, inverse deviation, output and bias."""
    norm = FusedNorm(*settings)
    plan, _ = norm.plan(x, NormPass.backward)
    whole, vector = (tuple(x.shape), x.stride(), float32), ((x.shape[1],), (1,), float32)
    keeps_gated = has_residual and bool(norm.activation)
    slots = [0, 1, 2, None, None, 3, 4, 7, 8, 9]
    if norm.activation:
        slots += [10 if keeps_gated else 7, 5, 6]
    return Launch(empty, (whole, vector, vector, whole if keeps_gated else None), [(plan, slots)])


class _FusedNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, norm: FusedNorm, launch: Launch, *tensors: Any) -> Any:
        x, weight, bias, _, _, residual = tensors
        output, mean, inverse_deviation = launch.call(tensors, norm.momentum)
        context.norm, context.has_residual = norm, residual is not None
        kept_output = output if context.has_residual and norm.activation else None
        context.save_for_backward(x, weight, mean, inverse_deviation, kept_output, bias)
        stats.ran[norm.name].add(1)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    @hidden_from_dynamo
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, *_, bias = saved = context.saved_tensors
        if not are_plain(grad, *saved):
            raise RuntimeError("cliffless cannot run a compiled backward pass under a transform")
        if grad.stride() != x.stride():
            grad = torch.empty_like(x).copy_(grad)
        launch = _plan_backward(x, tuple(context.norm), context.has_residual)
        grad_input, grad_weight, grad_bias, gated = launch.call((grad, *saved), 0.0)
        stats.ran[f"{context.norm.name}_backward"].add(1)
        affine = None if weight is None else grad_weight, None if bias is None else grad_bias
        of_residual = (grad if gated is None else gated) if context.has_residual else None
        return None, None, grad_input, *affine, None, None, of_residual


_apply: Callable[..., Any] = quick_apply(_FusedNorm)
