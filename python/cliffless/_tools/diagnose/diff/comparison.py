"""Attributes the change in a warm step's time to causes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from cliffless._tools.diagnose.cause import (
    Cause,
    host_activity,
    how_to_record_host,
    microseconds,
    time,
)
from cliffless._tools.diagnose.changes import Change, operator_changes
from cliffless._tools.diagnose.columns import inside
from cliffless._tools.diagnose.diff import setups
from cliffless._tools.diagnose.diff.findings import change_findings
from cliffless._tools.diagnose.job import Job
from cliffless._tools.diagnose.run import NOTHING, Run
from cliffless._tools.diagnose.traces import Category, Intervals
from cliffless._tools.report import Finding

_LEAST_SHARE = 0.03  # Of the earlier step: a smaller change is not worth a finding.
_LEAST_PART = 0.05  # Of the whole change: less is not its cause.
# Of the earlier step, for evidence that is only time on the host, which two healthy runs differ in.
_LEAST_ON_HOST = 0.15
_LEAST_HOST_NS = 1_000_000
_STRUCTURAL = ("slow_fallback", "layout_churn", "cpu_fallback", "transfer_bound", "padding")
_SLOW_WITH_THE_REST = ("layout_churn", "input_bound")
# Their operators are not counted again.
_TAKES_OPERATORS = ("layout_churn", "cpu_fallback", "transfer_bound")


def slowdown_findings(before: Job, after: Job) -> list[Finding]:
    """Largest first, each with its loss in one step. None, unless `after` is slower."""
    if after.step_time - before.step_time <= _LEAST_SHARE * before.step_time:
        return []
    return _Comparison(before, after).findings()


class _Comparison:
    def __init__(self, before: Job, after: Job) -> None:
        self.before, self.after = before, after
        self.new = after.pace_setter
        same_rank = [run for run in before.runs if run.trace.rank == self.new.trace.rank]
        self.old = same_rank[0] if len(same_rank) == 1 else before.pace_setter
        self.growth = after.step_time - before.step_time
        self.least = max(_LEAST_SHARE * before.step_time, _LEAST_PART * self.growth)
        self.least_on_host = max(self.least, _LEAST_ON_HOST * before.step_time, _LEAST_HOST_NS)
        self.old_causes = _by_kind([*before.causes[self.old], *before.shared_causes])
        self.new_causes = _by_kind([*after.causes[self.new], *after.shared_causes])

    def findings(self) -> list[Finding]:
        grown = self._grown_causes()
        taken = [kind for kind in _TAKES_OPERATORS if kind in grown]
        without = _instants(self.old_causes, taken), _instants(self.new_causes, taken)
        is_comparable = self.old.on_gpu == self.new.on_gpu
        changes = operator_changes(self.old, self.new, without) if is_comparable else []
        hardware = setups.hardware_finding(self.before, self.after)
        changes = self._part_from_fallback(changes, grown)
        if hardware:
            changes, hardware = self._part_from_hardware(changes, grown, hardware)
        found = self._operator_findings(changes, grown)
        found += [self._cause_finding(kind, growth) for kind, growth in grown.items()]
        found += [*self._host_code(), *([hardware] if hardware and hardware.lost_us else [])]
        return sorted(self._after_their_causes(found), key=lambda f: -(f.lost_us or 0))

    def _grown_causes(self) -> dict[str, float]:
        grown = {}
        for kind, causes in list(self.new_causes.items()):
            was_notable = any(cause.notable for cause in self.old_causes[kind])
            is_notable = any(cause.notable for cause in causes)
            growth = _per_step(causes) - _per_step(self.old_causes[kind])
            if kind == "cold_start" or (kind in ("drift", "slow_fallback") and was_notable):
                continue
            if kind in ("straggler", "communication") and not (is_notable or self.new.on_gpu):
                continue
            if kind in ("transfer_bound", "padding") and not is_notable:
                continue
            if kind == "drift" and causes:
                growth = self.new.step_time - max(self.new.step_times.min(), self.old.step_time)
            if kind in _SLOW_WITH_THE_REST and growth < self._expected_growth(kind):
                continue
            if growth >= (self.least if kind in _STRUCTURAL else self.least_on_host):
                grown[kind] = growth
        return grown

    def _expected_growth(self, kind: str) -> float:
        """Twice what a cause would gain merely by slowing down as much as the operators did."""
        if self.new.on_gpu and kind != "layout_churn":
            return 0
        return 2 * _per_step(self.old_causes[kind]) * (self._pace_ratio() - 1)

    def _pace_ratio(self) -> float:
        old, new = (np.median(run.per_step(run.computing)) for run in (self.old, self.new))
        return float(max(new / max(old, 1), 1))

    def _part_from_fallback(self, changes: list[Change], grown: dict[str, float]) -> list[Change]:
        """Where the same call now falls back, it is a changed kernel, and the fallback says why."""
        if "slow_fallback" not in grown:
            return changes
        changes = [replace(c, fell_back=self._fallback_of(c) is not None) for c in changes]
        changes = self._with_unfused_backward(changes)
        moved = [c for c in changes if c.kind == "kernel_changed" and c.fell_back]
        grown["slow_fallback"] -= sum(change.after.time for change in moved)
        if grown["slow_fallback"] < max(self.least, _LEAST_PART * self.new.step_time):
            del grown["slow_fallback"]
            return changes
        return [c for c in changes if c.kind == "kernel_changed" or not c.fell_back]

    def _with_unfused_backward(self, changes: list[Change]) -> list[Change]:
        """An unfused layer's backward pass is many small operators, which are no cause apart."""
        unfused = [
            change
            for change in changes
            if change.kind == "kernel_changed"
            and (fallback := self._fallback_of(change))
            and fallback.details["layer"] in ("recurrent layer", "attention layer")
        ]
        if not unfused:
            return changes
        layer = max(unfused, key=lambda change: change.growth)
        in_backward = inside(self.new.trace, self.new.trace.named("^autograd::engine|Backward"))
        rest, growth = [], 0.0
        for change in changes:
            if change.kind == "more_calls" and in_backward[change.after.example]:
                growth += change.growth
            elif change is not layer:
                rest.append(change)
        return [replace(layer, backward=growth), *rest]

    def _fallback_of(self, change: Change) -> Finding | None:
        event = change.after.example
        for cause in self.new_causes["slow_fallback"] if event >= 0 else ():
            if cause.events is not None and cause.events[event]:
                return cause.finding
        return None

    def _part_from_hardware(
        self, changes: list[Change], grown: dict[str, float], hardware: Finding
    ) -> tuple[list[Change], Finding]:
        """Another device has its own kernels and pace, and more ranks have more to exchange."""
        lost = 0.0
        if "world size" in hardware.subject:
            lost += grown.pop("communication", 0)
        if self.old.on_gpu != self.new.on_gpu:
            lost = self.growth
        elif hardware.subject != "world size":
            own = [c for c in changes if c.is_repeated or self._fallback_of(c)]
            lost += sum(c.growth for c in changes) - sum(c.growth for c in own)
            changes = own
        return changes, replace(hardware, lost_us=microseconds(lost) if lost > 0 else None)

    def _operator_findings(self, changes: list[Change], grown: dict[str, float]) -> list[Finding]:
        launches = self._extra_launches(grown)
        least_slower = self.least if self.new.on_gpu else self.least_on_host
        found = change_findings(
            changes, self.least, least_slower, self._fallback_of, self.new.on_gpu, launches
        )
        return [replace(finding, rank=self._rank) for finding in found]

    def _extra_launches(self, grown: dict[str, float]) -> dict[str, float]:
        """By operator, the GPU's new idle time that goes to launching its added calls."""
        if "launch_bound" not in grown or not self.old.on_gpu:
            return {}
        added: defaultdict[str, float] = defaultdict(float)
        for change in operator_changes(self.old, self.new, on_host=True):
            extra = change.after.count - change.before.count
            if change.kind == "more_calls" and extra > 0:
                added[change.key.name] += extra
        kernels = [(r.work & r.counted).sum() / len(r.step_times) for r in (self.old, self.new)]
        idle = _per_step(self.new_causes["launch_bound"])
        part = min(grown["launch_bound"], idle * (1 - kernels[0] / max(kernels[1], 1)))
        if not added or part < self.least:
            return {}
        grown["launch_bound"] -= part
        if grown["launch_bound"] < self.least_on_host:
            del grown["launch_bound"]
        return {name: part * calls / sum(added.values()) for name, calls in added.items()}

    @property
    def _rank(self) -> int | None:
        """Named only where it alone holds the others up."""
        late = [c.finding.rank for c in self.new_causes["straggler"] if c.notable]
        return self.new.trace.rank if self.new.trace.rank in late else None

    def _cause_finding(self, kind: str, growth: float) -> Finding:
        finding = max(self.new_causes[kind], key=lambda cause: cause.lost_us).finding
        earlier = time(_per_step(self.old_causes[kind]))
        if kind == "drift":
            return replace(finding, lost_us=microseconds(growth))
        return replace(
            finding,
            evidence=f"{time(_per_step(self.new_causes[kind]))} a step, up from {earlier}; "
            f"{finding.evidence}",
            lost_us=microseconds(growth),
            rank=finding.rank if kind in ("straggler", "communication") else self._rank,
            summary=f"{finding.summary.rpartition(': ')[0]}: {time(growth)} more a step.",
        )

    def _host_code(self) -> Iterator[Finding]:
        """On a CPU no rule claims the time between operators."""
        if self.old.on_gpu or self.new.on_gpu:
            return
        old, new = _unclaimed(self.old, self.before), _unclaimed(self.new, self.after)
        earlier, later = self.old.per_step(old), self.new.per_step(new)
        growth = float(np.median(later) - np.median(earlier))
        # Time between operators grows with their number, and with the machine's load.
        calls = [(r.operators & r.counted).sum() / len(r.step_times) for r in (self.old, self.new)]
        expected = np.median(earlier) * max(self._pace_ratio(), calls[1] / max(calls[0], 1))
        if growth >= self.least_on_host and np.quantile(later, 0.25) >= 2 * expected:
            doing = host_activity(self.new, new)
            subject = doing or "code outside any operator"
            is_shown = doing and self.new.trace.of(Category.PYTHON).any()
            advice = "" if is_shown else f"; to see it, {how_to_record_host(self.new)}"
            yield Finding(
                "slower_op",
                subject,
                f"between operators a step spends {time(np.median(later))}, up from "
                f"{time(np.median(earlier))}",
                f"look for Python work or waiting that was added{advice}",
                microseconds(growth),
                self._rank,
                summary=f"Time goes to {subject}: {time(growth)} more a step.",
            )

    def _after_their_causes(self, found: Sequence[Finding]) -> list[Finding]:
        """Drift holds the rise that the others would count again; a late rank is an effect."""
        drift = next((f for f in found if f.kind == "drift"), None)
        if drift:
            rest = max(1 - (drift.lost_us or 0) / microseconds(self.growth), 0)
            others = [replace(f, lost_us=(f.lost_us or 0) * rest) for f in found if f is not drift]
            return [drift, *(f for f in others if (f.lost_us or 0) >= microseconds(self.least))]
        own = [f.lost_us or 0 for f in found if f.kind != "straggler" and f.rank is not None]
        late = [f for f in found if f.kind == "straggler"]
        if own and late and 2 * sum(own) >= (late[0].lost_us or 0):
            capped = replace(late[0], lost_us=min(late[0].lost_us or 0, max(own)))
            return [*(f for f in found if f is not late[0]), capped]
        return list(found)


def _by_kind(causes: Sequence[Cause]) -> defaultdict[str, list[Cause]]:
    grouped = defaultdict(list)
    for cause in causes:
        grouped[cause.finding.kind].append(cause)
    return grouped


def _per_step(causes: Sequence[Cause]) -> float:
    return sum(cause.per_step for cause in causes)


def _instants(causes: dict[str, list[Cause]], kinds: Sequence[str]) -> Intervals:
    instants = NOTHING
    for cause in (cause for kind in kinds for cause in causes[kind]):
        instants |= cause.instants
    return instants


def _unclaimed(run: Run, job: Job) -> Intervals:
    causes = _by_kind(job.causes[run])
    return run.idle - _instants(causes, list(causes))
