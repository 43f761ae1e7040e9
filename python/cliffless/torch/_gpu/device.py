"""All that is asked of PyTorch about the GPU."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from cliffless import _torch_internals as internals
from cliffless._native import cuda

KEY = "CUDA"  # In the dispatcher.


class Settings(NamedTuple):
    """Those of PyTorch's switches that change its speed or its rounding."""

    uses_cudnn: bool
    autotunes: bool
    conv_precision: str
    matmul_precision: str

    def apply(self) -> None:
        cudnn = torch.backends.cudnn
        cudnn.enabled, cudnn.benchmark, cudnn.conv.fp32_precision = self[:3]  # type: ignore[attr-defined]
        torch.backends.cuda.matmul.fp32_precision = self.matmul_precision


def settings() -> Settings | None:
    """None if the program wants the same bits in every run, which a race cannot promise."""
    cudnn = torch.backends.cudnn
    if cudnn.deterministic or torch.are_deterministic_algorithms_enabled():
        return None
    precisions = cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision  # type: ignore[attr-defined]
    return Settings(cudnn.enabled, cudnn.benchmark, *precisions)


def is_in_build() -> bool:
    return torch.version.cuda is not None


def index_of(tensor: Tensor) -> int | None:
    return tensor.get_device() if tensor.is_cuda else None


def named(index: int) -> torch.device:
    return torch.device("cuda", index)


def stream(index: int) -> int:
    return internals.raw_cuda_stream(index)


def wait(index: int) -> None:
    torch.cuda.current_stream(index).synchronize()


def is_capturing() -> bool:
    return torch.cuda.is_current_stream_capturing()


def multiprocessors(index: int) -> int:
    return int(torch.cuda.get_device_properties(index).multi_processor_count)


def architecture(index: int) -> str:
    return "sm_{}{}".format(*torch.cuda.get_device_capability(index))


def identity(index: int) -> list[object]:
    """All that a verdict on this GPU rests on, apart from our own code."""
    driver = ""
    with contextlib.suppress(OSError):  # WSL has no such file.
        driver = Path("/proc/driver/nvidia/version").read_text().partition("\n")[0]
    gpu = torch.cuda.get_device_name(index), multiprocessors(index), architecture(index)
    libraries = torch.__version__, torch.version.cuda, torch.backends.cudnn.version()
    return [*gpu, driver, cuda.driver_version(), *libraries]
