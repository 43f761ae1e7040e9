"""The operators that PyTorch's batch, instance and group norms come down to."""

import math

from torch import Tensor

from cliffless._native import NormKind
from cliffless.torch._core.calls import EXECUTOR, CallCache, execute
from cliffless.torch._core.dispatch import COMPOSITE_KEYS, Override, degenerate
from cliffless.torch._norm.calls import (
    Backward,
    BackwardOperands,
    Forward,
    Gradients,
    Outputs,
    Settings,
    Vector,
    layouts,
)
from cliffless.torch._norm.instance import instance_norm

_threads = EXECUTOR.threads

_batch_calls: CallCache[Forward] = CallCache()
_group_calls: CallCache[Forward] = CallCache()
_batch_backward_calls: CallCache[Backward] = CallCache()
_group_backward_calls: CallCache[Backward] = CallCache()


def _batch_norm(
    x: Tensor,
    weight: Vector,
    bias: Vector,
    mean: Vector,
    variance: Vector,
    training: bool,
    momentum: float,
    epsilon: float,
) -> Outputs:
    # Spelled out, because at batch 1 this function takes as long as the kernel.
    key = (
        x.dtype, x.shape, x.stride(),
        None if weight is None else (weight.dtype, weight.shape, weight.stride()),
        None if bias is None else (bias.dtype, bias.shape, bias.stride()),
        None if mean is None else (mean.dtype, mean.shape, mean.stride()),
        None if variance is None else (variance.dtype, variance.shape, variance.stride()),
        training, epsilon, _threads(),
    )  # fmt: skip
    operands = x, weight, bias, mean, variance
    call = _batch_calls.get(key)
    if call is None:
        call = _batch_calls.keep(key, Forward(operands, _batch_settings(training, epsilon)))
    if training and call.momentum != momentum:  # A cumulative average changes it at every step.
        call = _batch_calls[key] = call.with_momentum(momentum)
    outputs: Outputs = execute(call, operands)
    return outputs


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
) -> Gradients:
    operands: BackwardOperands
    if training:
        operands = grad, x, weight, None, None, mean, inverse_deviation
    else:
        operands = grad, x, weight, running_mean, running_variance, None, None
    key = (*layouts(operands), training, epsilon, _threads(), *wanted)
    call = _batch_backward_calls.get(key)
    if call is None:
        settings = _batch_settings(training, epsilon)
        call = _batch_backward_calls.keep(key, Backward(operands, settings, wanted))
    gradients: Gradients = execute(call, operands)
    return gradients


def _group_norm(
    x: Tensor,
    weight: Vector,
    bias: Vector,
    batch: int,
    channels: int,
    positions: int,
    groups: int,
    epsilon: float,
) -> Outputs:
    operands = x, weight, bias, None, None
    key = (*layouts(operands), batch, channels, positions, groups, epsilon, _threads())
    call = _group_calls.get(key)
    if call is None:
        _check_sizes(x, (batch, channels, positions))
        call = _group_calls.keep(key, Forward(operands, Settings(NormKind.group, epsilon, groups)))
    outputs: Outputs = execute(call, operands)
    return outputs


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
) -> Gradients:
    operands = grad, x, weight, None, None, mean, inverse_deviation
    key = (*layouts(operands), batch, channels, positions, groups, _threads(), *wanted)
    call = _group_backward_calls.get(key)
    if call is None:
        _check_sizes(x, (batch, channels, positions))
        settings = Settings(NormKind.group, 0.0, groups)  # Epsilon is in the inverse deviation.
        call = _group_backward_calls.keep(key, Backward(operands, settings, wanted))
    gradients: Gradients = execute(call, operands)
    return gradients


def _batch_settings(training: bool, epsilon: float) -> Settings:
    return Settings(NormKind.batch if training else NormKind.running, epsilon)


def _check_sizes(x: Tensor, sizes: tuple[int, int, int]) -> None:
    if (*x.shape[:2], math.prod(x.shape[2:])) != sizes:
        raise degenerate(f"the sizes {sizes} are not those of the input, {tuple(x.shape)}")


OVERRIDES = (
    Override("native_batch_norm", "batch_norm", _batch_norm),
    Override("native_batch_norm_backward", "batch_norm_backward", _batch_norm_backward),
    # What exported programs call.
    Override("_native_batch_norm_legit", "batch_norm", _batch_norm),
    Override("native_group_norm", "group_norm", _group_norm),
    Override("native_group_norm_backward", "group_norm_backward", _group_norm_backward),
    Override("instance_norm", "instance_norm", instance_norm, COMPOSITE_KEYS),
)
