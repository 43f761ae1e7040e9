"""torch.compile(model, backend="cliffless") against eager PyTorch."""

import copy
import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from cliffless.torch._compile import linear
from cliffless.torch._compile.part import Part
from random_nets import RandomNet
from support import counting, python

SEEDS = 200 if os.environ.get("CLIFFLESS_TEST_ALL") else 24


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function, freezing=False, **keywords):
    return torch.compile(function, backend="cliffless", options={"freezing": freezing}, **keywords)


def assert_close(actual, expected, tolerance=2e-5):
    assert actual.shape == expected.shape
    assert (actual - expected).norm() <= tolerance * expected.norm()


def plan_of(function, *inputs):
    """The steps of the one part that a frozen function makes."""
    with torch.no_grad():
        assert_close(compiled(function, True)(*inputs), function(*inputs))
    parts = [each for each in gc.get_objects() if type(each) is Part and each.latest_runner]
    runner = parts[-1].latest_runner
    for part in parts:
        part.latest_runner = None
    assert len(parts) == 1
    return runner.describe().splitlines()[:-1]


@pytest.fixture
def plan():
    for each in gc.get_objects():
        if type(each) is Part:
            each.latest_runner = None
    return plan_of


def block(channels=16):
    norm = nn.BatchNorm2d(channels)
    norm.running_mean.normal_()
    return nn.Sequential(nn.Conv2d(channels, channels, 3, padding=1), norm, nn.ReLU()).eval()


@pytest.mark.parametrize("seed", range(SEEDS))
def test_inference_of_random_nets(seed):
    case = RandomNet(seed)
    net = case.net.eval()
    with torch.no_grad(), counting() as calls:
        actual, expected = compiled(net, freezing=seed % 2 == 0)(case.x), net(case.x)
    assert calls["ran"]["graph"] >= 1
    assert not [reason for reason in calls["declined"] if reason.startswith("graph")]
    assert_close(actual, expected)
    assert all(
        size == 1 or ours == stock
        for size, ours, stock in zip(actual.shape, actual.stride(), expected.stride(), strict=True)
    )


@pytest.mark.parametrize("seed", range(1000, 1000 + SEEDS))
def test_training_of_random_nets(seed):
    case = RandomNet(seed)

    def step(wrap, dtype):
        net = copy.deepcopy(case.net).to(dtype)
        x = case.x.to(dtype).requires_grad_()
        y = wrap(net)(x)
        grad = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(dtype)
        gradients = torch.autograd.grad(y, [x, *net.parameters()], grad)
        groups = [y], gradients, [torch.ones(1), *net.buffers()]
        return [torch.cat([each.flatten().double() for each in group]) for group in groups]

    try:
        expected = step(lambda net: net, torch.float64)
    except RuntimeError as error:  # An activation has overwritten what another saved.
        pytest.skip(str(error)[:60])
    with counting() as calls:
        actual = step(compiled, torch.float32)
    assert calls["ran"]["convolution_backward"] >= 1
    for ours, exact in zip(actual, expected, strict=True):
        assert_close(ours, exact, 1e-3)


def test_a_norm_takes_in_its_residual_and_activation_in_both_passes():
    norm = nn.BatchNorm2d(24)

    def function(x, residual):
        return F.silu(F.dropout(norm(F.relu(norm(x) + residual, inplace=True)), 0.0))

    inputs = [torch.randn(3, 24, 13, 11, requires_grad=True) for _ in range(2)]
    run = compiled(function)
    run(*inputs)
    with torch.profiler.profile() as profile:
        y = run(*inputs)
        gradients = torch.autograd.grad(y, inputs, y)
    names = {event.name for event in profile.events()}
    assert not [
        n for n in names if any(w in n for w in ("relu", "silu", "threshold", "batch_norm"))
    ]
    y = function(*inputs)
    for pair in zip(gradients, torch.autograd.grad(y, inputs, y), strict=True):
        assert_close(*pair, 1e-4)


@pytest.mark.parametrize(("shape", "slopes"), [((3, 4, 5, 6), 4), ((3, 4), 4), ((7,), 1)])
def test_prelu_in_training(shape, slopes):
    inputs = torch.randn(shape, requires_grad=True), torch.randn(slopes, requires_grad=True)
    ours, stock = (run(*inputs) for run in (compiled(lambda x, w: F.prelu(x, w)), F.prelu))
    for pair in zip(*(torch.autograd.grad(y, inputs, y) for y in (ours, stock)), strict=True):
        assert_close(*pair, 1e-5)


@pytest.fixture
def narrow_blas(monkeypatch):
    monkeypatch.setattr(linear, "blas_is_narrow", lambda: True)


@pytest.mark.usefixtures("narrow_blas")
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("rows", [(130,), (3, 50), (2, 1, 9, 8)])
def test_a_large_linear_layer_in_training(rows, has_bias):
    layer = nn.Linear(257, 300, has_bias)

    def step(wrap, x):
        y = wrap(lambda x: layer(x).relu_())(x)
        inputs = [x, *layer.parameters()]
        return y, *torch.autograd.grad(y, inputs, y.detach())

    for shape in rows, (7, *rows[1:]), (0, *rows[1:]):
        x = torch.randn(*shape, 260)[..., :257].requires_grad_()
        with counting() as calls:
            actual = step(partial(compiled, dynamic=True), x)
        assert shape != rows or calls["ran"]["convolution_backward"] == 1
        for ours, stock in zip(actual, step(lambda function: function, x), strict=True):
            assert_close(ours, stock, 1e-5)
            assert ours.stride() == stock.stride() or not ours.numel()


@pytest.mark.usefixtures("narrow_blas")
def test_a_large_linear_layer_has_a_second_derivative():
    layer, x = nn.Linear(256, 256), torch.randn(200, 256, requires_grad=True)

    def penalty(run):
        (grad,) = torch.autograd.grad(run(x).tanh().sum(), x, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), [x, *layer.parameters()])

    with counting() as calls:
        actual = penalty(compiled(layer))
    assert calls["ran"]["convolution"] == 1
    for pair in zip(actual, penalty(layer), strict=True):
        assert_close(*pair, 1e-5)


@pytest.mark.usefixtures("narrow_blas")
def test_the_input_of_a_frozen_linear_layer_may_be_overwritten():
    layer, x = nn.Linear(256, 256).requires_grad_(False), torch.randn(200, 256, requires_grad=True)

    def function(x):
        hidden = x * 2
        hidden += layer(hidden)
        return hidden.sum()

    assert_close(*(torch.autograd.grad(run(x), x)[0] for run in (compiled(function), function)))


def test_padding_norm_activation_and_residual_make_one_step(plan):
    conv, norm = nn.Conv2d(16, 16, 3), block()[1]
    steps = plan(
        lambda x: F.silu(norm(conv(F.pad(x, (0, 2, 1, 1)))) * 2 + x), torch.randn(1, 16, 9, 9)
    )
    assert len(steps) == 1
    assert "then 2 steps" in steps[0]


def test_permutes_splits_and_concatenations_cost_nothing(plan):
    a, b, c = nn.Conv2d(3, 32, 1), nn.Conv2d(16, 8, 3, padding=1), nn.Linear(40, 5)

    def function(x):
        y = a(x)
        return c(torch.cat([y, b(y.chunk(2, 1)[1])], 1).permute(0, 2, 3, 1))

    assert [step.split()[0] for step in plan(function, torch.randn(2, 3, 8, 8))] == ["conv"] * 3


@pytest.mark.parametrize("stride", [1, 2])
def test_a_depthwise_layer_runs_band_by_band_with_its_neighbours(plan, stride):
    net = nn.Sequential(
        *(nn.Conv2d(8, 32, 1), nn.SiLU()),
        *(nn.Conv2d(32, 32, 3, stride, 1, groups=32), nn.ReLU6()),
        nn.Conv2d(32, 8, 1),
    )
    steps = plan(lambda x: net(x) + x[..., ::stride, ::stride], torch.randn(2, 8, 1501, 45))
    assert "bands" in steps[0]
    assert len(steps) == 4


def test_an_activation_cannot_hide_a_nan_or_spread_it():
    net, x = block(32), torch.randn(1, 32, 24, 24)
    x[0, 3, 10, 10], x[0, 5, 20, 3] = torch.nan, 1e30
    with torch.no_grad():
        actual, expected = compiled(net, True)(x), net(x)
    assert torch.equal(actual.isnan(), expected.isnan())
    torch.testing.assert_close(
        actual[..., :19, :], expected[..., :19, :], equal_nan=True, atol=1e-4, rtol=0
    )


def _through_data(net):
    net[0].weight.data.mul_(2)


def _through_numpy(net):
    net[1].running_mean.numpy()[:] += 1


def _optimiser_step(net):
    net[0].weight.grad = torch.ones_like(net[0].weight)
    torch.optim.SGD(net.parameters(), 0.1).step()


def _new_data(net):
    net[0].weight.data = torch.randn_like(net[0].weight)


def _new_parameter(net):
    net[0].bias = nn.Parameter(torch.randn(16))


def _loaded(net):
    net.load_state_dict(block().state_dict())


NOTICED = _optimiser_step, _new_data, _new_parameter, _loaded


@pytest.mark.parametrize(
    ("freezing", "changes"), [(False, (_through_data, _through_numpy, *NOTICED)), (True, NOTICED)]
)
@torch.no_grad()
def test_changed_weights_are_used(freezing, changes):
    net, x = block(), torch.randn(1, 16, 12, 12)
    run = compiled(net, freezing)
    for change in (*changes, *changes):
        run(x), run(x)
        change(net)
        assert_close(run(x), net(x))


@torch.no_grad()
def test_instances_have_their_own_frozen_weights_and_can_be_freed():
    x, nets = torch.randn(1, 16, 12, 12), [block(), block()]
    for net in nets * 2:
        assert_close(compiled(net, True)(x), net(x))
    memory = weakref.ref(net[0].weight.untyped_storage())
    del net, nets
    torch.compiler.reset()
    gc.collect()
    assert memory() is None


@pytest.mark.parametrize("dynamic", [None, True])
@torch.no_grad()
def test_dynamic_shapes_and_graph_breaks(dynamic):
    first, second = block(), nn.Linear(16, 3)

    def function(x):
        y = F.adaptive_avg_pool2d(first(x), 1)
        torch._dynamo.graph_break()
        return second(y.view(y.size(0), -1))

    run = compiled(function, True, dynamic=dynamic)
    for size in range(2, 14):
        x = torch.randn(size, 16, size + 5, 2 * size)
        with counting() as calls:
            assert_close(run(x), function(x))
        assert calls["ran"]["graph"] in ((2, 3) if dynamic else (2,))  # Then epsilon is an input.


def _writes_its_input(x):
    return F.avg_pool2d(x.relu_().mul_(2), 2)


def _writes_through_a_view(x):
    y = F.avg_pool2d(x, 2)
    y[:, :1].add_(1)
    return y.tanh() * y


def _returns_views(x):
    y = F.avg_pool2d(x, 2)
    view = y.transpose(2, 3)
    y.cumsum_(1)
    return view * 1 + y


def _uses_the_old_name(x):
    y = F.avg_pool2d(x, 2)
    before = y * 2
    y.relu_()
    return y + before


def _reads_before_a_write(x):
    y = F.avg_pool2d(x, 2)
    x.zero_()
    return y + F.avg_pool2d(x, 2)


@pytest.mark.parametrize(
    "function",
    [
        _writes_its_input,
        _writes_through_a_view,
        _returns_views,
        _uses_the_old_name,
        _reads_before_a_write,
    ],
)
def test_writes_in_place_are_seen_as_in_eager_mode(function):
    ours = torch.randn(2, 3, 8, 8)
    stock = ours.clone()
    with counting() as calls:
        assert_close(compiled(function)(ours), function(stock))
    assert calls["ran"]["graph"] >= 1
    assert torch.equal(ours, stock)


def test_a_write_to_the_result_of_idle_dropout_reaches_its_input():
    def function(x):
        y = x * 2 + 1
        return F.dropout(y, 0.5, training=False).relu_() + y

    x = torch.randn(4, 5)
    assert_close(compiled(function)(x), function(x), 1e-6)


def test_what_the_engine_lacks_is_named():
    with counting() as calls:
        compiled(lambda x: F.avg_pool2d(x, 2).cumsum(1))(torch.randn(1, 2, 4, 4))
    assert calls == {"ran": {"graph": 1}, "declined": {"cumsum: not in the graph engine": 1}}


def test_threads_may_share_a_model():
    net, inputs = block(), [torch.randn(1, 16, 20, 20) for _ in range(32)]
    run = torch.no_grad()(compiled(net, True))
    expected = list(map(run, inputs))
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(run, inputs), expected))


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="no option 'frozen'"):
        torch.compile(torch.relu, backend="cliffless", options={"frozen": True})(torch.ones(1))


def test_the_backend_needs_no_import():
    program = """if True:
        import sys, torch
        torch.compile(torch.nn.AvgPool2d(2), backend="cliffless")(torch.ones(1, 1, 4, 4))
        assert sys.modules["cliffless.torch"].stats()["ran"] == {"graph": 1}
    """
    result = python("-c", program)
    assert result.returncode == 0, result.stderr
