"""The JSON values that a trace records beside its times, any of which may be of a wrong type."""

import json
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

_NUMBER = re.compile(r"[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?")


@dataclass(frozen=True)
class Details:
    """An event's recorded arguments; what was not recorded is empty."""

    shapes: tuple[Any, ...] = ()  # per input: a tuple of sizes, or of shapes for a tensor list
    strides: tuple[Any, ...] = ()
    outputs: tuple[Any, ...] = ()  # ONNX Runtime's, as `shapes`
    types: tuple[str, ...] = ()  # per input: "float", "c10::BFloat16", "ScalarList"
    arguments: tuple[str, ...] = ()  # per input: "[2, 2]", "False", and "" for a tensor
    bytes: int = 0  # of a copy or a memset
    collective: str = ""  # "allreduce"
    elements: int = 0  # that a collective takes in
    dtype: str = ""  # of those elements
    group_size: int = 0
    group: str = ""  # the process group's name
    node: str = ""  # the graph's name for a TensorFlow or ONNX Runtime node
    provider: str = ""  # ONNX Runtime's "CPUExecutionProvider"; oneDNN's engine
    implementation: str = ""  # oneDNN's "jit:avx2" or "ref:any"
    propagation: str = ""  # oneDNN's "forward_training"
    layouts: str = ""  # oneDNN's memory descriptors
    problem: str = ""  # oneDNN's "mb1_ic3oc64_ih224oh112kh7sh2dh0ph3_iw224…"; TensorFlow 2's shapes
    category: str = ""  # XLA's, such as "convolution fusion"
    module: str = ""  # the XLA program, such as "jit_step"
    instruction: str = ""  # its name in that program
    text: str = ""  # on a TPU, the instruction with its shapes and tilings


def parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # an integer of more digits than Python converts
        return None


def of_type(value: Any, default: Any) -> Any:
    """The value if it is of the default's type: a file may hold anything under a known key."""
    return value if type(value) is type(default) else default


def whole_number(value: Any) -> int | None:
    """A tool that rewrote the file may have made 8 into 8.0, "8" or "8.00e0"."""
    if not _NUMBER.fullmatch(text := str(value).strip()):
        return None
    number = Decimal(text)
    return int(number) if number < 2**62 and number == int(number) else None


def _sizes(value: Any) -> tuple[Any, ...]:
    return tuple(
        _sizes(size) if isinstance(size, list) else whole_number(size) or 0
        for size in of_type(value, [])
    )


def parse_details(text: str) -> Details:
    found = of_type(parsed(text), {})
    # ONNX Runtime writes each input as {"float": [1, 3, 224, 224]}.
    typed = [one for one in of_type(found.get("shapes"), []) if one and isinstance(one, dict)]
    if typed:
        found["types"] = [name for one in typed for name in one]
        found["shapes"] = [shape for one in typed for shape in one.values()]
    outputs = of_type(found.get("outputs"), [])
    found["outputs"] = [shape for one in outputs for shape in of_type(one, {}).values()]
    fields: dict[str, Any] = {}
    for key, value in found.items():
        if key in ("shapes", "strides", "outputs"):
            fields[key] = tuple(_sizes(shape) for shape in of_type(value, []))
        elif key in ("types", "arguments"):
            fields[key] = tuple(str(item) for item in of_type(value, []))
        elif key in ("bytes", "elements", "group_size"):
            fields[key] = whole_number(value) or 0
        elif key == "group" and (number := whole_number(value)) is not None:
            fields[key] = str(number)
        else:
            fields[key] = of_type(value, getattr(Details, key))
    return Details(**fields)
