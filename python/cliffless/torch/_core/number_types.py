"""Which number types an operation takes, and where PyTorch has faster hardware for one."""

import functools
from pathlib import Path

import torch
from torch import Tensor

from cliffless._declined import Declined
from cliffless._native import NumberType

SHORT = torch.bfloat16, torch.float16
NUMBER_TYPES: dict[torch.dtype, NumberType] = {getattr(torch, t.name): t for t in NumberType}


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def type_label(dtype: torch.dtype) -> list[str]:
    """What a layer's name says of its type."""
    return [] if dtype is torch.float32 else [name_of(dtype)]


def common_type(first: Tensor, *others: Tensor | None, has_float64: bool = False) -> NumberType:
    """Declines tensors of several types, or of one that we lack."""
    dtype = first.dtype
    if dtype not in NUMBER_TYPES or (dtype is torch.float64 and not has_float64):
        raise Declined(f"dtype is {name_of(dtype)}")
    if any(other is not None and other.dtype is not dtype for other in others):
        raise Declined("tensors of several types")
    return NUMBER_TYPES[dtype]


def vector_dtype(x: Tensor, *vectors: Tensor | None) -> torch.dtype:
    """Of a norm's vectors and statistics, which may be float32 beside a short input."""
    given = {vector.dtype for vector in vectors if vector is not None} or {x.dtype}
    if given not in ({x.dtype}, {torch.float32}):
        raise Declined("tensors of several types")
    return given.pop()


def has_matrix_unit(dtype: torch.dtype) -> bool:
    """Whether oneDNN multiplies this type with instructions that outrun float32."""
    if dtype not in SHORT or not torch.backends.mkldnn.enabled:
        return False
    wanted = {"amx_fp16"} if dtype is torch.float16 else {"amx_bf16", "avx512_bf16", "bf16"}
    return bool(wanted & processor_flags())


def faster_in_stock(dtype: torch.dtype) -> Declined:
    return Declined(f"this CPU multiplies {name_of(dtype)} natively")


@functools.cache
def processor_flags() -> frozenset[str]:
    return frozenset(Path("/proc/cpuinfo").read_text().split())
