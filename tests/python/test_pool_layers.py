"""Pooling gives PyTorch's values, indices, strides and errors."""

import functools
import random
import re

import pytest
import torch
import torch.nn.functional as F
from torch.testing._internal.common_methods_invocations import op_db

import cliffless.torch
from support import assert_accurate, channels_last, counting, on_our_kernels

KINDS = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool")
NAMES = [f"nn.functional.{kind}{rank}d" for kind in KINDS for rank in (1, 2, 3)]
OPERATORS = {info.name: info for info in op_db if info.name in NAMES}


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)  # Many tiny calls. The C++ tests vary the threads.


def results_of(function, x, grad_layout=torch.Tensor.contiguous):
    """The outputs without autograd, those with it, and the gradient."""

    def as_tuple(results):
        return results if isinstance(results, tuple) else (results,)

    leaf = x.detach().requires_grad_()
    outputs = as_tuple(function(leaf))
    grad = torch.randn(outputs[0].shape, generator=torch.Generator().manual_seed(1)).to(x.dtype)
    gradients = torch.autograd.grad(outputs[0], leaf, grad_layout(grad))
    return *as_tuple(function(x)), *outputs, *gradients


def assert_matches_pytorch(function, x, grad_layout=torch.Tensor.contiguous, name=""):
    stock = results_of(function, x, grad_layout)
    exact = results_of(function, x.double(), grad_layout)
    with counting() as calls, cliffless.torch.enabled():
        ours = results_of(function, x, grad_layout)
    # Without gradients or indices, max_pool1d has a kernel of its own.
    is_left_to_pytorch = len(stock) == 3 and name.endswith(".max_pool1d")
    is_mean = "adaptive_avg" in name and set(stock[0].shape[-int(name[-2]) :]) == {1}
    if stock[0].numel():
        assert sum(calls["ran"].values()) == (0 if is_mean else 3 - is_left_to_pytorch)
        assert calls["declined"] == {}
    for actual, like, expected in zip(ours, stock, exact, strict=True):
        assert (actual.shape, actual.dtype) == (like.shape, like.dtype)
        assert actual.numel() == 0 or actual.stride() == like.stride()
        if actual.is_floating_point():
            assert_accurate(actual, expected)
        else:
            assert torch.equal(actual, expected)


@pytest.mark.parametrize("name", NAMES)
def test_opinfo_samples(name):
    info = OPERATORS[name]
    samples = list(info.sample_inputs("cpu", torch.float32))
    # Max pooling has over a thousand, a product of all its options.
    for sample in random.Random(0).sample(samples, min(len(samples), 20)):
        for each in (sample, sample.noncontiguous()):
            assert_matches_pytorch(
                lambda x, s=each: info.op(x, *s.args, **s.kwargs), each.input, name=name
            )


@pytest.mark.parametrize("name", [name for name in NAMES if OPERATORS[name].error_inputs_func])
def test_opinfo_errors(name):
    info = OPERATORS[name]
    cases = list(info.error_inputs("cpu"))
    assert cases
    for case in cases:
        sample = case.sample_input
        with cliffless.torch.enabled(), pytest.raises(case.error_type, match=case.error_regex):
            info.op(sample.input, *sample.args, **sample.kwargs)


def random_layer(kind, rank, choose):
    def sizes(*choices):
        return [choose(choices) for _ in range(rank)]

    options = {"return_indices": choose([False, True])} if "max" in kind else {}
    if "adaptive" in kind:
        options["output_size"] = choose([[1] * rank, sizes(1, 2, 3, 7)])
    else:
        options |= {"kernel_size": sizes(1, 2, 3, 3, 4), "stride": sizes(1, 2, 2, 3)}
        options |= {"padding": sizes(0, 0, 0, 1, 1, 2), "ceil_mode": choose([False, True])}
    if kind == "max_pool":
        options["dilation"] = sizes(1, 1, 2)
    if kind == "avg_pool":
        options["count_include_pad"] = choose([False, True])
        options |= {"divisor_override": choose([None, None, 5, -2, 0])} if rank > 1 else {}
    return functools.partial(getattr(F, f"{kind}{rank}d"), **options)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_random_layers_in_every_layout(kind, rank):
    choose = random.Random(f"{kind}{rank}").choice
    layouts = torch.Tensor.contiguous, channels_last, lambda t: t.mT.contiguous().mT
    for _ in range(30):
        layer = random_layer(kind, rank, choose)
        batch = choose([(), (1,), (2,), (2,)])
        shape = (
            *batch,
            choose([1, 3, 16]),
            *(choose([2, 3, 6, 19 if rank < 3 else 9]) for _ in range(rank)),
        )
        x = choose(layouts)(torch.randint(-9, 10, shape).float().add(0.5))  # With many ties.
        try:
            layer(x.clone().requires_grad_())
        except RuntimeError as error:
            same = "^" + re.escape(str(error))
            with cliffless.torch.enabled(), pytest.raises(RuntimeError, match=same):
                layer(x.clone().requires_grad_())
        else:
            # PyTorch's max_pool3d rejects a permuted gradient without a batch axis.
            grad_layout = choose(layouts if batch or rank < 3 else layouts[:1])
            assert_matches_pytorch(layer, x, grad_layout, f"F.{kind}{rank}d")


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
@pytest.mark.parametrize(
    "layer",
    [
        functools.partial(F.max_pool2d, kernel_size=3, stride=2, padding=1),
        functools.partial(F.max_pool2d, kernel_size=2, dilation=2, padding=1, return_indices=True),
        functools.partial(F.adaptive_max_pool2d, output_size=(5, 2), return_indices=True),
    ],
)
def test_nan_and_infinity_win_as_in_pytorch(layer, layout):
    values = torch.tensor([torch.nan, torch.inf, 0.0, -0.0, *[-torch.inf] * 20])
    x = layout(values[torch.randint(len(values), (2, 16, 11, 37))])
    expected = results_of(layer, x)
    with on_our_kernels(name := layer.func.__name__[:-2], f"{name}_backward"):
        actual = results_of(layer, x)
    torch.testing.assert_close(actual, expected, equal_nan=True)
    assert torch.equal(actual[0].signbit(), expected[0].signbit())


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
@pytest.mark.parametrize("name", ["max_pool", "adaptive_max_pool"])
def test_subnormals_are_told_apart_as_in_pytorch(name, layout):
    x = layout(torch.randint(-9, 10, (2, 16, 11, 37)) * 1e-42)

    def layer(x):
        return getattr(F, f"{name}2d")(x, 3, return_indices=True)

    expected = results_of(layer, x)
    with on_our_kernels(name, f"{name}_backward"):
        actual = results_of(layer, x)
    torch.testing.assert_close(actual[:4], expected[:4], rtol=0, atol=0)
    torch.testing.assert_close(actual[4], expected[4])


@pytest.mark.parametrize("shape", [(1, 1, 301, 301), (1, 1, 4, 40000)])
def test_positions_beyond_sixteen_bits(shape):
    layer = functools.partial(F.max_pool2d, kernel_size=3, stride=2, padding=1, dilation=(1, 2))
    assert_matches_pytorch(layer, torch.randn(shape))
