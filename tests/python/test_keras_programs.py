"""Whole Keras programs give what they give on stock Keras: the same draws, writes and gradients."""

import contextlib
import functools
import gc
import random

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import cliffless.keras
import cliffless.torch
from keras_support import compare, keras, memory_order, observe, on_cliffless
from support import assert_accurate, counting

layers = keras.layers


def random_convolution(pick, rank, data_format):
    kinds = ["Conv{}D", "Conv{}DTranspose"] + ["DepthwiseConv{}D", "SeparableConv{}D"] * (rank < 3)
    name = pick(kinds).format(rank)
    options = {"kernel_size": pick([1, 2, 3]), "strides": pick([1, 1, 2])}
    options |= {"padding": pick(["same", "causal"] if name == "Conv1D" else ["same"])}
    options |= {"use_bias": pick([True, False]), "activation": pick([None, "tanh"])}
    if not name.startswith("Depthwise"):
        options["filters"] = pick([1, 3, 4])
    return getattr(layers, name)(**options, data_format=data_format)


def random_recurrence(pick):
    options = {"dropout": pick([0, 0.3]), "recurrent_dropout": pick([0, 0.3])}
    merge = pick([None, None, "concat", "sum", "mul"])
    options |= {"go_backwards": not merge and pick([False, True]), "return_sequences": True}
    layer = pick([layers.LSTM, layers.GRU, layers.SimpleRNN])(pick([1, 3]), **options)
    return layers.Bidirectional(layer, merge_mode=merge) if merge else layer


def random_model(seed, rank):
    pick = random.Random(seed).choice
    data_format = pick(["channels_last", "channels_last", "channels_first"])
    axis = -1 if data_format == "channels_last" else 1
    convolution = functools.partial(random_convolution, pick, rank, data_format)
    pooling = getattr(layers, f"{pick(['Max', 'Average'])}Pooling{rank}D")
    choices = [
        convolution,
        convolution,
        lambda: layers.BatchNormalization(axis, epsilon=0.1),
        lambda: pooling(2, 1, "same", data_format=data_format),
        *[lambda: random_recurrence(pick)] * (2 if rank == 1 else 0),
    ]
    stack = [convolution()]
    for _ in range(3):
        stack += [layers.Dropout(0.3)] * pick([0, 1]) + [pick(choices)()]
    return [*stack, layers.Dropout(0.3)]


def run_program(seed):
    """The order of each layer's output in memory, and then all values."""
    pick = random.Random(-seed).choice
    rank = pick([1, 1, 2, 2, 3])
    keras.utils.set_random_seed(seed)
    stack = random_model(seed, rank)
    y = x = torch.randn(pick([1, 2, 3]), *(pick([1, 3, 4, 5]) for _ in range(rank + 1)))
    x.requires_grad_()
    orders = []
    for layer in stack:
        y = layer(y, training=True)
        orders.append(memory_order(y))
    leaves = [x, *(weight.value for layer in stack for weight in layer.trainable_weights)]
    gradients = torch.autograd.grad(y, leaves, torch.randn(y.shape))
    # Together, since a bias before a batch norm has a gradient of zero but for rounding.
    return orders, torch.cat([y.flatten(), *map(torch.flatten, gradients)]), torch.get_rng_state()


def first_that_stock_runs(seeds):
    """PyTorch's backward pass refuses the strides of a few of Keras's kernels."""
    for seed in seeds:
        try:
            return seed, run_program(seed)
        except RuntimeError as error:
            if "grad_weight" not in str(error):
                raise
    raise AssertionError("stock Keras runs none")


@pytest.mark.parametrize("first_seed", range(0, 300, 10))
def test_random_models_with_dropout(first_seed):
    seed, stock = first_that_stock_runs(range(first_seed, first_seed + 10))
    stock_orders, stock_values, stock_generator = stock
    with on_cliffless() as calls:
        orders, values, generator = run_program(seed)
    assert orders == stock_orders
    assert (values - stock_values).norm() <= 1e-4 * stock_values.norm()
    assert torch.equal(generator, stock_generator)
    assert calls["ran"]["convolution"] >= 1


def both_ways(**options):
    return layers.Bidirectional(layers.LSTM(4, return_sequences=True), **options)


# Each keeps the shape of its input.
LAYERS = {
    "conv1d": (lambda: layers.Conv1D(4, 3, padding="same"), (2, 5, 4)),
    "causal": (lambda: layers.Conv1D(4, 2, padding="causal"), (2, 5, 4)),
    "conv2d": (lambda: layers.Conv2D(4, 3, padding="same"), (2, 5, 3, 4)),
    "even": (lambda: layers.Conv2D(4, 2, padding="same"), (2, 5, 3, 4)),
    "pointwise": (lambda: layers.Conv2D(4, 1), (2, 5, 3, 4)),
    "first": (lambda: layers.Conv2D(4, 2, 1, "same", "channels_first"), (2, 4, 5, 3)),
    "depthwise": (lambda: layers.DepthwiseConv2D(3, padding="same"), (2, 5, 3, 4)),
    "separable": (lambda: layers.SeparableConv1D(4, 3, padding="same"), (2, 5, 4)),
    "transposed": (lambda: layers.Conv2DTranspose(4, 3, padding="same"), (2, 5, 3, 4)),
    "norm": (layers.BatchNormalization, (2, 5, 4)),
    "lstm": (lambda: layers.LSTM(4, return_sequences=True), (2, 5, 4)),
    "one sample": (lambda: layers.GRU(4, return_sequences=True, dropout=0.3), (1, 5, 4)),
    "backwards": (lambda: layers.SimpleRNN(4, return_sequences=True, go_backwards=True), (1, 5, 4)),
    "bidirectional": (lambda: both_ways(merge_mode="sum"), (2, 5, 4)),
}


def residual(layer, x, training):
    x = x * 1
    x += layer(x, training=training)
    return x


def write_to_data(layer, x, training):
    data = x.detach().clone()
    y = layer(data, training=training)
    data.zero_()
    return y + x


def write_to_output(layer, x, training):
    y = layer(x, training=training)
    y *= 2
    y += x
    return y


def write_to_last_weight(layer, x, training):
    y = layer(x, training=training)
    layer.trainable_weights[-1].assign(layer.trainable_weights[-1] * 2)
    return y


def write_to_first_weight(layer, x, training):
    y = layer(x.detach(), training=training)
    layer.trainable_weights[0].assign(layer.trainable_weights[0] * 2)
    return y + x


def inference_input(layer, x, training):
    with torch.inference_mode():
        data = x * 1
    return layer(data, training=training) + x


WRITES = (
    residual,
    write_to_data,
    write_to_output,
    write_to_last_weight,
    write_to_first_weight,
    inference_input,
)


@pytest.mark.parametrize("name", LAYERS)
def test_what_keras_lets_a_program_write_to(name):
    make, shape = LAYERS[name]
    allowed = 0
    for write in WRITES:
        for training in (True, False) if name == "norm" else (True,):
            call, x = functools.partial(write, training=training), torch.randn(shape)
            try:
                observe(make, x, call=call)
            except RuntimeError:  # Which writes stock Keras refuses depends on its release.
                continue
            calls = compare(make, x, call=call)
            assert calls["ran"]
            assert calls["declined"] == {}
            allowed += 1
    assert allowed >= 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.LSTM(4, return_state=True),
        lambda: layers.LSTM(4, return_state=True, recurrent_dropout=0.3),
        lambda: layers.GRU(4, return_state=True, reset_after=False),
        lambda: layers.Bidirectional(layers.GRU(4, return_state=True), merge_mode=None),
        lambda: both_ways(merge_mode=None),
    ],
)
def test_a_write_to_one_recurrent_output_reaches_the_others_as_in_keras(make):
    def call(layer, x):
        first, *others = layer(x, training=True)
        square = others[0].square() if others[0].dim() == 3 else 0
        first += 1
        return first + square, *others

    assert compare(make, torch.randn(2, 5, 4), call=call)["ran"]


@contextlib.contextmanager
def under_a_mode():
    with on_cliffless(), FlopCounterMode(display=False):
        yield


STATES = {"off": contextlib.nullcontext, "on": on_cliffless, "mode": under_a_mode}
CHECKPOINTS = {
    "remat": keras.remat,
    "reentrant": lambda function: functools.partial(checkpoint, function, use_reentrant=True),
}


def checkpointed_gradients(wrap, forward, backward):
    keras.utils.set_random_seed(0)
    stack = [
        layers.Conv1D(4, 2, padding="same", activation="tanh"),
        layers.Dropout(0.3),
        layers.BatchNormalization(),
        layers.GRU(3, return_sequences=True, recurrent_dropout=0.3),
        both_ways(),
        layers.Conv1DTranspose(2, 3, 2, "same"),
    ]

    def model(x):
        for layer in stack:
            x = layer(x, training=True)
        return x

    x = torch.randn(2, 5, 3, requires_grad=True)
    model(x)
    with STATES[forward]():
        loss = wrap(model)(x).square().sum()
    with STATES[backward]():
        loss.backward()
    weights = (weight.value for layer in stack for weight in layer.trainable_weights)
    return torch.cat([leaf.grad.flatten() for leaf in (x, *weights)])


@pytest.mark.parametrize("kind", CHECKPOINTS)
@pytest.mark.parametrize(
    ("forward", "backward"),
    [("on", "on"), ("on", "off"), ("off", "on"), ("on", "mode"), ("mode", "on")],
)
def test_a_checkpoint_whose_passes_differ(kind, forward, backward):
    expected = checkpointed_gradients(CHECKPOINTS[kind], "off", "off")
    with counting() as calls:
        assert_accurate(checkpointed_gradients(CHECKPOINTS[kind], forward, backward), expected)
    assert ("gru" in calls["ran"]) == (forward == "on" or kind == "reentrant")


def test_patches_that_waited_for_a_recomputation_rest_and_then_go():
    layer, x = layers.BatchNormalization(), torch.randn(3, 2, requires_grad=True)
    with on_cliffless():
        y = keras.remat(layer)(x)
    with cliffless.torch.enabled(), counting() as calls:
        layer(x)
    assert calls["ran"] == {}
    assert hasattr(type(layer).call, "__wrapped__")
    del y
    gc.collect()
    cliffless.keras.disable()
    assert not any(hasattr(f, "__wrapped__") for f in (type(layer).call, layers.GRU.inner_loop))
