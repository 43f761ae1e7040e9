"""Tile padding on a TPU."""

from collections.abc import Iterator
from dataclasses import replace

from cliffless._conv_problem import spell
from cliffless._tools.explain import tpu
from cliffless._tools.explain.estimate import round_up
from cliffless._tools.explain.subject import Remedy, Subject, gaining, with_kernel
from cliffless._tools.layers import ConvLayer, Layer
from cliffless._tools.report import Finding, count, figure, percent

_NOTABLE_PADDING = 1.25
_SMALL_KERNEL = 3


def findings(subject: Subject[Layer]) -> Iterator[Finding]:
    layer, worst = subject.layer, subject.estimate.padding_factor
    if worst < _NOTABLE_PADDING:
        return
    sides = _feature_fields(layer)
    factors = {
        side: tpu.padding_factor(layer.batch, getattr(layer, field))
        for side, field in sides.items()
    }
    padded = [side for side in sides if factors[side] > 1]
    facts = (
        f"the {side}'s batch {layer.batch} × {count(getattr(layer, sides[side]), 'feature')} "
        f"is stored as {spell(tpu.tiles(layer.batch, getattr(layer, sides[side])))} "
        f"({figure(factors[side])}×)"
        for side in padded
    )
    used = layer.flops / subject.estimate.passes["forward"].seconds / subject.target.roof.flops
    remedies = gaining(_batches(subject))
    for side in padded:
        remedies += _widths(subject, sides[side])
    if isinstance(layer, ConvLayer):
        remedies += _smaller_kernels(subject, layer)
    side = max(factors, key=factors.__getitem__)
    yield subject.finding(
        "tile_padding",
        f"the {side} is padded to {figure(factors[side])}× its size",
        f"A TPU tiles batch and features {tpu.LANES}×{tpu.SUBLANES}, in either order: "
        f"{', and '.join(facts)}. Forward, an estimated {percent(used)} of the peak is useful.",
        remedies,
    )


def _feature_fields(layer: Layer) -> dict[str, str]:
    if isinstance(layer, ConvLayer):
        return {"input": "in_channels", "output": "out_channels"}
    return {"input": "input_size", "state": "projection" if layer.projection else "hidden"}


def _batches(subject: Subject[Layer]) -> Iterator[Remedy | None]:
    batch = subject.layer.batch
    nearest = {round_up(batch, tpu.SUBLANES), round_up(batch, tpu.LANES)}
    nearest.add(batch // tpu.LANES * tpu.LANES)
    for size in sorted(nearest - {0, batch}):
        yield subject.vary(f"use batch {size} on each core", False, batch=size)


def _widths(subject: Subject[Layer], field: str) -> list[Remedy]:
    """Filling the last tile costs little or nothing, and dropping it gains."""
    layer = subject.layer
    size = getattr(layer, field)
    full = tpu.tiles(layer.batch, size).features
    if full == size:
        return []
    fewer = {size // tile * tile for tile in (tpu.LANES, tpu.SUBLANES)} - {0, size}
    shrunk = gaining(subject.vary(f"use {field}={less}", True, **{field: less}) for less in fewer)
    filled = subject.vary(
        f"use {field}={full}, which puts {full / size:.3g}× the features in the same tiles",
        True,
        **{field: full},
    )
    return [*shrunk, *filter(None, [filled])]


def _smaller_kernels(subject: Subject[Layer], layer: ConvLayer) -> list[Remedy]:
    """Every tap pays for the padding again. Two layers show what it costs to regain the reach."""
    if layer.transposed or max(layer.kernel) <= _SMALL_KERNEL:
        return []
    kernel = tuple(min(taps, _SMALL_KERNEL) for taps in layer.kernel)
    small = with_kernel(layer, kernel)
    second = replace(
        small,
        in_channels=small.out_channels,
        input=small.output,
        stride=(1,),
        pad_begin=tuple((span - 1) // 2 for span in small.spans),
        pad_end=tuple(span // 2 for span in small.spans),
    )
    one = subject.remedy(f"use kernel {spell(kernel)}", True, [small])
    if not gaining([one]):
        return []
    return [one, subject.remedy(f"use two layers of kernel {spell(kernel)}", True, [small, second])]
