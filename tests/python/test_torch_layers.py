"""Modules and functional calls: values, strides, and which kernels run."""

import itertools
import random
import re
from functools import partial

import pytest
import torch
from torch import nn
from torch.backends import mkldnn
from torch.func import functional_call
from torch.profiler import profile
from torch.testing._internal.two_tensor import TwoTensor

from cliffless.torch._core.calls import observe as observe_calls
from support import (
    BACKWARD,
    FORWARD,
    assert_accurate,
    assert_all_accurate,
    assert_matches_float64,
    channels_last,
    on_our_kernels,
    output_and_gradients,
)

LAYERS = {
    "1d": (partial(nn.Conv1d, 6, 10, 5, stride=2, padding=3, dilation=2, groups=2), (3, 6, 31)),
    "dense": (partial(nn.Conv2d, 32, 48, 3, padding=1), (2, 32, 20, 20)),
    "pointwise": (partial(nn.Conv2d, 24, 40, 1, bias=False), (2, 24, 9, 9)),
    "depthwise": (partial(nn.Conv2d, 20, 20, 7, padding=3, groups=20), (2, 20, 14, 14)),
    "reflect": (partial(nn.Conv2d, 3, 8, 3, padding=1, padding_mode="reflect"), (2, 3, 8, 8)),
    "3d": (partial(nn.Conv3d, 1, 8, (3, 5, 2), stride=(1, 2, 1), padding=1), (2, 1, 6, 9, 7)),
    "transposed_1d": (partial(nn.ConvTranspose1d, 4, 6, 4, 2, 1), (2, 4, 11)),
    "transposed_2d": (partial(nn.ConvTranspose2d, 6, 9, 3, 2, 1, 1, groups=3), (2, 6, 5, 7)),
    "transposed_3d": (partial(nn.ConvTranspose3d, 8, 4, 2, 2), (2, 8, 3, 4, 5)),
    "valid": (partial(nn.Conv2d, 3, 5, 2, padding="valid"), (2, 3, 6, 6)),
    "same_odd": (partial(nn.Conv2d, 3, 5, 3, padding="same"), (2, 3, 6, 6)),
    "same_1d": (partial(nn.Conv1d, 4, 6, 4, padding="same", dilation=3, groups=2), (2, 4, 13)),
    "same_2d": (partial(nn.Conv2d, 3, 5, (4, 3), padding="same", bias=False), (2, 3, 7, 8)),
    "same_3d": (partial(nn.Conv3d, 2, 4, (1, 2, 6), padding="same"), (2, 2, 3, 4, 5)),
    # Inputs that broke other libraries.
    "stride_above_kernel": (partial(nn.Conv2d, 3, 4, 2, stride=5), (2, 3, 13, 14)),
    "transposed_stride_above_kernel": (partial(nn.ConvTranspose2d, 3, 4, 2, 5), (2, 3, 3, 4)),
    "kernel_above_input": (partial(nn.Conv2d, 3, 4, 7, padding=3), (2, 3, 2, 1)),
    "padding_above_kernel": (partial(nn.Conv2d, 3, 4, 2, padding=5), (2, 3, 4, 4)),
    "one_pixel": (partial(nn.Conv2d, 8, 4, 1), (3, 8, 1, 1)),
    "one_channel": (partial(nn.Conv2d, 1, 1, 3), (1, 1, 6, 5)),
    "output_padding_above_stride": (
        partial(nn.ConvTranspose2d, 3, 4, 3, stride=2, output_padding=(2, 3), dilation=4),
        (2, 3, 4, 5),
    ),
}
each_layer = pytest.mark.parametrize("name", LAYERS)
each_layout = pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])


def pads(name):
    return ("pad", "pad_backward") if name == "reflect" else ()


def as_function(name, layout=torch.Tensor.contiguous):
    """The layer as a function of its input and parameters, and values for them."""
    build, shape = LAYERS[name]
    layer = build()

    def function(x, weight, bias=None):
        return functional_call(layer, {"weight": weight, "bias": bias}, x)

    bias = [] if layer.bias is None else [layer.bias]
    return function, (layout(torch.randn(shape)), layout(layer.weight), *bias)


@each_layer
@each_layout
def test_output_and_gradients(name, layout):
    function, tensors = as_function(name, layout)
    assert_matches_float64(function, *tensors, also=pads(name))


@each_layer
def test_unbatched_input(name):
    function, (x, *parameters) = as_function(name)
    assert_matches_float64(function, x[0], *parameters, also=pads(name))


@each_layer
def test_empty_batch_has_zero_gradients(name):
    function, (x, *parameters) = as_function(name)
    expected = output_and_gradients(function, (x[:0], *parameters))
    with on_our_kernels(FORWARD, BACKWARD, *pads(name)):
        actual = output_and_gradients(function, (x[:0], *parameters))
    assert_all_accurate(actual, expected)
    assert not any(gradient.any() for gradient in actual)


@each_layer
def test_no_kernel_of_pytorch_or_onednn_runs(name, capfd):
    def record():
        # The profiler misses the oneDNN kernels that have no operator, so oneDNN speaks too.
        with profile() as profiler, mkldnn.verbose(mkldnn.VERBOSE_ON):
            output_and_gradients(function, tensors)
        names = {event.name for event in profiler.events() if event.name.startswith("aten::")}
        operators = {name.removeprefix("aten::") for name in names}
        onednn_kernels = set(re.findall(r"exec,cpu,(\w+)", capfd.readouterr().out))
        return operators, {name for name in operators - doors if "conv" in name} | onednn_kernels

    function, tensors = as_function(name)
    doors = {"convolution", "_convolution", "_convolution_mode", "convolution_backward"}
    doors |= {f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)}
    _, stock_kernels = record()
    assert stock_kernels
    with on_our_kernels(FORWARD, BACKWARD, *pads(name)):
        operators, kernels = record()
    assert not kernels
    if name.startswith("same"):  # Training keeps PyTorch's padded copy, and inference makes none.
        operators -= {"constant_pad_nd", "clone"}
        with (
            on_our_kernels(FORWARD, *pads(name)[:1]),
            torch.no_grad(),
            torch.profiler.profile() as inference,
        ):
            function(*tensors)
        operators |= {event.name.removeprefix("aten::") for event in inference.events()}
    assert not operators & {"constant_pad_nd", "contiguous", "clone", "sum", "mm", "addmm", "bmm"}


def random_call(rng):
    """Arguments for torch.convolution, rich in the size-1 axes that fit both layouts."""
    rank, transposed = rng.randint(1, 3), rng.random() < 0.3
    batch, groups, inputs, outputs = (rng.choice([1, 1, 2, 3]) for _ in range(4))
    kernel = [rng.choice([1, 1, 2, 4]) for _ in range(rank)]
    dilation = rng.choice([1, 1, 2])
    sizes = [(taps - 1) * dilation + rng.choice([1, 1, 3]) for taps in kernel]
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    layouts = [torch.Tensor.contiguous, channels_last, lambda t: t.mT.contiguous().mT]
    x = rng.choice(layouts)(torch.randn(batch, groups * inputs, *sizes))
    weight = rng.choice(layouts)(torch.randn(*channels, *kernel))
    return x, weight, ([rng.choice([1, 2])], [0], [dilation], transposed, [0], groups)


@pytest.mark.parametrize(("threads", "onednn"), [(1, True), (2, True), (2, False)])
def test_results_have_the_strides_of_pytorch(threads, onednn):
    def strides(x, weight, geometry):
        output = torch.convolution(x, weight, None, *geometry)
        gradients = torch.ops.aten.convolution_backward(
            output, x, weight, None, *geometry, [True, True, False]
        )
        # As torch.compile checks them: the stride of a size-1 axis addresses nothing.
        return [
            [step for size, step in zip(result.shape, result.stride(), strict=True) if size > 1]
            for result in (output, *gradients[:2])
        ]

    torch.set_num_threads(threads)
    torch._C._set_mkldnn_enabled(onednn)
    rng = random.Random(0)
    try:
        for x, weight, geometry in (random_call(rng) for _ in range(500)):
            expected = strides(x, weight, geometry)
            with on_our_kernels(FORWARD, BACKWARD):
                actual = strides(x, weight, geometry)
            assert actual == expected, (x.shape, x.stride(), weight.stride(), geometry)
    finally:
        torch._C._set_mkldnn_enabled(True)


@each_layout
@pytest.mark.parametrize("name", [name for name in LAYERS if name.startswith("same")])
def test_same_padding_has_the_strides_of_pytorch(name, layout):
    function, tensors = as_function(name, layout)
    expected = function(*tensors)
    with on_our_kernels(FORWARD):
        assert function(*tensors).stride() == expected.stride()


@pytest.mark.parametrize("wanted", list(itertools.product([False, True], repeat=3)))
def test_only_wanted_gradients_are_returned(wanted):
    tensors = torch.randn(2, 4, 3, 3), torch.randn(2, 3, 5, 5), torch.randn(4, 3, 3, 3)
    with on_our_kernels(BACKWARD):
        gradients = torch.ops.aten.convolution_backward(
            *tensors, [4], [1], [0], [1], False, [0], 1, wanted
        )
    assert tuple(gradient is not None for gradient in gradients) == wanted


@pytest.mark.parametrize("name", ["dense", "same_1d"])
@pytest.mark.parametrize("index", range(3))
def test_gradients_nobody_asked_for_are_not_computed(name, index):
    computed = []

    def observe(call, operands):
        computed.append(call.run(operands))
        return computed[-1]

    function, (x, *parameters) = as_function(name)
    tensors = x.requires_grad_(), *parameters
    observe_calls(observe)
    with on_our_kernels(FORWARD, BACKWARD):
        torch.autograd.grad(function(*tensors).sum(), tensors[index])
    assert [i for i, gradient in enumerate(computed[-1]) if gradient is not None] == [index]


@pytest.mark.parametrize("name", ["dense", "pointwise", "depthwise"])
def test_weights_updated_in_place_between_calls(name):
    function, tensors = as_function(name)
    for _ in range(2):
        assert_matches_float64(function, *tensors)
        tensors[1].data.normal_()  # Through .data, even the version counter stays put.


class Tagged(torch.Tensor):
    pass


ODD_TENSORS = {
    "negated": torch.Tensor._neg_view,
    "zero": lambda tensor: torch._efficientzerotensor(tensor.shape),
    "broadcast": lambda tensor: tensor[:1].expand(tensor.shape),
    "sliced": lambda tensor: tensor.repeat_interleave(2, -1)[..., 1::2],
    "subclass": lambda tensor: tensor.as_subclass(Tagged),
    "wrapper_subclass": lambda tensor: TwoTensor(tensor, tensor.clone()),
}


@pytest.mark.parametrize("padding", [1, "same"])
@pytest.mark.parametrize("kind", ODD_TENSORS)
@pytest.mark.parametrize("position", range(3))
def test_tensors_that_are_not_plain_dense_memory(position, kind, padding):
    tensors = [torch.randn(2, 3, 6, 6), torch.randn(4, 3, 2, 2), torch.randn(4)]
    tensors[position] = ODD_TENSORS[kind](tensors[position])
    expected = torch.conv2d(*tensors, padding=padding)
    with on_our_kernels(FORWARD):
        actual = torch.conv2d(*tensors, padding=padding)
    assert type(actual) is type(expected)
    assert_accurate(getattr(actual, "a", actual), getattr(expected, "a", expected))


def test_complex_convolution_runs_as_real_ones():
    x, weight = (torch.randn(shape, dtype=torch.complex64) for shape in [(2, 3, 9), (4, 3, 2)])
    expected = torch.conv1d(x.conj(), weight)
    with on_our_kernels(FORWARD):
        actual = torch.conv1d(x.conj(), weight)
    assert_accurate(torch.view_as_real(actual), torch.view_as_real(expected))


def test_results_ignore_the_default_device_and_dtype():
    function, tensors = as_function("same_1d")
    torch.set_default_dtype(torch.float64)
    try:
        with on_our_kernels(FORWARD), torch.device("meta"):
            output = function(*tensors)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_accurate(output, function(*tensors))
    assert output.dtype == torch.float32
