"""A convolution and its equivalent forms, as PyTorch source: what is printed is what was run."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from cliffless._tools.layers import ConvLayer

_THICKEST_STEM = 4  # Channels.
_CHANNEL_MULTIPLE = 8  # What tensor cores take.
_IMPORTS = "import torch\nimport torch.nn.functional as F\n\n"


class Form(NamedTuple):
    name: str
    body: Sequence[str]  # Of conv(x, weight, bias). Only integers come from the user.
    channels_last: bool = False  # The layout of the tensors that it is timed on.
    # By pass, the body of conv(x, weight, grad), for use below autograd.
    gradients: Mapping[str, Sequence[str]] = {}

    @property
    def code(self) -> str:
        return "\n    ".join([f"{_IMPORTS}def conv(x, weight, bias=None):", *self.body])

    def has(self, conv_pass: str) -> bool:
        return conv_pass == "forward" or conv_pass in self.gradients

    def compile(self, conv_pass: str = "forward") -> Callable[..., Any]:
        names: dict[str, Callable[..., Any]] = {}
        header = f"{_IMPORTS}def conv(x, weight, grad):"
        is_forward = conv_pass == "forward"
        exec(
            self.code if is_forward else "\n    ".join([header, *self.gradients[conv_pass]]), names
        )
        return names["conv"]


def usual(layer: ConvLayer) -> Form:
    """As one would write it, and as nn.Conv2d and its kin run it."""
    return Form("usual", _convolve(layer), layer.channels_last)


def rewrites(layer: ConvLayer) -> list[Form]:
    """Those that apply to this layer."""
    others = _padded_channels(layer), _explicit_padding(layer)
    return [*filter(None, (_channels_last(layer), *restructurings(layer), *others))]


def restructurings(layer: ConvLayer) -> list[Form]:
    """The rewrites that state the layer as another operation, which may pay for one call alone."""
    makers = _batched_product, _linear_layer, _space_to_depth, _folded_taps
    return [form for make in makers if (form := make(layer))]


def _channels_last(layer: ConvLayer) -> Form | None:
    if layer.channels_last or len(layer.input) == 1:
        return None
    layout = f"memory_format=torch.channels_last{'_3d' if len(layer.input) == 3 else ''}"
    body = [
        f"# Free after model.to({layout}), and timed as free.",
        f"x = x.contiguous({layout})",
        f"weight = weight.contiguous({layout})",
        *_convolve(layer),
    ]
    return Form("channels-last", body, channels_last=True)


def _batched_product(layer: ConvLayer) -> Form | None:
    is_pointwise = max(layer.kernel) == 1 and not any(layer.pad_begin + layer.pad_end)
    if layer.groups == 1 or layer.transposed or not is_pointwise:
        return None
    groups, body = layer.groups, []
    if max(layer.stride) > 1:
        body.append(f"x = x[:, :, {', '.join(f'::{step}' for step in layer.stride)}]")
    matrices = f"matrices = weight.flatten(1).unflatten(0, ({groups}, -1))"
    grouped = f"grad = grad.flatten(2).unflatten(1, ({groups}, -1))"
    gradients = {
        "grad_input": [matrices, grouped, "return (matrices.mT @ grad).reshape(x.shape)"],
        "grad_weight": [
            grouped,
            f"x = x.flatten(2).unflatten(1, ({groups}, -1))",
            "return torch.einsum('ngop,ngip->goi', grad, x).reshape(weight.shape)",
        ],
    }
    body += [
        matrices,
        f"y = matrices @ x.flatten(2).unflatten(1, ({groups}, -1))",
        "y = y.flatten(1, 2).unflatten(2, x.shape[2:])",
        f"return y if bias is None else y + bias.view(-1{', 1' * len(layer.input)})",
    ]
    return Form(
        "batched product", body, layer.channels_last, gradients if max(layer.stride) == 1 else {}
    )


def _linear_layer(layer: ConvLayer) -> Form | None:
    if not _is_patch_embedding(layer):
        return None
    axes, kernel = len(layer.input), layer.kernel
    windows = "".join(f".unfold({2 + axis}, {taps}, {taps})" for axis, taps in enumerate(kernel))
    patches = f"patches = x{windows}.movedim(1, {1 + axes}).flatten({1 + axes})"
    order = 0, 1 + axes, *(at for axis in range(axes) for at in (1 + axis, 2 + axes + axis))
    covered = tuple(count * taps for count, taps in zip(layer.output, kernel, strict=True))
    rest = _minus(layer.input, covered)
    gradients = {
        "grad_input": [
            "y = (grad.movedim(1, -1) @ weight.flatten(1)).unflatten(-1, weight.shape[1:])",
            f"y = y.permute{order}.reshape(*x.shape[:2], *{covered})",
            f"return F.pad(y, {_pads([0] * axes, rest)})" if any(rest) else "return y",
        ],
        "grad_weight": [
            patches,
            "y = grad.movedim(1, 0).flatten(1) @ patches.flatten(0, -2)",
            "return y.reshape(weight.shape)",
        ],
    }
    body = [patches, "return F.linear(patches, weight.flatten(1), bias).movedim(-1, 1)"]
    return Form("linear layer", body, layer.channels_last, gradients)


def _folded_taps(layer: ConvLayer) -> Form | None:
    """The taps of the last axis become channels."""
    taps, step = layer.kernel[-1], layer.stride[-1]
    is_stem = _is_plain(layer) and layer.in_channels <= _THICKEST_STEM
    if not is_stem or taps == 1 or _is_patch_embedding(layer):
        return None
    folded = replace(
        layer,
        in_channels=layer.in_channels * taps,
        input=(*layer.input[:-1], layer.output[-1]),
        kernel=(*layer.kernel[:-1], 1),
        stride=(*layer.stride[:-1], 1),
        pad_begin=(*layer.pad_begin[:-1], 0),
        pad_end=(*layer.pad_end[:-1], 0),
    )
    padded = f"F.pad(x, {layer.pad_begin[-1], layer.pad_end[-1]})"
    fold = f"x = {padded}.unfold(-1, {taps}, {step}).movedim(-1, 2).flatten(1, 2)"
    body = [fold, "weight = weight.movedim(-1, 2).flatten(1, 2).unsqueeze(-1)", *_convolve(folded)]
    geometry = f"{folded.weight_shape}, grad, {folded.stride}, {folded.pad_begin}"
    of_weight = [
        fold,
        f"y = torch.nn.grad.conv{len(layer.input)}d_weight(x, {geometry})",
        f"return y.squeeze(-1).unflatten(1, (-1, {taps})).movedim(2, -1)",
    ]
    gradients = {"grad_weight": of_weight} if folded.pad_begin == folded.pad_end else {}
    return Form("folded taps", body, layer.channels_last, gradients)


def _is_plain(layer: ConvLayer) -> bool:
    return layer.groups == 1 and max(layer.dilation) == 1 and not layer.transposed


def _is_patch_embedding(layer: ConvLayer) -> bool:
    is_bare = _is_plain(layer) and not any(layer.pad_begin + layer.pad_end)
    return is_bare and layer.kernel == layer.stride and max(layer.kernel) > 1


def _padded_channels(layer: ConvLayer) -> Form | None:
    groups, axes = layer.groups, len(layer.input)
    inputs, outputs = layer.in_channels // groups, layer.out_channels // groups
    more_inputs, more_outputs = -inputs % _CHANNEL_MULTIPLE, -outputs % _CHANNEL_MULTIPLE
    if not (more_inputs or more_outputs) or inputs == 1 < groups:  # Depthwise has its own kernels.
        return None

    def pad(name: str, axis: int, *extras: int) -> str:
        """Each group's channels, which are on `axis` and then on the next."""
        ends = [*extras, *[0] * (0 if name == "bias" else axes)]
        pads = _pads([0] * len(ends), ends)
        if groups == 1:
            return f"{name} = F.pad({name}, {pads})"
        split = f"{name}.unflatten({axis}, ({groups}, -1))"
        return f"{name} = F.pad({split}, {pads}).flatten({axis}, {axis + 1})"

    order = (more_inputs, more_outputs) if layer.transposed else (more_outputs, more_inputs)
    body = [pad("x", 1, more_inputs)] if more_inputs else []
    body.append(pad("weight", 0, *order))
    if not more_outputs:
        body += _convolve(layer)
    else:
        crop = f"y.unflatten(1, ({groups}, -1))[:, :, :{outputs}].flatten(1, 2)"
        body += "if bias is not None:", f"    {pad('bias', 0, more_outputs)}"
        body += _convolve(layer, result="y =")
        body.append(f"return {f'y[:, :{outputs}]' if groups == 1 else crop}")
    return Form("padded channels", body, layer.channels_last)


def _space_to_depth(layer: ConvLayer) -> Form | None:
    if not _is_plain(layer) or layer.in_channels >= _CHANNEL_MULTIPLE or max(layer.stride) == 1:
        return None
    axes = len(layer.input)
    x_ends, weight_ends, splits = [], [], ""
    for axis, step in enumerate(layer.stride):
        taps = math.ceil(layer.kernel[axis] / step)
        needed = (layer.output[axis] + taps - 1) * step
        x_ends.append(needed - layer.pad_begin[axis] - layer.input[axis])
        weight_ends.append(taps * step - layer.kernel[axis])
        splits += f".unflatten({2 + 2 * axis}, (-1, {step}))"
    order = 0, 1, *range(3, 2 + 2 * axes, 2), *range(2, 2 + 2 * axes, 2)
    body = [
        "def fold(t):",
        f"    t = t{splits}",
        f"    return t.permute{order}.flatten(1, {1 + axes})",
        f"x = fold(F.pad(x, {_pads(layer.pad_begin, x_ends)}))  # For inputs of {layer.input}.",
        f"weight = fold(F.pad(weight, {_pads([0] * axes, weight_ends)}))",
        f"return F.conv{axes}d(x, weight, bias)",
    ]
    return Form("space-to-depth", body, layer.channels_last)


def _explicit_padding(layer: ConvLayer) -> Form | None:
    is_even = any(taps % 2 == 0 for taps in layer.kernel)
    has_own_padding = any(layer.pad_begin) and not layer.transposed
    if not has_own_padding or not (is_even or not _is_symmetric(layer)):
        return None
    bare = _call(layer, padding=(0,))
    body = [f"x = F.pad(x, {_pads(layer.pad_begin, layer.pad_end)})", f"return {bare}"]
    return None if body == _convolve(layer) else Form("explicit padding", body, layer.channels_last)


def _convolve(layer: ConvLayer, result: str = "return") -> list[str]:
    """PyTorch pads both sides alike. The rest is a copy of the input, or a transposed output."""
    begins, ends = layer.pad_begin, layer.pad_end
    if layer.transposed:
        return [f"{result} {_transposed_call(layer)}"]
    if _is_symmetric(layer):
        return [f"{result} {_call(layer, padding=begins)}"]
    halves = tuple((span - 1) // 2 for span in layer.spans), tuple(s // 2 for s in layer.spans)
    if (begins, ends) == halves and max(layer.stride) == 1:
        return [f"{result} {_call(layer, padding='same')}"]
    common = tuple(map(min, begins, ends))
    rest = _pads(_minus(begins, common), _minus(ends, common))
    return [f"x = F.pad(x, {rest})", f"{result} {_call(layer, padding=common)}"]


def _transposed_call(layer: ConvLayer) -> str:
    ends = _minus(layer.pad_end, layer.output_padding)
    extra = _minus(layer.pad_begin, ends)
    if all(0 <= size < step for size, step in zip(extra, layer.stride, strict=True)):
        return _call(layer, padding=layer.pad_begin, output_padding=extra)
    crop = _pads((-size for size in layer.pad_begin), (min(-size, 0) for size in ends))
    longer = tuple(max(-size, 0) for size in ends)  # Not by F.pad, which would omit the bias.
    return f"F.pad({_call(layer, padding=(0,), output_padding=longer)}, {crop})"


def _is_symmetric(layer: ConvLayer) -> bool:
    """In effect: with a stride, the last windows may never reach the end's padding."""
    try:
        return replace(layer, pad_end=layer.pad_begin).output == layer.output
    except ValueError:
        return False


def _call(
    layer: ConvLayer, padding: tuple[int, ...] | str, output_padding: tuple[int, ...] = (0,)
) -> str:
    arguments = ["x, weight, bias"]
    for name, value, default in (
        ("stride", layer.stride, 1),
        ("padding", padding, 0),
        ("output_padding", output_padding, 0),
        ("dilation", layer.dilation, 1),
        ("groups", (layer.groups,), 1),
    ):
        short = value[0] if isinstance(value, tuple) and len(set(value)) == 1 else value
        if short != default:
            arguments.append(f"{name}={short!r}")
    function = f"conv{'_transpose' if layer.transposed else ''}{len(layer.input)}d"
    return f"F.{function}({', '.join(arguments)})"


def _pads(begins: Iterable[int], ends: Iterable[int]) -> tuple[int, ...]:
    """For F.pad, which takes the last axis first."""
    return tuple(size for pair in [*zip(begins, ends, strict=True)][::-1] for size in pair)


def _minus(left: Sequence[int], right: Sequence[int]) -> tuple[int, ...]:
    return tuple(a - b for a, b in zip(left, right, strict=True))
