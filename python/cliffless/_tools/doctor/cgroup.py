"""The container's CPU quotas, found as src/base/host.cc finds them, with their throttling."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from cliffless._tools.doctor.facts import Quota
from cliffless._tools.doctor.system_files import (
    Mount,
    leading_number,
    read_fields,
    read_mounts,
    read_text,
)


def read_quotas(root: Path) -> tuple[Quota, ...]:
    """Tightest first."""
    quotas = (
        _quota(root, directory, mount.kind == "cgroup2")
        for mount in read_mounts(root)
        if mount.kind == "cgroup2" or (mount.kind == "cgroup" and "cpu" in mount.options.split(","))
        for directory in _own_and_above(root, mount)
    )
    return tuple(sorted(filter(None, quotas), key=lambda quota: quota.cpus))


def _own_and_above(root: Path, mount: Mount) -> Iterator[PurePosixPath]:
    own = PurePosixPath("/")
    for line in read_text(root / "proc/self/cgroup").splitlines():
        number, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if number == "0" if mount.kind == "cgroup2" else "cpu" in controllers.split(","):
            own = PurePosixPath(path)
    # A container may have only its own subtree mounted.
    below = own.relative_to(mount.subtree) if own.is_relative_to(mount.subtree) else PurePosixPath()
    return (mount.point / part for part in (below, *below.parents))


def _quota(root: Path, directory: PurePosixPath, is_version_2: bool) -> Quota | None:
    files = root / str(directory).lstrip("/")
    counts = read_fields(files / "cpu.stat", None)
    if is_version_2:
        name = "cpu.max"
        allowance, _, period = read_text(files / name).partition(" ")
        stopped, per_second = counts.get("throttled_usec", ""), 1e6
    else:
        name = "cpu.cfs_quota_us"
        allowance, period = read_text(files / name), read_text(files / "cpu.cfs_period_us")
        stopped, per_second = counts.get("throttled_time", ""), 1e9
    allowance_us, period_us = leading_number(allowance) or 0, leading_number(period) or 0
    if allowance_us <= 0 or period_us <= 0:  # "max" or -1.
        return None
    return Quota(
        cpus=allowance_us / period_us,
        file=str(directory / name),
        periods=int(leading_number(counts.get("nr_periods", "")) or 0),
        throttled_periods=int(leading_number(counts.get("nr_throttled", "")) or 0),
        throttled_seconds=(leading_number(stopped) or 0) / per_second,
    )
