"""Activations, padding, upsampling, layer norm and wide max pooling, against stock PyTorch."""

import math
import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import cliffless.torch
from support import Watching, counting, on_our_kernels

CASES = 250
ACTIVATIONS = {
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "mish": F.mish,
}
LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def laid_out(rng, shape):
    """Random values in a random layout: dense, channels-last, permuted, with gaps or expanded."""
    kind = rng.choice(["dense", "dense", "last", "last", "permuted", "gaps", "expanded"])
    order = list(range(len(shape)))
    if kind == "last" and len(shape) > 2:
        order = [0, *order[2:], 1]
    elif kind == "permuted":
        rng.shuffle(order)
    axis = rng.randrange(len(shape))
    stored = list(shape)
    stored[axis] = {"gaps": 2 * shape[axis], "expanded": 1}.get(kind, shape[axis])
    x = torch.randn([stored[i] for i in order]).permute([order.index(i) for i in sorted(order)])
    if kind == "gaps":
        return x[(slice(None),) * axis + (slice(None, None, 2),)]
    return x.expand(shape)


def image_shape(rng, rank):
    longest = rng.choice([3, 12, {1: 3000, 2: 150, 3: 30}[rank]])
    sides = [rng.randint(1, longest) for _ in range(rank)]
    return rng.randint(1, 2), rng.choice([1, 2, 3, 8, 21]), *sides


def assert_same(rng, function, tensors, operators, tolerance=2e-6):
    """The same values and strides, in the first call, which Python plans, and in the next."""
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    grad = laid_out(rng, function(*leaves).shape)

    def run():
        output = function(*leaves)
        return output, *torch.autograd.grad(output, leaves, grad)

    expected = run()
    with on_our_kernels(*operators):
        results = run(), run()
    note = function, [(t.shape, t.stride()) for t in (*tensors, grad)]
    for first, second, stock in zip(*results, expected, strict=True):
        assert torch.equal(first, second), note
        assert first.stride() == second.stride() == stock.stride(), note
        assert (first - stock).abs().max() <= tolerance * max(stock.abs().max(), 1), note


@pytest.fixture
def rng():
    torch.manual_seed(0)
    return random.Random(0)


def test_activations(rng):
    for _ in range(CASES):
        name = rng.choice(list(ACTIVATIONS))
        shape = [rng.choice([1, 1, 2, 5, 19]) for _ in range(rng.randint(1, 5))]
        operator = name.removesuffix("_tanh")
        tensors = [laid_out(rng, shape)]
        assert_same(rng, ACTIVATIONS[name], tensors, [operator, f"{operator}_backward"])


def test_prelu_gradients(rng):
    for _ in range(CASES // 2):
        x = laid_out(rng, image_shape(rng, rng.randint(1, 3)))
        weight = torch.randn(rng.choice([1, x.shape[1]]))
        assert_same(rng, F.prelu, [x, weight], ["prelu_backward"], 1e-5)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_accurate_everywhere(name):
    far = torch.logspace(-30, 12, 500)
    x = torch.cat([torch.linspace(-20, 20, 100_001), far, -far])
    exact = x.double().requires_grad_()
    expected = ACTIVATIONS[name](exact)
    (expected_slope,) = torch.autograd.grad(expected.sum(), exact)
    with cliffless.torch.enabled():
        actual = ACTIVATIONS[name](x.requires_grad_())
        (slope,) = torch.autograd.grad(actual.sum(), x)
        special = ACTIVATIONS[name](torch.tensor([math.nan, math.inf, -math.inf, 0]))
    assert ((actual - expected).abs() <= 4e-7 * x.abs()).all()
    assert (slope - expected_slope).abs().max() <= 3e-6
    torch.testing.assert_close(
        special, torch.tensor([math.nan, math.inf, math.nan, 0]), equal_nan=True
    )


@pytest.mark.parametrize("function", [F.silu, F.mish])
def test_in_place_activations_write_their_own_elements_alone(function):
    for _ in range(2):
        whole = torch.randn(5, 40)
        expected = whole.clone()
        function(expected[1:, ::3], inplace=True)
        with on_our_kernels(function.__name__):
            part = whole[1:, ::3]
            assert function(part, inplace=True) is part
        torch.testing.assert_close(whole, expected)
        assert whole._version == expected._version
    with cliffless.torch.enabled(), pytest.raises(RuntimeError, match="more than one element"):
        function(torch.ones(1).expand(3), inplace=True)


def test_padding(rng):
    for _ in range(CASES):
        rank, mode = rng.randint(1, 3), rng.choice(["reflect", "replicate", "circular"])
        shape = image_shape(rng, rank)[rng.choice([0, 0, 1]) :]
        most = [{"reflect": n - 1, "circular": n}.get(mode, 9) for n in shape[: -rank - 1 : -1]]
        pads = [rng.randint(0, min(n, rng.choice([2, 40]))) for n in most for _ in range(2)]
        function = partial(F.pad, pad=pads, mode=mode)
        assert_same(rng, function, [laid_out(rng, shape)], ["pad", "pad_backward"])


def test_circular_padding_has_second_derivatives_and_works_under_a_mode():
    def penalty(x):
        y = F.pad(x, (2, 1, 0, 3), "circular")
        (slope,) = torch.autograd.grad(y.pow(3).sum(), x, create_graph=True)
        with Watching():
            return torch.autograd.grad(slope.square().sum(), x)[0]

    x = torch.randn(2, 3, 4, 5, requires_grad=True)
    with on_our_kernels("pad"):
        actual = penalty(x)
    torch.testing.assert_close(actual, penalty(x))


def test_upsampling(rng):
    for _ in range(2 * CASES):
        rank = rng.randint(1, 3)
        mode = rng.choice(["nearest", LINEAR[rank], "bicubic" if rank == 2 else LINEAR[rank]])
        shape = image_shape(rng, rank)
        options = {} if mode == "nearest" else {"align_corners": rng.random() < 0.3}
        if rng.random() < 0.5 or min(shape[2:]) < 8:
            options["size"] = [rng.choice([1, n, 2 * n, rng.randint(1, 3 * n)]) for n in shape[2:]]
        else:
            options["scale_factor"] = [rng.choice([0.13, 0.5, 1, 1.5, 2, 2.7]) for _ in shape[2:]]
        function = partial(F.interpolate, mode=mode, **options)
        operators = "upsample", "upsample_backward"
        assert_same(rng, function, [laid_out(rng, shape)], operators, 2e-5)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("sizes", [(300_000, 413_001), (413_001, 1000), (3, 100_000)])
def test_long_signals_are_resampled_at_pytorchs_positions(rng, mode, sizes):
    function = partial(F.interpolate, size=sizes[1], mode=mode)
    x = torch.randn(1, 2, sizes[0])
    assert_same(rng, function, [x], ["upsample", "upsample_backward"], 2e-5)


@pytest.mark.parametrize(
    "function",
    [
        partial(F.interpolate, scale_factor=3),
        partial(F.pad, pad=(2, 3, 1, 0), mode="reflect"),
        partial(F.pad, pad=(2, 3, 1, 0), mode="circular"),
    ],
)
def test_copies_keep_every_bit(function):
    odd = torch.tensor([-0.0, 1e-42, math.inf, -math.inf, math.nan, 1, 0]).repeat(1, 2, 3, 3)
    with counting() as calls, cliffless.torch.enabled():
        actual = function(odd)
    assert calls["ran"]
    assert torch.equal(actual.view(torch.int32), function(odd).view(torch.int32))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_nan_spreads_as_in_pytorch(mode):
    def run():
        x = torch.zeros(1, 1, 20, 20)
        x[..., 9, 9] = math.nan
        y = F.interpolate(x.requires_grad_(), scale_factor=2.5, mode=mode)
        return y.isnan(), torch.autograd.grad(y, x, y.detach())[0].isnan()

    with on_our_kernels("upsample", "upsample_backward"):
        actual = run()
    assert all(map(torch.equal, actual, run()))


def test_layer_norm(rng):
    for _ in range(CASES):
        shape = [rng.choice([1, 2, 7, 30]) for _ in range(rng.randint(0, 3))]
        shape.append(rng.choice([5, 8, 96, 333] if math.prod(shape) > 99 else [13, 5000]))
        x = laid_out(rng, shape)
        if x.stride(-1) == 0:
            continue  # PyTorch's result for a constant row is all rounding.
        row = shape[-1:]
        vectors = [torch.randn(row) for _ in range(rng.randint(0, 2))]

        def function(x, *vectors, row=row):
            return F.layer_norm(x, row, *vectors)

        assert_same(rng, function, [x, *vectors], ["layer_norm", "layer_norm_backward"], 3e-5)


def test_layer_norm_over_several_axes_with_a_large_mean():
    x, weight = torch.randn(3, 4, 50, 60) + 1000, torch.randn(4, 50, 60)
    expected = F.layer_norm(x.double(), weight.shape, weight.double())
    with on_our_kernels("layer_norm"):
        actual = F.layer_norm(x, weight.shape, weight)
        constant = F.layer_norm(torch.full((2, 77), 0.1), [77])
    assert (actual - expected).norm() < 1e-4 * expected.norm()
    assert not constant.any()


def test_wide_max_pooling_picks_pytorchs_indices(rng):
    for _ in range(CASES // 2):
        rank = rng.randint(1, 3)
        kernel = [rng.randint(*{1: (40, 300), 2: (6, 30), 3: (4, 7)}[rank]) for _ in range(rank)]
        shape = *image_shape(rng, 1)[:2], *(rng.randint(k, 5 * k) for k in kernel)
        x = laid_out(rng, shape).contiguous() if rank == 3 else laid_out(rng, shape)
        x = (3 * x).round()  # Many ties.
        x[torch.rand(shape) < rng.choice([0, 0.9999])] = -math.inf
        x[torch.rand(shape) < rng.choice([0, 0.003])] = math.nan
        pool = partial(
            (F.max_pool1d, F.max_pool2d, F.max_pool3d)[rank - 1],
            kernel_size=kernel,
            stride=[rng.choice([1, 1, 2]) for _ in kernel],
            padding=[rng.randint(0, k // 2) for k in kernel],
            ceil_mode=rng.random() < 0.3,
            return_indices=True,
        )
        with on_our_kernels("max_pool"):
            actual = pool(x)
        torch.testing.assert_close(actual, pool(x), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "function",
    [
        F.silu,
        partial(F.interpolate, scale_factor=2, mode="bilinear"),
        partial(F.pad, pad=(1, 1, 1, 1), mode="reflect"),
        partial(F.layer_norm, normalized_shape=[5]),
    ],
)
def test_an_empty_batch(function):
    x = torch.empty(0, 3, 4, 5, requires_grad=True)
    with counting() as calls, cliffless.torch.enabled():
        y = function(x)
        (grad,) = torch.autograd.grad(y.sum(), x)
    assert (y.shape, grad.shape, calls["declined"]) == (function(x).shape, x.shape, {})


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (partial(F.pad, pad=(-1, 2), mode="reflect"), "pad: negative padding"),
        (
            partial(F.interpolate, scale_factor=2.1),
            "upsample: a scale that rounds to the same size, or to twice it",
        ),
    ],
)
def test_what_stays_with_pytorch(function, reason):
    x = torch.randn(1, 2, 6)
    with counting() as calls, cliffless.torch.enabled():
        actual = function(x)
    assert torch.equal(actual, function(x))
    assert calls == {"ran": {}, "declined": {reason: 1}}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_declined_activation_keeps_its_arguments(name):
    x = torch.randn(50, dtype=torch.float64, requires_grad=True)

    def run():
        y = ACTIVATIONS[name](x)
        return y, *torch.autograd.grad(y, x, y)

    with counting() as calls, cliffless.torch.enabled():
        actual = run()
    assert all(map(torch.equal, actual, run()))
    assert (calls["ran"], sum(calls["declined"].values())) == ({}, 2)


def test_the_bits_do_not_depend_on_the_threads():
    x = torch.randn(2, 24, 70, 90, requires_grad=True)
    weight = torch.randn(24, requires_grad=True)

    def run(threads):
        torch.set_num_threads(threads)
        y = F.pad(F.interpolate(F.gelu(x), size=(111, 64), mode="bicubic"), [3] * 4, "reflect")
        y = F.layer_norm(y.movedim(1, -1), [24], weight)
        return y, *torch.autograd.grad(y, [x, weight], y)

    before = torch.get_num_threads()
    try:
        with cliffless.torch.enabled():
            assert all(map(torch.equal, run(1), run(5)))
    finally:
        torch.set_num_threads(before)
