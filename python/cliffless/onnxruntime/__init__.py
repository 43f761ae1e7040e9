"""An execution provider that runs ONNX Runtime's convolutional models on cliffless's engine."""

from cliffless.onnxruntime._provider import enable

__all__ = ["enable"]
