"""Every kernel and rewrite against float64."""

from dataclasses import replace

import pytest
import torch

from cliffless._tools.layers import PASSES, ConvLayer, forms
from cliffless.torch._gpu import conv_job, kernels
from cliffless.torch._rnn import plain
from cliffless.torch._rnn.problem import GATES, Settings, Weights
from kernel_cases import (
    SCALE,
    TYPES,
    check_convolution,
    check_recurrent,
    depthwise,
    job_for,
    our_loop,
    random_depthwise,
    recurrent_case,
    small_integers,
)

each_pass = pytest.mark.parametrize("conv_pass", PASSES)


@each_pass
def test_random_depthwise_layers(conv_pass, in_each_order):
    for layer in random_depthwise(30 * SCALE):
        check_convolution(layer, conv_pass, torch.float32, in_each_order)


@each_pass
@pytest.mark.parametrize(
    ("layer", "dtype"),
    [
        pytest.param(
            depthwise(2, (14, 14), (31,), padding=(15,)), torch.bfloat16, marks=pytest.mark.slow
        ),
        (depthwise(16, (300,), (127,), batch=1, channels_last=True), torch.float16),
        (depthwise(2, (70, 66), (3, 2), batch=4, padding=(1,)), torch.float32),  # In splits.
    ],
)
def test_large_filters_and_short_types(layer, dtype, conv_pass, in_each_order):
    check_convolution(layer, conv_pass, dtype, in_each_order)


@each_pass
def test_a_nan_stays_in_its_field(conv_pass):
    job = job_for(depthwise(2, (13, 13), (7,)), conv_pass, torch.float32)
    operands = small_integers(job)
    operands[2 if conv_pass == "grad_input" else 0][1, 1, -1, -1] = torch.nan
    result = job.prepare(conv_job.KERNEL, 0, False, kernels.allocator(0))(*operands)
    exact = job.stock(*(operand.cpu().double() for operand in operands))
    assert result.isnan().cpu().equal(exact.isnan())


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("batched product", ConvLayer("", 3, 12, 6, (5, 4), (1,), groups=3)),
        ("linear layer", ConvLayer("", 2, 3, 8, (9, 14), (4, 3), (4, 3))),
        ("linear layer", ConvLayer("", 2, 9, 4, (4, 6, 6), (2,), (2,))),
        ("linear layer", ConvLayer("", 1, 1, 4, (11,), (5,), (5,))),
        ("folded taps", ConvLayer("", 2, 1, 8, (8, 9, 7), (7,), pad_begin=(3,), pad_end=(3,))),
        ("folded taps", ConvLayer("", 2, 3, 4, (9, 12), (3, 4), (2,), (1,), (1,), (1,))),
        ("space-to-depth", ConvLayer("", 2, 3, 4, (9, 12), (7,), (2,), (1,), (3,), (3,))),
    ],
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_rewrites(name, layer, channels_last):
    layer = replace(layer, channels_last=channels_last)
    (form,) = (form for form in forms.restructurings(layer) if form.name == name)
    for conv_pass in filter(form.has, PASSES):
        check_convolution(layer, conv_pass, torch.float32, lambda run: run(), name)


LSTM, GRU = Settings("lstm"), Settings("gru")
KERAS_GRU = GRU._replace(update_gate_first=True, masked_output="repeat")


@pytest.mark.parametrize(
    ("settings", "hidden", "dtype"),
    [
        (LSTM, 19, TYPES[0]),
        (LSTM, 96, TYPES[1]),
        (LSTM, 97, TYPES[0]),
        (GRU, 1, TYPES[0]),
        (KERAS_GRU, 48, TYPES[2]),
        (KERAS_GRU, 130, TYPES[0]),
        (LSTM._replace(activations=("hard_sigmoid", "relu")), 16, TYPES[0]),
        (GRU._replace(activations=("sigmoid", "linear")), 100, TYPES[1]),
    ],
)
def test_recurrent_layers(settings, hidden, dtype, in_each_order):
    for sizes, mask_count, is_reverse in (
        ((1, 1), 0, False),
        ((4, 3), 1, True),
        ((5, 2), GATES[settings.cell], False),
    ):
        check_recurrent(settings, (*sizes, hidden), dtype, mask_count, is_reverse, in_each_order)


@pytest.mark.parametrize("hidden", [19, 97])
def test_a_nan_in_a_masked_step_reaches_nothing(hidden):
    case = recurrent_case(LSTM, (5, 3, hidden), torch.float32, 1, False)
    expected = case.results(our_loop())
    assert not case.counted.all()
    case.leaves[0].masked_fill_(~case.counted, torch.nan)
    torch.testing.assert_close(case.results(our_loop()), expected, rtol=0, atol=0)


@pytest.mark.parametrize("hidden", [19, 97])
def test_inference_and_second_derivatives(hidden):
    case = recurrent_case(LSTM, (4, 2, hidden), torch.float32, 1, True)

    def results(loop):
        drives, weight, bias, *state = (leaf.detach().requires_grad_() for leaf in case.leaves)
        layer = plain.PseudoLayer(LSTM, Weights(weight, weight, None, bias), case.masks, True, True)
        with torch.no_grad():
            inferred = loop(layer, drives, tuple(state), case.counted)
        output, _ = loop(layer, drives, tuple(state), case.counted)
        (slope,) = torch.autograd.grad(output.square().sum(), drives, create_graph=True)
        return inferred, torch.autograd.grad(slope.square().sum(), (weight, bias, *state))

    torch.testing.assert_close(results(our_loop()), results(plain.time_loop))
