"""Races the contestants of each layer, pass by pass."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

import cliffless.torch
from cliffless._tools.bench import devices, memory
from cliffless._tools.bench.clocks import clock_for
from cliffless._tools.bench.probes import measure_roof
from cliffless._tools.bench.progress import Progress
from cliffless._tools.bench.race import Contestant, race
from cliffless._tools.bench.results import (
    BYTES,
    OURS,
    STOCK,
    Case,
    Checked,
    Measurement,
    Results,
)
from cliffless._tools.bench.subjects import (
    ConvSubject,
    RnnSubject,
    Tensors,
    difference,
    rnn_subject,
)
from cliffless._tools.layers import PASSES, ConvLayer, Layer, RnnLayer, forms
from cliffless._tools.report import quantity

_FEWEST_SAFE_CHANNELS = 8  # One AVX2 vector.
_CRASH = (
    "PyTorch can corrupt memory on a strided, channels-last 1×1 layer "
    f"with fewer than {_FEWEST_SAFE_CHANNELS} channels"
)


class Settings(NamedTuple):
    device: torch.device
    seconds: float  # For each pass of each contestant.
    with_rewrites: bool


class _Entry(NamedTuple):
    measurement: Measurement
    contestant: str
    subject: ConvSubject | RnnSubject


class _Unmeasurable(Exception):
    pass


def measure(cases: Sequence[Case], settings: Settings, results: Results) -> None:
    """Adds each case to `results` once it is complete, so that an interrupt loses only one."""
    free = devices.free_bytes(settings.device)  # Asked once: freed blocks stay with the process.
    _start_autograd(settings.device)
    with Progress(len(cases)) as progress, devices.selected(settings.device), _quiet():
        for case in cases:
            progress.start(case.name)
            try:
                _measure_case(case, settings, results, free, progress)
            except (_Unmeasurable, RuntimeError, MemoryError) as error:
                results.skipped.append((case.name, str(error).partition("\n")[0] or repr(error)))
            else:
                results.cases.append(case)


def _start_autograd(device: torch.device) -> None:
    """Its first use imports SymPy, which is no part of any layer's first call."""
    leaf = torch.zeros(1, device=device, requires_grad=True)
    torch.autograd.grad(-leaf, leaf, torch.ones_like(leaf))


def _measure_case(
    case: Case, settings: Settings, results: Results, free: float, progress: Progress
) -> None:
    own, clock = case.own.layer, clock_for(settings.device)
    if isinstance(own, RnnLayer) and own.unfused_by:
        raise _Unmeasurable(f"PyTorch has no recurrent layer with {own.unfused_by}")
    rewrites = forms.rewrites(own) if settings.with_rewrites and isinstance(own, ConvLayer) else []
    if rewrites and _crashes_pytorch(own, settings.device, as_channels_last=True):
        rewrites = [form for form in rewrites if not form.channels_last]
        results.notes.append(f"{case.name} was not tried channels-last, because {_CRASH}.")
    layers = [measurement.layer for measurement in case.measurements]
    if any(_crashes_pytorch(layer, settings.device) for layer in layers):
        raise _Unmeasurable(_CRASH)
    if (needed := memory.needed_bytes(layers, len(rewrites), results.dtype)) > free:
        raise _Unmeasurable(
            f"it needs about {quantity(needed, 'B')} of memory, and {quantity(free, 'B')} is free; "
            "try a smaller --batch"
        )

    works = [work for each in case.measurements for work in each.works.values()]
    dtype = getattr(torch, results.dtype)
    measure_roof(results.roof, clock, works, dtype)  # Also starts the threads or the GPU.
    entries = list(_entries(case, rewrites, Tensors(settings.device, dtype=dtype)))
    # Grows the heap now. Otherwise whoever ran first would pay for the pages of all.
    largest = max(layer.elements for layer in layers)
    torch.zeros(2 * largest * BYTES[results.dtype], dtype=torch.uint8, device=settings.device)
    for number, name in enumerate(passes := case.own.works):
        contestants = [
            Contestant(
                functools.partial(entry.subject.prepare, name),
                _on_our_kernels if entry.contestant == OURS else contextlib.nullcontext,
            )
            for entry in entries
        ]
        on_progress = functools.partial(progress.update, name, number, len(passes))
        timings = race(contestants, clock, settings.seconds, on_progress)
        for entry, timing in zip(entries, timings, strict=True):
            entry.measurement.timings.setdefault(entry.contestant, {})[name] = timing
    del entries, contestants
    measure_roof(results.roof, clock, works, dtype)

    # Last, or the calls that were timed as the first would not have been.
    if isinstance(own, ConvLayer) and rewrites:
        case.own.rewrites = check(own, rewrites, settings.device)
    for checked in case.own.rewrites:
        if not checked.is_equivalent:
            del case.own.timings[checked.form.name]


def _crashes_pytorch(layer: Layer, device: torch.device, as_channels_last: bool = False) -> bool:
    """Seen in the weight gradient of 2.13 on AVX2. No handler could catch it."""
    if device.type != "cpu" or not isinstance(layer, ConvLayer) or len(layer.input) == 1:
        return False
    sampled = layer.out_channels if layer.transposed else layer.in_channels
    is_thin = sampled // layer.groups < _FEWEST_SAFE_CHANNELS
    is_strided_pointwise = max(layer.kernel) == 1 < max(layer.stride)
    return (layer.channels_last or as_channels_last) and is_strided_pointwise and is_thin


def check(layer: ConvLayer, rewrites: Sequence[forms.Form], device: torch.device) -> list[Checked]:
    """On small integers, whose sums are exact in any order, and in TF32 too."""
    tensors, errors = Tensors(device, integers=True), [0.0] * len(rewrites)
    for name in PASSES:
        expected = ConvSubject(layer, forms.usual(layer), tensors).prepare(name)()
        for index, form in enumerate(rewrites):
            actual = ConvSubject(layer, form, tensors).prepare(name)()
            errors[index] = max(errors[index], difference(actual, expected))
    return [*map(Checked, rewrites, errors)]


def _entries(case: Case, rewrites: Sequence[forms.Form], tensors: Tensors) -> Iterator[_Entry]:
    for measurement in case.measurements:
        layer = measurement.layer
        for library in (STOCK, OURS) if tensors.device.type == "cpu" else (STOCK,):
            if isinstance(layer, RnnLayer):
                subject = rnn_subject(layer, tensors, library == OURS, not measurement.inference)
                yield _Entry(measurement, library, subject)
            else:
                yield _Entry(measurement, library, ConvSubject(layer, forms.usual(layer), tensors))
        if measurement is case.own and isinstance(layer, ConvLayer):
            for form in rewrites:
                yield _Entry(measurement, form.name, ConvSubject(layer, form, tensors))


@contextlib.contextmanager
def _on_our_kernels() -> Iterator[None]:
    """A time is never shown as ours if PyTorch did the work."""
    before = cliffless.torch.stats()
    with cliffless.torch.enabled():
        yield
    after = cliffless.torch.stats()
    declined = [why for why, n in after["declined"].items() if n != before["declined"].get(why)]
    if declined or after["ran"] == before["ran"]:
        raise _Unmeasurable(
            f"cliffless left it to PyTorch: {', '.join(declined) or 'no call came'}"
        )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """PyTorch warns of two slow paths that are here to be measured."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using padding='same' with even kernel")
        warnings.filterwarnings("ignore", "LSTM with projections is not supported with oneDNN")
        yield
