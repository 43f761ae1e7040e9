"""A convolution under cuDNN: each pass takes the fastest of the algorithms that apply."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from cliffless._tools.explain.estimate import Cost, Estimate, ceil_div, round_up
from cliffless._tools.explain.gpu_kernels import Card, Product, Tiling
from cliffless._tools.layers import PASSES, ConvLayer

FAST_GROUP_WIDTHS = (1, 4, 8, 16, 32, 64, 128, 256)
TUNED_3D_SIDES = (1, 2, 3, 5)
TUNED_3D_CHANNELS = 8

# Assumed: groups outside the fast set get generic kernels. In one report, two groups took a little
# longer than one, for half the work.
_GENERIC_GROUPS_SLOWDOWN = 2.0

# The outputs along each side of a Winograd tile.
_FUSED_WINOGRAD_SIDE = 2
_STAGED_WINOGRAD_SIDES: dict[tuple[int, ...], int] = {(3, 3): 4, (5, 5): 9}
_TRANSPOSED_PASS = {"forward": "grad_input", "grad_input": "forward", "grad_weight": "grad_weight"}


class Choice(NamedTuple):
    cost: Cost
    method: str
    tiling: Tiling | None = None


def estimate(layer: ConvLayer, card: Card) -> Estimate:
    choices = {name: choose(layer, name, card) for name in PASSES}
    padding = 1.0
    if not is_depthwise(layer):
        padding = max(round_up(width, card.alignment) / width for width in group_widths(layer))
    costs = {name: choice.cost for name, choice in choices.items()}
    return Estimate(costs, choices["forward"].method, padding)


def choose(layer: ConvLayer, pass_name: str, card: Card) -> Choice:
    direct = _as_direct(layer)
    algorithms = _algorithms(
        direct, _TRANSPOSED_PASS[pass_name] if layer.transposed else pass_name, card
    )
    best = min(algorithms, key=lambda choice: choice.cost.seconds)
    if is_asymmetric(layer) and pass_name != "grad_weight":  # That one reuses the padded copy.
        return best._replace(cost=best.cost.then(card.copy(2 * math.prod(direct.input_shape))))
    return best


def batched_product(layer: ConvLayer, card: Card) -> Estimate:
    """A grouped pointwise layer as one product for each pass, in the layout that it has."""
    inputs, outputs = group_widths(layer)
    pixels = layer.batch * math.prod(layer.output)
    is_aligned = card.alignment > 1 and inputs % card.alignment == outputs % card.alignment == 0
    products = (
        Product(pixels, outputs, inputs, layer.elements, layer.groups),
        Product(pixels, inputs, outputs, layer.elements, layer.groups),
        Product(inputs, outputs, pixels, layer.elements, layer.groups, splits_depth=True),
    )
    costs = (card.product(product, is_aligned).cost for product in products)
    return Estimate(dict(zip(PASSES, costs, strict=True)), "batched product")


def linear_layer(layer: ConvLayer, card: Card) -> Estimate:
    """A patch embedding as one product for each pass, with a copy that gathers the patches."""
    pixels, outputs = layer.batch * math.prod(layer.output), layer.out_channels
    terms = layer.weights // outputs
    is_aligned = card.alignment > 1 and terms % card.alignment == outputs % card.alignment == 0
    products = (
        Product(pixels, outputs, terms, layer.elements),
        Product(pixels, terms, outputs, layer.elements),
        Product(terms, outputs, pixels, layer.elements, splits_depth=True),
    )
    forward, of_input, of_weight = (card.product(each, is_aligned).cost for each in products)
    copy = card.copy(2 * pixels * terms)
    costs = forward.then(copy), of_input.then(copy), of_weight
    return Estimate(dict(zip(PASSES, costs, strict=True)), "linear layer")


def group_widths(layer: ConvLayer) -> tuple[int, int]:
    return layer.in_channels // layer.groups, layer.out_channels // layer.groups


def is_depthwise(layer: ConvLayer) -> bool:
    return layer.groups > 1 and layer.groups == layer.in_channels


def has_fast_groups(layer: ConvLayer) -> bool:
    inputs, outputs = group_widths(layer)
    return inputs == outputs and inputs in FAST_GROUP_WIDTHS


def has_tuned_filter(layer: ConvLayer) -> bool:
    """cuDNN tunes 3D filters whose height and width are equal and small."""
    if len(layer.kernel) < 3:
        return True
    _, height, width = layer.kernel
    return height == width and width in TUNED_3D_SIDES and layer.spans == layer.kernel


def is_asymmetric(layer: ConvLayer) -> bool:
    """Padding at the end that differs, but gives as many outputs, computes the same."""
    axes = zip(layer.input, layer.spans, layer.stride, layer.pad_begin, layer.pad_end, strict=True)
    if layer.transposed:  # Output padding gives back less than a stride at the end.
        return any(not 0 <= begin - end < stride for _, _, stride, begin, end in axes)
    return any(
        (size + 2 * begin - span) // stride != (size + begin + end - span) // stride
        for size, span, stride, begin, end in axes
    )


def _as_direct(layer: ConvLayer) -> ConvLayer:
    """The convolution whose input gradient a transposed one is."""
    if not layer.transposed:
        return layer
    sizes = zip(layer.output, layer.output_padding, strict=True)
    return replace(
        layer,
        in_channels=layer.out_channels,
        out_channels=layer.in_channels,
        input=tuple(max(size - extension, 1) for size, extension in sizes),
        transposed=False,
        output_padding=(0,),
    )


def _algorithms(layer: ConvLayer, pass_name: str, card: Card) -> Iterator[Choice]:
    if is_depthwise(layer):
        flops = layer.flops * _group_slowdown(layer)
        yield Choice(card.loop(flops, layer.elements), "depthwise loop")
        return
    if layer.groups > 1 and has_fast_groups(layer):
        reorders = _reorders(layer, card, alignment=1)
        yield Choice(card.loop(layer.flops, layer.elements).then(reorders), "grouped loop")
    if pass_name == "grad_input" and layer.groups == 1:
        # For thin inputs, which fill no tile. Adding into memory costs as much as the products.
        yield Choice(card.loop(2 * layer.flops, layer.elements), "scattering loop")
    yield _implicit_product(layer, pass_name, card, on_tensor_cores=False)
    if card.tensor_tflops and has_tuned_filter(layer):
        yield _implicit_product(layer, pass_name, card, on_tensor_cores=True)
    if layer.groups == 1 and layer.stride == layer.dilation == (1, 1):
        if layer.kernel == (3, 3) and pass_name != "grad_weight":
            yield _fused_winograd(layer, pass_name, card)
        if layer.kernel in _STAGED_WINOGRAD_SIDES:
            yield _staged_winograd(layer, pass_name, card)


def _group_slowdown(layer: ConvLayer) -> float:
    return 1 if layer.groups == 1 or has_fast_groups(layer) else _GENERIC_GROUPS_SLOWDOWN


def _reorders(layer: ConvLayer, card: Card, alignment: int) -> Cost:
    """Copies of the activations to or from aligned, channels-last ones."""
    cost = Cost()
    for shape, width in zip(
        (layer.input_shape, layer.output_shape), group_widths(layer), strict=True
    ):
        is_first = not layer.channels_last and math.prod(shape[2:]) > 1
        if is_first or width % alignment:
            cost = cost.then(card.copy(math.prod(shape) * (1 + round_up(width, alignment) / width)))
    return cost


def _implicit_product(
    layer: ConvLayer, pass_name: str, card: Card, on_tensor_cores: bool
) -> Choice:
    alignment = card.alignment if on_tensor_cores else 1
    inputs, outputs = (round_up(width, alignment) for width in group_widths(layer))
    taps = math.prod(layer.kernel)
    in_pixels, out_pixels = (layer.batch * math.prod(s) for s in (layer.input, layer.output))
    # A kernel smaller than its stride skips some of the input, but its gradient is written whole.
    touched = in_pixels if pass_name == "grad_input" else min(in_pixels, out_pixels * taps)
    elements = touched * inputs + out_pixels * outputs + taps * inputs * outputs
    kernels = 1 if on_tensor_cores and has_fast_groups(layer) else layer.groups
    count, slowdown = layer.groups // kernels, 1.0
    if pass_name == "forward":
        product = Product(out_pixels, outputs, taps * inputs, count * elements, count)
    elif pass_name == "grad_input":
        product = Product(out_pixels, inputs, taps * outputs, count * elements, count)
        if not on_tensor_cores:
            slowdown += card.constants.unskipped_share * max(in_pixels / out_pixels - 1, 0)
    else:
        product = Product(taps * inputs, outputs, out_pixels, count * elements, count, True)
    tiling = card.product(product, on_tensor_cores, slowdown * _group_slowdown(layer))
    cost = tiling.cost.times(kernels)
    method = "implicit product" if kernels == 1 else "implicit product for each group"
    if on_tensor_cores:
        return Choice(
            cost.then(_reorders(layer, card, alignment)), f"{method}, tensor cores", tiling
        )
    if pass_name != "forward":  # These add into their result, which is cleared first.
        cleared = layer.weights if pass_name == "grad_weight" else math.prod(layer.input_shape)
        cost = cost.then(card.copy(cleared))
    return Choice(cost, method, tiling)


def _winograd_product(layer: ConvLayer, pass_name: str, side: int) -> Product:
    """One product for each point of a tile. It moves the transformed tensors."""
    points = math.prod(side + taps - 1 for taps in layer.kernel)
    tiles = layer.batch * math.prod(ceil_div(size, side) for size in layer.output)
    inputs, outputs = layer.in_channels, layer.out_channels
    elements = points * (tiles * (inputs + outputs) + inputs * outputs)
    if pass_name == "grad_weight":
        return Product(inputs, outputs, tiles, elements, points, splits_depth=True)
    if pass_name == "grad_input":
        return Product(tiles, inputs, outputs, elements, points)
    return Product(tiles, outputs, inputs, elements, points)


def _fused_winograd(layer: ConvLayer, pass_name: str, card: Card) -> Choice:
    """One kernel transforms the weights, and another does the rest."""
    product = _winograd_product(layer, pass_name, _FUSED_WINOGRAD_SIDE)
    weights = card.copy(layer.weights + product.copies * product.columns * product.depth)
    slowdown = card.constants.fused_winograd_slowdown
    tiling = card.product(product._replace(elements=layer.elements), False, slowdown)
    return Choice(weights.then(tiling.cost), "fused Winograd")


def _staged_winograd(layer: ConvLayer, pass_name: str, card: Card) -> Choice:
    """A kernel for each of the three transforms, and one for the products."""
    product = _winograd_product(layer, pass_name, _STAGED_WINOGRAD_SIDES[layer.kernel])
    transforms = card.copy((layer.elements + product.elements) / 3).times(3)
    return Choice(transforms.then(card.product(product, False).cost), "Winograd in stages")
