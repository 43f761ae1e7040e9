"""Recurrent layers that lose cuDNN's fused kernels or its tensor cores, or wait for launches."""

from collections.abc import Iterator
from dataclasses import replace

from cliffless._tools.explain import cpu, gpu_rnn
from cliffless._tools.explain.devices import GPUS
from cliffless._tools.explain.estimate import round_up
from cliffless._tools.explain.gpu_kernels import Card
from cliffless._tools.explain.subject import Remedy, Subject, assignments, gaining
from cliffless._tools.layers import RnnLayer
from cliffless._tools.layers.layer import CELL_LOOP, INPUT_DROPOUT
from cliffless._tools.report import Finding, duration


def findings(subject: Subject[RnnLayer], card: Card) -> Iterator[Finding]:
    if gpu_rnn.obstacles(subject.layer):
        yield _unfused(subject)
    if subject.step.bound == "launches":
        yield _launches(subject, card)
    if subject.estimate.padding_factor > 1:
        yield _alignment(subject, card)


def _unfused(subject: Subject[RnnLayer]) -> Finding:
    layer = subject.layer
    obstacles = gpu_rnn.obstacles(layer)
    is_loop = obstacles == CELL_LOOP
    if is_loop:
        change = (
            f"if no step's input waits for an output, use nn.{layer.cell.split('_')[0].upper()}"
        )
    elif layer.recurrent_dropout and subject.target.inference:
        change = "set recurrent_dropout=0, which inference does not use"
    elif layer.recurrent_dropout:
        change = f"use dropout between layers in place of {obstacles}"
    else:
        change = f"do without {obstacles}"
    is_idle = subject.target.inference and not layer.unfused_by
    fused = replace(layer, recurrent_dropout=0, unfused_by="")
    return subject.finding(
        "unfused_rnn",
        f"it is not fused, because of {obstacles}",
        f"cuDNN's fused layer cannot run it, so the framework issues about "
        f"{gpu_rnn.launches_per_step(layer)} operations for each step, layer and direction, where "
        f"cuDNN launches {gpu_rnn.launches_per_step(fused)}.",
        [subject.remedy(change, not is_loop and not is_idle, [fused]), *_on_the_cpu(subject)],
    )


def _launches(subject: Subject[RnnLayer], card: Card) -> Finding:
    layer, step = subject.layer, subject.step
    fastest = max((*GPUS, card.gpu), key=lambda gpu: gpu.bandwidth_gb_s)
    evidence = (
        f"Of an estimated {duration(step.seconds)} for {subject.target.step_name}, launches take "
        f"{duration(step.launches)}; the arithmetic alone needs {duration(step.compute)}."
    )
    if fastest != card.gpu:
        there = gpu_rnn.estimate(layer, replace(card, gpu=fastest)).total(
            subject.target.passes(layer)
        )
        evidence += f" On {fastest.name} it would take {duration(there.seconds)}."
    remedies = [subject.vary(f"use batch {2 * layer.batch}", False, batch=2 * layer.batch)]
    if not gpu_rnn.obstacles(layer):
        remedies += _on_the_cpu(subject)
    summary = "it is bound by launches, so a faster card will not help"
    return subject.finding("launch_bound", summary, evidence, remedies)


def _on_the_cpu(subject: Subject[RnnLayer]) -> list[Remedy]:
    layer = subject.layer
    if layer.unfused_by not in ("", INPUT_DROPOUT) or layer.is_quantised:
        return []
    frameworks = subject.target.frameworks or ("keras", "pytorch")
    calls = " or ".join(f"cliffless.{each.removeprefix('py')}.enable()" for each in frameworks)
    change = f"run it on this machine's CPU, after {calls}"
    return gaining([subject.remedy(change, False, [layer], cpu.estimate_rnn(layer))])


def _alignment(subject: Subject[RnnLayer], card: Card) -> Finding:
    sizes = gpu_rnn.aligned_sizes(subject.layer)
    odd = {name: size for name, size in sizes.items() if size % card.alignment}
    more = {name: round_up(size, card.alignment) for name, size in odd.items()}
    return subject.finding(
        "tensor_core_alignment",
        f"its sizes are not multiples of {card.alignment}, as tensor cores need in {card.dtype}",
        f"With {assignments(odd)}, the products are costed without tensor cores.",
        [subject.vary(f"use {assignments(more)}", odd.keys() != {"batch"}, **more)],
    )
