"""Dropout's masks are random, reproducible, and the same going back."""

import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import cliffless.torch
from support import channels_last, counting, on_our_kernels

SIGMAS = 5
LAYOUTS = {
    "contiguous": torch.Tensor.contiguous,
    "channels_last": channels_last,
    "transposed": lambda t: t.mT.contiguous().mT,
    "sliced": lambda t: t.repeat_interleave(2, -1)[..., ::2],
}


def dropped(probability, count=1 << 20):
    with on_our_kernels("dropout"):
        return (F.dropout(torch.ones(count), probability) == 0).float()


@pytest.mark.parametrize("probability", [1e-4, 0.1, 0.5, 0.9])
def test_elements_drop_independently_at_the_given_rate(probability):
    deviation = math.sqrt(probability * (1 - probability))
    first, second = ((dropped(probability) - probability) / deviation for _ in range(2))

    def assert_centred(samples):
        assert samples.sum(0).abs().max() < SIGMAS * math.sqrt(len(samples))

    assert_centred(first)
    if probability >= 0.1:  # Otherwise the products are too far from normal.
        assert_centred(first * second)
        assert_centred(first.view(-1, 64))
        for lag in (1, 2, 8, 32, 64, 512, 1024, 16384):
            assert_centred(first[lag:] * first[:-lag])


@pytest.mark.parametrize("probability", [0.3, 0.5])
def test_patterns_of_eight_are_binomial(probability):
    patterns = (dropped(probability).view(-1, 8) @ 2.0 ** torch.arange(8)).long()
    drops = torch.tensor([pattern.bit_count() for pattern in range(256)])
    expected = len(patterns) * probability**drops * (1 - probability) ** (8 - drops)
    chi_square = ((patterns.bincount(minlength=256) - expected) ** 2 / expected).sum()
    assert abs(chi_square - 255) < SIGMAS * math.sqrt(2 * 255)


def test_the_seed_decides_and_the_threads_do_not():
    def draw(seed, threads):
        torch.manual_seed(seed)
        torch.set_num_threads(threads)
        return dropped(0.3, 100_000)

    assert torch.equal(draw(1, 1), draw(1, 3))
    assert not torch.equal(draw(1, 1), draw(2, 1))


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("grad_layout", LAYOUTS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_gradients_use_the_same_mask_and_pytorchs_strides(layout, grad_layout, inplace):
    leaf = torch.rand(2, 3, 5, 7).add(1).requires_grad_()
    grad = LAYOUTS[grad_layout](torch.randn(leaf.shape))

    def run():
        x = LAYOUTS[layout](leaf * 1)
        y = F.dropout(x, 0.3, inplace=inplace)
        assert (y is x) == inplace
        return y, *torch.autograd.grad(y, leaf, grad)

    stock = run()
    with on_our_kernels("dropout", "dropout_backward"):
        y, gradient = run()
    mask = (y != 0).float().div(0.7)
    assert 0 < mask.count_nonzero() < mask.numel()
    assert torch.equal(y, leaf * mask)
    assert torch.equal(gradient, grad * mask)
    assert (y.stride(), gradient.stride()) == tuple(t.stride() for t in stock)


def test_calls_that_draw_nothing_are_not_counted():
    x, state = torch.randn(9), torch.get_rng_state()
    with on_our_kernels():
        assert F.dropout(x, 0.5, training=False) is x
        assert F.dropout(x, 0.0) is x
        assert F.dropout(x.double(), 0.0).dtype is torch.float64
        assert F.dropout(x[:0], 0.5).shape == (0,)
        assert not F.dropout(x, 1.0).any()
    assert torch.equal(torch.get_rng_state(), state)


def test_a_dropped_nan_stays_nan():
    with on_our_kernels("dropout"):
        assert F.dropout(torch.full((100,), torch.nan)).isnan().all()


def test_excluded_and_declined_calls_keep_pytorchs_masks():
    def draw(dtype):
        torch.manual_seed(3)
        return F.dropout(torch.ones(99, dtype=dtype))

    single, double = draw(torch.float32), draw(torch.float64)
    with cliffless.torch.enabled(exclude=["dropout"]):
        assert torch.equal(draw(torch.float32), single)
    with counting() as calls, cliffless.torch.enabled():
        assert torch.equal(draw(torch.float64), double)
    assert calls == {"ran": {}, "declined": {"dropout: dtype is float64": 1}}


def test_errors_are_pytorchs():
    leaf = torch.ones(50, requires_grad=True)
    with torch.inference_mode():
        frozen = torch.ones(50)
    cases = {
        "between 0 and 1": lambda: torch.dropout(leaf, 1.5, False),
        "a leaf Variable": lambda: F.dropout(leaf, inplace=True),
        "a view of a leaf": lambda: F.dropout(leaf[:9], inplace=True),
        "more than one element": lambda: F.dropout(torch.ones(1).expand(9), inplace=True),
        "inference tensor": lambda: F.dropout(frozen, inplace=True),
        "modified by an inplace": lambda: F.dropout(leaf.exp(), inplace=True).sum().backward(),
    }
    with cliffless.torch.enabled():
        for message, action in cases.items():
            with pytest.raises(RuntimeError, match=message):
                action()
        saved = leaf.exp()
        F.dropout(saved.detach(), inplace=True)
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            saved.sum().backward()
    assert leaf.eq(1).all()


def test_turning_off_between_the_runs_of_a_reentrant_checkpoint_warns():
    x = torch.ones(64, requires_grad=True)
    with pytest.warns(RuntimeWarning, match="wrong gradients"), cliffless.torch.enabled():
        checkpoint(F.dropout, x, use_reentrant=True)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with cliffless.torch.enabled():
            y = checkpoint(F.dropout, x, use_reentrant=True)
            y.sum().backward()
            for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
                with mode():
                    F.dropout(x)
    assert torch.equal(x.grad, y)
