"""Measures a device's roofline: its best dense product, and its best pass over memory."""

import ctypes
import math
from collections.abc import Iterable

import torch
from torch import Tensor

from cliffless._conv_problem import ConvArguments, make_problem
from cliffless._native import ConvPass, ConvPlan, ConvStrides
from cliffless._tools.bench.clocks import Clock, Job
from cliffless._tools.bench.roofline import Roof, Work, probe_size
from cliffless.torch._core.calls import EXECUTOR

_SECONDS_PER_PROBE = 0.02
_CALLS_PER_TURN = 3
# A CPU's product gives each thread 0.13 GFLOP, with weights that stay in its L2.
_CPU_ROWS_PER_THREAD, _CPU_WIDTH = 1024, 256
_GPU_WIDTH = 4096  # Several waves of tiles on the largest cards.


def measure_roof(
    roof: Roof, clock: Clock, works: Iterable[Work], dtype: torch.dtype = torch.float32
) -> None:
    """Fits `roof` to judge `works`. It keeps the best rates yet seen, since noise only slows."""
    if clock.device.type == "cuda":
        rate = _gpu_flops(clock, dtype)
    else:  # A vector holds half as many doubles, and we compute the short types in float32.
        rate = _cpu_flops(clock) / (2 if dtype is torch.float64 else 1)
    roof.peak_flops = max(roof.peak_flops, rate)
    for size in {probe_size(work.bytes) for work in works}:
        roof.bandwidths[size] = max(roof.bandwidths.get(size, 0), _bandwidth(clock, size))


def _cpu_flops(clock: Clock) -> float:
    """The better of BLAS's product and ours: a BLAS may leave the widest vectors unused."""
    rows, width = _CPU_ROWS_PER_THREAD * EXECUTOR.threads(), _CPU_WIDTH
    left, right, result = (_ones(clock, height, width) for height in (rows, width, rows))
    problem = make_problem((1, width, rows), (width, width, 1), ConvArguments(1, 0, 1, 1, False, 0))
    pixels = rows * width, 1, width
    strides = ConvStrides(pixels, right[..., None].stride(), pixels)
    plan = ConvPlan(problem, ConvPass.forward, strides, 1, EXECUTOR)
    jobs: list[Job] = [lambda: plan.run((left.data_ptr(), right.data_ptr(), 0, result.data_ptr()))]
    if torch.backends.mkldnn.matmul.fp32_precision in ("none", "ieee"):  # type: ignore[attr-defined]
        jobs.append(lambda: torch.mm(left, right, out=result))
    return 2 * rows * width**2 / min(_best_seconds(clock, job) for job in jobs)


def _gpu_flops(clock: Clock, dtype: torch.dtype) -> float:
    """In TF32 where cuDNN may use it, although PyTorch's products by default do not."""
    left, right, result = (_ones(clock, _GPU_WIDTH, _GPU_WIDTH).to(dtype) for _ in range(3))
    products = torch.backends.cuda.matmul
    before = products.fp32_precision
    products.fp32_precision = torch.backends.cudnn.conv.fp32_precision  # type: ignore[attr-defined]
    try:
        return 2 * _GPU_WIDTH**3 / _best_seconds(clock, lambda: torch.mm(left, right, out=result))
    finally:
        products.fp32_precision = before


def _bandwidth(clock: Clock, size: int) -> float:
    """A pass may mostly read or mostly write, and which is quicker depends on the machine."""
    block = _ones(clock, size // torch.float32.itemsize)
    source, target = block.chunk(2)
    jobs: list[Job] = [block.sum, lambda: block.fill_(1), lambda: target.copy_(source)]
    if clock.device.type == "cpu":  # On a busy machine, one thread outruns several that must meet.
        jobs.append(lambda: ctypes.memmove(target.data_ptr(), source.data_ptr(), source.nbytes))
    return size / min(_best_seconds(clock, job) for job in jobs)


def _best_seconds(clock: Clock, job: Job) -> float:
    best, spent = math.inf, 0.0
    while spent < _SECONDS_PER_PROBE:
        times = clock.seconds(job, _CALLS_PER_TURN)
        best, spent = min(best, *times), spent + sum(times)
    return best


def _ones(clock: Clock, *shape: int) -> Tensor:
    return torch.ones(shape, dtype=torch.float32, device=clock.device)
