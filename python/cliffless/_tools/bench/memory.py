"""Whether a benchmark fits in memory. Linux would grant the request, and then kill the process."""

import contextlib
import math
import re
from collections.abc import Sequence
from pathlib import Path

from cliffless._tools.bench.results import BYTES
from cliffless._tools.layers import ConvLayer, Layer, RnnLayer

_TRANSIENT_COPIES = 3  # Of one layer's tensors: a result, and PyTorch's reordered operands.
_COPIES_PER_REWRITE = 1  # Its own layout, or the padded input that its gradient keeps.
_RECURRENT_COPIES = 5  # Of weights and activations: both contestants', and their gradients.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def needed_bytes(layers: Sequence[Layer], rewrites: int, dtype: str = "float32") -> int:
    """Roughly, to race these together."""
    convs = [layer for layer in layers if isinstance(layer, ConvLayer)]
    shapes = {s for conv in convs for s in (conv.input_shape, conv.weight_shape, conv.output_shape)}
    floats = 2 * sum(map(math.prod, shapes))  # An input and a gradient may have the same shape.
    largest = max((conv.elements for conv in convs), default=0)
    floats += largest * (_TRANSIENT_COPIES + _COPIES_PER_REWRITE * rewrites)
    for layer in layers:
        if isinstance(layer, RnnLayer):
            states = layer.steps * layer.batch * layer.layers * layer.directions * layer.hidden
            floats += _RECURRENT_COPIES * (layer.elements + states * (layer.gates + 1))
    return floats * max(BYTES[dtype], BYTES["float32"])


def host_bytes() -> float:
    """Free or reclaimable, within the container's limit."""
    limits = [math.inf]
    with contextlib.suppress(OSError):
        found = re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())
        limits += (int(kibibytes) * 1024 for kibibytes in found)
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # No such hierarchy, or "max".
            limits.append(int(Path(path).read_text()))
    return min(limits)
