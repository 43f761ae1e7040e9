"""Decides whether our time loop fits the installed Keras on its jax backend, by what Keras does."""

import functools
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import keras
import numpy as np

from cliffless.jax._job import UNLISTED
from cliffless.keras import _jax_rnn
from cliffless.keras._internals import Unknown
from cliffless.keras._trial_layers import (
    DROPS,
    MASK,
    SEQUENCES,
    TOLERANCE,
    UNITS,
    parameters,
    recurrent,
    require_known_options,
)


@functools.cache
def misfit(owner: str, stock: Callable[..., Any]) -> str | None:
    """Why our loop must not replace `stock`, if it must not."""
    # A new thread is in none of the caller's traces, scopes or counts of layer names.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_judge, owner, stock).result()


def _judge(owner: str, stock: Callable[..., Any]) -> str | None:
    if parameters(stock) != parameters(_jax_rnn.inner_loop):
        return f"its parameters are now {inspect.signature(stock)}"
    try:
        with jax.numpy_rank_promotion("allow"):
            results = [_both(stock, layer, mask) for layer, mask in _layers(owner)]
    except Unknown as unknown:
        return str(unknown)
    except Exception as error:  # Whatever a release may raise, the program still runs without us.
        return f"a trial raised {type(error).__name__}: {' '.join(str(error).split())}"
    for theirs, ours in results:
        if len(ours) != len(theirs) or not all(map(_agree, ours, theirs)):
            return "its results differ from ours"
    return None


def _layers(owner: str) -> Iterator[tuple[Any, Any]]:
    name = "SimpleRNN" if owner == "RNN" else owner
    yield recurrent(name, **DROPS, go_backwards=True), np.array(MASK)
    yield recurrent(name, dropout=0.5), None


def _both(stock: Callable[..., Any], layer: Any, mask: Any) -> Any:
    random = np.random.default_rng(0)

    def numbers(*shape: int) -> Any:
        return random.uniform(-1, 1, shape).astype(np.float32)

    layer.build(SEQUENCES)
    for part in (layer, layer.cell):
        require_known_options(type(part))
    for weight in layer.weights:
        weight.assign(numbers(*weight.shape))
    x = numbers(*SEQUENCES)
    states = [numbers(SEQUENCES[0], UNITS) for _ in layer.state_size]

    @jax.jit
    def run(x: Any, states: Any, mask: Any) -> Any:
        with keras.StatelessScope(), jax.named_scope(UNLISTED):
            layer.cell.get_dropout_mask(x[:, 0])  # As the layer's `call` draws them.
            layer.cell.get_recurrent_dropout_mask(states[0])
            loops = stock, _jax_rnn.inner_loop
            return [jax.tree.leaves(loop(layer, x, states, mask, True)) for loop in loops]

    return run(x, states, mask)


def _agree(ours: Any, theirs: Any) -> bool:
    is_alike = (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return is_alike and np.allclose(ours, theirs, rtol=TOLERANCE, atol=TOLERANCE)
