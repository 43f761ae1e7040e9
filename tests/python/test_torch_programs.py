"""Whatever random program runs on stock PyTorch runs under cliffless, with the same results."""

import os

import pytest
import torch

from random_programs import Program, Run

PROGRAMS_PER_CASE = 400 if os.environ.get("CLIFFLESS_TEST_ALL") == "1" else 25
CASES = 10

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def ranked(tensor):
    """The larger half of the magnitudes, in order."""
    return tensor.detach().double().abs().flatten().sort().values[tensor.numel() // 2 :]


def strides(tensor, name):
    """In an output even an axis of size one counts, since it can decide the next layer's layout."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return [stride for size, stride in axes if size > 1 or "output" in name]


def assert_as_good_as_stock(ours, stock, exact, name):
    """Errors are compared rank by rank, so that an outlier excuses only as many as it reaches."""
    sizes = ranked(exact)
    typical = sizes[sizes > 0].median().nan_to_num().clamp(min=0.1)
    bound = 100 * ranked(stock - exact) + 3e-4 * sizes.clamp(min=typical)
    assert (ranked(ours - exact) <= bound).all(), f"values of {name}"
    if name.startswith("convolution"):
        assert not ours[(stock == 0) & (exact == 0)].any(), f"zeros of {name}"


def check(seed):
    """Returns whether stock PyTorch could run the program."""
    program = Program(seed)
    try:
        stock, exact = (Run(program, t, False).seen for t in (torch.float32, torch.float64))
    except RuntimeError:
        return False
    try:
        ours = Run(program, torch.float32, True).seen
        assert ours.keys() == stock.keys()
        for name, expected in stock.items():
            assert (ours[name] is None) == (expected is None), f"presence of {name}"
            if expected is None:
                continue
            assert ours[name].shape == expected.shape, f"shape of {name}"
            assert strides(ours[name], name) == strides(expected, name), f"strides of {name}"
            if expected.is_floating_point():
                assert_as_good_as_stock(ours[name], expected, exact[name], name)
            else:
                assert torch.equal(ours[name], expected), f"values of {name}"
    except Exception as error:
        raise AssertionError(f"seed {seed}: {program}") from error
    return True


@pytest.mark.parametrize("seed", [430, 603, 874, 921, 1190, 2796])
def test_programs_with_telling_strides(seed):
    """Second derivatives of convolutions, and frozen recurrent layers on a transposed input."""
    assert check(seed)


@pytest.mark.parametrize("case", range(CASES))
def test_random_programs(case):
    torch.set_num_threads(1)  # Many tiny calls.
    ran = [check(case + CASES * number) for number in range(PROGRAMS_PER_CASE)]
    assert sum(ran) > len(ran) / 2
