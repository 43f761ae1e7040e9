"""An output depends on its receptive field alone, in layers that are large enough for Winograd."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import cliffless.torch
from cliffless.torch._core import calls
from support import BACKWARD, FORWARD, assert_accurate, on_our_kernels


def ours(*tensors):
    with on_our_kernels(FORWARD):
        return F.conv2d(*tensors, padding=1)


def test_a_partial_convolution_keeps_its_hole():
    mask, ones = torch.ones(1, 64, 64, 64), torch.ones(64, 64, 3, 3)
    mask[..., 21:39, 21:39] = 0
    counts = ours(mask, ones)
    assert (counts[0, 0] == 0).sum() == 16 * 16
    assert torch.equal(counts.double(), F.conv2d(mask.double(), ones.double(), padding=1))


def test_zeros_that_pad_a_ragged_batch_stay_zeros():
    x = torch.randn(4, 64, 40, 96)
    x[1, ..., 50:] = 0
    assert not ours(x, torch.randn(64, 64, 3, 3))[1, ..., 51:].any()


def test_a_no_data_value_stays_in_its_receptive_field():
    x, weight = torch.randn(2, 64, 48, 48), torch.randn(64, 64, 3, 3) / 24
    x[0, 3, 21, 22] = -1e9
    error = (ours(x, weight) - F.conv2d(x.double(), weight.double(), padding=1)).abs()
    error[0, :, 20:23, 21:24] = 0
    assert error.max() < 1e-3


def test_a_masked_kernel_does_not_see_the_future():
    x, weight = torch.randn(2, 64, 32, 32), torch.randn(64, 64, 3, 3)
    weight[:, :, 2], weight[:, :, 1, 1:] = 0, 0
    other = x.clone()
    other[:, :, 18:] = torch.randn(2, 64, 14, 32)
    assert torch.equal(ours(x, weight)[:, :, :18], ours(other, weight)[:, :, :18])


def test_a_gradient_shows_the_receptive_field():
    net = nn.Sequential(*(nn.Conv2d(64, 64, 3, padding=1) for _ in range(3)))
    x, field = torch.randn(2, 64, 48, 48, requires_grad=True), torch.zeros(2, 48, 48, dtype=bool)
    field[0, 19:26, 19:26] = True
    with on_our_kernels(FORWARD, BACKWARD):
        (gradient,) = torch.autograd.grad(net(x)[0, 0, 22, 22], x)
    assert torch.equal(gradient.any(1), field)


def test_a_nan_in_one_sample_leaves_the_others_alone():
    x, weight = torch.randn(2, 64, 32, 32), torch.randn(64, 64, 3, 3)
    spoilt = x.clone()
    spoilt[0, 0, 5, 5] = torch.nan
    assert torch.equal(ours(x, weight)[1], ours(spoilt, weight)[1])


@pytest.mark.parametrize("padding", [1, "same"])
def test_the_direct_algorithm_holds_in_every_pass_and_until_its_block_ends(padding, monkeypatch):
    layer, x = nn.Conv2d(64, 64, 3, padding=padding), torch.randn(4, 64, 32, 32)
    plans = []

    def observe(call, operands):
        plans.extend(call.plans())
        return call.run(operands)

    def uses_winograd():
        plans.clear()
        layer(x.requires_grad_()).sum().backward()
        with torch.no_grad():
            assert_accurate(layer(x), expected)
        assert len(plans) == 5
        return any("winograd" in plan.lower() for plan in plans)

    expected = layer(x)
    monkeypatch.delenv("CLIFFLESS_ALGORITHM", raising=False)
    calls.observe(observe)
    cliffless.torch.enable()
    assert uses_winograd()
    with cliffless.torch.enabled(algorithm="direct"):
        assert not uses_winograd()
    assert uses_winograd()
    cliffless.torch.enable(algorithm="direct")
    assert not uses_winograd()
