import functools
import zipfile

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
from jax.experimental import checkify
from keras import layers

import cliffless.keras
from cliffless.jax import _obstacles
from cliffless.keras import _jax_patch
from jax_support import assert_same, numbers, same_on, turned_on

same = functools.partial(same_on, cliffless.keras)
X = numbers(3, 5, 4)
MASK = np.array([[1, 0, 1, 1, 0], [0, 0, 1, 0, 1], [0, 0, 0, 0, 0]], bool)
DROPS = {"dropout": 0.3, "recurrent_dropout": 0.4, "seed": 1}
ALL = {"return_sequences": True, "return_state": True}


def as_function(layer, **keywords):
    """Returns a function of the input, the initial states and the weights, and values for them."""
    layer.build(X.shape)
    weights = [numbers(*w.shape, seed=i) / 2 for i, w in enumerate(layer.trainable_variables)]
    parts = [getattr(layer, n) for n in ("forward_layer", "backward_layer") if hasattr(layer, n)]
    sizes = [size for part in parts or [layer] for size in part.state_size]
    states = [numbers(len(X), size, seed=i) for i, size in enumerate(sizes)]
    others = [variable.value for variable in layer.non_trainable_variables]

    def function(x, states, weights):
        return layer.stateless_call(weights, others, x, initial_state=states, **keywords)

    return function, (X, states, weights)


def score(outputs):
    return sum((y * numbers(*y.shape)).sum() for y in jax.tree.leaves(outputs))


def with_gradients(function):
    def scored(*operands):
        outputs, variables = function(*operands)
        return score(outputs), (outputs, variables)

    return jax.jit(jax.grad(scored, (0, 1, 2), has_aux=True))


LAYERS = {
    "lstm": lambda: layers.LSTM(6, **DROPS, **ALL),
    "lstm, last": lambda: layers.LSTM(6, dropout=0.5, seed=1, go_backwards=True, use_bias=False),
    "lstm, relu": lambda: layers.LSTM(2, "relu", "hard_sigmoid", zero_output_for_mask=True),
    "gru": lambda: layers.GRU(6, **DROPS, **ALL, go_backwards=True),
    "gru, reset before": lambda: layers.GRU(6, **DROPS, reset_after=False),
    "gru, unrolled": lambda: layers.GRU(3, **ALL, unroll=True, zero_output_for_mask=True),
    "rnn, unrolled": lambda: layers.SimpleRNN(3, "relu", unroll=True),
    "cell": lambda: layers.RNN(layers.SimpleRNNCell(6, **DROPS), **ALL),
    "bidirectional": lambda: layers.Bidirectional(layers.LSTM(6, **DROPS, **ALL)),
}


def each_layer(*quick):
    names = [n if n in quick else pytest.param(n, marks=pytest.mark.slow) for n in LAYERS]
    return pytest.mark.parametrize("name", names)


@each_layer("lstm", "gru", "gru, reset before", "cell")
def test_recurrent_layers_with_their_gradients_and_seeds(name):
    layer = LAYERS[name]()
    masked, operands = as_function(layer, mask=MASK, training=True)
    plain, _ = as_function(layer)
    step = with_gradients(lambda *values: zip(masked(*values), plain(*values), strict=True))
    ran = same(lambda: step(*operands))
    assert {label.direction for label, _ in ran} == {"forward", "backward"}


@each_layer("lstm", "gru")
def test_an_export_holds_nothing_of_ours(name):
    function, operands = as_function(LAYERS[name](), mask=MASK, training=True)
    step = with_gradients(function)
    with turned_on(cliffless.keras) as ran:
        exported = jax.export.export(step)(*operands)
    assert not ran
    assert "cliffless" not in exported.mlir_module()
    assert_same(exported.call(*operands), step(*operands))


def penalty(f):
    return lambda x, *rest: (jax.grad(f)(x, *rest) ** 2).sum()


TRANSFORMATIONS = {
    "forward mode": lambda f, *values: jax.jvp(f, values, values),
    "gradient penalty": lambda f, *values: jax.grad(penalty(f), 2)(*values),
    "forward over reverse": lambda f, *values: jax.jvp(jax.grad(f, 2), values, values),
    "vmap": lambda f, x, *rest: jax.vmap(jax.grad(f, 2), (0, None, None))(
        jnp.stack([x, -x]), *rest
    ),
    "checkpoint": lambda f, *values: jax.grad(jax.checkpoint(f), 2)(*values),
    "jacobian": lambda f, x, *rest: jax.jacrev(lambda x: f(x, *rest) * jnp.arange(2))(x),
    "scan": lambda f, x, *rest: jax.grad(
        lambda x: jax.lax.scan(lambda c, x: (c + f(x, *rest), None), 0.0, jnp.stack([x, -x]))[0]
    )(x),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_transformations_of_a_recurrent_layer(name):
    function, operands = as_function(layers.LSTM(3, return_sequences=True), mask=MASK)
    transformed = functools.partial(TRANSFORMATIONS[name], lambda *v: score(function(*v)[0]))
    same(lambda: jax.jit(transformed)(*operands))


def test_debug_nans_finds_none_of_ours():
    function, (x, *rest) = as_function(layers.GRU(3))
    gradient = jax.grad(lambda x: score(function(x, *rest)[0]))
    with jax.debug_nans():
        same(lambda: jax.vmap(gradient)(np.stack([x, -x])))


def test_checkify_sees_a_nan_arise_in_a_layer():
    function, (x, *rest) = as_function(layers.LSTM(3))
    checked = jax.jit(checkify.checkify(function, checkify.float_checks))
    with turned_on(cliffless.keras) as ran:
        healthy, broken = (checked(each, *rest)[0].get() for each in (x, x * np.inf))
    assert healthy is None
    assert "nan" in broken
    assert ran


def test_an_eager_gradient():
    function, operands = as_function(layers.GRU(3))
    assert same(lambda: jax.grad(lambda *values: score(function(*values)[0]), 2)(*operands))


def train(body, shape, policy="float32"):
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(policy)
    try:
        model = keras.Sequential([keras.Input(shape[1:]), *body()])
    finally:
        keras.config.set_dtype_policy("float32")
    model.compile(keras.optimizers.SGD(0.1), "mse")
    x, y = numbers(*shape), numbers(shape[0], *model.output_shape[1:])
    history = model.fit(x, y, batch_size=2, epochs=2, verbose=0).history
    return history["loss"], model.predict(x, verbose=0)


def test_fit_of_convolutions():
    def body():
        yield layers.Conv2D(8, 4, 2, "same", groups=2, name="first")
        yield layers.SeparableConv2D(4, 3, depth_multiplier=2)
        yield layers.Conv2DTranspose(3, 3, 2, "same")

    ran = same(lambda: train(body, (4, 12, 12, 4)), 1e-4)
    assert {label.direction for label, _ in ran if "first" in label.name} == {"forward", "backward"}


@pytest.mark.parametrize(
    ("policy", "tolerance"),
    [("float32", 1e-4), pytest.param("mixed_bfloat16", 5e-2, marks=pytest.mark.slow)],
)
def test_fit_of_recurrent_layers(policy, tolerance):
    def body():
        yield layers.Bidirectional(layers.LSTM(4, dropout=0.2, return_sequences=True))
        yield layers.GRU(3, recurrent_dropout=0.2)

    before = _obstacles.declined.copy()
    ran = same(lambda: train(body, (4, 6, 3), policy), tolerance)
    assert {label.layer.split()[0] for label, _ in ran} == {"lstm", "gru"}
    assert _obstacles.declined == before


def test_a_stateful_layer_keeps_its_state():
    def program():
        keras.utils.set_random_seed(0)
        layer = layers.GRU(3, stateful=True)
        return [layer(X) for _ in range(3)]

    assert same(program)


def test_what_has_no_kernel_is_left_to_keras():
    layer = layers.LSTM(3, activation="elu")
    assert not same(lambda: layer(X))
    assert _obstacles.declined["lstm: activation is elu"]


def test_a_saved_model_holds_nothing_of_ours(tmp_path):
    with turned_on(cliffless.keras):
        model = keras.Sequential([keras.Input(X.shape[1:]), layers.Conv1D(2, 2), layers.LSTM(3)])
        expected = model.predict(X, verbose=0)
        model.save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as archive:
        assert not any(b"cliffless" in archive.read(name) for name in archive.namelist())
    assert_same(keras.saving.load_model(tmp_path / "model.keras").predict(X, verbose=0), expected)


def test_a_keras_with_another_formula_is_left_as_it_is(monkeypatch):
    known = layers.LSTM.inner_loop

    def inner_loop(self, sequences, initial_state, mask, training=False):
        last, outputs, states = known(self, sequences, initial_state, mask, training)
        return last + 1, outputs, states

    monkeypatch.setattr(layers.LSTM, "inner_loop", inner_loop)
    layer = layers.LSTM(3)
    expected = layer(X)
    _jax_patch._warn_once.cache_clear()
    cliffless.keras.enable()
    with pytest.warns(RuntimeWarning, match="LSTM.inner_loop: its results differ from ours"):
        assert_same(layer(X), expected)
    cliffless.keras.disable()
    assert layers.LSTM.inner_loop is inner_loop
