"""Differences in hardware and software between two jobs, where both recorded them."""

from collections.abc import Callable

from cliffless._tools.diagnose.job import Job
from cliffless._tools.report import Finding

_LONGEST_VALUE = 60  # Characters.


def hardware_finding(before: Job, after: Job) -> Finding | None:
    remedy = "record both runs on the same hardware before blaming the code"
    if before.runs[0].on_gpu and not after.runs[0].on_gpu:
        remedy = (
            "if the later run should have used a GPU, run `cliffless doctor` on its machine; if it "
            "did use one, record it again with the GPU's activity"
        )
    return _finding(
        "different_hardware",
        "The runs were recorded on different hardware",
        _differences(before, after, _hardware),
        remedy,
    )


def software_finding(before: Job, after: Job) -> Finding | None:
    return _finding(
        "different_software",
        "The runs were recorded with different software",
        _differences(before, after, _software),
        "change one version at a time, to see which of them matters",
    )


def _finding(kind: str, summary: str, changed: dict[str, str], remedy: str) -> Finding | None:
    if not changed:
        return None
    subject = ", ".join(changed)
    evidence = "; ".join(f"{name}: {change}" for name, change in changed.items())
    return Finding(kind, subject, evidence, remedy, summary=f"{summary} ({subject}).")


def _differences(before: Job, after: Job, facts: Callable[[Job], dict[str, str]]) -> dict[str, str]:
    old, new = facts(before), facts(after)
    return {
        name: f"{old[name][:_LONGEST_VALUE]} before, {value[:_LONGEST_VALUE]} after"
        for name, value in new.items()
        if value and old.get(name) and old[name] != value
    }


def _hardware(job: Job) -> dict[str, str]:
    run = job.runs[0]
    trace, names = run.trace, sorted({run.device_name for run in job.runs})
    return {
        "device": run.unit,
        run.unit: ", ".join(name for name in names if name != run.unit),  # Some files name none.
        "world size": str(trace.world_size or (1 if trace.format == "pytorch" else "")),
        "instruction set": str(trace.metadata.get("isa", "")),
        "threads": str(trace.metadata.get("threads", "")),
    }


def _software(job: Job) -> dict[str, str]:
    trace = job.runs[0].trace
    versions = {f"{name} version": value for name, value in trace.versions.items()}
    return {"framework": trace.framework, "backend": trace.backend, **versions}
