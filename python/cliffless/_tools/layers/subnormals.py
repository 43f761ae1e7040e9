"""Counts weights so small that CPUs compute with them slowly."""

from collections.abc import Iterable
from typing import Any

import numpy as np

_EXPONENT_BITS = 0x7F800000
_FRACTION_BITS = 0x007FFFFF


def subnormal_share(arrays: Iterable["np.ndarray[Any, Any]"]) -> float:
    """Among float32 values. It reads bits, since a comparison may treat subnormals as zero."""
    subnormal = total = 0
    for array in arrays:
        if array.dtype == np.float32:
            bits = array.view(np.uint32)
            is_subnormal = ((bits & _EXPONENT_BITS) == 0) & ((bits & _FRACTION_BITS) != 0)
            subnormal += int(np.count_nonzero(is_subnormal))
            total += array.size
    return subnormal / max(total, 1)
