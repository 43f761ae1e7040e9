"""A rank for which the others wait, and what it does meanwhile."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cliffless._tools.diagnose.cause import Cause, host_activity, microseconds, portion, time
from cliffless._tools.diagnose.changes import is_everywhere, operator_changes
from cliffless._tools.diagnose.exchanges import ABSENT, UNKNOWN, Exchanges
from cliffless._tools.diagnose.run import Run
from cliffless._tools.report import Finding, count, figure

_NOTABLE_ON_GPU = 0.15
_NOTABLE_ON_CPU = 0.25  # Ranks that share a machine are never quite in step.
_NOTABLE_IF_VAGUE = 0.45  # On a CPU, where no one rank or activity stands out: noise does that too.
_NOTABLE_IN_TURNS = 0.25  # On a GPU.
_LEAST_ON_CPU_NS = 5_000_000  # A step. About one of the scheduler's time slices.
_ONE_RANK = 0.6  # Of all waiting: what one rank must cause to be named.
_MUCH = 0.3  # Of the wait: enough to name one activity for it.
_DOING = {
    "input_bound": "waits for its data",
    "cpu_fallback": "runs {} on the CPU",
    "slow_fallback": "runs the {} on a slow kernel",
    "host_sync": "keeps stopping for {}",
    "layout_churn": "converts tensors between layouts",
}


class _Activity(NamedTuple):
    excess: float  # Over another rank's, in one step.
    doing: str
    evidence: str
    remedy: str
    is_vague: bool = False


def find(ranks: Sequence[Exchanges], causes: Mapping[Run, list[Cause]]) -> Iterator[Cause]:
    suspects = np.unique(np.concatenate([rank.last for rank in ranks]))
    blame = {late: _blame(ranks, late) for late in suspects.tolist() if late != UNKNOWN}
    if not any(blame.values()):
        return
    late = max(blame, key=lambda index: blame[index])
    is_one = blame[late] >= _ONE_RANK * sum(blame.values())
    waits = [
        (rank, rank.waiting(rank.last == late) if is_one else rank.waiting())
        for index, rank in enumerate(ranks)
        if index != late or not is_one
    ]
    waits = [pair for pair in waits if pair[1].length]
    # The longest wait tells how far behind it is. The middle one, which chance inflates less, tells
    # whether that matters.
    waits.sort(key=lambda pair: pair[1].length)
    (peer, waiting), (typical, typical_wait) = waits[-1], waits[len(waits) // 2]
    run, steps = peer.run, len(peer.run.step_times)
    evidence = (
        f"{run.label} waits {time(waiting.length)} in collectives, and spends only "
        f"{time(peer.moving().length)} on the transfers themselves"
    )
    number, is_vague = None, not is_one
    if not is_one:
        subject, summary = (
            "ranks in turn",
            "The ranks wait for each other, a different one each time",
        )
        remedy = "even out their work: batch inputs of like size together, and align any pauses"
    elif late == ABSENT:
        subject, summary = "another rank", "The job waits for a rank whose trace is not here"
        evidence = (
            f"{run.label} stands {time(waiting.length)} longer in collectives than the slowest "
            "network would need for their sizes"
        )
        remedy = "record every rank, and diagnose the folder"
    else:
        slow = ranks[late]
        activity = _activity(peer, slow, causes, waiting.length / steps)
        subject, number = slow.run.label, slow.run.trace.rank
        summary = f"The job waits for {subject}, which {activity.doing}"
        matched = slow.last[slow.counted & (slow.last != UNKNOWN)]
        evidence = (
            f"{subject} enters {int((matched == late).sum())} of "
            f"{count(len(matched), 'collective')} last; {evidence}; {activity.evidence}"
        )
        remedy, is_vague = activity.remedy, activity.is_vague
    finding = Finding(
        "straggler",
        subject,
        evidence,
        remedy,
        microseconds(waiting.length),
        number,
        summary=f"{summary}: {'up to ' * (len(waits) > 1)}{portion(run, waiting.length)}.",
    )
    share = typical.run.lasting_share(typical_wait)
    if run.on_gpu:
        notable = share >= (_NOTABLE_ON_GPU if is_one else _NOTABLE_IN_TURNS)
    else:
        least = _NOTABLE_IF_VAGUE if is_vague else _NOTABLE_ON_CPU
        notable = share >= least and share * run.step_time >= _LEAST_ON_CPU_NS
    yield Cause(finding, notable, run, waiting)


def _blame(ranks: Sequence[Exchanges], late: int) -> int:
    return sum(rank.waiting(chosen).length for rank in ranks if (chosen := rank.last == late).any())


def _activity(
    peer: Exchanges, slow: Exchanges, causes: Mapping[Run, list[Cause]], wait: float
) -> _Activity:
    """A rule's finding is preferred to a bare difference in time, because it says why."""
    for candidates in (_known_causes(peer.run, slow.run, causes), _differences(peer, slow)):
        largest = max(candidates, default=None)
        if largest and largest.excess >= _MUCH * wait:
            return largest
    return _Activity(
        0,
        "comes late to the collectives",
        "no one operator accounts for it",
        "record more steps, with with_stack=True, and run `cliffless doctor` on that machine",
        is_vague=True,
    )


def _known_causes(peer: Run, slow: Run, causes: Mapping[Run, list[Cause]]) -> Iterator[_Activity]:
    for cause in causes[slow]:
        finding = cause.finding
        if finding.kind in _DOING:
            usual = sum(c.per_step for c in causes[peer] if c.finding.kind == finding.kind)
            yield _Activity(
                cause.per_step - usual,
                _DOING[finding.kind].format(finding.subject),
                f"it loses {time(cause.per_step)} a step that way, against {time(usual)}",
                f"on {slow.label}, {finding.remedy}",
            )


def _differences(peer: Exchanges, slow: Exchanges) -> Iterator[_Activity]:
    changes = [change for change in operator_changes(peer.run, slow.run) if change.growth > 0]
    total = sum(change.growth for change in changes)
    if is_everywhere(changes):
        ratio = 1 + total / sum(change.before.time for change in changes)
        yield _Activity(
            total,
            "computes everything more slowly",
            f"its operators take {figure(ratio)}× as long",
            "look for other processes on its cores or card, and run `cliffless doctor` there",
            is_vague=True,
        )
    elif changes:
        worst = max(changes, key=lambda change: change.growth)
        yield _Activity(
            total,
            f"spends longer in {worst.subject}",
            f"against {peer.run.label}, {worst.evidence}",
            "give every rank the same software, settings and amount of work",
        )
    idle, usual = (float(np.median(r.run.per_step(r.run.idle))) for r in (slow, peer))
    doing = host_activity(slow.run, slow.run.idle) if idle > usual else ""
    yield _Activity(
        idle - usual,
        f"spends longer in {doing or 'host code'}",
        f"it computes nothing for {time(idle)} a step, against {time(usual)}",
        "look for work that this rank alone does, such as logging, evaluation or checkpoints",
    )
    if slow.run.steps.numbers == peer.run.steps.numbers and slow.run.warming == peer.run.warming:
        delay = slow.run.start[0] + slow.clock_offset - peer.run.start[0] - peer.clock_offset
        yield _Activity(
            float(delay) / len(slow.run.start),
            "begins its step late",
            f"by the collectives' common clock it begins {time(delay)} after {peer.run.label}",
            "what held it up came before the recording, and may be the profiler's own start: "
            "record several steps, to see whether it stays behind",
        )
