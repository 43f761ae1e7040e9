"""The layers of .keras files, and the Keras code that `explain` offers."""

import json
import os
import zipfile

import numpy as np
import pytest

os.environ.setdefault("KERAS_BACKEND", "torch")

import keras
from keras import layers

import cliffless
from cliffless._tools.layers import ConvLayer, keras_forms
from cliffless._tools.layers.keras_file import read_keras
from explain_support import data, refusal


@pytest.fixture
def save(tmp_path):
    def write(model):
        model.save(tmp_path / "model.keras")
        return tmp_path / "model.keras"

    return write


def test_convolutions_have_keras_shapes(save):
    stack = [
        layers.Conv2D(8, 4, 2, "same", groups=2),
        layers.DepthwiseConv2D(3, depth_multiplier=2, dilation_rate=2),
        layers.Conv2DTranspose(6, 3, 2, "same"),
        layers.Conv2D(3, (1, 5), data_format="channels_first"),
    ]
    model = keras.Sequential([keras.Input((21, 18, 4)), keras.Sequential(stack[:2]), *stack[2:]])
    with save(model).open("rb") as file:
        found = read_keras(file, {}, 5).layers
    for ours, theirs in zip(found, stack, strict=True):
        batch, channels, *sizes = ours.output_shape
        assert batch == 5
        assert theirs.output.shape[1:] == (
            (*sizes, channels) if ours.channels_last else (channels, *sizes)
        )
        assert ours.weights == np.prod(theirs.kernel.shape)


def test_the_bilstm_of_any_length(save):
    x = keras.Input((None, 16))
    y = layers.SeparableConv1D(8, 3)(x)
    y = layers.Bidirectional(layers.LSTM(64, recurrent_dropout=0.2), name="bilstm")(y)
    path = save(keras.Model(x, layers.Dense(2)(y)))
    assert "--shape steps=N" in refusal(f"{path}")
    result = data(f"{path} --shape steps=100 --batch 32 --device gtx-970")
    assert (result["left_out"], result["not_costed"]["Dense"]) == (1, 1)
    (found,) = result["layers"]
    assert (found["name"], found["flops"]) == ("bilstm", 2 * 100 * 32 * 2 * 256 * (8 + 64))
    assert result["findings"][0]["kind"] == "unfused_rnn"


def test_a_model_that_is_called_twice_counts_twice(save):
    tower = keras.Sequential([keras.Input((9, 4)), layers.Conv1D(8, 3)])
    pair = [keras.Input((9, 4)), keras.Input((9, 4))]
    path = save(keras.Model(pair, layers.Add()([*map(tower, pair)])))
    assert len(data(f"{path}")["layers"]) == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"name": []}, "config.json is damaged"), ({"filters": 2.5}, "must be a whole number")],
)
def test_a_value_of_the_wrong_type_is_refused(change, cause, save):
    path = save(keras.Sequential([keras.Input((9, 4)), layers.Conv1D(8, 3)]))
    with zipfile.ZipFile(path) as archive:
        config = json.loads(archive.read("config.json"))
    config["config"]["layers"][-1]["config"] |= change
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("config.json", json.dumps(config))
    assert cause in refusal(f"{path}")


def test_the_code_of_a_remedy_is_keras(save):
    model = keras.Sequential([keras.Input((64, 64, 512)), layers.Conv2D(128, 1, groups=2)])
    finding = data(f"{save(model)} --batch 32 --inference --device a100-80gb")["findings"][0]
    assert "ops.einsum" in finding["code"]
    assert "torch" not in finding["code"] + finding["remedy"]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("name", "sizes", "groups"),
    [("batched product", ((5, 6), (1,), (2, 1)), 3), ("linear layer", ((7, 8, 4), (2,), (2,)), 1)],
)
def test_that_code_computes_the_layer(name, sizes, groups, channels_last):
    layer = ConvLayer("", 2, 6, 9, *sizes, groups=groups, channels_last=channels_last)
    shapes = layer.input_shape, layer.weight_shape, (9,)
    x, weight, bias = (np.random.default_rng(0).integers(-3, 4, s).astype("f") for s in shapes)
    expected = cliffless.conv(x, weight, bias, stride=layer.stride, groups=groups)
    if channels_last:
        x, expected = np.moveaxis(x, 1, -1), np.moveaxis(expected, 1, -1)
    exec(keras_forms.code(name, layer), names := {})
    result = names["conv"](x, np.moveaxis(weight, (0, 1), (-1, -2)), keras.ops.array(bias))
    np.testing.assert_array_equal(keras.ops.convert_to_numpy(result), expected)


@pytest.mark.parametrize("config", [None, "{", "[]", '{"class_name": "LSTM"}', "[" * 5000])
def test_a_broken_file_is_refused(config, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "model.keras", "w") as archive:
        archive.writestr("other" if config is None else "config.json", config or "")
    assert "not a .keras file" in refusal(f"{path}")
    path.write_bytes(path.read_bytes()[:-9])
    assert "cut short" in refusal(f"{path}")
