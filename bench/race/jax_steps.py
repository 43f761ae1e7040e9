"""Races a Keras training step on the jax backend, with and without cliffless.

stock  the time of `train_on_batch` on stock JAX over ours
"""

import math
import os
import re
import time
from collections.abc import Callable
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
from keras.layers import LSTM, Bidirectional, Conv2D, Conv3D, DepthwiseConv2D
from support.options import make_parser

import cliffless.keras
from race.table import Row, Table

STEPS = 8


def normed(*convolutions: Any) -> list[Any]:
    after = keras.layers.BatchNormalization, keras.layers.ReLU
    return [layer for conv in convolutions for layer in (conv, *(kind() for kind in after))]


# The input's shape, and the layers.
NETS: dict[str, Callable[[], tuple[tuple[int, ...], list[Any]]]] = {
    "bilstm": lambda: (
        (32, 80, 128),
        [Bidirectional(LSTM(64, dropout=0.2, recurrent_dropout=0.2))],
    ),
    "grouped 1×1": lambda: (
        (8, 32, 32, 512),
        [*normed(Conv2D(128, 1, groups=2)), Conv2D(128, 1, groups=8)],
    ),
    "depthwise 7×7": lambda: (
        (8, 28, 28, 96),
        [Conv2D(96, 1), *normed(DepthwiseConv2D(7, 1, "same"))],
    ),
    "dense 3×3": lambda: (
        (8, 32, 32, 64),
        normed(Conv2D(64, 3, 1, "same"), Conv2D(64, 3, 1, "same")),
    ),
    "volume stem": lambda: ((1, 32, 32, 32, 1), normed(Conv3D(64, 7, 1, "same"))),
}


def stepper(name: str) -> Callable[[], float]:
    """A fresh model from a fixed seed. The function takes a step, and returns its loss."""
    keras.utils.set_random_seed(0)
    shape, body = NETS[name]()
    model = keras.Sequential([keras.Input(batch_shape=shape), *body])
    model.compile("sgd", "mse")
    random = np.random.default_rng(0)
    x, y = (random.standard_normal(each, np.float32) for each in (shape, model.output_shape))
    return lambda: float(model.train_on_batch(x, y))


def turn(name: str) -> tuple[float, float]:
    """The best step's time, and the loss in the end. Switching makes JAX compile again."""
    step, best = stepper(name), math.inf
    for _ in range(STEPS):
        start = time.perf_counter()
        loss = step()
        best = min(best, time.perf_counter() - start)
    return best, loss


def measure(name: str, rounds: int) -> Row:
    stock = ours = math.inf
    for _ in range(rounds):
        stock_seconds, stock_loss = turn(name)
        cliffless.keras.enable()
        our_seconds, our_loss = turn(name)
        cliffless.keras.disable()
        if not math.isclose(our_loss, stock_loss, rel_tol=1e-4):
            raise RuntimeError(f"{name}: our loss is {our_loss}, and stock's {stock_loss}")
        stock, ours = min(stock, stock_seconds), min(ours, our_seconds)
    return Row(stock, ours, {"stock": stock / ours})


def main() -> None:
    options = make_parser(__doc__, only="the nets' names", rounds=3).parse_args()
    table = Table()
    for name in NETS:
        if re.search(options.only, name):
            table.add(name, measure(name, options.rounds))
    print(table.summary("jax_steps"))


if __name__ == "__main__":
    main()
