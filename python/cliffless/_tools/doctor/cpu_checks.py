"""Judges the instruction set, threads, throttling and memory."""

import re
from collections.abc import Iterator

from cliffless._tools.doctor.facts import Facts, Host
from cliffless._tools.report import Finding, count, duration, percent

# Below these, throttling is a burst at start-up and no trend.
_LEAST_PERIODS = 100
_THROTTLED_SHARE = 0.05
_OVERHEATED_SHARE = 0.01  # Of the uptime, most of which is idle.
_LOW_CLOCK_SHARE = 0.6  # Turning boost off usually leaves more.
_LEAST_USEFUL_THRESHOLD = 32 << 20  # As far as glibc raises its mmap threshold by itself.

_THREAD_VARIABLES = ("MKL_NUM_THREADS", "OMP_NUM_THREADS")
_VECTOR_BITS = {"avx512": 512, "avx2": 256}


def bad_settings(facts: Facts) -> Iterator[Finding]:
    if facts.library.error:
        yield Finding(
            "bad_setting",
            "cliffless",
            summary="cliffless refuses to run with a variable as it is set.",
            evidence=facts.library.error,
            remedy="correct the variable, or unset it",
        )


def instruction_sets(facts: Facts) -> Iterator[Finding]:
    offered = facts.host.instruction_set
    if offered == "baseline":
        yield Finding(
            "instruction_set",
            "processor",
            summary="The processor offers no AVX2, so every library runs its slowest code.",
            evidence=f"/proc/cpuinfo lacks AVX2 or FMA for {facts.host.processor or 'it'}",
            remedy="in a virtual machine, pass the host's processor through (QEMU: -cpu host); "
            "on Apple silicon, use an arm64 image",
        )
    in_use = facts.library.instruction_set
    if offered and in_use and in_use != offered and facts.environment.get("CLIFFLESS_MAX_ISA"):
        yield _narrowed(facts, "cliffless", in_use, "CLIFFLESS_MAX_ISA")
    if offered not in _VECTOR_BITS:
        return
    pytorch = facts.python.pytorch
    if pytorch and _vector_bits(pytorch.instruction_set) < _VECTOR_BITS[offered]:
        yield _narrowed(facts, "PyTorch", pytorch.instruction_set, "ATEN_CPU_CAPABILITY")
    for library, variable in (
        ("oneDNN", "ONEDNN_MAX_CPU_ISA"),
        ("oneDNN", "DNNL_MAX_CPU_ISA"),
        ("MKL", "MKL_ENABLE_INSTRUCTIONS"),
    ):
        limit = facts.environment.get(variable, "")
        if limit.upper().startswith(("SSE", "AVX")) and _vector_bits(limit) < _VECTOR_BITS[offered]:
            yield _narrowed(facts, library, limit, variable)


def _vector_bits(name: str) -> int:
    """Plain AVX counts as narrow, since it has no FMA."""
    name = name.upper()
    return 512 if name.startswith(("AVX512", "AVX10")) else 256 if name.startswith("AVX2") else 128


def _narrowed(facts: Facts, library: str, in_use: str, variable: str) -> Finding:
    value = facts.environment.get(variable)
    offered = facts.host.instruction_set
    return Finding(
        "instruction_set",
        library,
        summary=f"{library} is held to {in_use.lower()} on a processor that has {offered}.",
        evidence=f"{variable}={value}" if value else f"{library} reports {in_use}",
        remedy=f"unset {variable}" if value else f"install an official build of {library}",
    )


def threads(facts: Facts) -> Iterator[Finding]:
    host = facts.host
    cores = min(host.allowed_cores, host.usable_cpus)
    for user, number, variable in _thread_counts(facts):
        value = facts.environment.get(variable)
        cause = f"{variable}={value}" if value else f"{user} takes {number} by default"
        if number > host.usable_cpus:
            yield Finding(
                "too_many_threads",
                user,
                summary=f"{user} runs {number} threads on {count(host.usable_cpus, 'usable CPU')}, "
                "so they wait for each other.",
                evidence=f"{cause}; {describe_cpus(host)}",
                remedy="ask for one thread a core, or give the job more CPUs",
                code=f"export {variable}={cores}",
            )
        elif value and number <= cores / 2:
            yield Finding(
                "too_few_threads",
                user,
                summary=f"{user} runs {count(number, 'thread')} where {cores} cores are usable.",
                evidence=f"{cause}; {describe_cpus(host)}",
                remedy="ask for one thread a core, unless other processes are to share them",
                code=f"export {variable}={cores}",
            )


def _thread_counts(facts: Facts) -> Iterator[tuple[str, int, str]]:
    """Who runs threads, how many, and the variable that decides it."""
    variable = next(filter(facts.environment.get, _THREAD_VARIABLES), "OMP_NUM_THREADS")
    if facts.python.pytorch:
        yield "PyTorch", facts.python.pytorch.threads, variable
    elif number := _whole_number(facts.environment.get(variable, "")):
        yield "OpenMP", number, variable
    number = _whole_number(facts.environment.get("CLIFFLESS_NUM_THREADS", ""))
    if number and not facts.library.error:
        yield "cliffless's array interface", number, "CLIFFLESS_NUM_THREADS"


def _whole_number(text: str) -> int | None:
    """OpenMP takes a list, whose first number is the outer level's."""
    try:
        return max(int(text.partition(",")[0], 0), 0)
    except ValueError:
        return None


def describe_cpus(host: Host) -> str:
    quota = f"a quota of {host.quotas[0].cpus:.3g} in {host.quotas[0].file}" if host.quotas else ""
    return (
        f"affinity allows {count(host.allowed_cpus, 'CPU')} on {count(host.allowed_cores, 'core')}"
        f", with {quota or 'no quota'}"
    )


def throttling(facts: Facts) -> Iterator[Finding]:
    host = facts.host
    for quota in host.quotas:
        share = quota.throttled_periods / max(quota.periods, 1)
        if quota.periods >= _LEAST_PERIODS and share >= _THROTTLED_SHARE:
            yield Finding(
                "quota_throttling",
                quota.file,
                summary=f"The container ran out of CPU time in {percent(share)} of its periods.",
                evidence=f"since it started, its quota of {quota.cpus:.3g} CPUs ({quota.file}) has "
                f"stopped it in {quota.throttled_periods:,} of {quota.periods:,} periods, for "
                f"{duration(quota.throttled_seconds)} summed over CPUs",
                remedy="keep threads and DataLoader workers together within the quota, or raise it "
                "(docker --cpus; resources.limits.cpu in Kubernetes)",
            )
    if host.uptime_seconds and host.overheated_seconds > _OVERHEATED_SHARE * host.uptime_seconds:
        yield Finding(
            "cpu_throttling",
            "temperature",
            summary="The processor slows itself down to keep cool.",
            evidence=f"a core was throttled for {duration(host.overheated_seconds)} of the "
            f"{duration(host.uptime_seconds)} since boot",
            remedy="check the fans and the airflow",
        )
    limit, top = host.clock_limit_mhz, host.top_clock_mhz
    if limit and top and limit < _LOW_CLOCK_SHARE * top:
        yield Finding(
            "cpu_throttling",
            "clock limit",
            summary=f"The processor's clock is capped at {percent(limit / top)} of its top speed.",
            evidence=f"scaling_max_freq is {limit:.0f} MHz, and cpuinfo_max_freq {top:.0f} MHz",
            remedy="plug a laptop in and leave its power-saving profile, or lift the cap",
            code=f"sudo cpupower frequency-set --max {top:.0f}MHz",
        )


def allocator(facts: Facts) -> Iterator[Finding]:
    if not facts.library.is_glibc and not facts.environment.get("LD_PRELOAD"):
        yield Finding(
            "allocator",
            "C library",
            summary="malloc is not glibc's, so large tensors may be faulted in on every step.",
            evidence="the C library is not glibc, so `cliffless run` cannot tune it",
            remedy="use an image built on glibc, or preload jemalloc or mimalloc",
        )
    for name in ("mmap_threshold", "trim_threshold"):
        for setting, value in _malloc_settings(facts, name):
            if value < _LEAST_USEFUL_THRESHOLD:
                yield Finding(
                    "allocator",
                    setting,
                    summary="malloc gives freed tensors back, to fault them in on the next step.",
                    evidence=f"{setting} is {value:,} bytes, which also stops glibc adapting it",
                    remedy=f"unset {setting}; `cliffless run` then makes malloc keep freed memory",
                )
    for setting, value in _malloc_settings(facts, "perturb"):
        if value:
            yield Finding(
                "allocator",
                setting,
                summary="malloc overwrites every block that it hands out or takes back.",
                evidence=f"{setting}={value}, which is meant for debugging",
                remedy=f"unset {setting}",
            )


def _malloc_settings(facts: Facts, name: str) -> Iterator[tuple[str, int]]:
    """glibc takes each as a variable and as a tunable."""
    variable, tunable = f"MALLOC_{name.upper()}_", f"glibc.malloc.{name}"
    tuned = re.search(rf"{tunable}=(\w+)", facts.environment.get("GLIBC_TUNABLES", ""))
    for setting, text in (
        (variable, facts.environment.get(variable, "")),
        (f"{tunable} in GLIBC_TUNABLES", tuned[1] if tuned else ""),
    ):
        if not text.startswith("-") and (value := _whole_number(text)) is not None:
            yield setting, value


def huge_pages(facts: Facts) -> Iterator[Finding]:
    switch = "/sys/kernel/mm/transparent_hugepage/enabled"
    summary = "Huge pages are off, so large tensors are faulted in a small page at a time."
    if facts.host.huge_pages == "never":
        yield Finding(
            "huge_pages",
            "system",
            summary=summary,
            evidence=f"{switch} is set to never",
            remedy="on the host, allow them to programs that ask, as `cliffless run` does",
            code=f"echo madvise | sudo tee {switch}",
        )
    elif facts.host.huge_pages and facts.host.huge_pages_denied:
        yield Finding(
            "huge_pages",
            "process",
            summary=summary,
            evidence="/proc/self/status has THP_enabled: 0, inherited from a parent process",
            remedy="start the job from a launcher that does not set PR_SET_THP_DISABLE",
        )
