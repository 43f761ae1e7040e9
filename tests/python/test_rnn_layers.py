"""Unchanged nn.LSTM, nn.GRU and nn.RNN on our kernels."""

import functools
import itertools

import pytest
import torch
from torch import nn, ones
from torch.testing._internal.common_modules import module_db

import cliffless.torch
from rnn_support import (
    assert_layer_matches_float64,
    both_passes,
    floats,
    initial_state,
    pack,
    step,
)
from support import counting, on_our_kernels

KINDS = {
    "lstm": nn.LSTM,
    "projected": functools.partial(nn.LSTM, proj_size=4),
    "gru": nn.GRU,
    "tanh": nn.RNN,
    "relu": functools.partial(nn.RNN, nonlinearity="relu"),
}
MODULES = [info for info in module_db if info.module_cls in (nn.LSTM, nn.GRU, nn.RNN)]


@pytest.mark.parametrize("info", MODULES, ids=lambda info: info.name)
def test_module_samples(info):
    options = {} if info.module_cls is nn.LSTM else {"with_packed_sequence": True}
    samples = info.module_inputs_func(info, "cpu", torch.float32, False, True, **options)
    assert samples
    for sample in samples:
        layer = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
        expected = step(layer.double(), *sample.forward_input.args)
        with on_our_kernels(*both_passes(layer)):
            actual = step(layer.float(), *sample.forward_input.args)
        # The samples are so small, and so saturated, that many gradients are rounding alone.
        torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5, check_dtype=False)


@pytest.mark.parametrize("form", ["steps_first", "batch_first", "unbatched", "packed"])
@pytest.mark.parametrize("kind", KINDS)
def test_layer(kind, form):
    """PyTorch draws the same masks between layers in float64, from the same seed."""
    for bias, bidirectional in itertools.product([False, True], repeat=2):
        options = {"bias": bias, "bidirectional": bidirectional, "dropout": 0.3 * bidirectional}
        layer = KINDS[kind](7, 18, 3, batch_first=form == "batch_first", **options)
        x, batch = torch.randn(6, 5, 7), [6 if form == "batch_first" else 5]
        if form == "unbatched":
            x, batch = x[:, 0], []
        elif form == "packed":
            x = pack(x, [2, 6, 1, 6, 4])
        assert_layer_matches_float64(layer, x, *[initial_state(layer, *batch)] * bias)


@pytest.mark.parametrize("kind", KINDS)
def test_outputs_have_the_strides_of_pytorch(kind):
    for batch_first, shape in itertools.product([False, True], [(4, 6), (1, 6), (4, 1), (4,)]):
        layer = KINDS[kind](3, 5, 2, batch_first=batch_first, bidirectional=len(shape) == 2)
        x = torch.randn(*shape, 3)
        expected = [output.stride() for output in floats(layer(x))]
        with on_our_kernels(both_passes(layer)[0]):
            assert [output.stride() for output in floats(layer(x))] == expected


@pytest.mark.parametrize(("dropout", "training"), [(0.5, True), (1.0, True), (0.5, False)])
@pytest.mark.parametrize("kind", KINDS)
def test_dropout_draws_as_pytorch_does(kind, dropout, training):
    def results(layer, x):
        trained = step(layer, x), torch.get_rng_state()
        with torch.no_grad():
            return trained, floats(layer(x)), torch.get_rng_state()

    x = torch.randn(4, 6, 3)
    forms = x, x[:, 0], x[:1], x.permute(1, 0, 2), pack(x, [2, 4, 1, 3, 4, 1])
    for form, batch_first, bidirectional in itertools.product(forms, *[[False, True]] * 2):
        options = {"batch_first": batch_first, "bidirectional": bidirectional, "dropout": dropout}
        layer = KINDS[kind](3, 9, 3, **options).train(training)
        expected = results(layer, form)
        with on_our_kernels(*both_passes(layer)):
            torch.testing.assert_close(results(layer, form), expected, rtol=1e-4, atol=1e-4)


def test_recurrent_layers_can_be_excluded():
    with counting() as calls, cliffless.torch.enabled(exclude=["recurrent"]):
        nn.GRU(2, 2)(nn.Conv1d(2, 2, 1)(ones(2, 2)))
    assert calls == {"ran": {"convolution": 1}, "declined": {}}


def test_a_declined_type_goes_to_pytorch_untouched():
    layer, x = nn.LSTM(3, 4, 2, dropout=0.5, proj_size=2).double(), torch.randn(5, 2, 3)
    expected = step(layer, x)
    with counting() as calls, cliffless.torch.enabled():
        torch.testing.assert_close(step(layer, x), expected, rtol=0, atol=0)
    assert calls == {"ran": {}, "declined": {"lstm: float64 with a projection": 1}}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("bfloat16", 0.06)])
def test_other_number_types_drop_the_same_elements(dtype, tolerance):
    layer, x = nn.GRU(3, 4, 2, dropout=0.5, dtype=getattr(torch, dtype)), torch.randn(5, 2, 3)
    expected = step(layer, x)
    with counting() as calls, cliffless.torch.enabled():
        torch.testing.assert_close(step(layer, x), expected, rtol=tolerance, atol=tolerance)
    assert calls["declined"] == {}


def test_an_empty_batch_is_left_to_pytorch():
    with counting() as calls, cliffless.torch.enabled():
        assert nn.LSTM(3, 4)(ones(5, 0, 3))[0].shape == (5, 0, 4)
    assert calls == {"ran": {}, "declined": {"lstm: degenerate shapes or arguments": 1}}


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("weight_ih_l0", (20, 2), "weight_ih_l0 is 20×2, but must be 20×3"),
        ("weight_hh_l0", (16, 5), "weight_hh_l0 is 16×5, but must be 20×5"),
        ("weight_hh_l0", (20,), "recurrent weight is 20, but must be 2-dimensional"),
        ("weight_ih_l1_reverse", (20, 5), "weight_ih_l1_reverse is 20×5, but must be 20×10"),
        ("bias_hh_l1", (21,), "bias_hh_l1 is 21, but must be 20"),
    ],
)
def test_mismatched_weight_is_named(name, shape, message):
    layer = nn.LSTM(3, 5, 2, bidirectional=True)
    setattr(layer, name, nn.Parameter(ones(shape)))
    with on_our_kernels(), pytest.raises(RuntimeError, match=message):
        layer(ones(4, 2, 3))


X, STATE, WEIGHTS = ones(4, 2, 3), ones(1, 2, 5), [ones(20, 3), ones(20, 5)]
FLAGS = False, 1, 0.0, False, False

INVALID = {
    "hidden": (lambda: torch.lstm(X, [ones(1, 3, 5), STATE], WEIGHTS, *FLAGS, False), "1×3×5"),
    "cell": (lambda: torch.lstm(X, [STATE, ones(2, 2, 5)], WEIGHTS, *FLAGS, False), "2×2×5"),
    "one_state": (lambda: torch.lstm(X, [STATE], WEIGHTS, *FLAGS, False), "two hidden states"),
    "weight_count": (lambda: torch.gru(X, STATE, WEIGHTS * 2, *FLAGS, False), "got 4 weights"),
    "gates": (lambda: torch.gru(X, STATE, WEIGHTS, *FLAGS, False), "20×5, but must be 15×5"),
    "no_steps": (lambda: nn.GRU(3, 5)(X[:0]), "sequence length to be larger than 0"),
    "module_state": (lambda: nn.GRU(3, 5)(X, ones(1, 2, 4)), "Expected hidden size"),
    "too_few_rows": (
        lambda: torch.lstm(X[:, 0], torch.tensor([2, 2, 1]), [STATE] * 2, WEIGHTS, *FLAGS),
        r"\b4\b",
    ),
    "growing_batch": (
        lambda: torch.lstm(ones(5, 3), torch.tensor([2, 1, 2]), [STATE] * 2, WEIGHTS, *FLAGS),
        "batch.size",
    ),
}


@pytest.mark.parametrize("name", INVALID)
def test_invalid_call(name):
    call, message = INVALID[name]
    with on_our_kernels(), pytest.raises(RuntimeError, match=message):
        call()
