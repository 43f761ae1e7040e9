"""Lets `--check` judge a short type as it does float32: all but the last rounding must agree."""

from typing import Any

import torch
from torch import Tensor

from cliffless.torch._core.number_types import SHORT


def widened(operands: Any) -> Any:
    return tuple(t.float() if t is not None and t.dtype in SHORT else t for t in operands)


def gap(ours: Tensor, right: Tensor) -> Tensor:
    """Of each element, beyond what rounding to our type explains."""
    distance = (ours - right).abs()
    if ours.dtype not in SHORT:
        return distance
    limits = torch.finfo(ours.dtype)
    beyond = (distance - limits.eps * (right.abs() + limits.tiny)).clamp_min(0)
    return torch.where(ours == right.to(ours.dtype), 0, beyond)
