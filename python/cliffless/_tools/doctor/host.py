"""Gathers what the kernel says about the processor, memory, PCI bus and WSL."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

from cliffless._tools.doctor.cgroup import read_quotas
from cliffless._tools.doctor.facts import Host
from cliffless._tools.doctor.system_files import leading_number, read_fields, read_mounts, read_text

# What src/base/machine.cc asks for, as /proc/cpuinfo spells it.
_AVX2 = {"avx2", "fma", "f16c", "bmi1", "bmi2"}
_AVX512 = _AVX2 | {"avx512f", "avx512vl", "avx512dq", "avx512bw"}
_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"


def read_host(root: Path, affinity: Collection[int]) -> Host:
    """`root` holds proc and sys."""
    kernel = read_text(root / "proc/sys/kernel/osrelease")
    processor = read_fields(root / "proc/cpuinfo", ":")
    cpus = [root / f"sys/devices/system/cpu/cpu{number}" for number in affinity]
    cores = {read_text(cpu / "topology/thread_siblings_list") or cpu for cpu in cpus}
    modes = read_text(root / "sys/kernel/mm/transparent_hugepage/enabled")
    huge_pages = re.search(r"\[(\w+)]", modes)

    def largest_in_thousands(name: str) -> float | None:
        numbers = filter(None, (leading_number(read_text(cpu / name)) for cpu in cpus))
        return max((number / 1000 for number in numbers), default=None)

    overheated = largest_in_thousands("thermal_throttle/core_throttle_total_time_ms")
    return Host(
        kernel=kernel,
        processor=processor.get("model name", ""),
        instruction_set=_instruction_set(processor),
        allowed_cpus=len(cpus),
        allowed_cores=len(cores),
        quotas=read_quotas(root),
        clock_limit_mhz=largest_in_thousands("cpufreq/scaling_max_freq"),
        top_clock_mhz=largest_in_thousands("cpufreq/cpuinfo_max_freq"),
        overheated_seconds=overheated or 0.0,
        uptime_seconds=leading_number(read_text(root / "proc/uptime")),
        huge_pages=huge_pages[1] if huge_pages else None,
        huge_pages_denied=read_fields(root / "proc/self/status", ":").get("THP_enabled") == "0",
        nvidia_pci_devices=_nvidia_pci_devices(root),
        wsl=_wsl_version(kernel),
        windows_drive=_windows_drive(root),
    )


def _instruction_set(processor: Mapping[str, str]) -> str | None:
    if "asimd" in processor.get("Features", "").split():
        return "neon"
    flags = set(processor.get("flags", "").split())
    if not flags:
        return None
    return "avx512" if flags >= _AVX512 else "avx2" if flags >= _AVX2 else "baseline"


def _nvidia_pci_devices(root: Path) -> tuple[str, ...]:
    return tuple(
        device.name
        for device in sorted(root.glob("sys/bus/pci/devices/*"))
        if read_text(device / "vendor") == _NVIDIA_VENDOR
        and read_text(device / "class").startswith(_DISPLAY_CLASS)
    )


def _wsl_version(kernel: str) -> int | None:
    if kernel.endswith("-Microsoft"):
        return 1
    return 2 if re.search("microsoft|wsl2", kernel, re.IGNORECASE) else None


def _windows_drive(root: Path) -> str | None:
    try:
        directory = PurePosixPath((root / "proc/self/cwd").readlink())
    except OSError:
        return None
    above = [mount for mount in read_mounts(root) if directory.is_relative_to(mount.point)]
    mount = max(reversed(above), key=lambda mount: len(mount.point), default=None)
    is_windows = mount and (mount.kind == "drvfs" or "aname=drvfs" in mount.options)
    return mount.point if mount and is_windows else None
