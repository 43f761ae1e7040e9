"""Timeline arithmetic against sets of instants."""

import random

import numpy as np
import pytest

from cliffless._tools.diagnose.traces import Category, Intervals
from trace_support import document, event, read, sample


def instants(start, end):
    return {instant for pair in zip(start, end, strict=True) for instant in range(*pair)}


def as_set(intervals):
    assert (intervals.start < intervals.end).all()
    assert (intervals.end[:-1] < intervals.start[1:]).all()
    return instants(intervals.start, intervals.end)


def random_ranges(generator):
    start = [generator.randint(-20, 40) for _ in range(generator.randrange(8))]
    return start, [one + generator.randint(-2, 12) for one in start]


def test_intervals_are_sets_of_instants():
    generator = random.Random(0)
    for _ in range(500):
        first, second = random_ranges(generator), random_ranges(generator)
        a, b, a_set, b_set = (
            Intervals(*first),
            Intervals(*second),
            instants(*first),
            instants(*second),
        )
        hull = set(range(min(a_set), max(a_set) + 1)) if a_set else set()
        assert (as_set(a), a.length, a.span) == (a_set, len(a_set), len(hull))
        assert as_set(a | b) == a_set | b_set
        assert as_set(a & b) == a_set & b_set
        assert as_set(a - b) == a_set - b_set
        assert as_set(a.gaps()) == hull - a_set
        assert as_set(a.clip(0, 15)) == a_set & set(range(15))
        assert a.overlap(*second).tolist() == [
            len(a_set & set(range(*pair))) for pair in zip(*second, strict=True)
        ]


def test_overlap_across_many_ranges():
    start = np.arange(100) * 10
    found = Intervals(start, start + 3).overlap(np.zeros(1_000), np.arange(1_000))
    assert found.tolist() == [3 * (end // 10) + min(end % 10, 3) for end in range(1_000)]


def test_a_result_that_equals_an_operand_is_not_copied():
    part, whole, apart = Intervals([1, 5], [2, 6]), Intervals([0], [9]), Intervals([3], [4])
    assert all(same is part for same in (part & whole, whole & part, part - apart, part.clip(0, 9)))
    assert part | whole is whole


def test_a_mask_and_its_indices_give_the_same_intervals():
    trace = read(sample("pytorch.json"))
    for mask in trace.on_device, trace.of(Category.OPERATOR):
        found, expected = trace.intervals(mask), trace.intervals(np.flatnonzero(mask))
        assert as_set(found) == as_set(expected) != set()


def test_intervals_refuse_what_would_overflow_or_overrun():
    with pytest.raises(ValueError, match="2 starts but 1 ends"):
        Intervals([0, 1], [2])
    with pytest.raises(ValueError, match="from zero"):
        Intervals([-(2**63)], [2**63 - 1])


def random_tree(generator, start, end):
    """Nested events, each before those that it holds. Gaps keep clear of the allowed overhang."""
    yield event(generator.choice("abc"), start, end - start)
    cuts = sorted(generator.sample(range(start + 1, end), min(4, end - start - 1)))
    for pair in zip(cuts[::2], cuts[1::2], strict=False):
        yield from random_tree(generator, *pair)


@pytest.mark.parametrize("seed", range(20))
def test_self_time_goes_to_the_innermost_event(seed):
    generator = random.Random(seed)
    events = list(random_tree(generator, 0, 200))
    innermost = {
        at: one["name"] for one in events for at in range(one["ts"], one["ts"] + one["dur"])
    }
    generator.shuffle(events)
    trace = read(document(events))
    times = np.bincount(trace.name, trace.self_time, len(trace.names))
    names = list(innermost.values())
    assert times.tolist() == [names.count(name) * 1_000 for name in trace.names]
    assert trace.self_time.sum() == 200_000


def test_device_work_lies_inside_what_launched_it():
    trace = read(sample("pytorch.json"))
    wanted = trace.of(Category.OPERATOR, Category.ANNOTATION)
    assert trace.enclosing(wanted)[trace.on_device].tolist() == [2, 6, -1]
    assert trace.enclosing(wanted, outermost=True)[trace.on_device].tolist() == [0, 0, -1]
    with pytest.raises(ValueError, match="3 entries for 10 events"):
        trace.enclosing(np.ones(3, np.bool_))


def test_a_reused_correlation_links_to_the_latest_call():
    def launch(start):
        yield event("launch", start, 1, "cuda_runtime", correlation=1)
        yield event("work", start + 2, 1, "kernel", correlation=1)

    assert read(document([*launch(0), *launch(10)])).launch.tolist() == [-1, 0, -1, 2]


def test_columns_outlive_their_trace_and_are_read_only():
    start = read(sample("onednn.log")).start
    read(sample("pytorch.json"))
    assert start.tolist() == [0, 250_000, 1_750_000]
    assert not start.flags.writeable
