"""A linear layer in training, as a pointwise convolution, where that beats PyTorch's BLAS."""

import math

import torch
from torch import Tensor
from torch.fx import Node

from cliffless import _native
from cliffless import _torch_internals as internals
from cliffless.torch._compile.values import memory_order, tensor
from cliffless.torch._conv.autograd import convolve
from cliffless.torch._conv.calls import Geometry
from cliffless.torch._core.number_types import processor_flags

_FEWEST_PRODUCTS = 1 << 23  # These repay the passage through Python.
_FEWEST_ROWS = 8
_POINTWISE = Geometry((1,), (0,), (1,), False, (0,), 1)


def blas_is_narrow() -> bool:
    """MKL keeps to AVX2 on AMD's processors, which from Zen 5 on is half of their speed."""
    return (
        {"AuthenticAMD", "avx512_vp2intersect"} <= processor_flags()
        and torch.backends.mkl.is_available()
        and _native.instruction_set() == "avx512"
    )


def is_worth_taking(x: Node, weight: Node) -> bool:
    # We save both operands. PyTorch saves each only for the other's gradient, so it may be written.
    if not (tensor(x).requires_grad and tensor(weight).requires_grad and blas_is_narrow()):
        return False
    rows, weights = _count(tensor(x).shape[:-1]), _count(tensor(weight).shape)
    is_in_order = memory_order(x) == tuple(reversed(range(tensor(x).dim())))
    return is_in_order and rows >= _FEWEST_ROWS and rows * weights >= _FEWEST_PRODUCTS


def _count(shape: torch.Size) -> int:
    return math.prod(internals.size_hint(size) or 0 for size in shape)


def run(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    pixels = x.reshape(1, -1, x.shape[-1]).mT
    output = convolve(pixels, weight[..., None], bias, _POINTWISE, True, is_compiled=True)
    return internals.view_as_own(output.mT, (*x.shape[:-1], len(weight)))
