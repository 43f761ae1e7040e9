"""Decides whether a patch fits the installed Keras, by what Keras does."""

import contextlib
import inspect
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import keras
import torch
from torch import Tensor

from cliffless._native.torch import Tally
from cliffless.keras._internals import Unknown, find
from cliffless.keras._patch import Function, Patch
from cliffless.keras._trial_layers import TOLERANCE, parameters
from cliffless.torch._core import calls, stats

_verdicts: dict[tuple[Patch, Function], str | None] = {}


def find_misfits(patches: Sequence[Patch]) -> dict[Patch, str]:
    """Those that must stay out, each with the reason. None of them may be installed."""
    # `cliffless run` calls us as `import keras` ends, and another thread would wait for that end.
    keras.__spec__._initializing = False
    # A new thread has none of the caller's modes, scopes or layer names, in PyTorch or in Keras.
    # It also takes its OpenMP team with it, which would hang a child that is forked later.
    with ThreadPoolExecutor(1) as thread:
        reasons = list(thread.map(_judge, patches))
    return {patch: reason for patch, reason in zip(patches, reasons, strict=True) if reason}


def _judge(patch: Patch) -> str | None:
    try:
        stock = vars(find(patch.owner)).get(patch.name)
    except Unknown as unknown:
        return str(unknown)
    if not inspect.isfunction(stock):
        return "it is gone"
    if (patch, stock) not in _verdicts:
        _verdicts[patch, stock] = _compare(patch, stock)
    return _verdicts[patch, stock]


def _compare(patch: Patch, stock: Function) -> str | None:
    if parameters(stock) != parameters(patch.run):
        return f"its parameters are now {inspect.signature(stock)}"
    try:
        with _unrecorded(), keras.device("cpu"):
            expected, actual = list(patch.trial(stock)), list(patch.trial(patch.run))
    except Unknown as unknown:
        return str(unknown)
    except Exception as error:  # Whatever a release may raise, the program still runs without us.
        return f"a trial raised {type(error).__name__}: {' '.join(str(error).split())}"
    if len(actual) != len(expected) or not all(map(_agree, actual, expected)):
        return "its results differ from ours"
    return None


def _agree(actual: Tensor, expected: Tensor) -> bool:
    return (
        (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        and _memory_order(actual) == _memory_order(expected)
        and torch.allclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE)
    )


def _memory_order(tensor: Tensor) -> list[int]:
    """Decides which element gets which of a dropout's draws."""
    return sorted((a for a in range(tensor.dim()) if tensor.shape[a] > 1), key=tensor.stride)


@contextlib.contextmanager
def _unrecorded() -> Iterator[None]:
    """Keeps the trials out of stats(), the warnings, and the layers that `cliffless run` lists."""
    before = stats.ran, stats.declined
    stats.ran, stats.declined = defaultdict(Tally), defaultdict(int)
    observer = calls.observe(lambda call, operands: call.run(operands))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        calls.forget_plans()  # Those that were made here would count into the wrong tallies.
        calls.observe(observer)
        stats.ran, stats.declined = before
