"""Learns the shapes that inference cannot, from one run of a model in ONNX Runtime."""

import json
import math
import os
import tempfile
import threading
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import onnx

from cliffless._conv_problem import Shape

_MOST_SECONDS = 120  # A Loop may never end.
_MOST_ELEMENTS = 1 << 28
_MOST_SETTINGS = 8  # A float input of no more elements is taken for scales, and not for data.

# For each node's name: the shapes of its inputs in each call, and how often they came.
Calls = dict[str, Counter[tuple[Shape, ...]]]


class RunFailed(Exception):
    pass


def observe(
    model: onnx.ModelProto, inputs: list[onnx.ValueInfoProto], values: dict[str, int], folder: str
) -> Calls:
    """Every dimension of the inputs must be set. `values` are those of scalar inputs."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        raise RunFailed("finding its shapes takes a run: pip install onnxruntime") from None
    onnxruntime.set_seed(0)  # A length may follow from a random draw.
    with tempfile.TemporaryDirectory() as scratch:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_profiling, options.profile_file_prefix = True, f"{scratch}/run"
        options.log_severity_level = 4
        options.add_session_config_entry("session.disable_prepacking", "1")  # It hides weights.
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", folder
        )
        running = onnxruntime.RunOptions()
        running.log_severity_level = 4
        timer = threading.Timer(_MOST_SECONDS, setattr, (running, "terminate", True))
        timer.start()
        try:
            session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"]
            )
            session.run(None, _feeds(inputs, values), running)
            with open(session.end_profiling(), encoding="utf-8", errors="replace") as profile:
                return _calls(json.load(profile))
        except Exception as error:  # ONNX Runtime's errors have no other base.
            cause = str(error).strip().partition("\n")[0][-200:]
            raise RunFailed(f"a run in ONNX Runtime failed: {cause}") from None
        finally:
            timer.cancel()


def _feeds(inputs: list[onnx.ValueInfoProto], values: dict[str, int]) -> dict[str, Any]:
    shapes = [[d.dim_value for d in value.type.tensor_type.shape.dim] for value in inputs]
    if sum(map(math.prod, shapes)) > _MOST_ELEMENTS:
        raise ValueError("its inputs are too large to run")
    random, feeds, longest = np.random.default_rng(0), {}, 1
    for value, shape in zip(inputs, shapes, strict=True):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        if dtype.kind == "f" and math.prod(shape) > _MOST_SETTINGS:
            feeds[value.name] = random.normal(0, 0.1, shape).astype(dtype)
        else:  # The lengths of sequences follow the input that they are of.
            number = longest if dtype.kind == "i" and "len" in value.name.lower() else 1
            feeds[value.name] = np.full(shape, values.get(value.name, number), dtype)
        longest = max(shape[1:], default=longest)
    return feeds


def _calls(events: list[Any]) -> Calls:
    calls: Calls = defaultdict(Counter)
    for event in events:
        if event["name"].endswith("_kernel_time"):
            typed = event["args"].get("input_type_shape", ())
            shapes = tuple(tuple(shape) for each in typed for shape in each.values())
            calls[event["name"].removesuffix("_kernel_time")][shapes] += 1
    return calls
