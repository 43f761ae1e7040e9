"""How `cliffless bench` takes its times and what it concludes, on made-up clocks and times."""

import contextlib

import pytest
import torch

from cliffless._tools.bench import clocks, findings
from cliffless._tools.bench.race import Contestant, race
from cliffless._tools.bench.results import OURS, STOCK, Case, Checked, Measurement, Results
from cliffless._tools.bench.roofline import Roof, Work, probe_size
from cliffless._tools.bench.timing import Timing
from cliffless._tools.layers import PASSES, ConvLayer, forms

ROOF = Roof(1e12, {probe_size(1 << power): 1e12 for power in range(32)})


class ToldClock(clocks.Clock):
    """A job returns its own time."""

    def wall_seconds(self, job):
        return job()


def passes(milliseconds, spread=0.01, first=1):
    median = milliseconds * 1e-3
    timing = Timing(first * median, median, median * (1 - spread), median * (1 + spread), 9)
    return dict.fromkeys(PASSES, timing)


def pointwise(groups, timings):
    layer = ConvLayer("", 32, 512, 128, (64, 64), (1,), groups=groups)  # 17.2 ms ÷ groups at best.
    return Measurement(layer, groups, timings)


def results_of(*measurements, own=0):
    case = Case(["mix"], list(measurements), measurements[own])
    return Results("cpu", "groups" if measurements[1:] else None, roof=ROOF, cases=[case])


def test_contestants_take_turns_and_the_first_call_is_apart():
    calls, progress = [], []

    def contestant(name, first, steady):
        def job():
            calls.append(name)
            return first if calls.count(name) == 1 else steady

        return Contestant(lambda: job, contextlib.nullcontext)

    rivals = [contestant("a", 50, 2), contestant("b", 70, 3)]
    a, b = race(rivals, ToldClock(torch.device("cpu")), 9, progress.append)
    assert (a, b) == (Timing(50, 2, 2, 2, 9), Timing(70, 3, 3, 3, 9))
    assert "".join(calls) == "aabb" + "abba" * 4 + "ab"
    assert progress == sorted(progress)
    assert progress[-1] == 1


def test_one_stall_moves_neither_the_time_nor_the_spread():
    timing = Timing.of(100, [9, 11, 10, 500, 9])
    assert (timing.median, timing.spread) == (10, 0.1)


def test_the_cuda_clock_waits_for_the_queue(monkeypatch):
    log = []

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self, stream):
            self.milliseconds = 2 * log.count("job")
            log.append("event")

        def elapsed_time(self, end):
            assert log[-1] == "wait"
            return end.milliseconds - self.milliseconds

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: log.append("wait"))
    clock = clocks.clock_for(torch.device("cuda", 0))
    clock.wall_seconds(lambda: log.append("job"))
    assert log == ["wait", "job", "wait"]
    assert clock.seconds(lambda: log.append("job"), 3) == [0.002] * 3


def test_the_roofline_takes_the_tighter_limit():
    roof = Roof(100e9, {1 << 20: 200e9, 1 << 28: 10e9})
    assert roof.seconds(dense := Work(10**9, 2 * 10**6)) == 0.01
    assert roof.seconds(large := Work(10**9, 10**9)) == 0.1
    assert (roof.bound(dense), roof.bound(large)) == ("compute", "memory")


def test_which_group_counts_are_fast():
    times = {1: (20, 19), 2: (25.2, 10), 4: (6, 5), 8: (5.9, 2.5)}
    results = results_of(
        *(pointwise(g, {STOCK: passes(a), OURS: passes(b)}) for g, (a, b) in times.items()), own=1
    )
    assert findings.verdict(results) == (
        "PyTorch is fast at groups 1, 4 and 8, and slow at 2; cliffless has no cliff from "
        "groups 1 to 8. The quickest is groups 8 on cliffless, at 7.50 ms."
    )
    (cliff,) = findings.findings(results)
    assert cliff.evidence == (
        "groups 2 takes 1.26× the time of groups 1 (75.6 ms against 60.0 ms) for 50% of the "
        "arithmetic"
    )
    assert "groups 1: 60.0 ms against 75.6 ms now, for 2× the arithmetic" in cliff.remedy
    assert "changes the model" in cliff.remedy
    assert cliff.details == {"library": "pytorch", "slow": [2], "fast": [1, 4, 8]}


def test_a_fixed_cost_is_no_cliff_and_a_leap_is_one():
    def point(batch, milliseconds):
        layer = ConvLayer("", batch, 8, 8, (8,), (1,))
        return Measurement(layer, batch, {STOCK: passes(milliseconds)})

    results = results_of(point(1, 0.1), point(4, 0.1), point(16, 0.11))
    results.swept = "batch"
    assert findings.verdict(results) == "PyTorch has no cliff from batch 1 to 16."
    results.cases[0].measurements.append(point(17, 0.5))
    (cliff,) = findings.findings(results)
    assert (cliff.details["slow"], cliff.remedy) == ([17], "keep batch 1, or choose 4 or 16")
    assert cliff.evidence.startswith("batch 17 reaches")


def test_a_sweep_that_is_slow_throughout_still_gets_a_finding():
    results = results_of(*(pointwise(groups, {STOCK: passes(100)}) for groups in (1, 2, 4)))
    assert [finding.kind for finding in findings.findings(results)] == ["below_roofline"]


def test_noise_is_no_cliff():
    results = results_of(
        pointwise(1, {STOCK: passes(20, spread=0.3)}), pointwise(2, {STOCK: passes(25, spread=0.3)})
    )
    assert [finding.kind for finding in findings.findings(results)] == ["noise"]


def test_only_a_rewrite_that_wins_is_printed():
    point = pointwise(2, {STOCK: passes(25), "channels-last": passes(24)})
    point.timings["batched product"] = passes(10)
    point.rewrites = [Checked(form, 0.0) for form in forms.rewrites(point.layer)]
    (finding,) = findings.findings(results_of(point))
    assert finding.headline == "mix: “batched product” is 2.50× as fast as the usual form."
    assert finding.code == point.rewrites[1].form.code
    assert finding.lost_us == pytest.approx(45_000)

    point.timings["batched product"] = passes(40) | {"forward": passes(5)["forward"]}
    (finding,) = findings.findings(results_of(point))
    assert "inference only (all passes: 85.0 ms against 75.0 ms)" in finding.remedy


@pytest.mark.parametrize(
    ("stock", "ours", "kind", "words"),
    [
        (passes(100), passes(10), "below_roofline", "`cliffless run`: 30.0 ms against 300 ms"),
        (passes(10), passes(15), "slower_than_pytorch", "1.50× PyTorch's time"),
        (passes(10, first=25), passes(10), "first_call", "up to 25× as long"),
    ],
)
def test_findings_of_one_layer(stock, ours, kind, words):
    (finding,) = findings.findings(results_of(pointwise(2, {STOCK: stock, OURS: ours})))
    assert finding.kind == kind
    assert words in f"{finding.summary} {finding.remedy}"
