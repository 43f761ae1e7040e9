"""The operators that PyTorch's batch, instance and group norms come down to."""

import math

from torch import Tensor

from cliffless._declined import degenerate
from cliffless._native import NormKind
from cliffless.torch._core.overrides import Composite, Planned, Primitive
from cliffless.torch._norm.calls import Backward, Forward, Settings, Vector
from cliffless.torch._norm.instance import instance_norm


def _batch_norm(
    x: Tensor,
    weight: Vector,
    bias: Vector,
    mean: Vector,
    variance: Vector,
    training: bool,
    momentum: float,
    epsilon: float,
) -> Planned:
    call = Forward((x, weight, bias, mean, variance), _batch_settings(training, epsilon))
    return Planned(call.with_momentum(momentum), range(5))


def _batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Vector,
    running_mean: Vector,
    running_variance: Vector,
    mean: Vector,
    inverse_deviation: Vector,
    training: bool,
    epsilon: float,
    wanted: list[bool],
) -> Planned:
    settings = _batch_settings(training, epsilon)
    if training:
        call = Backward((grad, x, weight, None, None, mean, inverse_deviation), settings, wanted)
        return Planned(call, (0, 1, 2, None, None, 5, 6))
    call = Backward((grad, x, weight, running_mean, running_variance, None, None), settings, wanted)
    return Planned(call, (0, 1, 2, 3, 4, None, None))


def _group_norm(
    x: Tensor,
    weight: Vector,
    bias: Vector,
    batch: int,
    channels: int,
    positions: int,
    groups: int,
    epsilon: float,
) -> Planned:
    _check_sizes(x, (batch, channels, positions))
    call = Forward((x, weight, bias, None, None), Settings(NormKind.group, epsilon, groups))
    return Planned(call, (0, 1, 2, None, None))


def _group_norm_backward(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Vector,
    batch: int,
    channels: int,
    positions: int,
    groups: int,
    wanted: list[bool],
) -> Planned:
    _check_sizes(x, (batch, channels, positions))
    settings = Settings(NormKind.group, 0.0, groups)  # Epsilon is in the inverse deviation.
    call = Backward((grad, x, weight, None, None, mean, inverse_deviation), settings, wanted)
    return Planned(call, (0, 1, 4, None, None, 2, 3))


def _batch_settings(training: bool, epsilon: float) -> Settings:
    return Settings(NormKind.batch if training else NormKind.running, epsilon)


def _check_sizes(x: Tensor, sizes: tuple[int, int, int]) -> None:
    if (*x.shape[:2], math.prod(x.shape[2:])) != sizes:
        raise degenerate(f"the sizes {sizes} are not those of the input, {tuple(x.shape)}")


OVERRIDES = (
    Primitive("native_batch_norm", "batch_norm", _batch_norm, momentum_at=6),
    Primitive("native_batch_norm_backward", "batch_norm_backward", _batch_norm_backward),
    # What exported programs call.
    Primitive("_native_batch_norm_legit", "batch_norm", _batch_norm, momentum_at=6),
    Primitive("native_group_norm", "group_norm", _group_norm),
    Primitive("native_group_norm_backward", "group_norm_backward", _group_norm_backward),
    Composite("instance_norm", "instance_norm", instance_norm),
)
