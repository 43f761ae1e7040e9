import functools

import pytest
import torch

from keras_support import compare, keras, on_cliffless

layers = keras.layers
BATCH, STEPS, FEATURES, UNITS = 4, 5, 6, 7
DROPS = {"dropout": 0.3, "recurrent_dropout": 0.2}
# Holes, padding at either end, and a sample with no step at all.
MASK = torch.tensor([[1, 0, 1, 1, 0], [0, 0, 1, 1, 1], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]]).bool()

KINDS = {
    "lstm": layers.LSTM,
    "gru": layers.GRU,
    "gru_reset_before": functools.partial(layers.GRU, reset_after=False),
    "rnn_tanh": layers.SimpleRNN,
    "rnn_relu": functools.partial(layers.SimpleRNN, activation="relu"),
}


def sequences():
    return torch.randn(BATCH, STEPS, FEATURES)


def states(kind, tracks=1):
    return torch.randn(tracks * (2 if kind == "lstm" else 1), BATCH, UNITS).unbind()


def caller(mask=None, training=True):
    def call(layer, x, *initial):
        return layer(x, initial_state=list(initial) or None, mask=mask, training=training)

    return call


def assert_ran(calls, kind, backward):
    """`observe` makes one forward call more than backward ones."""
    operator = kind.removesuffix("_reset_before")
    assert calls == {
        "ran": {operator: backward + 1, f"{operator}_backward": backward},
        "declined": {},
    }


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("options", "mask"),
    [
        ({"use_bias": False}, None),
        ({"dropout": 0.3, "go_backwards": True, "return_sequences": True}, None),
        ({"recurrent_dropout": 0.3, "seed": 5, "return_state": True}, MASK),
        ({**DROPS, "return_sequences": True, "return_state": True}, MASK),
        ({**DROPS, "return_sequences": True, "go_backwards": True}, MASK),
        ({"dropout": 0.3, "zero_output_for_mask": True, "go_backwards": True}, MASK),
        ({"zero_output_for_mask": True, "unroll": True}, MASK),
    ],
)
def test_layers_match_keras(kind, options, mask):
    def make():
        return KINDS[kind](UNITS, **options)

    calls = compare(make, sequences(), *states(kind), call=caller(mask), steps=2)
    assert_ran(calls, kind, 2)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@pytest.mark.parametrize(
    ("merge", "options", "mask"),
    [
        ("concat", DROPS, None),
        ("concat", {**DROPS, "return_sequences": True, "return_state": True}, MASK),
        ("sum", {"dropout": 0.3, "seed": 5, "return_sequences": True}, None),
        ("mul", DROPS, MASK),
        ("ave", {"return_state": True}, None),
        (None, {"return_sequences": True, "return_state": True}, MASK),
    ],
)
def test_both_directions_run_in_one_call(kind, merge, options, mask):
    def make():
        return layers.Bidirectional(KINDS[kind](UNITS, **options), merge_mode=merge)

    calls = compare(make, sequences(), *states(kind, 2), call=caller(mask), steps=2)
    assert_ran(calls, kind, 2)


def test_directions_may_differ_in_dropout():
    def make():
        behind = layers.LSTM(UNITS, go_backwards=True, dropout=0.5)
        return layers.Bidirectional(
            layers.LSTM(UNITS, recurrent_dropout=0.2), backward_layer=behind
        )

    assert_ran(compare(make, sequences()), "lstm", 1)


@pytest.mark.parametrize(
    "behind",
    [lambda: layers.GRU(UNITS, go_backwards=True), lambda: layers.LSTM(3, go_backwards=True)],
)
def test_unlike_directions_run_one_after_the_other(behind):
    calls = compare(
        lambda: layers.Bidirectional(layers.LSTM(UNITS, **DROPS), backward_layer=behind()),
        sequences(),
    )
    assert sum(calls["ran"].values()) == 6
    assert calls["declined"] == {}


def test_activity_regularisers_of_the_directions_are_kept():
    def make():
        return layers.Bidirectional(layers.GRU(UNITS, activity_regularizer="l2"))

    calls = compare(make, sequences(), call=lambda layer, x: [layer(x), *layer.losses])
    assert calls == {"ran": {"gru": 4, "gru_backward": 2}, "declined": {}}


@pytest.mark.parametrize("wrap", [lambda layer: layer, layers.Bidirectional])
@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_stateful_layers_carry_their_states(kind, wrap):
    calls = compare(lambda: wrap(KINDS[kind](UNITS, stateful=True, **DROPS)), sequences(), steps=3)
    assert_ran(calls, kind, 3)


def test_stateful_layer_refuses_another_batch():
    layer = layers.Bidirectional(layers.LSTM(UNITS, stateful=True))
    with on_cliffless() as calls:
        layer(sequences())
        with pytest.raises(ValueError, match="batch size"):
            layer(sequences()[:2])
    assert calls == {"ran": {"lstm": 1}, "declined": {}}


def test_inference_drops_nothing_and_uses_up_the_same_random_numbers():
    def call(layer, x):
        return layer(x, training=False), layer(x, training=True)

    calls = compare(
        lambda: layers.Bidirectional(layers.LSTM(UNITS, **DROPS)), sequences(), call=call
    )
    assert calls == {"ran": {"lstm": 4, "lstm_backward": 2}, "declined": {}}


@pytest.mark.parametrize("wrap", [lambda layer: layer, layers.Bidirectional])
def test_masks_and_training_flow_through_a_model(wrap):
    def make():
        first = wrap(layers.LSTM(UNITS, return_sequences=True, **DROPS))
        return keras.Sequential(
            [layers.Masking(), first, layers.Dropout(0.5), wrap(layers.GRU(UNITS, **DROPS))]
        )

    calls = compare(make, sequences() * MASK[..., None])
    assert set(calls["ran"]) == {"lstm", "lstm_backward", "gru", "gru_backward"}


def test_a_stock_cell_in_the_generic_layer():
    assert_ran(compare(lambda: layers.RNN(layers.LSTMCell(UNITS, **DROPS)), sequences()), "lstm", 1)


@pytest.mark.parametrize("gate", ["sigmoid", "hard_sigmoid", "relu"])
@pytest.mark.parametrize("activation", ["tanh", "relu", "linear", "sigmoid"])
@pytest.mark.parametrize(
    "kind", [layers.LSTM, layers.GRU, functools.partial(layers.GRU, reset_after=False)]
)
def test_other_activations(kind, activation, gate):
    calls = compare(lambda: kind(3, activation, gate, **DROPS), sequences(), call=caller())
    assert calls["ran"]
    assert not calls["declined"]


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("mixed_bfloat16", 5e-2), ("mixed_float16", 1e-2), ("float64", 1e-5)]
)
@pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU])
def test_other_number_types(kind, dtype, tolerance):
    """With a mask, Keras multiplies float64 in float32."""

    def make():
        return layers.Bidirectional(kind(3, return_sequences=True, dtype=dtype), dtype=dtype)

    mask = torch.rand(sequences().shape[:2], generator=torch.Generator().manual_seed(0)) < 0.7
    calls = compare(make, sequences(), call=caller(mask), tolerance=tolerance)
    assert calls["ran"]
    assert not calls["declined"]


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize(("options", "convolutions"), [({}, 2), (DROPS, 8)])
def test_conv_lstm(data_format, options, convolutions):
    def make():
        return layers.ConvLSTM2D(4, 3, 2, "same", data_format, return_sequences=True, **options)

    calls = compare(make, torch.randn(2, 3, 5, 5, 5), call=caller())
    assert calls["ran"]["convolution"] == 2 * 4 * convolutions  # Keras tries one step first.
    assert not calls["declined"]


class Doubled(layers.LSTMCell):
    def call(self, inputs, states, training=False):
        return super().call(2 * inputs, states, training)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: layers.LSTM(3, activation="elu", **DROPS), "lstm: activation is elu"),
        (lambda: layers.GRU(3, recurrent_activation="elu"), "gru: recurrent activation is elu"),
        (lambda: layers.GRU(3, dtype="float64", **DROPS), "gru: float64 with recurrent dropout"),
        (lambda: layers.LSTM(3, recurrent_dropout=1), "lstm: dropout rate is 1"),
        (lambda: layers.RNN(Doubled(3, **DROPS)), "lstm: custom cell Doubled"),
        (lambda: layers.RNN([layers.GRUCell(3)]), "rnn: custom cell StackedRNNCells"),
    ],
)
def test_what_is_not_offered_runs_as_stock(make, reason):
    assert compare(make, sequences()) == {"ran": {}, "declined": {reason: 2}}
