"""A model in the inference runtimes, with and without our provider, on PyTorch's thread count."""

import os
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

import torch
from support.race import AGREEMENT
from torch import Tensor, nn


def load(net: nn.Module, x: Tensor) -> dict[str, Callable[[], Any]]:
    """Raises unless each agrees with PyTorch."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The tracer's, of branches on shapes.
        path = f"{folder}/model.onnx"
        torch.onnx.export(net, (x,), path, input_names=["x"], dynamo=False)
        runtimes = {
            "ort": _onnxruntime(path, x, with_provider=False),
            "openvino": _openvino(path, x),
            "provider": _onnxruntime(path, x, with_provider=True),
        }
    with torch.no_grad():
        expected = net(x)
    for name, work in runtimes.items():
        error = float((torch.as_tensor(work()) - expected).norm() / expected.norm())
        if not error < AGREEMENT:
            raise RuntimeError(f"{name} differs from PyTorch by {error:.1e}")
    return runtimes


def _onnxruntime(path: str, x: Tensor, with_provider: bool) -> Callable[[], Any]:
    import onnxruntime

    import cliffless.onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    if with_provider:
        cliffless.onnxruntime.enable(options)
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, {"x": x.numpy()})[0]


def _openvino(path: str, x: Tensor) -> Callable[[], Any]:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda: request.infer([x.numpy()], share_inputs=True, share_outputs=True)[0]
