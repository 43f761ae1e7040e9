"""Plans PyTorch's batch and group norms, forward and backward, and runs them on its tensors."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from cliffless._conv_problem import Shape, spell
from cliffless._declined import Declined, degenerate
from cliffless._native import NormKind, NormPass, NormPlan, NormProblem, NormStrides
from cliffless.torch._core.calls import EXECUTOR, Call, Fresh
from cliffless.torch._core.number_types import NUMBER_TYPES, common_type, vector_dtype
from cliffless.torch._core.registry import stock_kernel
from cliffless.torch._norm import layouts

Vector = Tensor | None
Outputs = tuple[Tensor, Tensor, Tensor]  # The output, the mean and the inverse deviation.
Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]
# The input, the weight, the bias, and the running mean and variance.
ForwardOperands = tuple[Tensor, Vector, Vector, Vector, Vector]
# The output's gradient, the input, the weight, the running mean and variance, the mean and the
# inverse deviation.
BackwardOperands = tuple[Tensor, Tensor, Vector, Vector, Vector, Vector, Vector]

_MAX_RANK = 5


class Settings(NamedTuple):
    kind: NormKind
    epsilon: float
    groups: int = 1
    is_instance: bool = False  # A group norm that stands for aten::instance_norm.


class _NormCall(Call):
    def __init__(self, x: Tensor, vectors: Sequence[Vector], settings: Settings) -> None:
        self._type, self._vector_dtype = common_type(x), vector_dtype(x, *vectors)
        self._shape = tuple(x.shape)
        self._settings = settings
        self._is_group = settings.kind is NormKind.group
        self._is_training = settings.kind is NormKind.batch
        shape = self._shape
        if x.dim() > _MAX_RANK:
            shape = (*shape[:2], math.prod(shape[2:]))
        self._problem = NormProblem(settings.kind, shape, settings.groups, settings.epsilon)
        try:
            self._problem.validate()
        except ValueError as error:
            raise degenerate(str(error)) from None
        self._statistics_shape = (shape[0], settings.groups) if self._is_group else shape[1:2]

    def layer(self) -> str:
        name = str(self._problem)
        if self._settings.is_instance:
            name = f"instance_norm {spell(self._shape)}"
        return f"{name}{', channels-last' if self._channels_last else ''}"

    def plans(self) -> tuple[str, ...]:
        return (self._plan.describe(),)

    def flops(self) -> int:
        return int(self._problem.flops(NormPass[self.direction]))

    def _make_plan(
        self, norm_pass: NormPass, strides: Sequence[Shape], vectors: Sequence[Vector]
    ) -> None:
        """`strides` and `vectors` are in the order that NormStrides and NormPlan take."""
        shapes = [self._shape[1:2]] * 4 + [self._statistics_shape] * 2
        steps = [_step(*pair) for pair in zip(vectors, shapes, strict=True)]
        running_mean, running_variance = vectors[2:4]
        if (running_mean is None) != (running_variance is None):
            raise degenerate("the running mean and variance must be given together")
        if self._settings.kind is NormKind.running and running_mean is None:
            raise degenerate("evaluation needs the running mean and variance")
        if self._is_training and 0 in steps[2:4]:
            raise degenerate("the running statistics are written, so they must not be expanded")
        self._channels_last = strides[0][1] == 1 < self._shape[1] and math.prod(self._shape[2:]) > 1
        merged = NormStrides(*(_merge_extra_axes(self._shape, each) for each in strides))
        self._plan = NormPlan(
            self._problem,
            norm_pass,
            merged,
            steps,
            EXECUTOR,
            None,
            self._type,
            NUMBER_TYPES[self._vector_dtype],
        )

    def _group_sizes(self) -> tuple[int, int, int, int]:
        return self._shape[0], self._shape[1], math.prod(self._shape[2:]), self._settings.groups


class Forward(_NormCall):
    direction = "forward"
    results = ("output", "mean", "inverse_deviation")

    def __init__(self, operands: ForwardOperands, settings: Settings) -> None:
        x, *vectors = operands
        super().__init__(x, vectors, settings)
        statistics: Fresh
        if self._is_group:
            self.operator = "instance_norm" if settings.is_instance else "group_norm"
            strides = layouts.group_norm_result(x, settings.is_instance)
            statistics = self._statistics_shape, (settings.groups, 1), self._vector_dtype
        else:
            self.operator = "batch_norm"
            strides = layouts.batch_norm_output(x, *vectors)
            statistics = (
                self._statistics_shape if self._is_training else (0,),
                (1,),
                self._vector_dtype,
            )
        self._make_plan(NormPass.forward, (x.stride(), strides, strides), (*vectors, None, None))
        output = self._shape, strides, x.dtype
        self.set_launch((output, statistics, statistics), (self._plan, range(8)))

    def run_stock(self, operands: ForwardOperands) -> Outputs:
        return self.prepare_stock(operands)()

    def prepare_stock(self, operands: ForwardOperands) -> Callable[[], Outputs]:
        x, weight, bias, *running = operands
        epsilon = self._settings.epsilon
        if self._settings.is_instance:
            return lambda: _stock_instance_norm(x, weight, bias, epsilon)
        if self._is_group:
            kernel, sizes = stock_kernel("native_group_norm"), self._group_sizes()
            return lambda: kernel(x, weight, bias, *sizes, epsilon)
        # Copies, since `run` has already moved the model's own.
        running = [None if vector is None else vector.clone() for vector in running]
        kernel = stock_kernel("native_batch_norm")
        return lambda: kernel(x, weight, bias, *running, self._is_training, self.momentum, epsilon)


class Backward(_NormCall):
    direction = "backward"
    results = ("grad_input", "grad_weight", "grad_bias")

    def __init__(
        self, operands: BackwardOperands, settings: Settings, wanted: Sequence[bool]
    ) -> None:
        grad, x, weight, *statistics = operands
        common_type(x, grad)
        super().__init__(x, operands[2:], settings)
        if grad.shape != x.shape:
            raise degenerate("the gradient must have the shape of the input")
        if settings.kind is not NormKind.running and any(s is None for s in statistics[2:]):
            raise degenerate("the statistics of the forward pass are missing")
        if self._is_group:
            self.operator = f"{'instance' if settings.is_instance else 'group'}_norm_backward"
            strides = layouts.group_norm_result(x, settings.is_instance)
        else:
            self.operator = "batch_norm_backward"
            strides = layouts.batch_norm_grad_input(grad, x)
        self._wanted = list(wanted)
        self._make_plan(
            NormPass.backward, (x.stride(), grad.stride(), strides), (weight, None, *statistics)
        )
        vector = self._shape[1:2], (1,), self._vector_dtype
        fresh = zip(((self._shape, strides, x.dtype), vector, vector), wanted, strict=True)
        self.set_launch([each if wants else None for each, wants in fresh], (self._plan, range(10)))

    def run_stock(self, operands: BackwardOperands) -> Gradients:
        gradients: Gradients
        if self._settings.is_instance:
            kernel = stock_kernel("native_batch_norm_backward")
            gradients = instance_backward_by(kernel, operands, self._settings.epsilon, self._wanted)
        elif self._is_group:
            grad, x, weight, _, _, *statistics = operands
            kernel = stock_kernel("native_group_norm_backward")
            gradients = kernel(grad, x, *statistics, weight, *self._group_sizes(), self._wanted)
        else:
            kernel = stock_kernel("native_batch_norm_backward")
            tensors = *map(_with_usual_batch_stride, operands[:2]), *operands[2:]
            gradients = kernel(*tensors, self._is_training, self._settings.epsilon, self._wanted)
        return gradients


def _as_one_sample(x: Tensor) -> Tensor:
    return x.contiguous().view(1, -1, *x.shape[2:])


def _with_usual_batch_stride(x: Tensor) -> Tensor:
    """PyTorch 2.13 reads one channels-last sample as channels-first if this stride is small."""
    return x.as_strided(x.shape, (x.numel(), *x.stride()[1:])) if len(x) == 1 else x


def _stock_instance_norm(x: Tensor, weight: Vector, bias: Vector, epsilon: float) -> Outputs:
    """What aten::instance_norm does, keeping the statistics."""
    affine = [None if vector is None else vector.repeat(len(x)) for vector in (weight, bias)]
    kernel = stock_kernel("native_batch_norm")
    output, mean, inverse = kernel(_as_one_sample(x), *affine, None, None, True, 0.0, epsilon)
    return output.view(x.shape), mean.view(len(x), -1), inverse.view(len(x), -1)


def instance_backward_by(
    operator: Callable[..., Gradients],
    operands: BackwardOperands,
    epsilon: float,
    wanted: list[bool],
) -> Gradients:
    """The gradients of an instance norm, by some form of aten::native_batch_norm_backward."""
    grad, x, weight, _, _, *saved = operands
    weight = None if weight is None else weight.repeat(len(x))
    statistics = [tensor.flatten() for tensor in saved if tensor is not None]
    grad_input, *others = operator(
        _as_one_sample(grad),
        _as_one_sample(x),
        weight,
        None,
        None,
        *statistics,
        True,
        epsilon,
        wanted,
    )
    grad_weight, grad_bias = (None if t is None else t.view(len(x), -1).sum(0) for t in others)
    return None if grad_input is None else grad_input.view(x.shape), grad_weight, grad_bias


def _step(vector: Vector, shape: Shape) -> int:
    """The stride of a tensor of this shape, taken as a vector."""
    if vector is None:
        return 1
    if vector.shape != shape:
        raise degenerate(f"a tensor of shape {tuple(vector.shape)} must be of shape {shape}")
    if vector.is_contiguous():
        return 1
    if vector.dim() > 1:
        raise degenerate("the statistics of the forward pass must be contiguous")
    return vector.stride(0)


def _merge_extra_axes(shape: Shape, strides: Shape) -> Shape:
    if len(shape) <= _MAX_RANK:
        return strides
    spatial = [axis for axis in range(2, len(shape)) if shape[axis] > 1]
    step = strides[spatial[-1]] if spatial else 1
    if any(strides[axis] != step * math.prod(shape[axis + 1 :]) for axis in spatial):
        raise Declined("more than three spatial axes, with gaps")
    return *strides[:2], step
