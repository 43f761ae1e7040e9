"""bfloat16, float16 and float64 on our kernels, against PyTorch's float64."""

import copy
import random
import re

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import cliffless
import cliffless.torch
from cliffless.torch._conv import calls as conv_calls
from cliffless.torch._core import calls, number_types
from support import python

SHORT = [torch.bfloat16, torch.float16]
ALL = [*SHORT, torch.float64]


@pytest.fixture(autouse=True)
def flags(monkeypatch):
    """Of a processor without matrix units, so that every machine tests our kernels."""
    chosen = set()
    monkeypatch.setattr(number_types, "processor_flags", lambda: chosen)
    monkeypatch.setattr(conv_calls, "_FEWEST_POINTWISE_WEIGHTS", 10**6)
    calls.forget_plans()
    yield chosen
    calls.forget_plans()


def step(net, x):
    x = x.detach().requires_grad_()
    y = net(x)
    y = y if isinstance(y, torch.Tensor) else y[0]
    grad = torch.randint(-8, 9, y.shape, generator=torch.Generator().manual_seed(0)) / 8
    return [y.detach(), *torch.autograd.grad(y, [x, *net.parameters()], grad.to(y.dtype))]


def on_our_kernels(work):
    before = cliffless.torch.stats()
    with cliffless.torch.enabled():
        results = work()
    after = cliffless.torch.stats()
    assert after["ran"] != before["ran"]
    assert after["declined"] == before["declined"]
    return results


def error(actual, exact):
    return float((actual.double() - exact).norm() / exact.norm().clamp_min(1e-30))


def assert_rounded_once(net, x, roundings=1.0):
    ours = on_our_kernels(lambda: step(net, x))
    tolerance = 1e-13 if x.dtype is torch.float64 else roundings * torch.finfo(x.dtype).eps / 2
    for actual, exact in zip(ours, step(copy.deepcopy(net).double(), x.double()), strict=True):
        assert error(actual, exact) <= tolerance + 1e-5 * (x.dtype in SHORT)
    return ours


def random_convolution(seed):
    draw = random.Random(seed)
    rank, groups, transposed = draw.randint(1, 3), draw.choice([1, 1, 2, 5]), draw.random() < 0.3
    axes = range(rank)
    kernel, stride, dilation = ([draw.randint(1, most) for _ in axes] for most in (5, 3, 2))
    options = {"padding": [draw.randint(0, k) for k in kernel], "bias": draw.random() < 0.7}
    if transposed:
        options["output_padding"] = [draw.randrange(s) for s in stride]
    kind = getattr(nn, f"Conv{'Transpose' * transposed}{rank}d")
    inputs, outputs = (groups * draw.choice([1, 2, 3, 9, 17]) for _ in range(2))
    net = kind(inputs, outputs, kernel, stride, dilation=dilation, groups=groups, **options)
    sizes = [2 * k + draw.randint(1, 60 // rank**2) for k in kernel]
    if seed % 5 == 0:  # Several slabs of rows.
        sizes[0] = 700_000 // (max(inputs, outputs) * int(np.prod(sizes[1:]))) + 11
    x = torch.randn(draw.randint(1, 3), inputs, *sizes)
    return net, x.movedim(1, -1).contiguous().movedim(-1, 1) if draw.random() < 0.5 else x


@pytest.mark.parametrize("dtype", ALL, ids=str)
@pytest.mark.parametrize("seed", range(40))
def test_convolutions(dtype, seed):
    torch.manual_seed(seed)
    net, x = random_convolution(seed)
    if seed % 5 == 0 and x.dim() == 5 and net.transposed:
        x = x[:1, :, : len(x[0, 0]) // 8 + 11]
    assert_rounded_once(net.to(dtype), x.to(dtype))


BETWEEN = {
    "batch norm": lambda: nn.BatchNorm2d(6),
    "batch norm in evaluation": lambda: nn.BatchNorm2d(6).eval(),
    "group norm": lambda: nn.GroupNorm(2, 6),
    "instance norm": lambda: nn.InstanceNorm2d(6, affine=True),
    "layer norm": lambda: nn.LayerNorm(19),
    "max pool": lambda: nn.MaxPool2d(3, 2, 1),
    "average pool": lambda: nn.AvgPool2d(3, 2, 1),
    "adaptive pool": lambda: nn.AdaptiveAvgPool2d((4, 5)),
    "bilinear": lambda: nn.Upsample(scale_factor=2, mode="bilinear"),
    "nearest": lambda: nn.Upsample(scale_factor=3),
    "silu": nn.SiLU,
    "gelu": nn.GELU,
}


@pytest.mark.parametrize("dtype", SHORT, ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("name", BETWEEN)
def test_the_layers_between(name, layout, dtype):
    torch.manual_seed(0)
    x = torch.randn(3, 6, 17, 19).to(dtype, memory_format=layout)
    for net in [BETWEEN[name]().to(dtype), *[BETWEEN[name]()] * ("norm" in name)]:
        twin = copy.deepcopy(net)
        ours = assert_rounded_once(net, x, roundings=2)  # A norm saves rounded statistics.
        if name in ("group norm", "layer norm") and net.weight.dtype is torch.float32:
            continue  # Not every PyTorch has their mixed backward pass.
        for actual, stock in zip(ours, step(twin, x), strict=True):
            assert (actual.dtype, actual.stride()) == (stock.dtype, stock.stride())
        torch.testing.assert_close([*net.buffers()], [*twin.buffers()], rtol=0.02, atol=1e-3)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_pooling_in_several_slabs(layout):
    x = torch.randn(2, 70, 90, 90).to(torch.bfloat16, memory_format=layout)
    assert_rounded_once(nn.MaxPool2d(3, 2, 1), x)


@pytest.mark.parametrize("dtype", SHORT, ids=str)
def test_every_short_value_passes_unchanged_and_sums_round_to_even(dtype):
    x = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype).view(1, 1, 1, -1)
    same = on_our_kernels(lambda: F.max_pool2d(x, 1))
    torch.testing.assert_close(same, x, rtol=0, atol=0, equal_nan=True)
    pairs = x[x.abs() > 1e-30][torch.randperm(40_000)].sort().values.view(1, 1, -1)
    sums = on_our_kernels(lambda: F.conv1d(pairs, torch.ones(1, 1, 2, dtype=dtype)))
    exact = (pairs[..., 1:].float() + pairs[..., :-1].float()).to(dtype)
    torch.testing.assert_close(sums, exact, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", ALL, ids=str)
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers(kind, dtype):
    torch.manual_seed(0)
    net = kind(5, 19, num_layers=2, bidirectional=True, batch_first=True).to(dtype)
    x = torch.randn(35, 7, 5).to(dtype)
    assert assert_rounded_once(net, x)[0].stride() == net(x)[0].stride()


@pytest.mark.parametrize("given", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_autocast_gives_pytorchs_types(kind, given):
    net, x = kind(5, 9), torch.randn(4, 3, 5).to(given)
    x = x[0] if issubclass(kind, nn.RNNCellBase) else pack_padded_sequence(x, [4, 2, 1])

    @torch.autocast("cpu", torch.bfloat16)
    def run():
        return [t for t in torch.utils._pytree.tree_leaves(net(x)) if t is not None]

    torch.testing.assert_close(on_our_kernels(run), run(), rtol=0.05, atol=0.02)


def test_an_lstm_trains_under_autocast():
    net, x = nn.LSTM(5, 9), torch.randn(4, 3, 5)
    y, *grads = on_our_kernels(lambda: torch.autocast("cpu", torch.bfloat16)(step)(net, x))
    assert y.dtype is torch.bfloat16
    torch.testing.assert_close(grads, step(net, x)[1:])


@pytest.mark.parametrize(
    ("flag", "kernel", "groups", "is_declined"),
    [("amx_bf16", 3, 1, True), ("amx_bf16", 3, 64, False), ("avx512_bf16", 3, 1, True)],
)
def test_dense_layers_go_to_a_matrix_unit(flags, flag, kernel, groups, is_declined):
    flags.add(flag)
    reason = "convolution: this CPU multiplies bfloat16 natively"
    before = cliffless.torch.stats()["declined"].get(reason, 0)
    with cliffless.torch.enabled():
        nn.Conv2d(64, 64, kernel, groups=groups).bfloat16()(torch.randn(1, 64, 9, 9).bfloat16())
    assert cliffless.torch.stats()["declined"].get(reason, 0) == before + is_declined


@pytest.mark.parametrize("dtype", SHORT, ids=str)
@pytest.mark.parametrize("freezing", [False, True])
def test_the_graph_engine(dtype, freezing):
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU(), nn.Conv2d(8, 4, 1))
    net, x = net.eval().to(dtype), torch.randn(2, 3, 9, 9).to(dtype)
    torch.compiler.reset()
    runs = cliffless.torch.stats()["ran"].get("graph", 0)
    with torch.no_grad():
        y = torch.compile(net, backend="cliffless", options={"freezing": freezing})(x)
        assert y.dtype is dtype
        assert error(y, net.double()(x.double())) < torch.finfo(dtype).eps / 2
    assert cliffless.torch.stats()["ran"]["graph"] == runs + 1


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_the_array_functions(dtype):
    x, weight = (torch.randint(-2, 3, shape).to(dtype) for shape in ((2, 3, 9), (4, 3, 2)))
    x = x[..., ::2]
    y = cliffless.conv(x, weight)
    name = number_types.name_of(dtype)
    assert y.dtype == np.dtype(getattr(ml_dtypes, name, name))
    assert y.tolist() == F.conv1d(x.double(), weight.double()).tolist()
    assert cliffless.conv_grad_input(y, weight, x.shape).dtype == y.dtype
    assert cliffless.conv_grad_weight(x, y, weight.shape).dtype == y.dtype
    with pytest.raises(TypeError, match=f"weight is float32, but the first operand is {name}"):
        cliffless.conv(x, weight.float())


def test_run_checks_short_types_and_says_what_declined_calls_cost(tmp_path):
    (tmp_path / "train.py").write_text("""
import torch
from torch import nn
net = nn.Sequential(nn.Conv1d(3, 8, 3), nn.BatchNorm1d(8), nn.SiLU(), nn.MaxPool1d(2), nn.GRU(9, 4))
for dtype in torch.bfloat16, torch.float16:
    with torch.autocast("cpu", dtype):
        y = net(torch.randn(2, 3, 20))[0]
    y.sum().backward()
x = torch.randn(2, 3, 20).double().requires_grad_()
y = nn.GRUCell(9, 2).double()(net.double()(x)[0].sum(-1, True).expand(-1, -1, 9)[0])
torch.autograd.grad(y.sum(), x, create_graph=True)[0].square().sum().backward()
""")
    flags = "--check", "--compare", "--verbose"  # A short summary has only the slowest declines.
    result = python("-m", "cliffless", "run", *flags, "train.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert not re.search("Not (fully )?checked|Not compared", result.stderr)
    assert "gru_cell: a single step in float64 (1 call, " in result.stderr
    declined = r"batch_norm: dtype is float64 \(1 call, .* of the run\)"
    assert re.search(rf"{declined}\s+remedy: run these layers in float32", result.stderr)


def test_bench_takes_a_type():
    layer = (
        "--batch",
        "1",
        "--in-channels",
        "4",
        "--out-channels",
        "4",
        "--input",
        "32",
        "--kernel",
        "3",
    )
    result = python("-m", "cliffless", "bench", *layer, "--dtype", "float64", "--seconds", "0.01")
    assert result.returncode == 0, result.stderr
    assert "float64" in result.stdout
