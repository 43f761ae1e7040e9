"""All that `diff` has to say about two jobs."""

from collections.abc import Iterator, Sequence
from typing import Any

from cliffless._tools.diagnose.blind_spots import blind_spots
from cliffless._tools.diagnose.cause import in_sentence, microseconds, time
from cliffless._tools.diagnose.diff import setups
from cliffless._tools.diagnose.diff.comparison import slowdown_findings
from cliffless._tools.diagnose.job import Job
from cliffless._tools.diagnose.traces import Trace
from cliffless._tools.report import figure, percent

_SAME = 0.01  # A smaller change in a step's time is not worth a figure.
_FEWEST_STEPS = 3  # For a median that one hiccup cannot move.


class Difference:
    def __init__(self, before: Sequence[Trace], after: Sequence[Trace]) -> None:
        self.before, self.after = Job(before), Job(after)
        self.change = self.after.step_time / max(self.before.step_time, 1) - 1
        self.findings = slowdown_findings(self.before, self.after)
        # Why BEFORE was the slower one, if it was.
        self.gains = slowdown_findings(self.after, self.before)
        kinds = {finding.kind for finding in self.findings}
        for find in (setups.hardware_finding, setups.software_finding):
            if (finding := find(self.before, self.after)) and finding.kind not in kinds:
                self.findings.append(finding)
        self.blind_spots = list(dict.fromkeys(self._blind_spots()))

    @property
    def verdict(self) -> str:
        old, new = self.before.step_time, self.after.step_time
        is_whole = all(run.steps.source == "whole" for run in self.before.runs + self.after.runs)
        what = "The run" if is_whole else "A step"
        if abs(self.change) < _SAME or min(old, new) <= 0:
            pace = f"{what} takes as long as before ({time(new)})"
        else:
            ratio = max(new / old, old / new)
            size = f"{figure(ratio)}×" if ratio >= 2 or new < old else percent(ratio - 1)
            direction = "slower" if new > old else "faster"
            pace = f"{what} is {size} {direction} ({time(old)} → {time(new)})"
        kinds = {finding.kind for finding in self.findings}
        if self.findings and (self.findings[0].lost_us or "different_hardware" in kinds):
            first = self.findings[0]
            aside = ", on different hardware" * (first.kind != "different_hardware" in kinds)
            return f"{pace}{aside}; {in_sentence(first.headline)}"
        if self.gains:
            gain = self.gains[0]
            return f"{pace}; it saves most in {gain.subject}, which was {gain.kind} before."
        if self.findings:
            return f"{pace}; {in_sentence(self.findings[0].headline)}"
        return f"{pace}{', and no cause stands clear of the noise' * (abs(self.change) >= _SAME)}."

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "before": _side(self.before),
            "after": _side(self.after),
            "change": self.change,
            "findings": self.findings,
            "gains": [
                {"kind": gain.kind, "subject": gain.subject, "saved_us": gain.lost_us}
                for gain in self.gains
            ],
            "cannot_show": self.blind_spots,
        }

    def _blind_spots(self) -> Iterator[str]:
        jobs = self.before, self.after
        sources = {job.runs[0].steps.source == "whole" for job in jobs}
        if len(sources) > 1:
            yield (
                "One run has steps and the other has none, so a step is compared with a whole "
                "run: record both in the same way."
            )
        if min(len(run.step_times) for job in jobs for run in job.runs) < _FEWEST_STEPS:
            yield (
                f"With fewer than {_FEWEST_STEPS} warm steps, a hiccup looks like a change: "
                "record more steps."
            )
        old, new = (
            sum(c.lost_us for c in job.causes[job.pace_setter] if c.finding.kind == "cold_start")
            for job in jobs
        )
        if old or new:
            yield (
                f"Warm-up is left out. It took {time(old * 1e3)} before and {time(new * 1e3)} "
                "after: diagnose each run to see it."
            )
        yield from (line for job in jobs for line in blind_spots(job, of_drift=False))


def _side(job: Job) -> dict[str, Any]:
    return {
        "files": [str(run.trace.path) for run in job.runs],
        "steps": len(job.pace_setter.step_times),
        "step_us": microseconds(job.step_time),
    }
