"""This machine: the estimates by which cliffless's planners choose their schedules."""

import functools

from cliffless import _native
from cliffless._conv_problem import dense_strides
from cliffless._tools.explain.estimate import Cost, Estimate, Roof
from cliffless._tools.layers import PASSES, ConvLayer, RnnLayer

_FLOAT_BYTES = 4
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
    costs = {name: _cost(layer, plan.estimated_seconds()) for name, plan in plans.items()}
    return Estimate(costs, plans["forward"].describe())


def estimate_rnn(layer: RnnLayer) -> Estimate:
    plan = _native.RnnPlan(layer.problem(), [])
    forward, backward = (plan.estimated_seconds(backward) for backward in (False, True))
    # One call computes both gradients. The input's takes the same products as the forward pass.
    times = zip(PASSES, (forward, forward, backward - forward), strict=True)
    return Estimate({name: _cost(layer, seconds) for name, seconds in times}, plan.describe())


def plan_conv(layer: ConvLayer, pass_name: str) -> _native.ConvPlan:
    shapes = layer.input_shape, layer.weight_shape, layer.output_shape
    strides = _native.ConvStrides(*(dense_strides(shape, layer.channels_last) for shape in shapes))
    return _native.ConvPlan(layer.problem(), _native.ConvPass[pass_name], strides)


def _cost(layer: ConvLayer | RnnLayer, seconds: float) -> Cost:
    limits = roof()
    return Cost(
        seconds, layer.flops / limits.flops, layer.elements * _FLOAT_BYTES / limits.bandwidth
    )
