"""The limits of the device that a trace was recorded on, where they can be known."""

import socket
import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

import cliffless
from cliffless._tools.diagnose.run import Run
from cliffless._tools.explain.device_file import choose_device
from cliffless._tools.explain.devices import Gpu, find_gpu

_PROBE_SECONDS = 0.05
_PROBE_PIXELS, _PROBE_CHANNELS = 16384, 256  # A product whose weights stay in L2.
_PROBE_FLOATS = 1 << 22  # 16 MB: the size of a typical layer's tensors.


class Roof(NamedTuple):
    source: str  # Where the figures come from.
    flops: dict[int, float]  # A second, by the bytes of a number.
    bandwidth: float  # Bytes a second.


def named_roof(name: str) -> Roof:
    """Raises ValueError."""
    device = choose_device(name)
    if isinstance(device, Gpu):
        return _published(device)
    if device.name != "cpu":
        raise ValueError(f"--device is {name!r}, but must be cpu or a GPU")
    return _this_machine()


def recorded_roof(run: Run) -> Roof | None:
    """A trace names its GPU, but of a CPU only the host, which may be this one."""
    if run.on_gpu:
        gpu = find_gpu(run.device_name, run.trace.devices[0].sms)
        return _published(gpu) if gpu else None
    return _this_machine() if run.trace.host == socket.gethostname() else None


def _published(gpu: Gpu) -> Roof:
    # PyTorch lets cuDNN use TF32 by default.
    rates = {4: gpu.tf32_tflops or gpu.fp32_tflops, 2: gpu.fp16_tflops or gpu.fp32_tflops}
    flops = {size: rate * 1e12 for size, rate in rates.items()}
    return Roof(f"the stated figures of the {gpu.name}", flops, gpu.bandwidth_gb_s * 1e9)


@cache
def _this_machine() -> Roof:
    """A 1×1 convolution of one channel does next to no arithmetic, so it measures memory."""
    pixels = np.ones((1, _PROBE_PIXELS, _PROBE_CHANNELS), np.float32).transpose(0, 2, 1)
    weight = np.ones((_PROBE_CHANNELS, _PROBE_CHANNELS, 1), np.float32)
    flops = 2 * _PROBE_PIXELS * weight.size / _best(lambda: cliffless.conv(pixels, weight))
    line, one = np.ones((1, 1, _PROBE_FLOATS), np.float32), weight[:1, :1]
    copy = np.empty_like(line)
    seconds = min(_best(lambda: cliffless.conv(line, one)), _best(lambda: np.copyto(copy, line)))
    return Roof("all of this machine's cores, measured now", {4: flops}, 2 * line.nbytes / seconds)


def _best(job: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < _PROBE_SECONDS:
        begun = time.perf_counter()
        job()
        times.append(time.perf_counter() - begun)
    return min(times)
