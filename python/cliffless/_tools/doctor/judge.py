"""From facts to findings and a verdict."""

from collections.abc import Sequence

from cliffless._tools.doctor import cpu_checks, gpu_checks, software_checks
from cliffless._tools.doctor.facts import Facts
from cliffless._tools.report import Finding, count

# Gravest first: what stops a run, what idles a GPU, what idles cores, then the rest.
_CHECKS = (
    cpu_checks.bad_settings,
    software_checks.broken_pytorch,
    gpu_checks.driver,
    gpu_checks.build,
    software_checks.debug_switches,
    cpu_checks.threads,
    gpu_checks.throttling,
    cpu_checks.throttling,
    cpu_checks.instruction_sets,
    software_checks.openmp_runtimes,
    software_checks.wsl,
    gpu_checks.wddm,
    cpu_checks.allocator,
    cpu_checks.huge_pages,
)


def judge(facts: Facts) -> list[Finding]:
    return [finding for check in _CHECKS for finding in check(facts)]


def verdict(findings: Sequence[Finding]) -> str:
    if not findings:
        return "Nothing was found on this machine that will make runs slow."
    others = f" (and {count(len(findings) - 1, 'lesser problem')})" if findings[1:] else ""
    return f"{findings[0].headline.removesuffix('.')}{others}."
