"""Watches every convolution on a GPU, and gives the adopted ones to their candidates."""

import functools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cliffless import _torch_internals as internals
from cliffless._native.torch import BoxedKernel, CacheEntry
from cliffless._tools.layers import ConvLayer
from cliffless.torch._core import stats
from cliffless.torch._core.dispatch import hidden_from_dynamo
from cliffless.torch._core.number_types import SHORT
from cliffless.torch._core.overrides import Primitive
from cliffless.torch._gpu import adoption, device
from cliffless.torch._gpu.conv_job import ConvJob, Pass
from cliffless.torch._gpu.kernels import allocator

_THICKEST_STEM = 7  # Channels.


class _Inside(threading.local):
    rewrite = False  # A rewrite's own convolution is PyTorch's, as it was in the trial.


_inside = _Inside()


class _Adopted(NamedTuple):
    account: adoption.Account
    run: Pass

    def __call__(self, *operands: Any) -> Tensor:
        self.account.calls += 1
        _inside.rewrite = True
        try:
            with internals.without_autocast():  # A backward pass may run under it.
                return self.run(*operands)
        finally:
            _inside.rewrite = False


class _Choice(NamedTuple):
    gpu: int
    passes: dict[str, _Adopted]


class _Watched(Primitive):
    """An entry's value is a _Choice, or None, with which a call stays out of Python."""

    def __init__(self, operator: str) -> None:
        super().__init__(operator, f"gpu_{operator}", NotImplemented)
        self.keys = (device.KEY,)
        self._is_forward = operator == "convolution"

    @functools.cached_property
    def boxed(self) -> BoxedKernel | None:
        if kernel := super().boxed:
            kernel.pass_through(device.KEY.lower())
        return kernel

    def _make_entry(self, *arguments: Any) -> CacheEntry:
        operands, geometry, passes = self._split(arguments)
        jobs = _jobs(operands, geometry, passes)
        if not jobs or _inside.rewrite:
            return CacheEntry(None)
        if device.is_capturing():
            return CacheEntry(None, device.is_capturing)
        index, settings = device.index_of(operands[0]), device.settings()
        if index is None or settings is None:
            return CacheEntry(None, lambda: device.settings() == settings)
        adopted = {job.conv_pass: each for job in jobs if (each := _adopt(job, index, settings))}
        if not adopted:
            return CacheEntry(None)
        return CacheEntry(_Choice(index, adopted), lambda: device.settings() == settings)

    @hidden_from_dynamo
    def _answer(self, choice: Any, arguments: tuple[Any, ...]) -> Any:
        operands, geometry, passes = self._split(arguments)
        if choice is None or _inside.rewrite or not _are_on(choice.gpu, operands):
            return self._stock(*arguments)
        stats.ran[self._name].add(1)
        if self._is_forward:
            return choice.passes["forward"](*operands)
        ours = {name: adopted(*operands) for name, adopted in choice.passes.items()}
        rest = [name in passes and name not in ours for name in ("grad_input", "grad_weight")]
        grad, wants_bias = arguments[0], arguments[-1][2]
        if any(rest):
            grads = self._stock(*arguments[:4], *geometry, [*rest, wants_bias])
        else:
            grads = None, None, grad.sum([0, *range(2, grad.dim())]) if wants_bias else None
        return ours.get("grad_input", grads[0]), ours.get("grad_weight", grads[1]), grads[2]

    def _split(self, arguments: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], list[str]]:
        if self._is_forward:
            return arguments[:3], arguments[3:], ["forward"]
        grad, x, weight, _, *geometry, wanted = arguments
        names = zip(("grad_input", "grad_weight"), wanted, strict=False)
        return (x, weight, grad), geometry, [name for name, is_wanted in names if is_wanted]


def _are_on(index: int, operands: Sequence[Tensor | None]) -> bool:
    return all(each is None or device.index_of(each) == index for each in operands)


def _jobs(operands: Sequence[Any], geometry: Sequence[Any], passes: list[str]) -> list[ConvJob]:
    """Those that have a candidate. An invalid call has none, and gets PyTorch's error."""
    (x, weight, other), (stride, padding, dilation, transposed, _, groups) = operands, geometry
    if transposed or x is None or weight is None or not 3 <= x.dim() == weight.dim() <= 5:
        return []
    is_plain = groups == 1 and x.shape[1] > _THICKEST_STEM and max(stride, default=1) == 1
    if is_plain or x.dtype not in (torch.float32, *SHORT):
        return []
    if any(each is not None and each.dtype is not x.dtype for each in operands):
        return []
    if not (internals.is_dense(x) and internals.is_dense(weight)):  # Their strides would not tell.
        return []
    try:
        sizes: Any = *x.shape[:2], len(weight), tuple(x.shape[2:]), tuple(weight.shape[2:])
        sizes += (*map(tuple, (stride, dilation, padding, padding)), groups)
        layer = ConvLayer("", *sizes)
    except ValueError:
        return []
    expected = (layer.out_channels,) if passes == ["forward"] else layer.output_shape
    if weight.shape != layer.weight_shape or (other is not None and other.shape != expected):
        return []
    strides = tuple(() if each is None else each.stride() for each in operands)
    jobs = (ConvJob(layer, name, x.dtype, strides) for name in passes)
    return [job for job in jobs if job.candidates()]


def _adopt(job: ConvJob, index: int, settings: device.Settings) -> _Adopted | None:
    account = adoption.account_for(job, index, settings)
    if (verdict := account.verdict).candidate not in job.candidates():
        return None
    try:
        run = job.prepare(verdict.candidate, index, verdict.channels_last, allocator(index))
    except RuntimeError as error:
        account.withdraw(error)
        return None
    return _Adopted(account, run)


@functools.cache
def overrides() -> Sequence[Primitive]:
    return _Watched("convolution"), _Watched("convolution_backward")
