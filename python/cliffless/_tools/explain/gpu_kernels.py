"""The time of one GPU kernel: a copy, a plain loop, or a matrix product cut into tiles.

The constants are the same for all cards. Unless marked as assumed, they are fitted to DeepBench's
cuDNN timings, and bench/estimates.py prints the errors.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cliffless._tools.explain.devices import Gpu
from cliffless._tools.explain.dtypes import BYTES
from cliffless._tools.explain.estimate import Cost, ceil_div, round_up


class Constants(NamedTuple):
    launch_seconds: float = 9e-6  # To start a kernel and drain it.
    bandwidth_share: float = 0.73  # Of the memory's peak rate, that a kernel reaches.
    cache_speedup: float = 2.4  # Tiles load their operands this much faster than from memory.
    exposed_share: float = 0.35  # Of the shorter of two overlapping times, that still shows.
    ramp_waves: float = 0.85  # An SM needs several tiles at once to hide latency.
    gather_slowdown: float = 2.6  # Of the loads of a weight gradient, which are scattered.
    fused_winograd_slowdown: float = 1.15  # The transforms take issue slots from the products.
    unskipped_share: float = 0.25  # Of a strided input gradient's products with zero.
    tensor_load_speedup: float = 2.0  # Tensor-core kernels load whole rows. Fitted in float16.


FITTED = Constants()

# Rows and columns of the results that one block computes.
_TILES = ((128, 128), (128, 64), (128, 32), (64, 64), (32, 32))
_TENSOR_TILES = ((256, 128), (128, 128), (256, 64), (256, 32), (64, 64))
_DEPTH_STEP = 8
_TENSOR_ROW_BYTES = 16  # Tensor cores take 8 half-precision channels at a time, or 4 of TF32.
_SHORTEST_SPLIT = 256  # Terms. Below this, adding up the parts costs more than it gains.
_LOOP_COMPUTE_SHARE = 0.25  # Assumed: a loop without reuse in registers loads for every product.


class Product(NamedTuple):
    """`copies` independent matrix products in one kernel, which moves `elements` in all."""

    rows: int
    columns: int
    depth: int
    elements: float
    copies: int = 1
    splits_depth: bool = False


class Tiling(NamedTuple):
    cost: Cost
    tile: tuple[int, int]
    blocks: int
    waves: int
    tile_fill: float  # The share of the tiles that holds results.
    wave_fill: float  # The share of the SMs that has a tile, over all waves.


@dataclass(frozen=True)
class Card:
    """A GPU that computes in one number type."""

    gpu: Gpu
    dtype: str
    constants: Constants = FITTED

    @property
    def tensor_tflops(self) -> float | None:
        """PyTorch lets cuDNN compute float32 in TF32 by default. Both it and bfloat16 need 8.0."""
        if self.dtype == "float32":
            return self.gpu.tf32_tflops
        if self.dtype == "int8":  # Twice float16's rate, from Turing on.
            return 2 * (self.gpu.fp16_tflops or 0) if self.gpu.capability >= (7, 5) else None
        if self.dtype == "bfloat16" and self.gpu.capability < (8, 0):
            return None
        return self.gpu.fp16_tflops

    @property
    def alignment(self) -> int:
        """The multiple of channels that the tensor cores take; 1 without them."""
        return _TENSOR_ROW_BYTES // BYTES[self.dtype] if self.tensor_tflops else 1

    def copy(self, elements: float) -> Cost:
        """`elements` counts reads and writes."""
        return self._kernel(0, elements)

    def loop(self, flops: float, elements: float) -> Cost:
        return self._kernel(flops / (self.gpu.fp32_tflops * 1e12 * _LOOP_COMPUTE_SHARE), elements)

    def product(self, product: Product, on_tensor_cores: bool, slowdown: float = 1) -> Tiling:
        """With the tile that suits it best."""
        return min(self._tilings(product, on_tensor_cores, slowdown))

    def _tilings(
        self, product: Product, on_tensor_cores: bool, slowdown: float
    ) -> Iterator[Tiling]:
        gpu, constants = self.gpu, self.constants
        peak = ((on_tensor_cores and self.tensor_tflops) or gpu.fp32_tflops) * 1e12
        sm_flops = peak / gpu.sms
        sm_bytes = gpu.bandwidth_gb_s * 1e9 * constants.cache_speedup / gpu.sms
        for rows, columns in _TENSOR_TILES if on_tensor_cores else _TILES:
            tiles = product.copies * ceil_div(product.rows, rows)
            tiles *= ceil_div(product.columns, columns)
            splits = 1
            if product.splits_depth:  # Into a few waves' worth of blocks.
                splits = max(min(4 * gpu.sms // tiles, product.depth // _SHORTEST_SPLIT), 1)
            depth = round_up(ceil_div(product.depth, splits), _DEPTH_STEP)
            blocks = tiles * splits
            waves = ceil_div(blocks, gpu.sms)
            arithmetic = 2 * rows * columns * depth / sm_flops
            loads = ((rows + columns) * depth + rows * columns) * BYTES[self.dtype] / sm_bytes
            if on_tensor_cores:
                loads /= constants.tensor_load_speedup
            elif product.splits_depth:
                loads *= constants.gather_slowdown
            compute = (waves + constants.ramp_waves) * self._overlap(arithmetic, loads) * slowdown
            yield Tiling(
                self._kernel(compute, product.elements),
                (rows, columns),
                blocks,
                waves,
                tile_fill=product.copies
                * product.rows
                * product.columns
                / (tiles * rows * columns),
                wave_fill=blocks / (waves * gpu.sms),
            )

    def _kernel(self, compute: float, elements: float) -> Cost:
        bandwidth = self.gpu.bandwidth_gb_s * 1e9 * self.constants.bandwidth_share
        memory, launch = elements * BYTES[self.dtype] / bandwidth, self.constants.launch_seconds
        return Cost(launch + self._overlap(compute, memory), compute, memory, launch)

    def _overlap(self, one: float, other: float) -> float:
        return max(one, other) + self.constants.exposed_share * min(one, other)
