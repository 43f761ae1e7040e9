"""Number types, by PyTorch's names."""

from cliffless._tools.explain.devices import Cpu, Device, Tpu

BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "int8": 1}  # The last is for quantised layers.
_ALIASES = {"float": "float32", "half": "float16", "double": "float64"}


def choose_dtype(name: str | None, device: Device) -> str:
    """Raises ValueError for a type that the device's figures do not cover."""
    if isinstance(device, Cpu):
        choices = ["float32"]
    elif isinstance(device, Tpu):
        choices = ["bfloat16", "float32"]
    else:
        choices = ["float32", "float16", "bfloat16"]
    if name is None:
        return choices[0]
    dtype = name.strip().lower().removeprefix("torch.")
    dtype = _ALIASES.get(dtype, dtype)
    if dtype not in choices:
        raise ValueError(
            f"dtype is {name!r}, but on {device.name} it must be {' or '.join(choices)}"
        )
    return dtype
