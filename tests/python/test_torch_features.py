"""Autograd's modes, TorchScript, the compiler and function transforms, over our overrides."""

import copy

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.profiler import profile
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import cliffless.torch
from support import (
    BACKWARD,
    FORWARD,
    assert_all_accurate,
    counting,
    on_our_kernels,
    uses_with_torchscript,
)


@pytest.fixture
def model():
    """Passes through each override."""
    return nn.Sequential(
        nn.Conv2d(4, 8, 3, stride=2, padding=1, groups=2),
        nn.Tanh(),
        nn.Conv2d(8, 6, 4, padding="same"),
        nn.Tanh(),
        nn.ConvTranspose2d(6, 3, 2, stride=2),
    )


@pytest.fixture
def x():
    return torch.randn(3, 4, 10, 10)


def train(model, x, run=None):
    """The output and every gradient."""
    x = x.detach().requires_grad_()
    model.zero_grad()
    output = (run or model)(x)
    output.square().sum().backward()
    return output, x.grad, *(parameter.grad for parameter in model.parameters())


def in_float64(work, model, x):
    return work(copy.deepcopy(model).double(), x.double())


def assert_works(work, model, x, operators=(FORWARD, BACKWARD)):
    expected = in_float64(work, model, x)
    with on_our_kernels(*operators):
        assert_all_accurate(work(model, x), expected)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_makes_no_padded_copy(model, x, mode):
    with mode(), profile() as profiler:
        expected = in_float64(lambda model, x: [model(x)], model, x)
    assert "aten::constant_pad_nd" in {event.name for event in profiler.events()}
    with on_our_kernels(FORWARD), mode(), profile() as profiler:
        output = model(x)
    assert "aten::constant_pad_nd" not in {event.name for event in profiler.events()}
    assert not output.requires_grad
    assert_all_accurate([output], expected)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(model, x, reentrant):
    def work(model, x):
        return train(model, x, lambda x: checkpoint(model, x, use_reentrant=reentrant))

    assert_works(work, model, x)


def test_double_backward_of_output_padding():
    layer = torch.nn.ConvTranspose2d(4, 3, 3, stride=2, padding=1, output_padding=1)
    test_double_backward(layer, torch.randn(2, 4, 5, 5))


def test_double_backward(model, x):
    def gradient_penalty(model, x):
        leaves = [x.detach().requires_grad_(), *model.parameters()]
        first = torch.autograd.grad(model(leaves[0]).square().sum(), leaves, create_graph=True)
        return torch.autograd.grad(sum(gradient.square().sum() for gradient in first), leaves)

    assert_works(gradient_penalty, model, x)


def test_forward_mode(model, x):
    def work(model, x):
        with forward_ad.dual_level():
            return tuple(forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos()))))

    assert_works(work, model, x, [FORWARD])


def test_batched_gradients(model, x):
    def work(model, x):
        output = model(x)
        grads = torch.stack([output, output.cos()]).detach()
        return torch.autograd.grad(output, [*model.parameters()], grads, is_grads_batched=True)

    assert_works(work, model, x)


def test_saved_input_modified_in_place_is_an_error(x):
    with cliffless.torch.enabled():
        output = nn.Conv2d(4, 2, 3, padding="same")(x)
        x.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            output.sum().backward()


def test_backward_after_disable_runs_on_pytorch(model, x):
    def run(x):
        with cliffless.torch.enabled():
            return model(x)

    expected = in_float64(train, model, x)
    with counting() as calls:
        assert_all_accurate(train(model, x, run), expected)
    assert calls["ran"] == {FORWARD: 3}


@pytest.mark.parametrize("per_sample", [False, True])
def test_func_grad(model, x, per_sample):
    def work(model, x):
        def loss(parameters, x):
            return torch.func.functional_call(model, parameters, x).square().sum()

        gradient = torch.func.grad(loss)
        if per_sample:
            gradient = torch.vmap(gradient, in_dims=(None, 0))
        return gradient(dict(model.named_parameters()), x).values()

    assert_works(work, model, x)


def test_functionalize(model, x):
    assert_works(lambda model, x: [torch.func.functionalize(model)(x)], model, x, [FORWARD])


def test_dispatch_modes_see_the_operators_of_pytorch(model, x):
    def flops():
        with FlopCounterMode(display=False) as counter:
            train(model, x)
        return counter.get_total_flops()

    expected = flops()
    with on_our_kernels(FORWARD, BACKWARD):
        assert flops() == expected


CAPTURES = {
    "script": lambda model, x: torch.jit.script(model),
    "trace": lambda model, x: torch.jit.trace(model, x),
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
    "export_decomposed": lambda model, x: (
        torch.export.export(model, (x,)).run_decompositions().module()
    ),
}


@pytest.mark.parametrize("name", uses_with_torchscript(CAPTURES))
def test_captured_model_runs_with_and_without_us(model, x, name):
    with cliffless.torch.enabled():
        captured = CAPTURES[name](model, x)
    x = torch.randn_like(x)
    expected = in_float64(train, model, x)
    with counting() as calls, cliffless.torch.enabled():
        for _ in range(3):  # TorchScript optimises a graph after it has run twice.
            assert_all_accurate(train(captured, x), expected)
    assert calls == {"ran": {FORWARD: 9, BACKWARD: 9}, "declined": {}}
    assert_all_accurate(train(captured, x), expected)


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"backend": "inductor"}, marks=pytest.mark.slow),
        {"backend": "aot_eager", "dynamic": True},
        {"backend": "eager"},
    ],
    ids=lambda options: options["backend"],
)
def test_compile(model, x, options):
    torch.compiler.reset()
    expected = in_float64(train, model, x)
    with counting() as calls, cliffless.torch.enabled():
        compiled = torch.compile(model, fullgraph=True, **options)
        assert_all_accurate(train(model, x, compiled), expected)
    assert calls == {"ran": {FORWARD: 3, BACKWARD: 3}, "declined": {}}


def test_dynamo_does_not_trace_our_kernels_under_a_frame_that_it_skips(model, x):
    graphs = []

    @torch.compiler.disable(recursive=False)
    def skipped(x):
        return torch.conv2d(x, model[0].weight, groups=2)

    torch.compiler.reset()
    compiled = torch.compile(lambda x: skipped(x), backend=lambda g, _: graphs.append(g) or g)
    with on_our_kernels(FORWARD):
        compiled(x)
    assert graphs == []
