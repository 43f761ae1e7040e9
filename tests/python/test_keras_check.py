"""A patch goes in only where the installed Keras behaves as it expects."""

import contextlib
import functools
import importlib
import pickle
import random
import sys
import warnings

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import cliffless.keras
import cliffless.torch
from cliffless.torch._core.calls import forget_plans
from cliffless.torch._core.calls import observe as observe_calls
from keras_support import keras, observe, on_cliffless, torch_nn
from support import assert_all_accurate, counting

layers = keras.layers
# These import Keras, so they must follow the choice of its backend.
_check, _conv, _internals, _patch, _switch = (
    importlib.import_module(f"cliffless.keras.{name}")
    for name in ("_check", "_conv", "_internals", "_patch", "_switch")
)
PATCH_COUNT = 13


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(_check, "_verdicts", {})
    _internals.find.cache_clear()
    _switch._warn_once.cache_clear()
    forget_plans()
    yield
    cliffless.keras.disable()  # Before the planted changes are undone.
    _internals.find.cache_clear()
    forget_plans()


def left_out():
    """Enables twice, and returns each part that the one warning names, with its reason."""
    with warnings.catch_warnings(record=True) as messages:
        warnings.simplefilter("always")
        cliffless.keras.enable()
        cliffless.keras.enable()
    (message,) = messages
    assert message.category is RuntimeWarning
    reasons = dict(line.strip().split(": ", 1) for line in str(message.message).splitlines()[1:])
    installed = set(map(str, _patch._stock))
    assert len(installed | set(reasons)) == len(installed) + len(reasons) == PATCH_COUNT
    return reasons


def wrap(monkeypatch, owner, name, change):
    """Plants `change(result)` behind the function's own signature."""
    stock = getattr(owner, name)
    changed = functools.wraps(stock)(lambda *args, **keywords: change(stock(*args, **keywords)))
    monkeypatch.setattr(owner, name, changed)


def test_the_version_number_decides_nothing(monkeypatch):
    monkeypatch.setattr(keras, "__version__", "4.0.0")
    with on_cliffless():
        assert len(_patch._stock) == PATCH_COUNT


def test_a_moved_function_costs_only_the_patches_that_need_it(monkeypatch):
    module = sys.modules["keras.src.backend.common.backend_utils"]
    monkeypatch.delattr(module, "compute_conv_transpose_output_crops_for_torch")
    reasons = left_out()
    assert set(reasons) == {"nn.conv_transpose", "BaseConvTranspose.call"}
    assert "there is no keras.src.backend.common.backend_utils." in reasons["nn.conv_transpose"]


def test_a_moved_module_leaves_the_layers_patched(monkeypatch):
    monkeypatch.setitem(_internals._PLACES, "nn", ("keras.src.backend.torch.elsewhere:nn",))
    assert set(left_out()) == {"nn.conv", "nn.conv_transpose"}


def test_a_renamed_class_and_a_removed_method(monkeypatch):
    monkeypatch.delattr(layers.Conv1D, "call")
    base = layers.SeparableConv2D.__base__
    with setting(lambda: base.__name__, functools.partial(setattr, base, "__name__"), "Renamed"):
        reasons = left_out()
    assert reasons == {
        "BaseSeparableConv.call": "there is no class BaseSeparableConv",
        "Conv1D.call": "it is gone",
    }


def test_a_new_parameter(monkeypatch):
    stock = layers.BatchNormalization.call

    def call(self, inputs, training=None, mask=None, gain=1):
        return stock(self, inputs, training, mask) * gain

    monkeypatch.setattr(layers.BatchNormalization, "call", call)
    (reason,) = left_out().values()
    assert reason == "its parameters are now (self, inputs, training=None, mask=None, gain=1)"
    assert layers.BatchNormalization.call is call


def test_a_new_option_of_a_layer(monkeypatch):
    stock = layers.DepthwiseConv2D.__init__

    def init(self, wraps_round=False, **kwargs):
        stock(self, **kwargs, depthwise_initializer="zeros", bias_initializer="zeros")

    monkeypatch.setattr(layers.DepthwiseConv2D, "__init__", init)
    assert left_out() == {"BaseDepthwiseConv.call": "DepthwiseConv2D has a new option, wraps_round"}


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda y: y * 1.01, id="values"),
        pytest.param(lambda y: 2 * y - y.detach(), id="gradients"),
        pytest.param(lambda y: y.mT.contiguous().mT, id="strides"),
    ],
)
def test_a_changed_result_stays_that_of_keras(change, monkeypatch):
    wrap(monkeypatch, torch_nn(), "batch_normalization", change)
    x = torch.randn(3, 4, 5)
    expected = observe(layers.BatchNormalization, x)
    assert left_out() == {"BatchNormalization.call": "its results differ from ours"}
    with counting() as calls:
        assert_all_accurate(observe(layers.BatchNormalization, x), expected)
        layers.GRU(2)(x)
    assert calls["ran"] == {"gru": 1}


def test_one_more_draw(monkeypatch):
    stock = layers.LSTM.inner_loop

    def inner_loop(self, sequences, initial_state, mask, training=False):
        result = stock(self, sequences, initial_state, mask, training)
        self.cell.seed_generator.next()
        return result

    monkeypatch.setattr(layers.LSTM, "inner_loop", inner_loop)
    assert set(left_out()) == {"LSTM.inner_loop", "Bidirectional.call"}


def test_a_function_that_raises(monkeypatch):
    wrap(monkeypatch, layers.BatchNormalization, "call", lambda y: y.missing)
    assert "a trial raised AttributeError" in left_out()["BatchNormalization.call"]


def global_state():
    seeds = keras.src.random.seed_generator.global_seed_generator().state.value.tolist()
    generators = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()
    of_keras = vars(keras.src.backend.common.global_state.GLOBAL_STATE_TRACKER)
    return pickle.dumps(generators), seeds, repr(of_keras), cliffless.torch.stats()


def test_the_check_leaves_no_trace():
    seen = []
    observe_calls(lambda *call: seen.append(call))
    before = global_state()
    hook = torch.nn.modules.module.register_module_forward_hook(lambda *call: seen.append(call))
    with hook, on_cliffless():
        assert len(_check._verdicts) == PATCH_COUNT
    assert global_state() == before
    assert seen == []


@contextlib.contextmanager
def setting(get, put, value):
    before = get()
    put(value)
    try:
        yield
    finally:
        put(before)


def test_the_check_passes_whatever_the_program_has_set():
    config = keras.config
    with (
        setting(config.dtype_policy, config.set_dtype_policy, "mixed_bfloat16"),
        setting(config.image_data_format, config.set_image_data_format, "channels_first"),
        setting(config.floatx, config.set_floatx, "float16"),
        setting(torch.get_default_dtype, torch.set_default_dtype, torch.float64),
        keras.StatelessScope(),
        keras.device("meta"),
        torch.no_grad(),
        torch.inference_mode(),
        torch.autocast("cpu"),
        FlopCounterMode(display=False) as counter,
        on_cliffless(),
    ):
        assert len(_patch._stock) == PATCH_COUNT
    assert counter.get_total_flops() == 0
