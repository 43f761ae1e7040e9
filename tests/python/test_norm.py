"""Batch, instance and group norm under PyTorch."""

import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils.checkpoint import checkpoint

import cliffless.torch
from cliffless._tools.run import check, compare
from cliffless.torch._core import calls as _calls
from support import (
    assert_accurate,
    assert_all_accurate,
    channels_last,
    counting,
    on_our_kernels,
    output_and_gradients,
    uses_with_torchscript,
)

BATCH = ("batch_norm", "batch_norm_backward")
GROUP = ("group_norm", "group_norm_backward")
INSTANCE = ("instance_norm", "instance_norm_backward")
KINDS = ["batch", "eval", "instance", "tracked_instance", "group"]
aten = torch.ops.aten


@pytest.fixture(autouse=True)
def one_thread():
    """Thousands of tiny calls spend their time waiting for threads."""
    torch.set_num_threads(1)


def sliced(x):
    return torch.stack([x, x], -1).flatten(-2)[..., ::2]


LAYOUTS = {
    "contiguous": lambda x: x,
    "channels_last": channels_last,
    "sliced": sliced,
    "sliced_channels_last": lambda x: channels_last(torch.cat([x, x], 1))[:, : x.shape[1]],
    "transposed": lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
}


def make_layer(kind, shape, affine=True):
    channels, rank = shape[1], max(len(shape) - 2, 1)
    if kind == "group":
        layer = nn.GroupNorm(max(channels // 3, 1), channels, affine=affine)
    else:
        name = "InstanceNorm" if "instance" in kind else "BatchNorm"
        layer = getattr(nn, f"{name}{rank}d")(
            channels, affine=affine, track_running_stats=kind != "instance"
        )
    for tensor in (*layer.parameters(), *layer.buffers()):
        if tensor.is_floating_point():
            tensor.data.uniform_(0.5, 2)
    return layer.train(kind != "eval")


def operators(kind):
    return {"group": GROUP, "instance": INSTANCE}.get(kind, BATCH)


def step(layer, x, grad):
    """The output, the gradients and the running statistics, from a copy of the layer."""
    layer, x = copy.deepcopy(layer).to(x.dtype), x.detach().requires_grad_()
    y = layer(x)
    return y, *torch.autograd.grad(y, [x, *layer.parameters()], grad), *layer.buffers()


SHAPES = [(9, 6), (3, 6, 11), (2, 18, 13, 12), (5, 1, 7, 3), (2, 3, 4, 5, 6), (8, 6, 1, 1)]


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_values_and_strides(kind, affine):
    for shape in SHAPES:
        if "instance" in kind and shape[2:] in ((), (1, 1)):
            continue
        layer, x, grad = make_layer(kind, shape, affine), torch.randn(shape), torch.randn(shape)
        expected = step(layer, x.double(), grad.double())
        pairs = [(f(x), g(grad)) for f, g in itertools.product(LAYOUTS.values(), repeat=2)]
        pairs = pairs if affine else pairs[:: len(LAYOUTS) + 1]
        strides = [[t.stride() for t in step(layer, *pair)] for pair in pairs]
        with on_our_kernels(*operators(kind)):
            for pair, stock_strides in zip(pairs, strides, strict=True):
                actual = step(layer, *pair)
                assert_all_accurate(actual, expected)
                assert [t.stride() for t in actual] == stock_strides, (shape, pair[0].stride())


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("kind", KINDS)
def test_mean_of_a_thousand_deviations(kind, layout):
    shape = (4, 6, 70, 90)
    layer, x, grad = make_layer(kind, shape), torch.randn(shape) + 1000, torch.randn(shape) + 1
    if kind == "eval":
        layer.running_mean += 999
    expected = step(layer, x.double(), grad.double())
    with on_our_kernels(*operators(kind)):
        actual = step(layer, LAYOUTS[layout](x), LAYOUTS[layout](grad))
    assert_all_accurate(actual, expected)


NAMES = {
    "nn.functional.batch_norm",
    "nn.functional.instance_norm",
    "nn.functional.group_norm",
    "native_batch_norm",
    "_native_batch_norm_legit",
}
OPERATORS = {i.name: i for i in op_db if i.name in NAMES and not i.variant_test_name}


def evaluate(info, sample, dtype):
    """Each tensor that the operator returns, writes or differentiates."""
    tensors = []

    def convert(value):
        if not isinstance(value, torch.Tensor):
            return value
        tensors.append(copy.deepcopy(value.detach()).to(dtype).requires_grad_(value.requires_grad))
        return tensors[-1]

    sample = sample.transform(convert)
    results = info.op(sample.input, *sample.args, **sample.kwargs)
    results = results if isinstance(results, tuple) else (results,)
    grad = torch.randn(results[0].shape, generator=torch.Generator().manual_seed(1)).to(dtype)
    leaves = [tensor for tensor in tensors if tensor.requires_grad]
    return *results, *tensors, *torch.autograd.grad(results[0], leaves, grad, allow_unused=True)


@pytest.mark.parametrize("contiguous", [True, False])
@pytest.mark.parametrize("name", sorted(NAMES))
def test_opinfo_samples(name, contiguous):
    info = OPERATORS[name]
    samples = list(info.sample_inputs("cpu", torch.float32, requires_grad=True))
    samples = samples if contiguous else [sample.noncontiguous() for sample in samples]
    expected = [evaluate(info, sample, torch.float64) for sample in samples]
    with cliffless.torch.enabled():
        for sample, wanted in zip(samples, expected, strict=True):
            with counting() as calls:
                actual = evaluate(info, sample, torch.float32)
            torch.testing.assert_close(
                actual, wanted, check_dtype=False, rtol=1e-4, atol=1e-4, equal_nan=True
            )
            if sample.input.numel() > 0 and sample.kwargs.get("eps", 0) >= 0:
                assert calls["ran"], sample
                assert not calls["declined"], sample


ONES = torch.ones(4)
X = torch.arange(24.0).view(2, 4, 3)
INVALID = {
    "weight": lambda: F.batch_norm(X, None, None, ONES[:3], training=True),
    "running": lambda: F.batch_norm(X, ONES[:3], ONES[:3]),
    "no statistics": lambda: F.batch_norm(X, None, None),
    "mixed types": lambda: F.batch_norm(X, ONES, ONES, ONES.double()),
    "empty": lambda: aten.native_batch_norm(X[:0], None, None, None, None, True, 0.1, 1e-5),
    "rank": lambda: aten.native_batch_norm(ONES, None, None, None, None, True, 0.1, 1e-5),
    "instance weight": lambda: F.instance_norm(X, weight=ONES[:3]),
    "instance statistics": lambda: F.instance_norm(X, use_input_stats=False),
    "groups": lambda: aten.native_group_norm(X, None, None, 2, 4, 3, 3, 1e-5),
    "no groups": lambda: aten.native_group_norm(X, None, None, 2, 4, 3, 0, 1e-5),
    "sizes": lambda: aten.native_group_norm(X, None, None, 2, 4, 5, 2, 1e-5),
    "bias": lambda: aten.native_group_norm(X, ONES, ONES[:2], 2, 4, 3, 2, 1e-5),
}


@pytest.mark.parametrize("case", INVALID)
def test_invalid_arguments_raise_pytorchs_errors(case):
    with pytest.raises((RuntimeError, ValueError, IndexError)) as stock:
        INVALID[case]()
    with cliffless.torch.enabled(), pytest.raises(stock.type) as ours:
        INVALID[case]()
    assert str(ours.value).startswith(str(stock.value))


def test_other_types_are_declined():
    with counting() as calls, cliffless.torch.enabled():
        F.group_norm(X, 2)
        F.group_norm(X.double(), 2)
    assert calls == {"ran": {"group_norm": 1}, "declined": {"group_norm: dtype is float64": 1}}


def test_more_than_three_spatial_axes():
    x = torch.randn(2, 4, 2, 3, 1, 5)
    expected = output_and_gradients(lambda x: F.group_norm(x, 2), [x], torch.float64)
    with on_our_kernels(*GROUP):
        assert_all_accurate(output_and_gradients(lambda x: F.group_norm(x, 2), [x]), expected)


def test_cumulative_average():
    ours, stock = nn.BatchNorm1d(3, momentum=None), nn.BatchNorm1d(3, momentum=None)
    for x in torch.randn(4, 5, 3):
        stock(x)
        with on_our_kernels("batch_norm"):
            ours(x)
    assert_all_accurate(list(ours.buffers()), list(stock.buffers()))


@pytest.mark.parametrize("training", [True, False])
def test_only_wanted_gradients_are_returned(training):
    arguments = X.sin(), X, ONES, ONES, ONES, X.mean((0, 2)), ONES, training, 1e-5
    expected = aten.native_batch_norm_backward(*arguments, [True] * 3)
    for wanted in itertools.product([False, True], repeat=3):
        with on_our_kernels("batch_norm_backward"):
            actual = aten.native_batch_norm_backward(*arguments, wanted)
        assert tuple(t is not None for t in actual) == wanted
        assert_all_accurate(*(list(itertools.compress(ts, wanted)) for ts in (actual, expected)))


@pytest.mark.parametrize("kind", ["batch", "group"])
def test_same_bits_on_any_thread_count(kind):
    shape = (2, 3, 150, 170)
    layer, x, grad = make_layer(kind, shape), torch.randn(shape), torch.randn(shape)
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        with on_our_kernels(*operators(kind)):
            results.append(step(layer, x, grad))
    assert all(map(torch.equal, *results))


def make_net():
    shape = (3, 6, 5, 4)
    layers = [make_layer(kind, shape) for kind in KINDS]
    return nn.Sequential(*(m for layer in layers for m in (layer, nn.Tanh()))), torch.randn(shape)


def gradient(function, x, **options):
    x = x.detach().requires_grad_()
    return x, torch.autograd.grad(function(x).sin().sum(), x, **options)[0]


def second_gradient(net, x):
    x, first = gradient(net, x, create_graph=True)
    second = torch.autograd.grad(first.square().sum(), [x, *net.parameters()])
    return torch.cat([tensor.flatten() for tensor in second])


def functional_gradient(net, x):
    net[0].track_running_stats = False  # As torch.func asks.
    net[6].running_mean = net[6].running_var = None
    return torch.func.grad(lambda x: net(x).sin().sum())(x)


FEATURES = {
    "double_backward": second_gradient,
    "checkpoint": lambda net, x: gradient(lambda x: checkpoint(net, x, use_reentrant=False), x)[1],
    "inference_mode": lambda net, x: torch.inference_mode()(net)(x),
    "compile": lambda net, x: gradient(torch.compile(net, backend="aot_eager", fullgraph=True), x)[
        1
    ],
    "export": lambda net, x: torch.export.export(net, (x,)).module()(x),
    "trace": lambda net, x: gradient(torch.jit.trace(net, x, check_trace=False), x)[1],
    "func_grad": functional_gradient,
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.*deprecated")
@pytest.mark.parametrize("feature", uses_with_torchscript(FEATURES))
def test_features(feature):
    net, x = make_net()
    eager = {
        "compile": lambda net, x: gradient(net, x)[1],
        "export": lambda net, x: net(x),
    }.get(feature, FEATURES[feature])
    reference = copy.deepcopy(net).double()
    expected = eager(reference, x.double())
    with counting() as calls, cliffless.torch.enabled():
        actual = FEATURES[feature](net, x)
    assert_accurate(actual, expected)
    assert {"batch_norm", "group_norm"} <= calls["ran"].keys()
    assert not calls["declined"]


def test_checking_and_comparing_leave_running_statistics_alone(monkeypatch):
    net, x = make_net()
    expected, layers, errors = step(net, x, x), set(), []

    def observe(call, operands):
        results = call.run(operands)
        layers.add(call.layer())
        errors.extend(check.errors(call, operands, results).values())
        assert min(compare.Replay(call, operands).race()[:2]) > 0
        return results

    monkeypatch.setattr(compare, "_SECONDS_PER_TURN", 1e-9)
    _calls.observe(observe)
    with on_our_kernels(*BATCH, *GROUP, *INSTANCE):
        actual = step(net, x, x)
    buffers = len(list(net.buffers()))
    assert_all_accurate(actual[-buffers:], expected[-buffers:])
    assert max(errors) < 1e-3
    assert layers == {
        "batch_norm 3×6×5×4",
        "batch_norm 3×6×5×4 eval",
        "batch_norm 1×18×5×4",
        "instance_norm 3×6×5×4",
        "group_norm 3×6×5×4 groups 2",
    }


@pytest.mark.parametrize("is_tracked", [False, True])
@pytest.mark.parametrize("batch", [1, 2])
def test_a_gradient_that_is_one_channels_last_sample(batch, is_tracked):
    """Stock PyTorch 2.13 is wrong here, which must neither reach us nor fail `--check`."""
    errors = {}

    def observe(call, operands):
        results = call.run(operands)
        errors.update(check.errors(call, operands, results))
        return results

    x = torch.randn(batch, 6, 5, 7, requires_grad=True)
    grad = channels_last(torch.randn(1, batch * 6, 5, 7)).view(x.shape)
    expected = torch.autograd.grad(F.layer_norm(x.double(), (5, 7)), x, grad.double())
    _calls.observe(observe)
    with on_our_kernels(*(BATCH if is_tracked else INSTANCE)):
        output = nn.InstanceNorm2d(6, track_running_stats=is_tracked)(x)
        assert_all_accurate(torch.autograd.grad(output, x, grad), expected)
    assert errors["grad_input"] < 1e-5
