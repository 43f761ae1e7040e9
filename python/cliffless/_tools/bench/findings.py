"""What a benchmark's numbers say: the verdict and the findings."""

import statistics
from collections.abc import Iterator

from cliffless._tools.bench import cliffs
from cliffless._tools.bench.results import OURS, STOCK, TOLERANCE, Case, Results
from cliffless._tools.bench.roofline import LOW_SHARE
from cliffless._tools.bench.timing import Timing
from cliffless._tools.layers import RnnLayer
from cliffless._tools.report import Finding, count, duration, percent

_LEAST_LOSS = 1e-3  # Seconds. Smaller losses are mostly the fixed cost of calls.
_SLOW_START = 3  # First calls this many times the steady ones would mislead a hasty benchmark.
_NOISY_SPREAD = 0.1  # About the smallest difference that a finding reports.


def verdict(results: Results) -> str:
    cases = results.cases
    if not cases:
        return "No layer was measured."
    if results.swept and len(cases) == 1:
        return cliffs.verdict(results, cases[0])
    if results.swept:
        with_cliffs = sum(any(cliffs.findings(results, case)) for case in cases)
        return f"{with_cliffs} of {len(cases)} layers have a slow value of {results.swept} nearby."
    floor = sum(len(case.names) * results.floor(case.own) for case in cases)
    totals = {
        library: sum(len(case.names) * case.own.total(library).median for case in cases)
        for library in cases[0].own.libraries
    }
    layers = sum(len(case.names) for case in cases)
    subject = "this layer" if layers == 1 else f"these {layers} layers"
    is_forward = cases[0].own.inference
    passes, take = ("Inference", "takes") if is_forward else ("Forward and backward", "take")
    text = (
        f"{passes} through {subject} {take} {duration(totals[STOCK])} on PyTorch "
        f"({percent(floor / totals[STOCK])} of the roofline)"
    )
    if OURS not in totals:
        return f"{text}."
    return (
        f"{text} and {duration(totals[OURS])} on cliffless ({percent(floor / totals[OURS])}), "
        f"which is {totals[STOCK] / totals[OURS]:.2f}× as fast."
    )


def findings(results: Results) -> list[Finding]:
    """Largest loss first, and then what bears on the measuring itself."""
    found: list[Finding] = []
    for case in results.cases:
        found += [*cliffs.findings(results, case)] or _low_share(results, case)
        found += *_rewrites(case), *_slower_than_pytorch(case)
    found.sort(key=lambda finding: -(finding.lost_us or 0))
    return [*found, *_first_calls(results), *_noise(results)]


def _low_share(results: Results, case: Case) -> Iterator[Finding]:
    own = case.own
    stock, share = own.total(STOCK), results.share(own, STOCK)
    lost = stock.median - results.floor(own)
    if share >= LOW_SHARE or lost < _LEAST_LOSS:
        return
    name, timing = max(own.timings[STOCK].items(), key=lambda item: item[1].median)
    work = own.works[name]
    evidence = (
        f"its slowest pass, {name}, takes {duration(timing.median)}, where the "
        f"{results.roof.bound(work)} roof allows {duration(results.roof.seconds(work))}"
    )
    if isinstance(own.layer, RnnLayer):
        remedy = "a larger batch spreads the cost of each step; --sweep batch measures how far"
        if own.layer.recurrent_dropout:
            evidence += "; with recurrent dropout it has no fused kernel, and loops over the steps"
    elif own.rewrites:
        remedy = "--sweep groups, channels or kernel looks for a faster neighbour"
    else:
        remedy = "--rewrites tries equivalent forms, and --sweep looks for a faster neighbour"
    if OURS in own.timings and (ours := own.total(OURS)).beats(stock):
        remedy = f"start the script with `cliffless run`: {_gain(stock, ours)} for {case.own.scope}"
        if isinstance(own.layer, RnnLayer) and own.layer.recurrent_dropout:
            remedy += ", in Keras or with cliffless.torch.LSTM or GRU"
    summary = f"{case.name}: PyTorch reaches {percent(share)} of the roofline."
    lost_us = lost * len(case.names) * 1e6
    yield Finding("below_roofline", case.name, evidence, remedy, lost_us, summary=summary)


def _rewrites(case: Case) -> Iterator[Finding]:
    own = case.own
    for checked in own.rewrites:
        name = checked.form.name
        if not checked.is_equivalent:
            yield Finding(
                "rewrite_differs",
                case.name,
                f"its relative error is {checked.error:.1e}, and {TOLERANCE:g} is allowed",
                "do not use it here; its times were discarded",
                summary=f"{case.name}: the rewrite “{name}” gave other numbers.",
                details={"rewrite": name},
            )
            continue
        scope, before, after = own.scope, own.total(STOCK), own.total(name)
        use = "use this in plain PyTorch"
        if not after.beats(before):
            use = f"use this for inference only (all passes: {_gain(before, after)})"
            scope, before, after = "forward", *(own.timings[n]["forward"] for n in (STOCK, name))
        if after.beats(before):
            same = f"within {checked.error:.0e}" if checked.error else "exactly"
            yield Finding(
                "rewrite",
                case.name,
                f"{_gain(before, after)} for {scope}; on integer data, the output and both "
                f"gradients agree {same}",
                f"{use}; the model and its weights do not change",
                (before.median - after.median) * len(case.names) * 1e6,
                summary=f"{case.name}: “{name}” is {before.median / after.median:.2f}× as fast "
                f"as the usual form{'' if scope == own.scope else ', going forward'}.",
                code=checked.form.code,
                details={"rewrite": name},
            )


def _slower_than_pytorch(case: Case) -> Iterator[Finding]:
    own = case.own
    if OURS in own.timings and (stock := own.total(STOCK)).beats(ours := own.total(OURS)):
        family = "recurrent" if isinstance(own.layer, RnnLayer) else "convolution"
        yield Finding(
            "slower_than_pytorch",
            case.name,
            f"for {own.scope}, {own.layer} takes {duration(ours.median)} on cliffless and "
            f"{duration(stock.median)} on PyTorch",
            "if such layers take most of your time, "
            f"call cliffless.torch.enable(exclude=['{family}'])",
            (ours.median - stock.median) * len(case.names) * 1e6,
            summary=f"{case.name}: cliffless takes "
            f"{ours.median / stock.median:.2f}× PyTorch's time.",
        )


def _first_calls(results: Results) -> Iterator[Finding]:
    slow = [
        (timing, label, library, name)
        for label, measurement in results.labelled()
        for library in measurement.libraries
        for name, timing in measurement.timings[library].items()
        if timing.first > max(_SLOW_START * timing.median, timing.median + _LEAST_LOSS)
    ]
    if slow:
        timing, label, library, name = max(slow, key=lambda row: row[0].first / row[0].median)
        cause = "set-up and cold caches" if results.device == "cpu" else "loading and autotuning"
        yield Finding(
            "first_call",
            label,
            f"{name} of {label} on {library} took {duration(timing.first)} at first, with {cause}, "
            f"and then {duration(timing.median)}",
            "leave the first call out of your own timings, as every other figure here does",
            summary=f"A first call takes up to {timing.first / timing.median:.0f}× as long as "
            "the later ones.",
        )


def _noise(results: Results) -> Iterator[Finding]:
    spreads = [
        timing.spread
        for _, measurement in results.labelled()
        for passes in measurement.timings.values()
        for timing in passes.values()
    ]
    if spreads and (typical := statistics.median(spreads)) > _NOISY_SPREAD:
        yield Finding(
            "noise",
            results.device,
            f"the median spread of {count(len(spreads), 'timing')} is ±{percent(typical)}",
            "stop other work or raise --seconds; `cliffless doctor` looks for the cause",
            summary="The timings are noisy, so small differences may be chance.",
        )


def _gain(before: Timing, after: Timing) -> str:
    return f"{duration(after.median)} against {duration(before.median)}"
