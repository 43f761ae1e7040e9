"""nn.LSTMCell and its siblings, step by step."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import cliffless.torch

KINDS = {
    "lstm_cell": nn.LSTMCell,
    "gru_cell": nn.GRUCell,
    "rnn_tanh_cell": nn.RNNCell,
    "rnn_relu_cell": lambda *sizes, **more: nn.RNNCell(*sizes, nonlinearity="relu", **more),
}


def loop(cell, x, call=lambda cell, *operands: cell(*operands)):
    state, outputs = None, []
    for frame in x.unbind():
        state = call(cell, frame, state)
        outputs.append(state if isinstance(state, torch.Tensor) else state[0] + state[1])
    y = torch.stack(outputs)
    leaves = [t for t in (x, *cell.parameters()) if t.requires_grad]
    return y, *torch.autograd.grad(y.sin().sum(), leaves)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(
    ("shape", "bias", "trains_input"),
    [((4, 33, 7), True, True), ((3, 7), False, True), ((3, 1, 7), True, False)],
)
def test_a_loop(name, shape, bias, trains_input):
    cell = KINDS[name](7, 19, bias=bias)
    x = torch.randn(shape[::-1]).permute(*range(len(shape))[::-1]).requires_grad_(trains_input)
    before = cliffless.torch.stats()["ran"]
    with cliffless.torch.enabled():
        actual = loop(cell, x)
        recomputed = loop(cell, x, lambda *call: checkpoint(*call, use_reentrant=False))
    torch.testing.assert_close(actual, loop(cell, x), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(actual, recomputed)
    after = cliffless.torch.stats()["ran"]
    assert after[f"{name}_backward"] == before.get(f"{name}_backward", 0) + 2 * len(x)


@pytest.mark.parametrize("name", KINDS)
def test_what_pytorch_does_not_save_may_be_overwritten(name):
    def run():
        torch.manual_seed(0)
        cell, leaf = KINDS[name](3, 4).requires_grad_(False), torch.randn(2, 3, requires_grad=True)
        x = leaf * 2
        y = cell(x)[0]
        x.zero_()
        cell.bias_ih.zero_()
        return torch.autograd.grad(y.sum(), leaf)

    with cliffless.torch.enabled():
        actual = run()
    torch.testing.assert_close(actual, run())


def test_a_mismatch_raises_pytorchs_error():
    with cliffless.torch.enabled(), pytest.raises(RuntimeError, match="inconsistent input_size"):
        nn.GRUCell(3, 4)(torch.ones(2, 5))
