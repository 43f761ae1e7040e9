"""Reads a sweep: which values are fast, and which are cliffs."""

from collections.abc import Iterable
from typing import NamedTuple

from cliffless._tools.bench.results import OURS, STOCK, Case, Measurement, Results
from cliffless._tools.report import Finding, duration, percent

# A value is slow below this fraction of a smaller one's share of the roofline.
_SLOW_FRACTION = 0.5


class _Slow(NamedTuple):
    measurement: Measurement
    evidence: str
    lost: float  # Seconds.


def verdict(results: Results, case: Case) -> str:
    sentences = []
    for library in case.own.libraries:
        slow = [each.measurement for each in _slow_values(results, case, library)]
        fast = [each for each in case.measurements if each not in slow]
        if slow:
            answer = f"is fast at {results.swept} {_values(fast)}, and slow at {_values(slow)}"
        else:
            ends = case.measurements[0].value, case.measurements[-1].value
            answer = f"has no cliff from {results.swept} {ends[0]} to {ends[1]}"
        sentences.append(f"{library} {answer}")
    times = [
        (each.total(library).median, library, each.value)
        for each in case.measurements
        for library in each.libraries
    ]
    text = f"{'; '.join(sentences)}."
    if results.swept == "groups":  # Elsewhere the smallest is the quickest, and that is no news.
        seconds, library, value = min(times)
        text += f" The quickest is groups {value} on {library}, at {duration(seconds)}."
    return text


def findings(results: Results, case: Case) -> Iterable[Finding]:
    for library in case.own.libraries:
        if not (slow := _slow_values(results, case, library)):
            continue
        values = [each.measurement for each in slow]
        fast = [each for each in case.measurements if each not in values]
        worst = sorted(slow, key=lambda each: -each.lost)
        yield Finding(
            "cliff",
            case.name,
            "; ".join(each.evidence for each in worst[:2]),
            _remedy(results, case, library, values, fast),
            lost_us=worst[0].lost * 1e6,
            summary=f"{case.name}: {library} is slow at {results.swept} {_values(values)}.",
            details={
                "library": library.lower(),
                "slow": [each.value for each in values],
                "fast": [each.value for each in fast],
            },
        )


def _slow_values(results: Results, case: Case, library: str) -> list[_Slow]:
    """Each is slow beside some quicker value, so the quickest never is."""
    found = []
    for point in case.measurements:
        quicker = [
            each for each in case.measurements if each.total(library).beats(point.total(library))
        ]
        larger = [each for each in quicker if each.layer.flops >= point.layer.flops]
        if larger:
            rival = min(larger, key=lambda each: each.total(library).median)
            found.append(_overtaken(results, library, point, rival))
        elif quicker:
            rival = max(quicker, key=lambda each: results.share(each, library))
            found += _inefficient(results, library, point, rival)
    return found


def _overtaken(results: Results, library: str, point: Measurement, rival: Measurement) -> _Slow:
    mine, theirs = point.total(library).median, rival.total(library).median
    evidence = (
        f"{results.swept} {point.value} takes {mine / theirs:.2f}× the time of {results.swept} "
        f"{rival.value} ({duration(mine)} against {duration(theirs)}) for "
        f"{percent(point.layer.flops / rival.layer.flops)} of the arithmetic"
    )
    return _Slow(point, evidence, mine - theirs)


def _inefficient(
    results: Results, library: str, point: Measurement, rival: Measurement
) -> Iterable[_Slow]:
    share, theirs = results.share(point, library), results.share(rival, library)
    expected = results.floor(point) / min(theirs, 1.0)  # More than that is Winograd's doing.
    timing = point.total(library)
    if expected < _SLOW_FRACTION * timing.low:
        evidence = (
            f"{results.swept} {point.value} reaches {percent(share)} of the roofline, where "
            f"{results.swept} {rival.value} reaches {percent(theirs)}"
        )
        yield _Slow(point, evidence, timing.median - expected)


def _remedy(
    results: Results, case: Case, library: str, slow: list[Measurement], fast: list[Measurement]
) -> str:
    field, own = results.swept, case.own
    if own not in slow:
        remedy = f"keep {field} {own.value}"
        if others := [each for each in fast if each is not own]:
            remedy += f", or choose {_values(others, 'or')}"
    else:
        quicker = [each for each in fast if each.total(library).beats(own.total(library))]
        nearest = min(quicker, key=lambda each: abs((each.value or 0) - (own.value or 0)))
        before, after = (duration(each.total(library).median) for each in (own, nearest))
        effect = "the training" if field == "batch" else "the model"
        remedy = (
            f"the nearest fast value is {field} {nearest.value}: {after} against {before} now, for "
            f"{nearest.layer.flops / own.layer.flops:.3g}× the arithmetic; that changes {effect}"
        )
    can_switch = library == STOCK and OURS in own.timings
    if can_switch and all(each.total(OURS).beats(each.total(STOCK)) for each in slow):
        least = min(each.total(STOCK).median / each.total(OURS).median for each in slow)
        remedy += f"; under `cliffless run` the slow ones are at least {least:.1f}× as fast"
    return remedy


def _values(measurements: list[Measurement], joint: str = "and") -> str:
    *most, last = (str(measurement.value) for measurement in measurements)
    return f"{', '.join(most)} {joint} {last}" if most else last
