"""cliffless.conv and its siblings."""

import sys
import threading
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import cliffless
from support import assert_accurate, python


def normal(*shape):
    return torch.randn(shape).numpy()


def ones(*shape):
    return np.ones(shape, np.float32)


LAYOUTS = {
    "channels_first": lambda a: a,
    "channels_last": lambda a: np.moveaxis(np.moveaxis(a, 1, -1).copy(), -1, 1),
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "sliced": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "fortran": np.asfortranarray,
}


@st.composite
def axis(draw):
    taps, stride, dilation = (draw(st.integers(1, most)) for most in (4, 3, 2))
    pads = draw(st.tuples(st.integers(0, 4), st.integers(0, 4)))
    size = max((taps - 1) * dilation + 1 - sum(pads), 1) + draw(st.integers(0, 5))
    return size, taps, stride, dilation, pads


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    axes=st.lists(axis(), min_size=1, max_size=3),
    counts=st.tuples(*[st.integers(1, 4)] * 4),
    layouts=st.tuples(*[st.sampled_from(list(LAYOUTS))] * 3),
)
def test_all_four_functions_match_float64(axes, counts, layouts):
    sizes, kernel, stride, dilation, padding = zip(*axes, strict=True)
    batch, groups, inputs, outputs = counts
    torch.manual_seed(0)
    # Small integers make every sum exact in float64, and keep tiny results from cancelling.
    shapes = (batch, groups * inputs, *sizes), (groups * outputs, inputs, *kernel)
    x, weight = (torch.randint(1, 9, shape).double().requires_grad_() for shape in shapes)
    bias = torch.randint(1, 9, (groups * outputs,)).double()
    padded = torch.nn.functional.pad(x, [n for pair in padding[::-1] for n in pair])
    output = torch.convolution(padded, weight, bias, stride, [0], dilation, False, [0], groups)
    grad = torch.randint_like(output, 1, 9)
    grad_input, grad_weight = torch.autograd.grad(output, (x, weight), grad)

    x, weight, grad = (
        LAYOUTS[layout](tensor.detach().float().numpy())
        for layout, tensor in zip(layouts, (x, weight, grad), strict=True)
    )
    bias = LAYOUTS["sliced"](bias.float().numpy())
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    unreached = [(n + sum(p) - (k - 1) * d - 1) % s for n, k, s, d, p in axes]
    assert_accurate(cliffless.conv(x, weight, bias, **geometry), output)
    assert_accurate(cliffless.conv_grad_input(grad, weight, x.shape, **geometry), grad_input)
    assert_accurate(cliffless.conv_grad_weight(x, grad, weight.shape, **geometry), grad_weight)
    transposed = cliffless.conv_transpose(grad, weight, output_padding=unreached, **geometry)
    assert_accurate(transposed, grad_input)


def test_transposed_convolution_adds_its_bias():
    tensors = torch.randn(2, 4, 5, 6), torch.randn(4, 3, 3, 2), torch.randn(6)
    geometry = {"stride": 2, "padding": 1, "output_padding": (1, 0), "groups": 2}
    expected = torch.conv_transpose2d(*(tensor.double() for tensor in tensors), **geometry)
    assert_accurate(cliffless.conv_transpose(*tensors, **geometry), expected)


@pytest.mark.parametrize(
    ("name", "size", "geometry", "pads"),
    [
        ("valid", 9, {}, (0, 0)),
        ("same", 9, {}, (1, 2)),
        ("same", 9, {"dilation": 2}, (3, 3)),
        ("same", 9, {"stride": 2}, (1, 2)),
        ("same", 10, {"stride": 2}, (1, 1)),
        ("same", 10, {"stride": 5}, (0, 0)),
        ("causal", 9, {}, (3, 0)),
        ("causal", 9, {"dilation": 3, "stride": 2}, (9, 0)),
    ],
)
def test_named_padding(name, size, geometry, pads):
    x, weight = normal(2, 3, size), normal(5, 3, 4)
    np.testing.assert_array_equal(
        cliffless.conv(x, weight, padding=name, **geometry),
        cliffless.conv(x, weight, padding=[pads], **geometry),
    )


@pytest.mark.parametrize(
    ("name", "stride", "kept"),
    [("valid", 2, slice(13)), ("same", 2, slice(1, 11)), ("causal", 2, slice(10))],
)
def test_named_padding_crops_a_transposed_convolution(name, stride, kept):
    x, weight = normal(2, 3, 5), normal(3, 4, 5)
    whole = cliffless.conv_transpose(x, weight, stride=stride)
    cropped = cliffless.conv_transpose(x, weight, stride=stride, padding=name)
    assert_accurate(cropped, whole[..., kept])


def test_same_extends_a_transposed_convolution_whose_stride_exceeds_its_kernel():
    result = cliffless.conv_transpose(ones(1, 1, 2), ones(1, 1, 1), stride=3, padding="same")
    assert result.tolist() == [[[1, 0, 0, 1, 0, 0]]]


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
def test_results_follow_the_layout_of_the_input(layout):
    x, weight = LAYOUTS[layout](normal(2, 4, 6, 6)), normal(8, 4, 3, 3)
    output = cliffless.conv(x, weight)
    grad_input = cliffless.conv_grad_input(output, weight, x.shape)
    grad_weight = cliffless.conv_grad_weight(x, output, weight.shape)
    for result in (output, grad_input, grad_weight):
        assert result.strides == LAYOUTS[layout](result.copy()).strides


def test_broadcast_and_read_only_arrays():
    x = np.broadcast_to(normal(1, 3, 1, 7), (2, 3, 5, 7))
    weight, bias = np.broadcast_to(normal(1, 3, 2, 2), (4, 3, 2, 2)), np.broadcast_to(ones(1), (4,))
    expected = cliffless.conv(x.copy(), weight.copy(), bias.copy())
    assert_accurate(cliffless.conv(x, weight, bias), expected)


def test_empty_batch_has_a_zero_weight_gradient():
    x, weight = ones(0, 3, 8, 8), ones(4, 3, 3, 3)
    output = cliffless.conv(x, weight)
    assert output.shape == (0, 4, 6, 6)
    assert cliffless.conv_grad_input(output, weight, x.shape).shape == x.shape
    np.testing.assert_array_equal(cliffless.conv_grad_weight(x, output, weight.shape), 0 * weight)


class OnlyDLPack:
    def __init__(self, array, device=(1, 0)):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = lambda: device


def test_dlpack_arrays_are_read_without_a_copy():
    x, weight = ones(1, 4, 1 << 19)[..., ::2], ones(1, 4, 1)
    tracemalloc.start()
    result = cliffless.conv(OnlyDLPack(x), OnlyDLPack(weight), stride=1 << 16)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.tolist() == [[[4] * 4]]
    assert peak < x.nbytes / 16


def test_other_threads_run_during_a_call():
    x, weight = normal(4, 64, 56, 56), normal(64, 64, 3, 3)
    go, ran = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: (go.wait(), ran.set()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now the other thread runs only if the GIL is given up.
    try:
        other.start()
        go.set()
        assert any(cliffless.conv(x, weight) is not None and ran.is_set() for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_needs_numpy_alone():
    program = (
        "import sys; sys.modules['torch'] = None; import cliffless, numpy;"
        "x = numpy.ones((1, 2, 3), 'float32'); print(cliffless.conv(x, x).item())"
    )
    assert python("-c", program).stdout == "6.0\n"


X, WEIGHT = ones(1, 6, 8, 8), ones(8, 6, 3, 3)
UNALIGNED = np.zeros(X.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(X.shape)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": X.astype("int32")}, TypeError, "x is int32"),
        ({"x": [1.0]}, TypeError, "x is a list"),
        ({"x": torch.ones(X.shape).requires_grad_()}, TypeError, "x cannot be read.*detach"),
        ({"x": torch.ones(X.shape)._neg_view()}, ValueError, "resolve_neg"),
        ({"x": OnlyDLPack(X, device=(2, 0))}, ValueError, "x is on DLPack device 2"),
        ({"x": UNALIGNED}, ValueError, "not aligned"),
        ({"x": ones(6, 8)}, ValueError, "input is 6×8"),
        ({"weight": ones(8, 6, 3)}, ValueError, "weight is 8×6×3, but must have 4 axes"),
        ({"weight": ones(8, 5, 3, 3)}, ValueError, "has 6 channels.*needs 5"),
        ({"weight": ones(8, 6, 0, 3)}, ValueError, r"kernel.*\b0"),
        ({"weight": ones(8, 6, 3, 11)}, ValueError, r"\b11\b"),
        ({"weight": ones(9, 2, 3, 3), "groups": 4}, ValueError, "6 input.*4 groups.*fits groups=3"),
        ({"weight": ones(8, 2, 3, 3), "groups": 3}, ValueError, "8 output channels.*3 groups"),
        ({"bias": ones(7)}, ValueError, "bias is 7, but .* needs 8"),
        ({"groups": 0}, ValueError, "groups is 0"),
        ({"stride": 0}, ValueError, r"stride.*\b0"),
        ({"stride": 1.5}, TypeError, "stride must be an integer, not 1.5"),
        ({"stride": (1, 1, 1)}, ValueError, r"stride is \(1, 1, 1\)"),
        ({"dilation": -1}, ValueError, "dilation.*-1"),
        ({"padding": "full"}, ValueError, "padding is 'full'"),
        ({"padding": [(1, 2, 3), 0]}, ValueError, r"\(1, 2, 3\), which is not a \(begin, end\)"),
        ({"padding": 1 << 62}, ValueError, str(1 << 62)),
        ({"padding": 1 << 70}, ValueError, f"padding is {1 << 70}, which overflows"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        cliffless.conv(**{"x": X, "weight": WEIGHT, **arguments})


def test_gradient_of_the_wrong_shape_is_named():
    message = "grad_output is 1×8×5×5, but .* needs 1×8×6×6"
    with pytest.raises(ValueError, match=message):
        cliffless.conv_grad_input(ones(1, 8, 5, 5), WEIGHT, X.shape)
    with pytest.raises(ValueError, match=message):
        cliffless.conv_grad_weight(X, ones(1, 8, 5, 5), WEIGHT.shape)
