import contextlib
import json
import warnings

import jax
import numpy as np

from cliffless._native.jax import Ledger
from cliffless.jax._job import UNLISTED, Label


@contextlib.contextmanager
def turned_on(module):
    """Yields a list, which in the end holds the label and the entry of each call that we ran."""
    ledger, ran = Ledger(), []
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        module.enable()
        try:
            yield ran
        finally:
            module.disable()
    calls = ((Label(*json.loads(label)), entry) for label, entry in ledger.entries().items())
    ran += [(label, entry) for label, entry in calls if UNLISTED not in label.name]


def same_on(module, program, tolerance=2e-5):
    """Runs it on stock JAX and on cliffless, and returns our calls."""
    expected = jax.block_until_ready(program())
    with turned_on(module) as ran:
        actual = jax.block_until_ready(program())
    assert_same(actual, expected, tolerance)
    return ran


def assert_same(actual, expected, tolerance=2e-5):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    pairs = zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True)
    for index, (ours, stock) in enumerate(pairs):
        ours, stock = np.asarray(ours), np.asarray(stock)
        assert (ours.shape, ours.dtype) == (stock.shape, stock.dtype)
        ours, stock = ours.astype(np.float64), stock.astype(np.float64)
        limit = tolerance * max(np.abs(stock).max(initial=0), 1e-3)
        np.testing.assert_allclose(ours, stock, rtol=0, atol=limit, err_msg=f"result {index}")


def numbers(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)
