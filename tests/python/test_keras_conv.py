import functools
import itertools

import pytest
import torch

from cliffless._tools.run import check
from cliffless.torch._core import calls as _calls
from keras_support import compare, keras, memory_order, observe, on_cliffless, operators_of
from support import BACKWARD, FORWARD, assert_all_accurate

layers = keras.layers
FORMATS = "channels_last", "channels_first"

# A name without its rank, and the arguments. Even kernels and strides pad the two ends unevenly.
CASES = [
    ("Conv{}D", {"filters": 5, "kernel_size": 3, "activation": "tanh"}),
    ("Conv{}D", {"filters": 6, "kernel_size": 4, "padding": "same", "groups": 2}),
    ("Conv{}D", {"filters": 5, "kernel_size": 3, "padding": "same", "strides": 2}),
    ("Conv{}D", {"filters": 1, "kernel_size": 2, "padding": "same", "dilation_rate": 3}),
    ("DepthwiseConv{}D", {"kernel_size": 2, "padding": "same", "depth_multiplier": 2}),
    ("DepthwiseConv{}D", {"kernel_size": 3, "strides": 2, "use_bias": False}),
    ("SeparableConv{}D", {"filters": 5, "kernel_size": 3, "padding": "same", "strides": 2}),
    ("Conv{}DTranspose", {"filters": 5, "kernel_size": 3, "padding": "same", "strides": 2}),
    ("Conv{}DTranspose", {"filters": 3, "kernel_size": 2, "strides": 3}),
    ("Conv1D", {"filters": 5, "kernel_size": 3, "padding": "causal", "dilation_rate": 4}),
    ("Conv1D", {"filters": 5, "kernel_size": 4, "padding": "causal", "strides": 2}),
]
LAYERS = [
    pytest.param(name.format(rank), options, rank, id=f"{name.format(rank)}-{index}")
    for index, (name, options) in enumerate(CASES)
    for rank in ((1, 2, 3) if "{}" in name else (1,))
    if hasattr(layers, name.format(rank))
]

PASSES = {"copy_", "constant_pad_nd", "add"}  # What Keras spends on layout, padding and bias.


def sample(rank, data_format="channels_last"):
    sizes = (6, 7, 4)[:rank]
    return torch.randn((2, *sizes, 4) if data_format == "channels_last" else (2, 4, *sizes))


def assert_all_ours(calls):
    assert set(calls["ran"]) == {FORWARD, BACKWARD}
    assert calls["declined"] == {}


def assert_patch_runs(make, x):
    """A call that the patch hands back counts as ours too, but it passes PyTorch's operator."""
    layer = make()
    with on_cliffless():
        layer(x)
        operators = operators_of(lambda: layer(x))
    assert not operators & {"_convolution", "constant_pad_nd"}


@pytest.mark.parametrize("data_format", FORMATS)
@pytest.mark.parametrize(("name", "options", "rank"), LAYERS)
def test_layers_match_keras_and_add_no_pass(name, options, rank, data_format):
    def make():
        return getattr(layers, name)(**options, data_format=data_format)

    x = sample(rank, data_format)
    assert_all_ours(compare(make, x))

    layer = make()
    expected = layer(x.requires_grad_())
    with on_cliffless():
        output = layer(x)
        assert memory_order(output) == memory_order(expected)
        leaves = [x, *(weight.value for weight in layer.trainable_weights)]
        passes = operators_of(lambda: torch.autograd.grad(output, leaves, output)) & PASSES
        assert passes <= ({"copy_"} if 1 in output.shape else set())  # For a unit axis's stride.
        with torch.no_grad():
            layer(x)  # The first call of a shape asks Keras about it.
            assert not operators_of(lambda: layer(x)) & PASSES


def test_every_crop_of_a_transposed_convolution():
    x = torch.randn(2, 5, 3)
    grid = itertools.product((1, 2, 3, 4), (1, 2, 3), ("valid", "same"), (None, 0, 1, 2), (1, 2))
    cropped_by_keras = 0
    for taps, stride, padding, extension, dilation in grid:
        if (extension or 0) >= stride:
            continue
        arguments = x, torch.randn(taps, 2, 3), stride, padding, extension, None, dilation
        expected = keras.ops.conv_transpose(*arguments)
        with on_cliffless() as calls:
            assert_all_accurate([keras.ops.conv_transpose(*arguments)], [expected])
            operators = operators_of(functools.partial(keras.ops.conv_transpose, *arguments))
        assert calls == {"ran": {FORWARD: 2}, "declined": {}}
        cropped_by_keras += "_convolution" in operators
    assert cropped_by_keras == 0


def test_functions_take_arrays_and_lists():
    x, kernel = sample(2).numpy(), torch.randn(2, 3, 4, 2).numpy()
    pointwise = torch.randn(1, 1, 8, 3).numpy()

    def work():
        return (
            keras.ops.conv(x, kernel, [2, 1], "same"),
            keras.ops.depthwise_conv(x, kernel, 1, "same", dilation_rate=[1, 2]),
            keras.ops.separable_conv(x, kernel, pointwise, 2, "same"),
        )

    expected = work()
    with on_cliffless():
        assert_all_accurate(work(), expected)
        assert not operators_of(work) & {"_convolution", "constant_pad_nd"}


UNEVEN = [
    lambda: layers.Conv1D(3, 3, padding="causal"),
    lambda: layers.Conv1DTranspose(3, 3, strides=2, padding="same"),
    lambda: layers.Conv1DTranspose(3, 2, strides=3),
]


@pytest.mark.parametrize("make", UNEVEN)
def test_gradient_penalty(make):
    def penalty(layer, x):
        return torch.autograd.grad(layer(x).square().sum(), x, create_graph=True)

    assert_all_ours(compare(make, sample(1), call=penalty))
    assert_patch_runs(make, sample(1))


@pytest.mark.parametrize("make", UNEVEN)
def test_check_flag_compares_with_the_same_padding(make):
    errors = []

    def checked(call, operands):
        results = call.run(operands)
        errors.extend(check.errors(call, operands, results).values())
        return results

    assert_patch_runs(make, sample(1))
    _calls.observe(checked)
    with on_cliffless():
        observe(make, sample(1))
    assert len(errors) == 5
    assert max(errors) < 1e-5


def test_subclass_keeps_its_own_convolution():
    class Centred(layers.Conv2D):
        def convolution_op(self, inputs, kernel):
            return super().convolution_op(inputs, kernel - keras.ops.mean(kernel))

    assert_all_ours(compare(lambda: Centred(3, 2, padding="same"), sample(2)))
    assert_patch_runs(lambda: Centred(3, 2, padding="same"), sample(2))


def test_low_rank_adapters_are_applied():
    assert_all_ours(compare(lambda: layers.Conv2D(3, 2, lora_rank=2), sample(2)))
    assert_patch_runs(lambda: layers.Conv2D(3, 2, lora_rank=2), sample(2))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("bfloat16", 2e-2), ("mixed_float16", 3e-3), ("float64", 1e-13)]
)
def test_other_number_types(dtype, tolerance, monkeypatch):
    # From 3.16 on, Keras's own convolution refuses float64 in its default mode.
    monkeypatch.setattr("keras.src.backend.config._X64_MODE", "explicit_x64", raising=False)
    calls = compare(lambda: layers.Conv2D(3, 2, dtype=dtype), sample(2), tolerance=tolerance)
    assert (calls["ran"][FORWARD], calls["declined"]) == (2, {})


def test_wrong_channels_raise_the_error_of_keras():
    with on_cliffless(), pytest.raises(ValueError, match="channels"):
        keras.ops.conv(sample(2), torch.randn(2, 2, 3, 5))
