"""One core of a TPU, on tensors whose batch and features are padded to whole tiles.

No timings were at hand to fit to, so every constant is assumed.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from cliffless._tools.explain.devices import Tpu
from cliffless._tools.explain.dtypes import BYTES
from cliffless._tools.explain.estimate import Cost, Estimate, Roof, round_up
from cliffless._tools.layers import PASSES, ConvLayer, Layer, RnnLayer

LANES, SUBLANES = 128, 8

_COMPUTE_SHARE = 0.9  # Of the matrix units' peak rate.
_BANDWIDTH_SHARE = 0.8
_VECTOR_SHARE = 1 / 32  # The vector unit's rate over the matrix units'.
_OPERATION_SECONDS = 2e-6  # To fill and drain the pipelines, for an operation or a loop's turn.


class Tiles(NamedTuple):
    """The batch and the features of a tensor once they are padded."""

    batch: int
    features: int

    @property
    def size(self) -> int:
        return self.batch * self.features


def tiles(batch: int, features: int, lanes: int = LANES) -> Tiles:
    """In the cheaper of the two orders."""
    return min(
        Tiles(round_up(batch, SUBLANES), round_up(features, lanes)),
        Tiles(round_up(batch, lanes), round_up(features, SUBLANES)),
        key=lambda order: order.size,
    )


def padding_factor(batch: int, features: int) -> float:
    return tiles(batch, features).size / (batch * features)


def padded_elements(layer: Layer) -> tuple[int, int]:
    """Of the input and of the output."""
    if isinstance(layer, ConvLayer):
        return (
            math.prod(layer.input) * tiles(layer.batch, layer.in_channels).size,
            math.prod(layer.output) * tiles(layer.batch, layer.out_channels).size,
        )
    outputs = layer.layers * layer.directions * tiles(layer.batch, layer.state_size).size
    return layer.steps * tiles(layer.batch, layer.input_size).size, layer.steps * outputs


@dataclass(frozen=True)
class Core:
    chip: Tpu
    dtype: str  # By default float32 is multiplied as bfloat16, and so only moves more bytes.

    @property
    def roof(self) -> Roof:
        chip = self.chip
        return Roof(chip.bf16_tflops * 1e12 / chip.cores, chip.bandwidth_gb_s * 1e9 / chip.cores)

    def estimate_conv(self, layer: ConvLayer) -> Estimate:
        channels = layer.in_channels, layer.out_channels
        elements = sum(padded_elements(layer)) + layer.weights
        forward, method = self._conv_flops(layer, *channels)
        backward, _ = self._conv_flops(layer, *reversed(channels))
        costs = (self._operation(flops, elements) for flops in (forward, backward, forward))
        padding = max(padding_factor(layer.batch, features) for features in channels)
        return Estimate(dict(zip(PASSES, costs, strict=True)), method, padding)

    def estimate_rnn(self, layer: RnnLayer) -> Estimate:
        """The compiler makes one loop of any cell, so dropout costs no fused kernel."""
        gates, state = layer.gates * layer.hidden, layer.state_size

        def product(depth: int, outputs: int, steps: int = 1) -> Cost:
            moved = tiles(layer.batch, depth).size + tiles(layer.batch, outputs).size
            flops = steps * self._product_flops(layer.batch, depth, outputs)
            return self._operation(flops, steps * moved + depth * outputs)

        step = product(state, gates)
        if layer.projection:
            step = step.then(product(layer.hidden, state))
        later_inputs = product(layer.output_size, gates, layer.steps).times(layer.layers - 1)
        inputs = product(layer.input_size, gates, layer.steps).then(later_inputs)
        sweep = inputs.then(step.times(layer.steps * layer.layers))
        weights = inputs.then(product(state, gates, layer.steps).times(layer.layers))
        costs = (cost.times(layer.directions) for cost in (sweep, sweep, weights))
        padding = max(padding_factor(layer.batch, size) for size in (layer.input_size, state))
        return Estimate(dict(zip(PASSES, costs, strict=True)), "compiled loop", padding)

    def _conv_flops(self, layer: ConvLayer, inputs: int, outputs: int) -> tuple[float, str]:
        """As if the matrix units did them, padding and all."""
        pixels = math.prod(layer.input if layer.transposed else layer.output)
        taps = math.prod(layer.kernel)

        def grouped(groups: int) -> int:
            depth = taps * round_up(inputs // groups, SUBLANES)
            return groups * self._product_flops(layer.batch, depth, outputs // groups)

        # Narrow groups are cheaper as one dense product with zeros.
        ways = [(float(min(grouped(layer.groups), grouped(1))), "matrix units")]
        if layer.groups > 1 and layer.groups == layer.in_channels:
            products = taps * tiles(layer.batch, layer.out_channels).size
            ways.append((2 * products / _VECTOR_SHARE, "vector unit"))
        flops, method = min(ways)
        return pixels * flops, method

    def _product_flops(self, batch: int, depth: int, outputs: int) -> int:
        side = self.chip.matrix_unit
        return 2 * tiles(batch, outputs, side).size * round_up(depth, side)

    def _operation(self, flops: float, elements: float) -> Cost:
        compute = flops / (self.roof.flops * _COMPUTE_SHARE)
        memory = elements * BYTES[self.dtype] / (self.roof.bandwidth * _BANDWIDTH_SHARE)
        return Cost(_OPERATION_SECONDS + max(compute, memory), compute, memory, _OPERATION_SECONDS)
