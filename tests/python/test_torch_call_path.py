"""Planned calls run from the dispatcher without Python, and still behave as Python's would."""

import gc
import sys
import weakref

import pytest
import torch
from torch import nn

import cliffless.torch
from cliffless.torch._core.calls import observe
from support import assert_accurate, channels_last, counting, python

LAYERS = {
    "convolution": lambda: nn.Conv2d(4, 6, 3),
    "batch_norm": lambda: nn.BatchNorm2d(4),
    "group_norm": lambda: nn.GroupNorm(2, 4),
    "avg_pool": lambda: nn.AvgPool2d(2),
    "adaptive_max_pool": lambda: nn.AdaptiveMaxPool2d(3),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_repeated_call_enters_none_of_our_python(name):
    layer, x, files = LAYERS[name](), torch.randn(2, 4, 8, 8, requires_grad=True), set()

    def step():
        output = layer(x)
        return output, *torch.autograd.grad(output.square().sum(), x)

    with cliffless.torch.enabled():
        first = step()
        with counting() as calls:
            sys.setprofile(lambda frame, *_: files.add(frame.f_globals.get("__name__", "")))
            second = step()
            sys.setprofile(None)
    assert [file for file in files if file.startswith("cliffless")] == []
    assert calls["ran"] == {name: 1, f"{name}_backward": 1}
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_call_keeps_no_tensor_alive(dtype):
    with cliffless.torch.enabled():
        for _ in range(2):
            x, weight = torch.ones(1, 3, 37, dtype=dtype), torch.ones(2, 3, 5, dtype=dtype)
            bias = torch.ones(2, dtype=dtype)
            tensors = x, weight, bias, torch.conv1d(x, weight, bias)
            storages = [weakref.ref(tensor.untyped_storage()) for tensor in tensors]
            del x, weight, bias, tensors
            gc.collect()
            assert [storage() is None for storage in storages] == [True] * 4


def test_a_momentum_that_changes_at_every_step():
    stock, ours = (nn.BatchNorm1d(3, momentum=None) for _ in range(2))
    for x in torch.randn(4, 5, 3):
        stock(x)
        with cliffless.torch.enabled():
            ours(x)
    assert_accurate(ours.running_mean, stock.running_mean)


def test_layouts_follow_the_switch_of_onednn():
    x, weight = channels_last(torch.randn(2, 4, 6, 6, 6)), torch.randn(4, 4, 3, 3, 3)

    def strides():
        for is_on in True, False, True:
            with torch.backends.mkldnn.flags(enabled=is_on, allow_tf32=None):
                yield torch.conv3d(x, weight).stride()

    expected = list(strides())
    with cliffless.torch.enabled():
        assert list(strides()) == expected


@pytest.mark.parametrize("kind", [KeyboardInterrupt, IndexError, RuntimeError])
def test_an_error_keeps_its_type_on_the_way_through_cpp(kind):
    def fail(call, operands):
        raise kind("planted")

    observe(fail)
    with cliffless.torch.enabled(), pytest.raises(kind, match="planted"):
        torch.conv1d(torch.ones(1, 1, 4), torch.ones(1, 1, 2))


def test_without_boxed_kernels_everything_runs_through_python():
    program = """
import torch, cliffless.torch
del cliffless._torch_internals.boxed_route_parts
from torch import nn
net = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.AvgPool2d(2))
x = torch.randn(2, 2, 10, 10, requires_grad=True)
gradient = lambda: torch.autograd.grad(net(x).square().sum(), x)
expected = gradient()
cliffless.torch.enable()
torch.testing.assert_close(gradient(), expected, rtol=1e-4, atol=1e-4)
print(cliffless.torch._core.overrides.boxed_route(), len(cliffless.torch.stats()["ran"]))
"""
    result = python("-c", program)
    assert (result.stdout, result.stderr) == ("None 8\n", "")
