"""Rewrites of a convolution as Keras source, in the layer's own data format."""

from cliffless._tools.layers.layer import ConvLayer

_HEADER = "from keras import ops\n\ndef conv(x, kernel, bias=None):"


def code(name: str, layer: ConvLayer) -> str:
    """For the "batched product" or the "linear layer" of forms.py."""
    axes = len(layer.input)
    body = _batched_product(layer) if name == "batched product" else _linear_layer(layer)
    body.append("y = y if bias is None else y + bias")
    if layer.channels_last:
        return "\n    ".join([_HEADER, *body, "return y"])
    there = f"x = ops.transpose(x, {(0, *range(2, 2 + axes), 1)})"
    back = f"return ops.transpose(y, {(0, 1 + axes, *range(1, 1 + axes))})"
    return "\n    ".join([_HEADER, there, *body, back])


def _batched_product(layer: ConvLayer) -> list[str]:
    groups, inputs = layer.groups, layer.in_channels // layer.groups
    strided = f"x = x[:, {', '.join(f'::{step}' for step in layer.stride)}]"
    return [strided] * (max(layer.stride) > 1) + [
        f"x = ops.reshape(x, (-1, {groups}, {inputs}))",
        f'y = ops.einsum("pgi,igo->pgo", x, ops.reshape(kernel, ({inputs}, {groups}, -1)))',
        f"y = ops.reshape(y, {(-1, *layer.output, layer.out_channels)})",
    ]


def _linear_layer(layer: ConvLayer) -> list[str]:
    axes, pairs = len(layer.input), [*zip(layer.output, layer.kernel, strict=True)]
    covered = ", ".join(f":{count * taps}" for count, taps in pairs)
    split = -1, *(size for pair in pairs for size in pair), layer.in_channels
    order = 0, *range(1, 2 * axes, 2), *range(2, 2 * axes + 1, 2), 2 * axes + 1
    terms = layer.weights // layer.out_channels
    return [
        f"x = ops.transpose(ops.reshape(x[:, {covered}], {split}), {order})",
        f"x = ops.reshape(x, {(-1, *layer.output, terms)})",
        f"y = ops.matmul(x, ops.reshape(kernel, ({terms}, -1)))",
    ]
