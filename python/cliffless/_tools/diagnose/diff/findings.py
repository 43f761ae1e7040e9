"""Words the operators' changes that stand clear of noise."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from cliffless._tools.diagnose.cause import microseconds, short, time
from cliffless._tools.diagnose.changes import Change, is_everywhere
from cliffless._tools.report import Finding, count, figure

# How much slower the same call must be. A CPU's pace varies with whatever else it runs.
_SLOWER_ON_GPU, _SLOWER_ON_CPU = 1.05, 1.5
_SLOWER_IF_STEADY, _STEADY, _FEWEST_STEADY = 1.2, 1.02, 4  # Where the steps' quartiles agree.
_QUIET = 0.25  # The quantile of the steps that noise, which only slows, has touched least.
_SUMMARIES = {
    "kernel_changed": "runs on another kernel",
    "more_calls": "is called more often",
    "slower_op": "takes longer",
}
_REMEDIES = {
    "kernel_changed": "find what steers the choice of kernel: a library's version, a backend "
    "switch, the memory format or the number type",
    "more_calls": "look for added layers, recomputation, hooks or debugging code, and for a "
    "fusion that no longer applies",
    "slower_op": "compare its inputs' sizes, strides and values (subnormal numbers are slow), and "
    "the thread count",
}


def change_findings(
    changes: list[Change],
    least: float,
    least_slower: float,
    fallback_of: Callable[[Change], Finding | None],
    on_gpu: bool,
    launches: Mapping[str, float],
) -> Iterator[Finding]:
    """One for each kind and operator, and one for the rest of a kind where they add up."""
    ratio = _SLOWER_ON_GPU if on_gpu else _SLOWER_ON_CPU
    slower = [change for change in changes if change.kind == "slower_op"]
    if is_everywhere(slower):
        changes = [change for change in changes if change.kind != "slower_op"]
        yield from _everywhere(slower, least_slower, ratio)
    for kind in _SUMMARIES:
        groups: defaultdict[str, list[Change]] = defaultdict(list)
        for change in changes:
            if change.kind == kind and _is_real(change, ratio):
                groups[change.key.name].append(change)
        lost = {name: sum(change.growth for change in group) for name, group in groups.items()}
        if kind == "more_calls":
            lost = {name: growth + launches.get(name, 0) for name, growth in lost.items()}
        enough = least_slower if kind == "slower_op" else least
        rest = [name for name in groups if lost[name] < enough]
        for names in (*([name] for name in groups if name not in rest), rest):
            if (total := sum(lost[name] for name in names)) >= enough:
                group = [change for name in names for change in groups[name]]
                yield _finding(group, total, fallback_of)


def _is_real(change: Change, ratio: float) -> bool:
    if change.growth <= 0 or change.kind == "more_calls":
        return change.growth > 0
    if change.kind == "kernel_changed" or change.former:
        ratio = _SLOWER_ON_GPU
    return _stands_clear(change.before.times, change.after.times, ratio)


def _stands_clear(before: np.ndarray, after: np.ndarray, ratio: float) -> bool:
    if len(before) >= _FEWEST_STEADY <= len(after) and _is_steady(before) and _is_steady(after):
        ratio = min(ratio, _SLOWER_IF_STEADY)
    return bool(np.quantile(after, _QUIET) >= ratio * np.median(before))


def _is_steady(times: np.ndarray) -> bool:
    low, high = np.quantile(times, (_QUIET, 1 - _QUIET))
    return bool(high <= _STEADY * low)


def _everywhere(changes: list[Change], least: float, ratio: float) -> Iterator[Finding]:
    both = [change for change in changes if change.before.count and change.after.count]
    before = np.sum([change.before.times for change in both], axis=0)
    after = np.sum([change.after.times for change in both], axis=0)
    growth = float(np.median(after) - np.median(before))
    if growth >= least and _stands_clear(before, after, ratio):
        yield Finding(
            "slower_op",
            "all operators",
            f"the same calls, on the same kernels, take {figure(1 + growth / np.median(before))}× "
            f"as long, led by {max(both, key=lambda change: change.growth).subject}",
            "suspect the machine: fewer threads, other processes, or throttling; run "
            "`cliffless doctor` on both",
            microseconds(growth),
            summary=f"Nearly every operator takes longer: {time(growth)} more a step.",
        )


def _finding(
    group: list[Change], lost: float, fallback_of: Callable[[Change], Finding | None]
) -> Finding:
    worst = max(group, key=lambda change: change.growth)
    operators = len({change.key.name for change in group})
    others = count(len(group) - 1, "other shape") if operators == 1 else ""
    others = others or count(operators - 1, "other operator")
    besides = f", with {others}," if len(group) > 1 else ""
    subject = worst.subject
    finding = Finding(
        worst.kind,
        subject,
        worst.evidence,
        _REMEDIES[worst.kind],
        microseconds(lost),
        summary=f"{subject.replace('the ', 'The ', subject.startswith('the '))}{besides} "
        f"{_SUMMARIES[worst.kind]}: {time(lost)} more a step.",
        details={"operator": short(worst.key.name), "shapes": worst.key.shapes},
    )
    if worst.kind != "kernel_changed":
        return finding
    details = dict(zip(("kernel_before", "kernel_after"), worst.kernels, strict=True))
    finding = replace(finding, details={**finding.details, **details})
    if fallback := fallback_of(worst):
        evidence = f"{finding.evidence}; {fallback.details['condition']}"
        return replace(finding, evidence=evidence, remedy=fallback.remedy)
    return finding
