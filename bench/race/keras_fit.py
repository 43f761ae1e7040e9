"""Races a Keras text classifier against stock Keras, both on the torch backend.

The model is Embedding(20000, 128), Bidirectional(LSTM(64, dropout=0.2, recurrent_dropout=0.2)) and
Dense(1), trained with Adam on batches of 32 sequences of 100 tokens.

layer  the Bidirectional layer, forward and backward: stock Keras's time over ours
fit    one step of `fit`: the same
"""

import itertools
import math
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

os.environ["KERAS_BACKEND"] = "torch"

import keras
import torch
from support.options import make_parser, positive
from support.race import on_cliffless, require_agreement, start_racing
from support.scores import Score, summary_line
from torch import Tensor

import cliffless.keras

VOCABULARY, FEATURES, UNITS, BATCH, TOKENS = 20_000, 128, 64, 32, 100

Turn = Callable[[int], list[float]]  # Takes a number of steps, and returns the time of each.


def recurrent_layer() -> Any:
    return keras.layers.Bidirectional(keras.layers.LSTM(UNITS, dropout=0.2, recurrent_dropout=0.2))


def layer_turn() -> Turn:
    layer = recurrent_layer()
    x, grad = (
        torch.randn(BATCH, TOKENS, FEATURES, requires_grad=True),
        torch.randn(BATCH, 2 * UNITS),
    )
    layer.build(x.shape)
    leaves = [x, *(weight.value for weight in layer.trainable_weights)]

    def work() -> Tensor:
        return torch.autograd.grad(layer(x, training=True), leaves, grad)[0]

    require_agreement("the layer", work, switch=cliffless.keras)

    def turn(steps: int) -> list[float]:
        marks = [time.perf_counter()]
        for _ in range(steps):
            work()
            marks.append(time.perf_counter())
        return intervals(marks)

    return turn


def fit_turn() -> Turn:
    embedding = keras.layers.Embedding(VOCABULARY, FEATURES)
    head = keras.layers.Dense(1, activation="sigmoid")
    model = keras.Sequential(
        [keras.Input((TOKENS,), dtype="int32"), embedding, recurrent_layer(), head]
    )
    model.compile("adam", "binary_crossentropy", metrics=["accuracy"])

    def turn(steps: int) -> list[float]:
        # From the end of one step to the end of the next, so that fetching the batch counts.
        marks: list[float] = []
        clock = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: marks.append(time.perf_counter())
        )
        samples = (steps + 1) * BATCH
        tokens, labels = torch.randint(VOCABULARY, (samples, TOKENS)), torch.randint(2, (samples,))
        model.fit(tokens.numpy(), labels.numpy(), BATCH, verbose=0, callbacks=[clock])
        return intervals(marks)

    return turn


def intervals(marks: list[float]) -> list[float]:
    return [end - start for start, end in itertools.pairwise(marks)]


def against_stock(label: str, turn: Turn, target: float, rounds: int, steps: int) -> Score:
    """The sides take turns, to meet the same noise. Each keeps its best turn's median step."""
    stock = ours = math.inf
    for _ in range(rounds):
        stock = min(stock, statistics.median(turn(steps)))
        with on_cliffless(cliffless.keras):
            ours = min(ours, statistics.median(turn(steps)))
    details = f"stock {stock * 1e3:9.3f} ms  ours {ours * 1e3:9.3f} ms"
    return Score(label, stock / ours, target, details=details)


def main() -> None:
    parser = make_parser(__doc__, rounds=3)
    parser.add_argument("--steps", type=positive, default=7, help="timed steps in each round")
    options = parser.parse_args()

    start_racing()
    keras.utils.set_random_seed(0)
    print(f"Keras {keras.__version__}")
    scores = []
    for label, make_turn, target in (("layer", layer_turn, 15), ("fit", fit_turn, 5)):
        counts = options.rounds, options.steps
        scores.append(against_stock(f"{label} bilstm with dropout", make_turn(), target, *counts))
        print(scores[-1], flush=True)
    print(summary_line("keras", scores))


if __name__ == "__main__":
    main()
