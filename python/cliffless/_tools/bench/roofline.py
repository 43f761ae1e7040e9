"""The least time that this machine's measured limits allow for a piece of work."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cliffless._tools.report import quantity

# Bandwidth depends on the cache that holds the tensors, so it is measured at each of these sizes.
_SIZES = tuple(1 << power for power in range(18, 30, 2))

LOW_SHARE = 0.25  # Worth a finding. Ordinary dense layers reach two or three times this.

CAVEAT = (
    "The roofline is the least time that this machine's measured arithmetic rate and bandwidth "
    "allow. FLOPs are those of the direct method, so a Winograd plan can exceed 100%."
)
CAPTION = "A dot is one pass. Winograd, or tensors in a nearer cache, can lift it over the roof."


class Work(NamedTuple):
    flops: int
    bytes: int  # Each tensor read or written once.


def probe_size(size: float) -> int:
    """Rounds down, which errs towards the faster cache and so keeps the roofline a bound."""
    return max((step for step in _SIZES if step <= size), default=_SIZES[0])


@dataclass
class Roof:
    peak_flops: float = 0.0
    bandwidths: dict[int, float] = field(default_factory=dict)  # Bytes per second, by probe size.

    @property
    def bandwidth(self) -> float:
        """For the largest tensors that were met."""
        return self.bandwidths[max(self.bandwidths)]

    def seconds(self, work: Work) -> float:
        return max(work.flops / self.peak_flops, self._memory_seconds(work))

    def bound(self, work: Work) -> str:
        return "memory" if self._memory_seconds(work) == self.seconds(work) else "compute"

    def describe(self) -> str:
        return (
            f"{quantity(self.peak_flops, 'FLOP/s')}, and {quantity(self.bandwidth, 'B/s')} "
            f"over {quantity(max(self.bandwidths), 'B')}"
        )

    def to_json(self) -> dict[str, Any]:
        probes = sorted(self.bandwidths.items())
        return {
            "flops_per_second": self.peak_flops,
            "bandwidths": [{"bytes": size, "bytes_per_second": rate} for size, rate in probes],
        }

    def _memory_seconds(self, work: Work) -> float:
        return work.bytes / self.bandwidths[probe_size(work.bytes)]
