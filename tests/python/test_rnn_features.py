"""Autograd's modes, TorchScript, the compiler and function transforms, over recurrent layers."""

import functools

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import cliffless.torch
from cliffless.torch._core import calls as _calls
from rnn_support import both_passes, floats, in_float64, step
from support import assert_all_accurate, counting, on_our_kernels, uses_with_torchscript

LAYERS = {
    "lstm": nn.LSTM,
    "gru": nn.GRU,
    "rnn": nn.RNN,
    "with_dropout": functools.partial(cliffless.torch.LSTM, recurrent_dropout=0.3),
}


@pytest.fixture(params=LAYERS)
def layer(request):
    return LAYERS[request.param](5, 8, 2, batch_first=True, bidirectional=True)


@pytest.fixture
def x():
    return torch.randn(4, 3, 5)


def assert_works(work, layer, x):
    """Returns what the work added to stats()."""
    torch.manual_seed(3)
    expected = work(in_float64(layer), x.double())
    torch.manual_seed(3)
    with counting() as calls, cliffless.torch.enabled():
        assert_all_accurate(work(layer, x), expected)
    return calls


def assert_works_fused(work, layer, x):
    calls = assert_works(work, layer, x)
    assert (set(calls["ran"]), calls["declined"]) == (set(both_passes(layer)), {})


def assert_declined(work, layer, x, reason):
    calls = assert_works(work, layer, x)
    assert (calls["ran"], set(calls["declined"])) == ({}, {f"{both_passes(layer)[0]}: {reason}"})


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference(layer, x, mode):
    with mode():
        calls = assert_works(lambda layer, x: floats(layer(x)), layer, x)
    assert calls == {"ran": {both_passes(layer)[0]: 1}, "declined": {}}


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(layer, x, reentrant):
    def work(layer, x):
        x = x.detach().requires_grad_()
        checkpoint(lambda x: layer(x)[0], x, use_reentrant=reentrant).square().sum().backward()
        return x.grad, *(parameter.grad for parameter in layer.parameters())

    assert_works_fused(work, layer, x)


def test_saved_tensors_may_come_back_moved_and_strided(layer, x):
    def spread(tensor):
        return torch.stack([tensor, tensor], dim=-1)

    def work(layer, x):
        with torch.autograd.graph.saved_tensors_hooks(spread, lambda pair: pair[..., 1]):
            return step(layer, x)

    assert_works_fused(work, layer, x)


@pytest.mark.parametrize("modified", ["input", "weight"])
def test_saved_tensor_modified_in_place_is_an_error(layer, x, modified):
    layer.batch_first = False  # Otherwise the input is copied, as in PyTorch.
    with cliffless.torch.enabled():
        output, _ = layer(x)
        (x if modified == "input" else layer.weight_hh_l1.detach()).add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            output.sum().backward()


@pytest.mark.parametrize(
    ("kind", "batch_first", "trains", "axes"),
    [
        (nn.LSTM, True, True, (0, 1, 2)),
        (nn.GRU, True, True, (0, 1, 2)),
        (nn.GRU, False, False, (0, 1, 2)),
        (nn.LSTM, False, True, (1, 0, 2)),
        (nn.GRU, False, True, (1, 0, 2)),
    ],
)
def test_residual_added_in_place_works_where_it_does_on_stock(kind, batch_first, trains, axes):
    def work(layer, x):
        leaf = x.detach().requires_grad_()
        z = (leaf * 1).permute(axes)
        z += layer(z)[0]
        z.square().sum().backward()
        return [leaf.grad, *(p.grad for p in layer.parameters() if p.requires_grad)]

    layer = kind(5, 5, batch_first=batch_first).requires_grad_(trains)
    x = torch.randn(7, 3, 5)
    expected = [grad.clone() for grad in work(layer, x)]
    layer.zero_grad()
    with cliffless.torch.enabled():
        torch.testing.assert_close(work(layer, x), expected, rtol=1e-4, atol=1e-4)


def test_packed_steps_without_samples_go_to_pytorch():
    layer = nn.GRU(5, 6)
    packed = nn.utils.rnn.PackedSequence(torch.randn(6, 5), torch.tensor([3, 3, 0]))
    expected = layer(packed)[1]
    with cliffless.torch.enabled():
        assert torch.equal(layer(packed)[1], expected)


def test_output_modified_in_place_and_two_backward_passes(layer, x):
    def work(layer, x):
        output = layer(x)[0].mul_(2).tanh_()
        output.sum().backward(retain_graph=True)
        output[:, -1].sum().backward()
        return [parameter.grad for parameter in layer.parameters()]

    assert_works_fused(work, layer, x)


def test_only_the_gradients_asked_for_are_computed(x):
    computed = []

    def observe(call, operands):
        results = call.run(operands)
        computed.append([n for n, r in zip(call.results, results, strict=True) if r is not None])
        return results

    layer, x = nn.GRU(5, 8), x.requires_grad_()
    layer.bias_ih_l0.requires_grad_(False)
    with cliffless.torch.enabled():
        loss = layer(x)[0].sum()
        _calls.observe(observe)
        torch.autograd.grad(loss, layer.weight_hh_l0, retain_graph=True)
        loss.backward()
    assert computed == [
        ["grad_weight_hh_l0"],
        ["grad_input", "grad_weight_ih_l0", "grad_weight_hh_l0", "grad_bias_hh_l0"],
    ]


def test_double_backward_through_a_carried_state_and_tied_weights(layer, x):
    def gradient_penalty(layer, x):
        layer.weight_hh_l0_reverse = layer.weight_hh_l0
        leaves = [x.detach().requires_grad_(), *layer.parameters()]
        output, _ = layer(leaves[0], layer(leaves[0])[1])
        first = torch.autograd.grad(output.square().sum(), leaves, create_graph=True)
        return *first, *torch.autograd.grad(sum(g.square().sum() for g in first), leaves)

    calls = assert_works(gradient_penalty, layer, x)
    assert calls["declined"] == (
        {"lstm_backward: double backward with recurrent dropout": 2}
        if hasattr(layer, "recurrent_dropout")
        else {}
    )


def test_batched_gradients(layer, x):
    def work(layer, x):
        output, _ = layer(x)
        grads = torch.stack([output, output.cos()]).detach()
        return torch.autograd.grad(output, [*layer.parameters()], grads, is_grads_batched=True)

    calls = assert_works(work, layer, x)
    assert calls["declined"] == {f"{both_passes(layer)[1]}: traced or transformed": 1}


def test_forward_mode(layer, x):
    def work(layer, x):
        with forward_ad.dual_level(), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            return tuple(forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x.cos()))[0]))

    assert_declined(work, layer, x, "forward-mode AD")


def test_func_grad(layer, x):
    def work(layer, x):
        def loss(parameters):
            return torch.func.functional_call(layer, parameters, x)[0].square().sum()

        return torch.func.grad(loss)(dict(layer.named_parameters())).values()

    assert_declined(work, layer, x, "traced or transformed")


def test_functionalize_keeps_the_gradients(layer, x):
    assert_works(lambda layer, x: step(layer, x, run=torch.func.functionalize(layer)), layer, x)


def test_vmap(layer, x):
    def outcome():
        torch.manual_seed(3)
        try:
            return torch.vmap(lambda x: layer(x)[0], randomness="same")(x)
        except RuntimeError as error:  # PyTorch cannot batch all of its own operators.
            return torch.tensor([*str(error).encode()])

    expected = outcome()
    with counting() as calls, cliffless.torch.enabled():
        torch.testing.assert_close(outcome(), expected, rtol=0, atol=0)
    assert calls["ran"] == {}


def test_dispatch_modes_see_the_operators_of_pytorch(x):
    def flops():
        with FlopCounterMode(display=False) as counter:
            nn.GRU(5, 8)(x)[0].sum().backward()
        return counter.get_total_flops()

    expected = flops()
    with cliffless.torch.enabled():
        assert flops() == expected > 0


class Model(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x.sin())[0].cos()


CAPTURES = {
    "script": lambda model, x: torch.jit.script(model),
    "trace": lambda model, x: torch.jit.trace(model, x),
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*_flat_weights")
@pytest.mark.parametrize("name", uses_with_torchscript(CAPTURES))
def test_captured_model_runs_with_and_without_us(layer, x, name):
    model = Model(layer).eval()
    if name == "script" and isinstance(layer, cliffless.torch.LSTM):
        with pytest.raises(RuntimeError, match=r"load its state_dict into nn\.LSTM"):
            torch.jit.script(model)
        return
    with cliffless.torch.enabled():
        captured = CAPTURES[name](model, x)
    x = torch.randn_like(x)
    expected = step(in_float64(model), x)
    with on_our_kernels(*both_passes(layer)):
        for _ in range(3):  # TorchScript optimises a graph after it has run twice.
            assert_all_accurate(step(captured, x), expected)
    assert_all_accurate(step(captured, x), expected)


@pytest.mark.filterwarnings("ignore:.*_flat_weights")
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_export_with_decompositions(kind, x):
    model = Model(kind(5, 8))
    with cliffless.torch.enabled():
        captured = torch.export.export(model, (x,)).run_decompositions().module()
        assert_all_accurate([captured(x)], [in_float64(model)(x.double())])


def test_compiled_model_runs_the_layer_outside_its_graphs(layer, x):
    graphs = []

    def work(layer, x):
        torch.compiler.reset()
        compiled = torch.compile(Model(layer), backend=lambda g, _: graphs.append(g) or g)
        return step(layer, x, run=compiled)

    assert_works_fused(work, layer, x)
    calls = [node for graph in graphs for node in graph.graph.nodes if node.op.startswith("call")]
    assert {node.target for node in calls} <= {"sin", "cos"}


def test_compile_of_the_operator_itself(x):
    def run(x):
        return torch.gru(x, x.new_zeros(1, 3, 8), weights, True, 1, 0.0, True, False, False)

    layer = nn.GRU(5, 8)
    weights = [*layer.parameters()]
    torch.compiler.reset()
    expected = step(in_float64(layer), x)
    with cliffless.torch.enabled():
        compiled = torch.compile(run, fullgraph=True, backend="aot_eager")
        assert_all_accurate(step(layer, x, run=compiled), expected)
