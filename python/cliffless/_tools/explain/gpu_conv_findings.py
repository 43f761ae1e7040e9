"""Convolutions that miss cuDNN's fast kernels, or its tensor cores."""

import math
from collections.abc import Iterator
from dataclasses import replace

from cliffless._conv_problem import spell
from cliffless._tools.explain import gpu_conv
from cliffless._tools.explain.estimate import round_up
from cliffless._tools.explain.gpu_kernels import Card
from cliffless._tools.explain.subject import Remedy, Subject, assignments, gaining, with_kernel
from cliffless._tools.layers import ConvLayer, forms, keras_forms
from cliffless._tools.report import Finding, duration, figure

_NOTABLE_LAYOUT_GAIN = 1.2
AUTOTUNING = (
    "If you saw a far larger slowdown, it was compilation and autotuning in the first calls: time "
    "the layer warm."
)
REFERENCE_KERNELS = (
    "Elsewhere it can cost far more: some libraries, such as older releases of oneDNN, send such a "
    "layer to a reference kernel that is many times slower."
)


def findings(subject: Subject[ConvLayer], card: Card) -> Iterator[Finding]:
    layer = subject.layer
    if layer.groups > 1 and not gpu_conv.has_fast_groups(layer):
        yield _slow_groups(subject, card)
    elif layer.groups == 1:
        yield from _alignment(subject, card)
    yield from _patch_embedding(subject, card)
    if not gpu_conv.has_tuned_filter(layer):
        yield _slow_3d_filter(subject, card)
    if gpu_conv.is_asymmetric(layer):
        yield _asymmetric_padding(subject)
    yield from _layout(subject)


def _slow_groups(subject: Subject[ConvLayer], card: Card) -> Finding:
    layer = subject.layer
    inputs, outputs = gpu_conv.group_widths(layer)
    dense = subject.vary("use groups=1, with zeros between the groups' weights", False, groups=1)
    product = _rewritten(subject, card, "batched product")
    remedies = [*gaining([dense]), _nearest_fast_groups(subject), product]
    share = "half" if layer.groups == 2 else f"1/{layer.groups} of"
    evidence = (
        f"Each group has {inputs} input and {outputs} output channels; the fast kernels need equal "
        f"numbers, one of {', '.join(map(str, gpu_conv.FAST_GROUP_WIDTHS))}."
    )
    if dense:
        evidence += (
            f" Warm, {subject.target.step_name} takes an estimated "
            f"{duration(subject.step.seconds)}, against {duration(dense.seconds)} without groups."
        )
    summary = f"{layer.groups} groups do {share} the FLOPs, but outside cuDNN's fast grouped set"
    return subject.finding("slow_groups", summary, f"{evidence} {AUTOTUNING}", remedies)


def _rewritten(subject: Subject[ConvLayer], card: Card, name: str) -> Remedy | None:
    layer = subject.layer
    form = next((form for form in forms.restructurings(layer) if form.name == name), None)
    if form is None or layer.is_quantised:
        return None
    # Without a file that tells, channels-last is as likely to mean Keras.
    frameworks = subject.target.frameworks or ("keras",) * layer.channels_last + ("pytorch",)
    sources = {"keras": keras_forms.code(name, layer), "pytorch": form.code}
    change = f"write it as a {name}"
    if card.dtype == "float32" and card.tensor_tflops and frameworks == ("pytorch",):
        change += ", under torch.set_float32_matmul_precision('high')"  # Off, unlike cuDNN's.
    model = gpu_conv.batched_product if name == "batched product" else gpu_conv.linear_layer
    remedy = subject.remedy(change, False, [layer], model(layer, card))
    titles = {"keras": "Keras", "pytorch": "PyTorch"}
    code = (f"# The {name}, in {titles[each]}.\n{sources[each]}" for each in frameworks)
    return remedy._replace(code="\n\n".join(code))


def _patch_embedding(subject: Subject[ConvLayer], card: Card) -> Iterator[Finding]:
    if remedies := gaining([_rewritten(subject, card, "linear layer")]):
        yield subject.finding(
            "patch_embedding",
            "its windows do not overlap, so it is a linear layer in disguise",
            "cuDNN's kernels gather every tap apart, where one copy and a matrix product would do.",
            remedies,
        )


def _nearest_fast_groups(subject: Subject[ConvLayer]) -> Remedy | None:
    """Keeps the input, and with it the layer before."""
    layer = subject.layer
    channels = layer.in_channels
    width = min(
        (width for width in gpu_conv.FAST_GROUP_WIDTHS if channels % width == 0),
        key=lambda width: abs(math.log(width * layer.groups / channels)),
    )
    fields = {"groups": channels // width, "out_channels": channels}
    changed = (f"{name}={size}" for name, size in fields.items() if size != getattr(layer, name))
    layout = "" if layer.channels_last else ", channels-last"
    change = f"use {' and '.join(changed)}{layout}, the nearest in the fast set"
    return subject.vary(change, True, **fields, channels_last=True)


def _alignment(subject: Subject[ConvLayer], card: Card) -> Iterator[Finding]:
    layer, multiple = subject.layer, card.alignment
    sizes = {"in_channels": layer.in_channels, "out_channels": layer.out_channels}
    odd = {name: size for name, size in sizes.items() if size % multiple}
    if not odd:
        return
    more = {name: round_up(size, multiple) for name, size in odd.items()}
    fewer = {name: size // multiple * multiple for name, size in odd.items()}
    # Channels-first tensors are copied anyway, so alignment alone would gain nothing.
    layout = "" if layer.channels_last else ", channels-last"
    padded = subject.vary(
        f"pad with zeros to {assignments(more)}{layout}", False, **more, channels_last=True
    )
    cut = subject.vary(f"use {assignments(fewer)}{layout}", True, **fewer, channels_last=True)
    yield subject.finding(
        "tensor_core_alignment",
        f"the channels are not multiples of {multiple}, as tensor cores need in {card.dtype}",
        f"With {assignments(odd)}, cuDNN must do without tensor cores, or copy the tensors and pad "
        f"them by up to {figure(subject.estimate.padding_factor)}×.",
        [padded, *gaining([cut, _rewritten(subject, card, "linear layer")])],
    )


def _slow_3d_filter(subject: Subject[ConvLayer], card: Card) -> Finding:
    layer = subject.layer
    depth, height, width = layer.kernel
    side = min(gpu_conv.TUNED_3D_SIDES, key=lambda side: abs(side**2 - height * width))
    kernel = (depth, side, side)
    dilated = layer.spans != layer.kernel
    change = f"use kernel {spell(kernel)}{' without dilation' * dilated}"
    try:
        spread = replace(layer, kernel=layer.spans, dilation=(1,))
        remedies = [subject.remedy(change, True, [with_kernel(spread, kernel)])]
    except ValueError:
        remedies = []
    tuned = ", ".join(f"T×{side}×{side}" for side in gpu_conv.TUNED_3D_SIDES)
    return subject.finding(
        "slow_3d_filter",
        f"a {'dilated ' * dilated}{spell(layer.kernel)} filter is outside cuDNN's fast 3D set",
        f"cuDNN tunes {tuned}, undilated, with channels in multiples of "
        f"{gpu_conv.TUNED_3D_CHANNELS}."
        + " Any other is costed without tensor cores."
        * bool(card.tensor_tflops),
        [*remedies, _rewritten(subject, card, "linear layer")],
    )


def _asymmetric_padding(subject: Subject[ConvLayer]) -> Finding:
    layer = subject.layer
    # The side that gives the larger output, so that cropping can restore the model.
    pads = tuple(map(min if layer.transposed else max, layer.pad_begin, layer.pad_end))
    change = f"pad both sides by {spell(pads)}, and slice the output"
    # Slicing finds the old windows only if the new start is a whole number of strides away.
    shifts = zip(pads, layer.pad_begin, layer.stride, strict=True)
    is_shifted = not layer.transposed and any((new - old) % step for new, old, step in shifts)
    remedies = [subject.vary(change, is_shifted, pad_begin=pads, pad_end=pads)]
    if any(taps % 2 == 0 for taps in layer.kernel) and not layer.transposed:
        kernel = tuple(taps - 1 + taps % 2 for taps in layer.kernel)
        odd = with_kernel(layer, kernel)
        if not gpu_conv.is_asymmetric(odd):
            remedies.append(subject.remedy(f"use kernel {spell(kernel)}", True, [odd]))
    return subject.finding(
        "asymmetric_padding",
        "asymmetric padding costs a copy",
        f"The padding is {spell(layer.pad_begin)} before and {spell(layer.pad_end)} after. cuDNN "
        "pads both sides alike, so the framework copies the tensor, and its gradient. "
        + REFERENCE_KERNELS,
        remedies,
    )


def _layout(subject: Subject[ConvLayer]) -> Iterator[Finding]:
    layer = subject.layer
    if layer.channels_last or len(layer.input) == 1:  # PyTorch has no such format in 1D.
        return
    name = f"torch.channels_last{'_3d' * (len(layer.input) == 3)}"
    change = f"convert the model and its input with .to(memory_format={name})"
    if subject.target.frameworks == ("keras",):
        change = 'build the model with data_format="channels_last"'
    if remedies := gaining([subject.vary(change, False, channels_last=True)], _NOTABLE_LAYOUT_GAIN):
        yield subject.finding(
            "layout",
            "channels-first tensors cost transposes",
            "The fastest kernels here read channels-last, so each pass must transpose its "
            "activations or do without those kernels.",
            remedies,
        )
