import json
import sys
import warnings
import zipfile

import numpy as np
import pytest
import torch

import cliffless.keras
import cliffless.torch
from cliffless.keras import _switch
from keras_support import keras, on_cliffless, torch_nn
from support import assert_all_accurate, counting

layers = keras.layers


def attributes():
    owners = {base for kind in vars(layers).values() for base in getattr(kind, "__mro__", ())}
    owners.add(torch_nn())
    return {(owner, name): value for owner in owners for name, value in vars(owner).items()}


def ran_by_torch():
    with counting() as calls:
        torch.conv1d(torch.ones(1, 1, 3), torch.ones(1, 1, 2))
    return calls["ran"]


def test_disable_restores_everything_after_enabling_twice():
    before = attributes()
    cliffless.keras.enable()
    cliffless.keras.enable()
    assert attributes() != before
    assert ran_by_torch()
    cliffless.keras.disable()
    cliffless.keras.disable()
    assert attributes() == before
    assert not ran_by_torch()


def test_the_choice_made_for_pytorch_is_kept():
    with cliffless.torch.enabled(exclude=["recurrent"]):
        with on_cliffless() as calls:
            layers.LSTM(3)(torch.ones(2, 3, 4))
        assert calls == {"ran": {}, "declined": {}}
        assert ran_by_torch()


def test_another_backend_gets_one_message_and_no_change(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "tensorflow")
    cause = "the backend is tensorflow; set KERAS_BACKEND=torch"
    _switch._warn_once.cache_clear()
    before = attributes()
    with warnings.catch_warnings(record=True) as messages:
        warnings.simplefilter("always")
        cliffless.keras.enable()
        cliffless.keras.enable()
    assert [cause in str(message.message) for message in messages] == [True]
    assert attributes() == before
    assert not ran_by_torch()


def test_a_missing_keras_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install keras$"):
        cliffless.keras.enable()


def test_shape_inference_is_not_counted():
    model = keras.Sequential([layers.Conv1D(3, 2), layers.BatchNormalization(), layers.GRU(2)])
    model.build((None, 3, 4))
    with on_cliffless() as calls:
        output = keras.src.backend.compute_output_spec(model, keras.KerasTensor((2, 3, 4)))
    assert output.shape == (2, 2)
    assert calls == {"ran": {}, "declined": {}}


def fit_and_save(path):
    keras.backend.clear_session(free_memory=False)  # Restarts the numbering of layers.
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((4, 3)),
            layers.Conv1D(5, 2, padding="causal", use_bias=False),
            layers.BatchNormalization(),
            layers.Bidirectional(layers.LSTM(4, dropout=0.2, recurrent_dropout=0.2)),
            layers.Dense(1),
        ]
    )
    model.compile(keras.optimizers.SGD(0.1), "mse")
    x = np.random.default_rng(0).standard_normal((12, 4, 3), dtype=np.float32)
    model.fit(x, x[:, 0, :1], batch_size=4, shuffle=False, verbose=0)
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        config = json.loads(archive.read("config.json"), object_hook=without_object_ids)
    return config, model.predict_on_batch(x), x


def without_object_ids(fields):
    return {key: value for key, value in fields.items() if key != "shared_object_id"}


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
def test_fit_matches_keras_and_saves_the_same_model(tmp_path):
    stock_config, expected, x = fit_and_save(tmp_path / "stock.keras")
    with on_cliffless() as calls:
        config, actual, _ = fit_and_save(tmp_path / "ours.keras")
    assert calls["ran"]["lstm_backward"] == calls["ran"]["convolution_backward"] == 3
    assert calls["declined"] == {}
    assert config == stock_config
    loaded = keras.saving.load_model(tmp_path / "ours.keras").predict_on_batch(x)
    assert_all_accurate([actual, loaded], [expected, expected])
