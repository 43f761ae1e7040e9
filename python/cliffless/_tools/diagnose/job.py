"""Traces that belong together, most often the ranks of one job, and what slows them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cliffless._tools.diagnose import exchanges
from cliffless._tools.diagnose.cause import Cause
from cliffless._tools.diagnose.causes import find_causes
from cliffless._tools.diagnose.rules import communication, straggler
from cliffless._tools.diagnose.run import Run
from cliffless._tools.diagnose.traces import Trace
from cliffless._tools.report import Finding, count

_MOST_NAMED = 4  # Ranks, in one sentence.
# On a few ranks that are not late, these cost nothing.
_FILLS_SLACK = ("launch_bound", "host_sync", "input_bound")


class Job:
    def __init__(self, traces: Sequence[Trace]) -> None:
        self.runs = [Run(trace) for trace in traces]
        self.causes = {run: find_causes(run) for run in self.runs}
        self.exchanges: dict[Run, exchanges.Exchanges] = {}
        self.shared_causes: list[Cause] = []  # Those between ranks.
        for cohort in _cohorts([run for run in self.runs if run.collectives.any()]):
            ranks = exchanges.match(cohort)
            self.exchanges |= zip(cohort, ranks, strict=True)
            self.shared_causes += [*straggler.find(ranks, self.causes), *communication.find(ranks)]

    @property
    def step_time(self) -> float:
        return float(np.median([run.step_time for run in self.runs]))

    @property
    def pace_setter(self) -> Run:
        """The run that waits least for the others, or where none waits, the slowest."""

        def own_time(run: Run) -> float:
            rank = self.exchanges.get(run)
            return -run.share(rank.waiting()) if rank else run.step_time

        return max(self.runs, key=own_time)

    def findings(self) -> list[Finding]:
        """Largest first, and once for all the ranks that share it."""
        shared = {
            cause.finding.kind: cause.finding
            for cause in sorted(self.shared_causes, key=lambda cause: cause.lost_us)
            if cause.notable
        }
        alike: defaultdict[tuple[str, object], dict[Run, Finding]] = defaultdict(dict)
        for run, causes in self.causes.items():
            for finding in (cause.finding for cause in causes if cause.notable):
                alike[finding.kind, finding.details.get("condition")].setdefault(run, finding)
        merged = [self._merged(members, shared.get("straggler")) for members in alike.values()]
        found = [*shared.values(), *filter(None, merged)]
        return sorted(found, key=lambda finding: -(finding.lost_us or 0))

    def _merged(self, members: dict[Run, Finding], late: Finding | None) -> Finding | None:
        runs = sorted(members, key=lambda run: members[run].lost_us or 0)
        if len(self.runs) == 1:
            return replace(members[runs[0]], rank=runs[0].trace.rank)
        is_common = 2 * len(runs) > len(self.runs)
        culprit = next((run for run in runs if late and run.label == late.subject), None)
        run = culprit or runs[(len(runs) - 1) // 2 if is_common else -1]
        finding = members[run]
        if is_common:
            where = f"{len(runs)} of {count(len(self.runs), 'trace')}"
            evidence = f"{finding.evidence}; seen in {where}, and these figures are {run.label}'s"
            return replace(finding, evidence=evidence)
        if not culprit and finding.kind in _FILLS_SLACK and run in self.exchanges:
            return None
        lost = finding.lost_us or 0
        if late and culprit and (wait := late.lost_us or 0) < lost:
            lost = wait
            note = "it costs the job as long as the others wait"
            finding = replace(finding, evidence=f"{finding.evidence}; {note}")
        others = [other.label for other in self.runs if other in members and other is not run]
        also = f"; also on {', '.join(others[:_MOST_NAMED])}" if others else ""
        return replace(
            finding,
            evidence=finding.evidence + also + " and others" * (len(others) > _MOST_NAMED),
            lost_us=lost,
            rank=run.trace.rank,
            summary=f"{finding.summary.removesuffix('.')}, on {run.label}.",
        )


def _cohorts(runs: list[Run]) -> list[list[Run]]:
    """A profiler's schedule may save several stretches of each rank. The nth ones go together."""
    seen: Counter[object] = Counter()
    cohorts: defaultdict[tuple[object, ...], list[Run]] = defaultdict(list)
    for run in runs:
        rank = run if run.trace.rank is None else run.trace.rank
        cohorts[run.trace.world_size, seen[rank]].append(run)
        seen[rank] += 1
    return list(cohorts.values())
