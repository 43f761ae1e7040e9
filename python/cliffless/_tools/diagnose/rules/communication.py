"""Transfers between ranks that no computation hides."""

from collections.abc import Iterator, Sequence

from cliffless._tools.diagnose.cause import Cause, microseconds, portion, short, time
from cliffless._tools.diagnose.exchanges import UNKNOWN, Exchanges
from cliffless._tools.report import Finding, count, quantity

_NOTABLE_ON_GPU = 0.2
_NOTABLE_ON_CPU = 0.35  # There, a collective also waits for the scheduler to run its threads.
_SMALL_BYTES = 1 << 20  # Below this a message costs its latency, whatever the bandwidth.
_LEAST_ON_CPU_NS = 10_000_000  # A step. A few of the scheduler's time slices.


def find(ranks: Sequence[Exchanges]) -> Iterator[Cause]:
    """Judged on the rank that loses least, since that is the one which sets the pace."""
    rank = min(ranks, key=lambda rank: rank.run.share(rank.moving()))
    run, moving, counted = rank.run, rank.moving(), rank.counted
    if not moving.length or not counted.any():
        return
    subject = short(run.longest_during(run.collectives, moving)[0])
    calls, spent = int(counted.sum()), rank.transfer[counted].sum()
    evidence = f"{count(calls, 'collective')}, led by {subject}, took {time(spent)}"
    is_matched = 2 * rank.transfer[counted & (rank.last != UNKNOWN)].sum() >= spent
    evidence += " once every rank had come" * bool(is_matched)
    volume = float(rank.sizes[counted].sum(dtype=float)) if rank.sizes[counted].all() else 0
    if volume:
        evidence += f", for {quantity(volume, 'B')} ({quantity(volume / spent * 1e9, 'B/s')})"
    evidence += f"; nothing was computed during {time(moving.length)} of that"
    if 0 < volume < calls * _SMALL_BYTES:
        remedy = "send fewer, larger messages: join small tensors, and reduce metrics less often"
    else:
        remedy = (
            "exchange less often (a larger batch, or no_sync() with accumulation), compress "
            "gradients to 16 bits, and check that the fastest link is in use"
        )
    summary = "The ranks exchange data while nothing is computed"
    if not is_matched:
        summary = "This rank stands in collectives, exchanging data or waiting for another rank"
        remedy = f"first diagnose all ranks' traces together; if none is late, {remedy}"
    finding = Finding(
        "communication",
        subject,
        evidence,
        remedy,
        microseconds(moving.length),
        summary=f"{summary}: {portion(run, moving.length)}.",
    )
    share = run.lasting_share(moving)
    if run.on_gpu:
        yield Cause(finding, share >= _NOTABLE_ON_GPU, run, moving)
    else:
        notable = share >= _NOTABLE_ON_CPU and share * run.step_time >= _LEAST_ON_CPU_NS
        yield Cause(finding, notable, run, moving)
