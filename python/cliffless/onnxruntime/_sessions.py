"""For `cliffless run`: gives the provider to sessions that a script makes for the CPU."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import onnxruntime

from cliffless.onnxruntime._provider import NAME, enable

_CPU = "CPUExecutionProvider"
# ONNX Runtime's CPU wheels list Azure's too. It only calls web services, for its own operators.
_HARMLESS = {_CPU, NAME, "AzureExecutionProvider"}


def construct_with_provider(
    construct: Callable[..., None], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> None:
    """`construct` is InferenceSession.__init__."""
    call = inspect.signature(construct).bind(*arguments, **keywords)
    options = call.arguments.get("sess_options") or onnxruntime.SessionOptions()
    if _is_for_the_cpu(call.arguments.get("providers"), options):
        try:
            enable(options)
        except RuntimeError as error:
            warnings.warn(f"ONNX Runtime runs without cliffless: {error}", stacklevel=3)
        else:
            call.arguments.update(sess_options=options, providers=None, provider_options=None)
    construct(*call.args, **call.kwargs)


def _is_for_the_cpu(providers: Any, options: Any) -> bool:
    """A session that saves its optimised model cannot hold compiled nodes."""
    if options.optimized_model_filepath:
        return False
    if not providers and getattr(options, "has_providers", bool)():
        return False
    available = set(onnxruntime.get_available_providers())
    names = {each if isinstance(each, str) else each[0] for each in providers or available}
    return names & available <= _HARMLESS
