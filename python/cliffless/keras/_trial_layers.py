"""The tiny layers on which a function of Keras's is tried, on any backend.

Each gets its seed, initialisers and number type, so that none draws from a global generator or
depends on a global setting.
"""

import inspect
from typing import Any

import keras

from cliffless.keras._internals import Unknown

# The arguments of the layers' constructors. Another might change a result, and we would ignore it.
_KNOWN_OPTIONS = {
    *("self", "kwargs", "name", "trainable", "activation", "use_bias", "rank", "filters"),
    *("kernel_size", "strides", "padding", "output_padding", "data_format", "dilation_rate"),
    *("groups", "depth_multiplier", "lora_rank", "lora_alpha"),
    *("axis", "momentum", "epsilon", "center", "scale", "synchronized"),
    *("renorm", "renorm_clipping", "renorm_momentum"),
    *("units", "cell", "recurrent_activation", "unit_forget_bias", "reset_after", "seed"),
    *("dropout", "recurrent_dropout", "return_sequences", "return_state", "go_backwards"),
    *("stateful", "unroll", "zero_output_for_mask", "use_cudnn"),
    *("layer", "backward_layer", "merge_mode", "weights"),
}
_WEIGHT_OPTIONS = "_initializer", "_regularizer", "_constraint"

SEQUENCES, UNITS = (2, 3, 4), 3
DROPS = {"dropout": 0.5, "recurrent_dropout": 0.25}
MASK = [[True, False, True], [False, True, False]]
# Far above rounding, and far below what any change of formula gives.
TOLERANCE = 1e-4


def make(name: str, *arguments: Any, **options: Any) -> Any:
    kind = getattr(keras.layers, name)
    for option in inspect.signature(kind.__init__).parameters:
        if option.endswith("_initializer"):
            options[option] = "zeros"
    return kind(*arguments, **options, dtype="float32")


def recurrent(name: str, **options: Any) -> Any:
    return make(name, UNITS, **options, return_sequences=True, seed=1)


def around(cell: str) -> Any:
    return make("RNN", make(cell, UNITS, **DROPS, seed=1))


def require_known_options(kind: type) -> None:
    for base in kind.__mro__:
        constructor = vars(base).get("__init__")
        if constructor and issubclass(base, keras.Layer) and base is not keras.Layer:
            for option in inspect.signature(constructor).parameters:
                if option not in _KNOWN_OPTIONS and not option.endswith(_WEIGHT_OPTIONS):
                    raise Unknown(f"{base.__name__} has a new option, {option}")


def parameters(function: Any) -> list[inspect.Parameter]:
    found = inspect.signature(function).parameters.values()
    return [parameter.replace(annotation=parameter.empty) for parameter in found]
