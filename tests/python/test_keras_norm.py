import itertools

import pytest
import torch

from keras_support import compare, keras, on_cliffless
from support import assert_accurate

BatchNormalization = keras.layers.BatchNormalization


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((6, 5), {}),
        ((3, 7, 5), {"momentum": 0.5, "epsilon": 0.1}),
        ((3, 4, 6, 5), {"center": False}),
        ((3, 5, 4, 6), {"axis": 1, "scale": False}),
        ((2, 3, 4, 3, 5), {"momentum": 0.0}),
        ((3, 4, 5, 2), {"axis": 2}),
        ((3, 4, 5), {"trainable": False}),
    ],
)
def test_outputs_gradients_and_moving_statistics_match_keras(shape, options, training):
    def make():
        return BatchNormalization(**options, moving_mean_initializer="random_normal")

    def call(layer, x):
        return layer(x, training=training)

    x = torch.randn(shape) * 2 + 1
    calls = compare(make, x, call=call, steps=2)
    assert calls == {"ran": {"batch_norm": 3, "batch_norm_backward": 2}, "declined": {}}
    with on_cliffless():
        assert call(make(), x).is_contiguous()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_output_is_stored_as_the_input_is(order):
    x = torch.randn(3, 4, 5).permute(order)
    calls = compare(BatchNormalization, x)
    assert calls == {"ran": {"batch_norm": 2, "batch_norm_backward": 1}, "declined": {}}
    with on_cliffless():
        assert BatchNormalization()(x).stride() == x.stride()


def test_a_tiny_variance_is_not_lost_beside_epsilon():
    layer, x = BatchNormalization(momentum=0.0), torch.randn(8, 3) * 1e-6
    with on_cliffless() as calls:
        layer(x, training=True)
    assert calls == {"ran": {"batch_norm": 1}, "declined": {}}
    assert_accurate(layer.moving_variance.value, x.double().var(0, correction=0))


def test_training_between_an_evaluation_and_its_backward_pass():
    def call(layer, x):
        return layer(x, training=False), layer(x, training=True)

    calls = compare(lambda: BatchNormalization(momentum=0.5), torch.randn(6, 5), call=call)
    assert calls == {"ran": {"batch_norm": 4, "batch_norm_backward": 2}, "declined": {}}


def test_stateless_call_returns_the_statistics_and_leaves_the_variables():
    layer, x = BatchNormalization(momentum=0.5), torch.randn(6, 5)
    layer.build(x.shape)
    values = ([v.value for v in group] for group in (layer.weights[:2], layer.weights[2:]))
    with on_cliffless() as calls:
        _, (mean, _) = layer.stateless_call(*values, x, training=True)
    assert calls == {"ran": {"batch_norm": 1}, "declined": {}}
    assert_accurate(mean, x.mean(0) / 2)
    assert not layer.moving_mean.value.any()


@pytest.mark.parametrize(
    ("options", "shape", "mask", "reason"),
    [
        ({}, (2, 3, 4), torch.tensor([[1, 1, 0], [1, 0, 1]]).bool(), "masked statistics"),
        ({"renorm": True}, (6, 4), None, "renormalisation"),
        ({}, (1, 4), None, "degenerate shapes or arguments"),
        ({"dtype": "bfloat16"}, (6, 4), None, "dtype is bfloat16"),
    ],
)
def test_what_is_not_offered_runs_as_stock(options, shape, mask, reason):
    calls = compare(
        lambda: BatchNormalization(**options),
        torch.randn(shape),
        call=lambda layer, x: layer(x, training=True, mask=mask),
    )
    assert calls == {"ran": {}, "declined": {f"batch_norm: {reason}": 2}}


@pytest.mark.parametrize("training", [False, True])
def test_mixed_precision(training):
    calls = compare(
        lambda: BatchNormalization(dtype="mixed_bfloat16"),
        torch.randn(6, 5, 4),
        call=lambda layer, x: layer(x, training=training),
        tolerance=2e-2,
    )
    assert (calls["ran"]["batch_norm"], calls["declined"]) == (2, {})
