"""What is known about a machine. None means that it could not be learnt."""

import math
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Quota:
    """A cgroup's limit on CPU time, with its counts since it was made."""

    cpus: float
    file: str
    periods: int = 0
    throttled_periods: int = 0
    throttled_seconds: float = 0.0


@dataclass(frozen=True)
class Host:
    kernel: str = ""
    processor: str = ""
    instruction_set: str | None = None  # The widest that the processor offers.
    allowed_cpus: int = 1  # By affinity.
    allowed_cores: int = 1  # Hyper-threads of one core count once.
    quotas: tuple[Quota, ...] = ()  # Of our cgroup and those above it, tightest first.
    clock_limit_mhz: float | None = None
    top_clock_mhz: float | None = None
    overheated_seconds: float = 0.0
    uptime_seconds: float | None = None
    huge_pages: str | None = None  # "always", "madvise" or "never".
    huge_pages_denied: bool = False  # To this process, by prctl.
    nvidia_pci_devices: tuple[str, ...] = ()
    wsl: int | None = None  # Its version.
    windows_drive: str | None = None  # Its mount point, if the working directory is on one.

    @property
    def usable_cpus(self) -> int:
        return min([self.allowed_cpus, *(math.ceil(quota.cpus) for quota in self.quotas)])


@dataclass(frozen=True)
class Library:
    """cliffless itself."""

    instruction_set: str | None = None
    error: str | None = None
    is_glibc: bool = True
    allocator_left: str | None = None  # Why `cliffless run` would not tune malloc.


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int] | None = None
    driver_model: str | None = None
    slowdowns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Nvidia:
    """What nvidia-smi said, if there is one."""

    driver: str | None = None
    cards: tuple[Card, ...] = ()
    error: str | None = None


@dataclass(frozen=True)
class PyTorch:
    version: str
    threads: int
    instruction_set: str
    cuda: str | None = None
    rocm: str | None = None
    architectures: tuple[str, ...] = ()  # As in "sm_80" for binary code, "compute_90" for PTX.
    cards: tuple[Card, ...] = ()
    cuda_error: str | None = None


@dataclass(frozen=True)
class Python:
    """A fresh process, after it has imported NumPy and PyTorch."""

    pytorch: PyTorch | None = None
    error: str | None = None
    openmp_runtimes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Facts:
    host: Host = Host()
    library: Library = Library()
    python: Python = Python()
    nvidia: Nvidia = Nvidia()
    environment: dict[str, str] = field(default_factory=dict)  # The variables that bear on speed.
