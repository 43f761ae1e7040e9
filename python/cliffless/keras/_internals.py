"""Finds what Keras does not export. Releases move it, so nothing is looked up on import."""

import functools
import pkgutil
from typing import Any

import keras

# Every place that each has had.
_PLACES = {
    "nn": ("keras.src.backend.torch.ops:nn", "keras.src.backend.torch:nn"),
    "transposed_crops": (
        "keras.src.backend.common.backend_utils:compute_conv_transpose_output_crops_for_torch",
    ),
    "ConvLSTMCell": ("keras.src.layers.rnn.conv_lstm:ConvLSTMCell",),
    "get_keras_mask": ("keras.src.backend.common.masking:get_keras_mask",),
    "get_global_attribute": ("keras.src.backend.common.global_state:get_global_attribute",),
}


class Unknown(Exception):
    """The installed Keras is not as we know it. The message says how."""


@functools.cache
def find(name: str) -> Any:
    """An entry of `_PLACES`, or else a layer class or one of its bases, wherever it is defined."""
    if name not in _PLACES:
        for layer in vars(keras.layers).values():
            for base in getattr(layer, "__mro__", ()):
                if base.__name__ == name:
                    return base
        raise Unknown(f"there is no class {name}")
    for place in _PLACES[name]:
        try:
            return pkgutil.resolve_name(place)
        except (ImportError, AttributeError):
            continue
    raise Unknown(f"there is no {_PLACES[name][0].replace(':', '.')}")


def overrides(instance: object, base: type, *methods: str) -> bool:
    """Whether a subclass, or the instance itself, has replaced one of these methods of `base`."""
    return any(
        getattr(getattr(instance, name), "__func__", None) is not getattr(base, name)
        for name in methods
    )
