import functools
import os
import random
import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

import cliffless.jax
from cliffless.jax import _job, _obstacles
from jax_support import assert_same, numbers, same_on, turned_on

BATCHES = 40 if os.environ.get("CLIFFLESS_TEST_ALL") else 2
same = functools.partial(same_on, cliffless.jax)
X, W = numbers(2, 9, 8, 6), numbers(3, 2, 3, 4)


def conv(x, w, **options):
    options = {"window_strides": (2, 1), "padding": "SAME", "feature_group_count": 2, **options}
    return lax.conv_general_dilated(x, w, dimension_numbers=("NHWC", "HWIO", "NHWC"), **options)


def loss(x, w):
    return jnp.sin(conv(x, w)).sum()


def random_conv(seed):
    """Any dimension order, groups of either kind, holes, dilations and negative padding."""
    pick = random.Random(seed)
    rank, groups = pick.randint(1, 3), pick.choice([1, 1, 2, 3])
    feature_groups, batch_groups = pick.choice([(groups, 1), (groups, 1), (1, groups)])
    inputs, outputs, batch = (pick.choice([1, 2, 5]) for _ in range(3))
    sizes = [pick.randint(1, 12 - 2 * rank) for _ in range(rank)]
    taps = [pick.randint(1, 4) for _ in range(rank)]
    strides, holes, dilations = (
        [pick.randint(1, most) for _ in range(rank)] for most in pick.choices([1, 3], k=3)
    )
    pads = [(pick.randint(-2, 4), pick.randint(-2, 4)) for _ in range(rank)]
    for size, kernel, hole, dilation, pad in zip(sizes, taps, holes, dilations, pads, strict=True):
        if (size - 1) * hole + sum(pad) < (kernel - 1) * dilation:
            return random_conv(seed + 1_000_003)
    orders = [tuple(pick.sample(range(rank + 2), rank + 2)) for _ in range(3)]

    def operand(order, shape):
        return numbers(*shape).transpose(np.argsort(order))

    def function(lhs, rhs, spelt_out):
        edges, gaps = pads, holes
        if spelt_out:  # XLA itself gives stray numbers for some gradients under negative padding.
            widths = [(0, 0, 0)] * 2 + [(*p, h - 1) for p, h in zip(pads, holes, strict=True)]
            lhs = lax.pad(lhs, 0.0, [widths[axis] for axis in np.argsort(orders[0])])
            edges, gaps = [(0, 0)] * rank, [1] * rank
        axes = lax.ConvDimensionNumbers(*orders)
        arguments = strides, edges, gaps, dilations, axes, feature_groups, batch_groups
        return lax.conv_general_dilated(lhs, rhs, *arguments)

    lhs = operand(orders[0], (batch * batch_groups, inputs * feature_groups, *sizes))
    return function, (lhs, operand(orders[1], (outputs * groups, inputs, *taps)))


@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_convolutions_and_their_gradients(batch):
    functions, operands = zip(*(random_conv(20 * batch + i) for i in range(20)), strict=True)

    def program(spelt_out):
        def passes(function, pair):
            y, pull_back = jax.vjp(functools.partial(function, spelt_out=spelt_out), *pair)
            return y, pull_back(numbers(*y.shape))

        return jax.block_until_ready(jax.jit(lambda p: [*map(passes, functions, p)])(operands))

    before = _obstacles.declined.total()
    with turned_on(cliffless.jax) as ran:
        results = program(spelt_out=False)
    assert_same(results, program(spelt_out=True))
    assert _obstacles.declined.total() == before
    assert sum(entry.calls for _, entry in ran) >= 30  # Of 60. Some read nothing but padding.


@pytest.mark.parametrize("groups", [1, 4, 8])
@pytest.mark.parametrize("options", [{}, {"window_strides": (1, 1), "lhs_dilation": (2, 2)}])
def test_gradients_are_recognised_as_passes_of_the_same_layer(groups, options):
    layer = functools.partial(
        conv,
        padding=[(1, 1)] * 2,
        feature_group_count=groups,
        **{"window_strides": (2, 2)} | options,
    )
    x, w = numbers(2, 13, 13, 8), numbers(3, 3, 8 // groups, 8)
    step = jax.jit(jax.grad(lambda x, w: jnp.sin(layer(x, w)).sum(), (0, 1)))
    ran = same(lambda: step(x, w))
    assert sorted(label.direction for label, _ in ran) == ["backward", "backward", "forward"]
    assert len({label.layer for label, _ in ran}) == 1


PROGRAMS = {
    "eager": lambda: conv(X, W),
    "vmap of inputs": lambda: jax.vmap(conv, (0, None))(np.stack([X, 2 * X]), W),
    "vmap of models": lambda: jax.vmap(jax.grad(loss, (0, 1)))(np.stack([X, -X]), np.stack([W, W])),
    "each sample's gradient": lambda: jax.vmap(jax.grad(loss, 1), (0, None))(X[:, None], W),
    "scan": lambda: jax.grad(
        lambda w: lax.scan(lambda total, x: (total + loss(x, w), None), 0.0, X[:, None])[0]
    )(W),
    "forward over reverse": lambda: jax.jvp(jax.grad(loss, (0, 1)), (X, W), (X, W)),
    "checkpoint": lambda: jax.jit(jax.grad(jax.checkpoint(loss), (0, 1)))(X, W),
    "transposed": lambda: lax.conv_transpose(X, numbers(4, 4, 6, 3), (2, 3), "SAME"),
    "numpy": lambda: jnp.convolve(numbers(50), numbers(7)),
    "patches": lambda: lax.conv_general_dilated_patches(X, (2, 3), (1, 2), "SAME"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_transformations(name):
    assert same(PROGRAMS[name])


@pytest.mark.parametrize(
    ("dtype", "result", "tolerance"),
    [
        ("bfloat16", None, 1e-2),
        ("float16", None, 2e-3),
        ("bfloat16", "float32", 2e-5),
        ("float64", None, 1e-13),
    ],
)
def test_number_types(dtype, result, tolerance):
    with jax.enable_x64():
        x, w = (jnp.asarray(each, dtype) for each in (X, W))
        assert same(lambda: conv(x, w, preferred_element_type=result), tolerance)


@pytest.mark.parametrize("dtype", ["int32", "complex64"])
def test_other_types_are_declined(dtype):
    before = _obstacles.declined[f"convolution: dtype is {dtype}"]
    expected = conv(X.astype(dtype), W.astype(dtype))
    with turned_on(cliffless.jax):
        np.testing.assert_allclose(conv(X.astype(dtype), W.astype(dtype)), expected, atol=1e-4)
    assert _obstacles.declined[f"convolution: dtype is {dtype}"] > before


def test_an_empty_batch():
    assert not same(lambda: conv(X[:0], W))


def test_a_sharded_program_stays_with_xla_unless_it_is_split_by_hand():
    mesh = jax.sharding.Mesh(jax.devices(), "batch")
    by_batch = PartitionSpec("batch")
    x = jax.device_put(X, NamedSharding(mesh, by_batch))
    assert not same(lambda: jax.jit(conv)(x, W))
    split = jax.shard_map(conv, mesh=mesh, in_specs=(by_batch, PartitionSpec()), out_specs=by_batch)
    assert same(lambda: jax.jit(jax.grad(lambda w: jnp.sin(split(x, w)).sum()))(W))
    assert same(lambda: jax.pmap(conv, in_axes=(0, None))(X[:, None], W))


def test_an_export_holds_nothing_of_ours():
    with turned_on(cliffless.jax) as ran:
        assert "cliffless" in jax.jit(conv).lower(X, W).as_text()
        exported = jax.export.export(jax.jit(conv))(X, W)
        result = exported.call(X, W).block_until_ready()
    assert not ran
    assert "cliffless" not in exported.mlir_module()
    assert_same(result, conv(X, W))


def test_a_compiled_function_follows_the_switch():
    function = jax.jit(conv)
    assert same(lambda: function(X, W))
    assert "cliffless" not in function.lower(X, W).as_text()


def test_concurrent_calls_give_the_same_bits():
    x, w, results = numbers(8, 32, 32, 32), numbers(3, 3, 16, 32), []
    function = jax.jit(lambda x: [conv(x * scale, w) for scale in (1, 2, 4)])
    with turned_on(cliffless.jax) as ran:
        first = np.array(function(x))
        threads = [
            threading.Thread(target=lambda: results.extend(np.array(function(x)) for _ in range(5)))
            for _ in range(4)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert sum(entry.calls for _, entry in ran) == 63
    assert all(np.array_equal(each, first) for each in results)


@pytest.mark.parametrize("fault", ["refused version", "moved table"])
def test_a_jax_that_does_not_fit_gets_one_warning(fault, monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("XLA FFI handler's API version is incompatible")

    monkeypatch.setattr(_obstacles, "misfit", None)
    if fault == "refused version":
        _job.register.cache_clear()
        monkeypatch.setattr(jax.ffi, "register_ffi_target", refuse)
    else:
        monkeypatch.setattr("cliffless.jax._lowering._platform_specific_lowerings", {})

    def program():
        cliffless.jax.enable()
        cliffless.jax.enable()
        return conv(X, W), jax.jit(jax.grad(loss)).lower(X, W).as_text()

    expected = conv(X, W)
    with pytest.warns(RuntimeWarning, match="cliffless leaves JAX as it is") as caught:
        result, text = program()
    assert len(caught) == 1
    assert "cliffless" not in text
    np.testing.assert_array_equal(result, expected)


def test_enable_leaves_the_backend_to_be_configured():
    code = (
        "import sys, cliffless.jax, cliffless.keras, jax\n"
        "cliffless.jax.enable(); cliffless.keras.enable()\n"
        "jax.config.update('jax_num_cpu_devices', 3)\n"
        "assert len(jax.devices()) == 3 and 'cliffless.torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-W", "error::RuntimeWarning", "-c", code], check=True)
