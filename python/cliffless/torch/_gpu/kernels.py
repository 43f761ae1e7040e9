"""Compiles, loads and launches our CUDA kernels."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cliffless._conv_problem import Shape
from cliffless._native import cuda
from cliffless.torch._gpu import device, store
from cliffless.torch._gpu.nvrtc import Nvrtc

# Makes a tensor of a shape, strides and type. A trial has its own, with guard bands.
Allocate = Callable[[Shape, Shape, torch.dtype], Tensor]


def allocator(index: int) -> Allocate:
    place = device.named(index)
    return lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device=place
    )


class Launcher:
    """Making one may compile, and raises RuntimeError if that or loading fails."""

    def __init__(self, plan: cuda.LaunchPlan, index: int) -> None:
        self.plan = plan
        self._index = index
        self._kernel = _loaded(plan.file, plan.macros, index)

    def bind(self, tensors: Sequence[Tensor | None]) -> Callable[[int], None]:
        """A function of the step. The caller keeps the tensors alive until it has launched."""
        addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
        stream = device.stream(self._index)
        return functools.partial(self._kernel.launch, self.plan, addresses, stream)


def cubin(source: str, architecture: str) -> bytes:
    compiler, headers = _compiler(), cuda.sources()
    key = "cubin", source, headers, architecture, compiler.version
    if (found := store.read(key)) is None:
        found = compiler.compile(source, headers, [f"--gpu-architecture={architecture}"])
        store.write(key, found)
    return found


@functools.cache
def _compiler() -> Nvrtc:
    return Nvrtc(int(str(torch.version.cuda).partition(".")[0]))


@functools.cache
def _loaded(file: str, macros: str, index: int) -> cuda.Kernel:
    return cuda.Kernel(cubin(f'{macros}#include "{file}"\n', device.architecture(index)), index)
