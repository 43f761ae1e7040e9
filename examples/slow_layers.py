"""Saves the Keras models that docs/slowdowns.md explains, in the current folder."""

import keras
from keras import layers

MODELS = {
    "groups": ((64, 64, 512), layers.Conv2D(128, 1, groups=2, name="squeeze")),
    "bilstm": (
        (100, 64),
        layers.Bidirectional(layers.LSTM(64, recurrent_dropout=0.2), name="text"),
    ),
    "strided": ((56, 56, 64), layers.Conv2D(64, 3, strides=2, padding="same", name="down")),
}

for name, (shape, layer) in MODELS.items():
    keras.Sequential([keras.Input(shape), layer]).save(f"{name}.keras")
