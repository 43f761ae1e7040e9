"""Imports Keras on its torch backend, and compares it with itself on cliffless."""

import contextlib
import os
import warnings

import pytest
import torch

import cliffless.keras
from support import counting

os.environ["KERAS_BACKEND"] = "torch"
keras = pytest.importorskip("keras")


@contextlib.contextmanager
def on_cliffless():
    """Yields what the block added to stats()."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # Every patch must fit the Keras under test.
            cliffless.keras.enable()
        with counting() as calls:
            yield calls
    finally:
        cliffless.keras.disable()


def observe(make, *tensors, call=None, steps=1):
    """From one seed: each step's outputs and gradients, and then the layer's variables."""
    keras.utils.set_random_seed(3)
    layer = make()
    call = call or (lambda layer, *leaves: layer(*leaves, training=True))
    noise = torch.Generator().manual_seed(1)
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    call(layer, *leaves)
    for weight in layer.trainable_weights:  # A bias starts as zeros, which would hide its use.
        weight.assign_add(0.1 * torch.randn(tuple(weight.shape), generator=noise))
    seen = []
    for _ in range(steps):
        outputs = keras.tree.flatten(call(layer, *leaves))
        loss = sum((y * torch.randn(y.shape, generator=noise)).sum() for y in outputs)
        weights = [weight.value for weight in layer.trainable_weights]
        seen += *outputs, *torch.autograd.grad(loss, leaves + weights)
    return [*seen, *(variable.value for variable in layer.variables)]


def compare(make, *tensors, tolerance=1e-5, **options):
    """Fails unless we agree with stock Keras. Returns what we added to stats()."""
    expected = observe(make, *tensors, **options)
    with on_cliffless() as calls:
        actual = observe(make, *tensors, **options)
    for ours, stock in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (stock.shape, stock.dtype)
        assert (ours.double() - stock.double()).norm() <= tolerance * stock.double().norm()
    return calls


def memory_order(tensor):
    """Decides which element gets which of a dropout's draws."""
    strides = torch.empty_like(tensor).stride()
    return [stride for size, stride in zip(tensor.shape, strides, strict=True) if size > 1]


def operators_of(work):
    """The names of the ATen operators that the work calls."""
    with torch.autograd.profiler.profile(use_kineto=False) as profile:
        work()
    return {event.name.removeprefix("aten::") for event in profile.function_events}


def torch_nn():
    """The module that holds the backend's convolutions."""
    return getattr(keras.src.backend, "ops", keras.src.backend).nn
