"""What autograd sees: checkpoints, writes in place, inference tensors and gradients' strides."""

import contextlib
import copy
import functools
import itertools

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils.rnn import PackedSequence
from torch.utils.checkpoint import checkpoint

import cliffless.torch
from rnn_support import both_passes, floats, initial_state
from support import FAMILIES, Watching, assert_all_accurate, channels_last, counting, on_our_kernels


class OverRows(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x.flatten(1, 2))[0].unflatten(1, x.shape[1:3])


LAYERS = {
    "max_pool": lambda: nn.MaxPool2d(3, 1, 1),
    "adaptive_avg_pool": lambda: nn.AdaptiveAvgPool2d((3, 1)),
    "instance_norm": lambda: nn.InstanceNorm2d(4, affine=True),
    "convolution": lambda: nn.Conv2d(4, 4, 4, padding="same"),
    "lstm": lambda: OverRows(nn.LSTM(6, 6, 2, batch_first=True, dropout=0.3)),
    "gru": lambda: OverRows(nn.GRU(6, 3, batch_first=True, bidirectional=True)),
}
SURROUNDINGS = {
    "plain": contextlib.nullcontext,
    "off": functools.partial(cliffless.torch.enabled, FAMILIES),
    "mode": Watching,
    "forward_ad": forward_ad.dual_level,
}


@pytest.fixture
def x():
    return torch.randn(2, 4, 3, 6)


def assert_as_on_stock(work):
    """Values, strides and the generator's state. Returns the operators that ran on our kernels."""
    torch.manual_seed(1)
    with cliffless.torch.enabled(FAMILIES):
        expected, state = work(contextlib.nullcontext), torch.get_rng_state()
    torch.manual_seed(1)
    with counting() as calls:
        actual = work(cliffless.torch.enabled)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, check_stride=True)
    assert torch.equal(torch.get_rng_state(), state)
    return calls["ran"].keys()


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_a_checkpoint_whose_passes_meet_different_surroundings(name, reentrant, x):
    net = nn.Sequential(LAYERS[name](), nn.Dropout(), nn.Tanh())

    def work(first, second, on):
        leaf, copied = x.clone().requires_grad_(), copy.deepcopy(net)
        with on(), SURROUNDINGS[first]():
            y = checkpoint(copied, leaf, use_reentrant=reentrant)
        with on(), SURROUNDINGS[second]():
            y.backward(torch.randn_like(y))
        return y, leaf.grad, *(parameter.grad for parameter in copied.parameters())

    for first, second in itertools.product(SURROUNDINGS, repeat=2):
        ran = assert_as_on_stock(functools.partial(work, first, second))
        assert name in ran or first != "plain"
        assert f"{name}_backward" in ran or (first, second) != ("plain", "plain")


@pytest.mark.parametrize("name", LAYERS)
def test_a_checkpoint_recomputed_under_vmap(name, x):
    layer = LAYERS[name]().eval()

    def work(on):
        leaf = x.clone().requires_grad_()
        with on():
            y = checkpoint(layer, leaf, use_reentrant=False)
            rows = torch.randn(2, *y.shape)
            return torch.vmap(lambda row: torch.autograd.grad(y, leaf, row)[0])(rows).contiguous()

    assert name in assert_as_on_stock(work)


def test_a_checkpoint_that_switches_and_watches_within_itself(x):
    layers = [LAYERS["gru"]() for _ in range(4)]

    def function(x):
        for layer, name in zip(layers, ("plain", "mode", "off", "plain"), strict=True):
            with SURROUNDINGS[name]():
                x = layer(x)
        return x

    def work(on):
        leaf = x.clone().requires_grad_()
        with on():
            y = checkpoint(function, leaf, use_reentrant=False)
        return torch.autograd.grad(y.square().sum(), leaf)

    assert assert_as_on_stock(work) == {"gru", "gru_backward"}


@pytest.mark.parametrize("name", LAYERS)
def test_a_residual_added_in_place(name, x):
    layer = LAYERS[name]()
    if name.endswith("pool"):  # PyTorch saves the input, so the result is what may be written to.
        layer = nn.Sequential(nn.ZeroPad2d(0), layer, nn.ReLU(inplace=True))

    def work(on):
        leaf = channels_last(x).requires_grad_()
        with on():
            z = leaf * 2
            z += layer(z)
            return torch.autograd.grad(z.square().sum(), [leaf, *layer.parameters()])

    assert {name, f"{name}_backward"} == assert_as_on_stock(work)


@pytest.mark.parametrize("name", LAYERS)
def test_second_derivatives(name, x):
    """Pooling is linear, and yet its input counts as used, with a second derivative of zero."""
    layer = LAYERS[name]()

    def work(on):
        leaf = channels_last(x).requires_grad_()
        with on():
            y = layer(leaf)
            grad = torch.randn_like(y).requires_grad_()
            (first,) = torch.autograd.grad(y, leaf, grad, create_graph=True)
            return first, *torch.autograd.grad(first.sin().sum(), [leaf, grad], allow_unused=True)

    assert name in assert_as_on_stock(work)


def results_with_one_odd_tensor(layer, arguments, trained, odd, oddity):
    """`odd` names a parameter or an argument, to overwrite or to make under inference_mode."""
    tensors = {}
    for name, tensor in (arguments | dict(layer.named_parameters())).items():
        with torch.inference_mode(name == odd and oddity == "inference"):
            tensors[name] = tensor.detach().clone()
    leaves = [
        tensor.requires_grad_()
        for name, tensor in tensors.items()
        if any(word in name for word in trained) and not tensor.is_inference()
    ]
    tensors = {name: t.clone() if t.requires_grad else t for name, t in tensors.items()}
    x, *states = (tensors[name] for name in arguments if name != "sizes")
    if "sizes" in tensors:
        x = PackedSequence(x, tensors["sizes"])
    weights = {name: tensors[name] for name, _ in layer.named_parameters()}
    inputs = (x, tuple(states) if states[1:] else states[0]) if states else (x,)
    outputs = floats(torch.func.functional_call(layer, weights, inputs))
    if oddity == "overwritten":
        tensors[odd].detach().add_(1)
    return torch.autograd.grad(sum(output.sin().sum() for output in outputs), leaves)


def count_odd_tensors_that_stock_accepts(layer, arguments, trainable, oddity):
    accepted, names = 0, [*arguments, *dict(layer.named_parameters())]
    for trained, odd in itertools.product(trainable, names):
        work = functools.partial(
            results_with_one_odd_tensor, layer, arguments, trained, odd, oddity
        )
        try:
            expected = work()
        except (RuntimeError, ValueError):
            continue
        accepted += 1
        with counting() as calls, cliffless.torch.enabled():
            torch.testing.assert_close(work(), expected, rtol=1e-4, atol=1e-4)
        assert calls["ran"]
        assert calls["declined"] == {}
    return accepted


@pytest.mark.parametrize("oddity", ["overwritten", "inference"])
@pytest.mark.parametrize("name", ["instance_norm", "convolution"])
def test_tensors_that_pytorch_does_not_save(name, oddity, x):
    trainable = ["x"], ["weight"], ["bias"], ["x", "weight", "bias"]
    layer, arguments = LAYERS[name](), {"x": channels_last(x)}
    accepted = count_odd_tensors_that_stock_accepts(layer, arguments, trainable, oddity)
    assert accepted


RECURRENT = {
    "lstm": nn.LSTM,
    "projected": functools.partial(nn.LSTM, proj_size=2),
    "gru": nn.GRU,
    "rnn": nn.RNN,
}


@pytest.mark.parametrize("oddity", ["overwritten", "inference"])
@pytest.mark.parametrize("form", ["one_step", "steps", "packed"])
@pytest.mark.parametrize("kind", RECURRENT)
def test_tensors_that_pytorch_does_not_save_in_a_recurrent_layer(kind, form, oddity):
    layer = RECURRENT[kind](3, 4, 2)
    arguments = {"x": torch.randn({"one_step": (1, 2, 3), "steps": (2, 2, 3)}.get(form, (3, 3)))}
    arguments |= zip(("hidden", "cell"), floats(initial_state(layer, 2)), strict=False)
    if form == "packed":
        arguments["sizes"] = torch.tensor([2, 1])
    trainable = ["x"], ["hidden"], ["_l"], ["_l1"], ["bias_ih_l0"], ["weight_hr_l0", "cell"]
    assert count_odd_tensors_that_stock_accepts(layer, arguments, trainable, oddity) > 3


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("kind", RECURRENT)
def test_gradients_of_a_recurrent_layer_have_the_strides_of_pytorch(kind, create_graph):
    def work(layer, x, on):
        state = initial_state(layer, x.shape[not layer.batch_first])
        leaves = [t.requires_grad_() for t in (x.detach(), *floats(state), *layer.parameters())]
        with on():
            y = layer(leaves[0], state)[0]
            return torch.autograd.grad(y.sin().sum(), leaves, create_graph=create_graph)

    for batch_first, order in itertools.product([False, True], itertools.permutations(range(3))):
        layer = RECURRENT[kind](3, 4, batch_first=batch_first, bidirectional=batch_first)
        x = torch.empty_permuted((5, 2, 3), order).normal_()
        assert both_passes(layer)[0] in assert_as_on_stock(functools.partial(work, layer, x))


@pytest.mark.parametrize("inplace", [False, True])
def test_dropout_is_pytorchs_own(inplace, x):
    def work(on):
        with on():
            return nn.functional.dropout(x.clone(), 0.5, inplace=inplace)

    assert not assert_as_on_stock(work)


def test_dropout_can_still_be_excluded(x):
    layer = LAYERS["instance_norm"]()
    expected = layer(x)
    with on_our_kernels("instance_norm"), cliffless.torch.enabled(exclude=["dropout"]):
        assert_all_accurate([layer(x)], [expected])
