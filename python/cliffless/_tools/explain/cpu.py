"""This machine: the estimates by which cliffless's planners choose their schedules."""

import functools

from cliffless import _native
from cliffless._conv_problem import dense_strides
from cliffless._tools.explain.estimate import Cost, Estimate, Roof
from cliffless._tools.layers import PASSES, ConvLayer, RnnLayer

_FLOAT_BYTES = 4
# What the smallest call of a module takes through PyTorch, as in `bench/run small_calls`.
_CONV_CALL_SECONDS, _RNN_CALL_SECONDS = 6e-6, 60e-6
_INT8_SPEEDUP = 2  # Assumed, over the float32 peak.
# The planner has no peak rates, so its estimates of these stand for them. 1D layers stay direct.
_ALL_ARITHMETIC = ConvLayer("", 64, 128, 128, (1024,), (9,), channels_last=True)
_ALL_TRAFFIC = ConvLayer("", 64, 256, 256, (1 << 16,), (1,), groups=256, channels_last=True)


@functools.cache
def roof() -> Roof:
    return Roof(
        _ALL_ARITHMETIC.flops / plan_conv(_ALL_ARITHMETIC, "forward").estimated_seconds(),
        _ALL_TRAFFIC.elements
        * _FLOAT_BYTES
        / plan_conv(_ALL_TRAFFIC, "forward").estimated_seconds(),
    )


def estimate_conv(layer: ConvLayer) -> Estimate:
    plans = {name: plan_conv(layer, name) for name in PASSES}
    costs = {
        name: _cost(layer, plan.estimated_seconds(), _CONV_CALL_SECONDS)
        for name, plan in plans.items()
    }
    return Estimate(costs, plans["forward"].describe())


def estimate_rnn(layer: RnnLayer) -> Estimate:
    plan = _native.RnnPlan(layer.problem(), [])
    forward, backward = (plan.estimated_seconds(backward) for backward in (False, True))
    # One call computes both gradients. The input's takes the same products as the forward pass.
    times = zip(PASSES, (forward, forward, backward - forward), strict=True)
    return Estimate(
        {name: _cost(layer, seconds, _RNN_CALL_SECONDS) for name, seconds in times}, plan.describe()
    )


def estimate_int8(layer: ConvLayer | RnnLayer) -> Estimate:
    """cliffless has no such kernels, so this is a roofline for those of a runtime."""
    compute, memory = layer.flops / roof().flops / _INT8_SPEEDUP, layer.elements / roof().bandwidth
    cost = Cost(max(compute, memory) + _CONV_CALL_SECONDS, compute, memory, _CONV_CALL_SECONDS)
    return Estimate(dict.fromkeys(PASSES, cost), "int8, at the roofline")


def plan_conv(layer: ConvLayer, pass_name: str) -> _native.ConvPlan:
    shapes = layer.input_shape, layer.weight_shape, layer.output_shape
    strides = _native.ConvStrides(*(dense_strides(shape, layer.channels_last) for shape in shapes))
    return _native.ConvPlan(layer.problem(), _native.ConvPass[pass_name], strides)


def _cost(layer: ConvLayer | RnnLayer, seconds: float, call: float) -> Cost:
    compute, memory = layer.flops / roof().flops, layer.elements * _FLOAT_BYTES / roof().bandwidth
    return Cost(seconds + call, compute, memory, call)
