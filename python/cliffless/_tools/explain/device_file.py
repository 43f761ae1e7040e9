"""A user's own GPU or TPU, as a TOML file with the fields of `Gpu` or of `Tpu`."""

import dataclasses
import difflib
import math
import re
import sys
from pathlib import Path
from typing import Any

from cliffless._tools.explain.devices import Cpu, Device, Gpu, Tpu, find_device
from cliffless._tools.layers.text import decode
from cliffless._tools.report.inputs import KIB, open_input, read_at_most

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_DEFAULTS: dict[type[Gpu | Tpu], dict[str, Any]] = {
    Gpu: {"tf32_tflops": None, "fp16_tflops": None, "memory_gb": math.inf},
    Tpu: {"cores": 1, "matrix_unit": 128, "memory_gb": math.inf},
}
_COUNTS = ("sms", "cores", "matrix_unit")
# Far outside any real device's figures, so that these catch a wrong unit.
_SMALLEST, _LARGEST = 1e-3, 1e6
_LARGEST_FILE = 16 * KIB  # A dozen lines suffice, and a dotted key takes quadratic time to parse.


def choose_device(name: str) -> Device:
    """A known device or a file. Raises ValueError, with a message for the user."""
    if not name.lower().endswith(".toml"):
        return find_device(name)
    with open_input(name) as file:
        text = decode(read_at_most(file, _LARGEST_FILE, "a device file"))
        return _device(tomllib.loads(text), Path(name).stem)


def _device(table: dict[str, Any], name: str) -> Device:
    given = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(given) < len(table):
        raise ValueError("a key is given twice, in two spellings")
    if nested := [key for key, value in given.items() if isinstance(value, dict | list)]:
        raise ValueError(f"{nested[0]} has nested values, but each key takes one number or name")
    if "like" in given:
        base = find_device(str(given.pop("like")))
        if isinstance(base, Cpu):
            raise ValueError("like is 'cpu', but must name a GPU or a TPU")
        kind, values = type(base), dataclasses.asdict(base)
    else:
        kind = Tpu if given.keys() & {"bf16_tflops", "matrix_unit"} and "sms" not in given else Gpu
        values = dict(_DEFAULTS[kind])
    keys = [field.name for field in dataclasses.fields(kind)]
    for key in given:
        if key not in keys:
            meant = difflib.get_close_matches(key, [*keys, "like"], n=1, cutoff=0.8)
            hint = f"did you mean {meant[0]}?" if meant else f"it has {', '.join(keys)}"
            raise ValueError(f"a {kind.__name__.upper()} has no key {key!r}; {hint}")
    values |= {"name": name} | {key: _value(key, value) for key, value in given.items()}
    if kind is Gpu:  # The first generation that had such tensor cores.
        major = 8 if values["tf32_tflops"] else 7 if values["fp16_tflops"] else 6
        values.setdefault("capability", (major, 0))
    if missing := [key for key in keys if key not in values]:
        raise ValueError(f"the {kind.__name__.upper()} lacks {', '.join(missing)}")
    return kind(**values)


def _value(key: str, value: object) -> object:
    if key == "name":
        if not str(value).strip():
            raise ValueError("name is empty")
        return str(value)
    if key == "capability":
        if not (match := re.fullmatch(r"(\d\d?)(?:\.(\d))?", str(value))):
            raise ValueError(f"capability is {value!r}, but must be a version, such as 8.6")
        return int(match[1]), int(match[2] or 0)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"{key} is {value!r}, but must be a number, without quotes or a unit")
    if not _SMALLEST <= value <= _LARGEST:
        raise ValueError(f"{key} is {value}, but must be from {_SMALLEST} to {_LARGEST:,.0f}")
    if key in _COUNTS and value != int(value):
        raise ValueError(f"{key} is {value}, but must be a whole number")
    return int(value) if key in _COUNTS else float(value)
