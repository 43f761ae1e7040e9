"""Judges the Python installation, switches left on after debugging, and WSL."""

from collections.abc import Iterator

from cliffless._tools.doctor.facts import Facts
from cliffless._tools.report import Finding

_OPENMP_REFUSAL = "OMP: Error #15"  # How Intel's and LLVM's runtimes abort on meeting another.
_DEBUG_SWITCHES = {
    "CUDA_LAUNCH_BLOCKING": "The host waits for every GPU kernel before it launches the next.",
    "PYTORCH_NO_CUDA_MEMORY_CACHING": "Every GPU tensor is allocated and freed by the driver.",
}


def broken_pytorch(facts: Facts) -> Iterator[Finding]:
    error = facts.python.error
    if error and _OPENMP_REFUSAL not in error:
        yield Finding(
            "pytorch_broken",
            "PyTorch",
            summary="PyTorch fails to import, so the checks that need it were skipped.",
            evidence=error,
            remedy="run this to see the whole error, then reinstall PyTorch in a fresh environment",
            code='python -X faulthandler -c "import numpy, torch"',
        )


def openmp_runtimes(facts: Facts) -> Iterator[Finding]:
    runtimes, error = facts.python.openmp_runtimes, facts.python.error or ""
    if len(runtimes) > 1 or _OPENMP_REFUSAL in error:
        preload = facts.environment.get("LD_PRELOAD", "")
        is_preloaded = "omp" in preload
        yield Finding(
            "duplicate_openmp",
            "OpenMP",
            summary="Several OpenMP runtimes are loaded, whose threads can compete for the cores.",
            evidence=error if len(runtimes) < 2 else f"a process loads {' and '.join(runtimes)}",
            remedy=f"time a run without LD_PRELOAD={preload}, and keep it only if it gains"
            if is_preloaded
            else "install NumPy and PyTorch from one source, all pip or all conda; "
            "KMP_DUPLICATE_LIB_OK only hides the clash",
        )


def debug_switches(facts: Facts) -> Iterator[Finding]:
    for name, effect in _DEBUG_SWITCHES.items():
        if facts.nvidia.cards and facts.environment.get(name) == "1":
            yield Finding(
                "debug_setting",
                name,
                summary=effect,
                evidence=f"{name}=1, which is meant for debugging",
                remedy=f"unset {name}",
            )


def wsl(facts: Facts) -> Iterator[Finding]:
    host = facts.host
    if host.wsl == 1:
        yield Finding(
            "wsl1",
            "WSL",
            summary="This is WSL 1, which has no GPU access and emulates every system call.",
            evidence=f"the kernel is {host.kernel}",
            remedy="convert the distribution to WSL 2, from Windows",
            code="wsl --set-version DISTRIBUTION 2",
        )
    if host.wsl == 2 and host.windows_drive:
        yield Finding(
            "windows_drive",
            host.windows_drive,
            summary="The working directory is on a Windows drive, which WSL 2 reads slowly.",
            evidence=f"{host.windows_drive} is shared from Windows, at a round trip for each file",
            remedy="keep data sets and environments in the Linux file system, such as under ~",
        )
