"""All that applies to one layer. The findings do not yet bear its name."""

from collections.abc import Iterator
from dataclasses import replace

from cliffless._tools.explain import (
    gpu_conv_findings,
    gpu_rnn_findings,
    gpu_rounding_findings,
    tpu_findings,
)
from cliffless._tools.explain.devices import Gpu, Tpu
from cliffless._tools.explain.gpu_kernels import Card
from cliffless._tools.explain.subject import Subject, gibibytes
from cliffless._tools.layers import ConvLayer, Layer
from cliffless._tools.report import Finding, percent

_NOTABLE_SUBNORMAL_SHARE = 0.001  # One in a vector of 16 slows the whole instruction.


def findings(subject: Subject[Layer]) -> Iterator[Finding]:
    layer, target = subject.layer, subject.target
    if target.step_bytes(layer) > target.memory_bytes:
        yield _out_of_memory(subject)
    if isinstance(target.device, Tpu):
        yield from tpu_findings.findings(subject)
    elif isinstance(target.device, Gpu):
        card = Card(target.device, target.dtype)
        if isinstance(layer, ConvLayer):
            conv = Subject(layer, target, subject.estimate)
            yield from gpu_conv_findings.findings(conv, card)
            yield from gpu_rounding_findings.findings(conv, card)
        else:
            yield from gpu_rnn_findings.findings(Subject(layer, target, subject.estimate), card)
    if layer.subnormal_share >= _NOTABLE_SUBNORMAL_SHARE:
        yield _subnormals(subject)


def _out_of_memory(subject: Subject[Layer]) -> Finding:
    layer, target = subject.layer, subject.target
    fitting, too_many = 0, layer.batch
    while too_many - fitting > 1:
        batch = (fitting + too_many) // 2
        if target.step_bytes(replace(layer, batch=batch)) <= target.memory_bytes:
            fitting = batch
        else:
            too_many = batch
    finding = subject.finding(
        "out_of_memory",
        f"{'running' if target.inference else 'training'} it does not fit in memory",
        f"Its own tensors{' and their gradients' * (not target.inference)} take "
        f"{gibibytes(target.step_bytes(layer))}, of {gibibytes(target.memory_bytes)}.",
        [subject.vary(f"use batch {fitting} or less", False, batch=fitting)],
        "" if fitting else "One sample is too much already: split the input, or the layer.",
    )
    return replace(finding, lost_us=subject.step.seconds * 1e6)


def _subnormals(subject: Subject[Layer]) -> Finding:
    change = "set them to zero, which is within 1.2e-38 of their values"
    return subject.finding(
        "subnormal_weights",
        f"{percent(subject.layer.subnormal_share)} of the weights are subnormal",
        "Many CPUs take a slow path for such numbers, so other CPU libraries can run the layer "
        "many times slower. cliffless's kernels, GPUs and TPUs lose nothing.",
        [subject.remedy(change, False, [subject.layer])],
        "The gain is on those libraries; torch.set_flush_denormal(True) gives it too.",
        "weight.data[weight.abs() < torch.finfo(torch.float32).tiny] = 0",
    )
