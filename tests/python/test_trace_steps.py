"""Where `cliffless run --trace` ends steps, from the order in which modules return."""

import itertools

import pytest

from cliffless._tools.run.trace_steps import Return, step_ends


def ends(order, **lengths):
    """The positions in `order` at which a step ends. A call takes 1, unless `lengths` says."""
    times = [*itertools.accumulate(lengths.get(owner, 1) for owner in order)]
    found = step_ends([Return(ord(owner), time) for owner, time in zip(order, times, strict=True)])
    return [times.index(time) for time in found]


def test_of_modules_that_do_not_take_turns_the_slowest_has_the_steps():
    assert ends("aaaabbbb", b=100) == [4, 5, 6, 7]
    assert ends("aaaabbbb", a=100) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("abababab", [1, 3, 5, 7]),  # Preprocessing, and then the model.
        ("abbbabbb", [3, 7]),  # An encoder, and a decoder for each token.
        ("abbabbbbab", [2, 7, 9]),
        ("abcabcabc", [2, 5, 8]),
        ("xababab", [2, 4, 6]),  # Set-up that runs once.
        ("abacad", [0, 2, 4]),  # A module that is made anew in each step.
        ("", []),
    ],
)
def test_modules_that_take_turns_share_a_step(order, expected):
    assert ends(order) == expected
