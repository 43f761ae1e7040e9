"""gradcheck and gradgradcheck on our float64 kernels, and penalties in float32."""

import copy

import pytest
import torch
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch.func import functional_call
from torch.nn.utils.rnn import pack_padded_sequence

import cliffless.torch


class Packed(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        output, state = self.layer(pack_padded_sequence(x, [2, 3], enforce_sorted=False))
        return output.data, state


LAYERS = {
    "grouped": (lambda: nn.Conv2d(4, 6, 2, (2, 1), 1, groups=2), (2, 4, 4, 3)),
    "depthwise": (lambda: nn.Conv1d(3, 3, 3, dilation=2, groups=3), (2, 3, 7)),
    "transposed": (lambda: nn.ConvTranspose2d(2, 4, 3, 2, 1, 1, groups=2), (1, 2, 3, 2)),
    "volume": (lambda: nn.Conv3d(1, 2, 2, bias=False), (1, 1, 3, 3, 3)),
    "lstm": (lambda: nn.LSTM(2, 2, 2, bidirectional=True), (3, 2, 2)),
    "gru": (lambda: nn.GRU(2, 3, batch_first=True), (2, 3, 2)),
    "tanh": (lambda: nn.RNN(2, 3, bias=False), (3, 2, 2)),
    "relu": (lambda: nn.RNN(2, 3, nonlinearity="relu"), (3, 2, 2)),
    "packed lstm": (lambda: Packed(nn.LSTM(2, 2, bidirectional=True)), (3, 2, 2)),
    "packed gru": (lambda: Packed(nn.GRU(2, 2, bidirectional=True)), (3, 2, 2)),
}
CELLS = {
    kind.__name__: (lambda kind=kind: kind(3, 4), (2, 3))
    for kind in (nn.LSTMCell, nn.GRUCell, nn.RNNCell)
}


def flat(result):
    return torch.cat([t.flatten() for t in torch.utils._pytree.tree_leaves(result)])


@pytest.fixture
def ours():
    before = cliffless.torch.stats()
    with cliffless.torch.enabled():
        yield
    assert cliffless.torch.stats()["ran"] != before["ran"]
    assert cliffless.torch.stats()["declined"] == before["declined"]


@pytest.mark.usefixtures("ours")
@pytest.mark.parametrize("name", LAYERS)
def test_against_finite_differences(name):
    torch.manual_seed(0)
    make, shape = LAYERS[name]
    net = make().double()
    names, weights = zip(*net.named_parameters(), strict=True)
    inputs = torch.randn(shape, dtype=torch.float64, requires_grad=True), *weights

    def function(x, *values):
        return flat(functional_call(net, dict(zip(names, values, strict=True)), x))

    assert gradcheck(function, inputs, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


def penalty(net, x, order=2):
    leaves = [x.detach().requires_grad_(), *net.parameters()]
    loss = flat(net(leaves[0])).sin().sum()
    for _ in range(order):
        gradients = torch.autograd.grad(loss, leaves, create_graph=True)
        loss = flat(gradients).square().sum()
    return flat(gradients)


@pytest.mark.parametrize("name", LAYERS | CELLS)
def test_a_penalty_in_float32(name):
    torch.manual_seed(0)
    make, shape = (LAYERS | CELLS)[name]
    net, x = make(), torch.randn(shape)
    exact = penalty(copy.deepcopy(net).double(), x.double())
    declined = cliffless.torch.stats()["declined"]
    with cliffless.torch.enabled():
        actual = penalty(net, x)
    assert cliffless.torch.stats()["declined"] == declined
    assert (actual - exact).norm() < 1e-5 * exact.norm()


@pytest.mark.parametrize("name", ["grouped", "gru", "packed lstm"])
def test_a_third_derivative(name):
    make, shape = LAYERS[name]
    net, x = make().double(), torch.randn(shape, dtype=torch.float64)
    with cliffless.torch.enabled():
        actual = penalty(net, x, order=3)
    torch.testing.assert_close(actual, penalty(net, x, order=3))


def test_a_large_layer_goes_to_pytorch_after_its_first_penalty():
    net, x = nn.RNN(2, 384), torch.randn(2, 4, 2)
    reason = "rnn_tanh: large weights that are differentiated twice"
    before = cliffless.torch.stats()["declined"].get(reason, 0)
    with cliffless.torch.enabled():
        first, second = penalty(net, x), penalty(net, x)
    assert (first - second).norm() < 1e-4 * second.norm()
    assert cliffless.torch.stats()["declined"][reason] == before + 1
