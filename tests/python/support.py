"""What several test files share."""

import contextlib
import os
import subprocess
import sys
from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import cliffless.torch

PYTHON_TIMEOUT = 120  # Turns a hang into a failure.
FORWARD, BACKWARD = "convolution", "convolution_backward"
FAMILIES = (
    "convolution",
    "recurrent",
    "norm",
    "pooling",
    "upsampling",
    "padding",
    "activation",
    "dropout",
)


class Watching(TorchDispatchMode):
    """A dispatch mode that changes nothing."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return operator(*args, **(kwargs or {}))


@contextlib.contextmanager
def counting():
    """Yields a dict that ends up holding what the block added to stats()."""
    before, added = cliffless.torch.stats(), {}
    yield added
    for key, after in cliffless.torch.stats().items():
        added[key] = dict(Counter(after) - Counter(before[key]))


@contextlib.contextmanager
def on_our_kernels(*operators):
    """Enables cliffless, and fails unless it ran exactly these operators and declined nothing."""
    with counting() as calls, cliffless.torch.enabled():
        yield
    assert set(calls["ran"]) == set(operators)
    assert calls["declined"] == {}


def uses_with_torchscript(names):
    """Parameters of a test. The newest releases of PyTorch can neither trace nor script."""

    def marks(name):
        is_gone = name in ("script", "trace") and not hasattr(torch.jit, name)
        return pytest.mark.skipif(is_gone, reason=f"this PyTorch has no torch.jit.{name}")

    return [pytest.param(name, marks=marks(name)) for name in names]


def assert_accurate(actual, expected):
    """The promised bound on the relative L2 error."""
    actual, expected = (torch.as_tensor(t).detach().double() for t in (actual, expected))
    assert actual.shape == expected.shape
    assert (actual - expected).norm() <= 1e-5 * expected.norm()


def assert_all_accurate(actual, expected):
    for pair in zip(actual, expected, strict=True):
        assert_accurate(*pair)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def output_and_gradients(function, tensors, dtype=torch.float32):
    """Calls function(*tensors) and differentiates it against a seeded random gradient."""
    leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in tensors]
    output = function(*leaves)
    grad = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(dtype)
    return output, *torch.autograd.grad(output, leaves, grad)


def assert_matches_float64(function, *tensors, also=()):
    """Our output and gradients against stock PyTorch's in float64."""
    expected = output_and_gradients(function, tensors, torch.float64)
    with on_our_kernels(FORWARD, BACKWARD, *also):
        actual = output_and_gradients(function, tensors)
    assert_all_accurate(actual, expected)


def python(*arguments, env=None, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=PYTHON_TIMEOUT,
        check=False,
        **options,
    )
