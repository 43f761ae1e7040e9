"""PyTorch's own machinery keeps working around pooling."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import cliffless.torch
from cliffless._tools.run import check, compare
from cliffless.torch._core import calls as _calls
from support import counting, on_our_kernels, uses_with_torchscript

FORWARD = "max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"
BACKWARD = tuple(f"{name}_backward" for name in FORWARD)


@pytest.fixture
def pools():
    first = nn.MaxPool2d(3, 2, 1), nn.Tanh(), nn.AvgPool2d(2, 1), nn.AdaptiveMaxPool2d(3)
    return nn.Sequential(*first, nn.AdaptiveAvgPool2d(2), nn.Tanh())


@pytest.fixture
def x():
    return torch.randn(2, 3, 12, 12, requires_grad=True)


def gradient(model, x, **options):
    return torch.autograd.grad(model(x).square().sum(), x, **options)[0]


def batched_gradients(model, x):
    y = model(x).flatten()
    return torch.autograd.grad(y, x, torch.eye(len(y)), is_grads_batched=True)[0]


def in_inference_mode(model, x):
    with torch.inference_mode():
        return model(x)


USES = {
    "double_backward": lambda f, x: gradient(lambda x: gradient(f, x, create_graph=True), x),
    "batched_gradients": batched_gradients,
    "checkpoint": lambda f, x: gradient(lambda x: checkpoint(f, x, use_reentrant=False), x),
    "inference_mode": in_inference_mode,
    "compile": lambda f, x: gradient(torch.compile(f, backend="aot_eager", fullgraph=True), x),
    "export": lambda f, x: gradient(torch.export.export(f, (x,)).module(), x),
    "trace": lambda f, x: gradient(torch.jit.trace(f, x, check_trace=False), x),
    "func_grad": lambda f, x: torch.func.grad(lambda x: f(x).square().sum())(x),
    "vmap": lambda f, x: torch.vmap(f, randomness="different")(x),
}
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*performance drop")


@pytest.mark.parametrize("use", uses_with_torchscript(USES))
def test_pooling(use, pools, x):
    with counting() as calls, cliffless.torch.enabled():
        actual = USES[use](pools, x)
    assert calls["ran"].keys() >= {"max_pool", "avg_pool", "adaptive_max_pool"}
    assert calls["declined"] == {}
    torch.testing.assert_close(actual, USES[use](pools, x))


def test_training_and_inference_run_on_our_kernels(pools, x):
    with on_our_kernels(*FORWARD, *BACKWARD):
        gradient(pools, x)
    with on_our_kernels(*FORWARD):
        in_inference_mode(pools, x)


def test_run_can_list_check_and_compare_the_layers(monkeypatch, pools, x):
    seen = {}

    def observe(call, operands):
        results = call.run(operands)
        errors = check.errors(call, operands, results)
        seen[call.layer(), call.direction] = errors, compare.Replay(call, operands)
        return results

    _calls.observe(observe)
    monkeypatch.setattr(compare, "_SECONDS_PER_TURN", 1e-9)
    with cliffless.torch.enabled():
        gradient(pools, x)
        for errors, replay in seen.values():
            assert max(errors.values()) < 1e-6
            assert min(replay.race()[:2]) > 0
    assert len(seen) == 8
    assert ("max_pool 2×3×12×12 kernel 3×3 stride 2×2 pad 1×1", "backward") in seen
