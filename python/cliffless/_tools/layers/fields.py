"""Makes a layer from fields as people type them, in a CSV row or as flags."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from cliffless._conv_problem import Shape
from cliffless._native import ConvAxis, ConvPadding
from cliffless._tools.layers.layer import Cell, ConvLayer, Layer, RnnLayer

CONV_REQUIRED = ("batch", "in_channels", "out_channels", "input", "kernel")
CONV_OPTIONAL = ("op", "groups", "stride", "dilation", "padding", "pad_begin", "pad_end", "layout")
RNN_REQUIRED = ("cell", "batch", "steps", "hidden")
RNN_OPTIONAL = ("input_size", "layers", "directions", "recurrent_dropout")

_IS_TRANSPOSED = {"conv": False, "deconv": True, "conv_transpose": True}
_IS_CHANNELS_LAST = {"channels_first": False, "channels_last": True}
_CELLS: dict[str, Cell] = {
    "lstm": "lstm",
    "gru": "gru",
    "vanilla": "rnn_tanh",
    "rnn": "rnn_tanh",
    "rnn_tanh": "rnn_tanh",
    "rnn_relu": "rnn_relu",
}

# Spreadsheets group thousands and add decimals. "1.024" could be either, and does not match.
_INTEGER = re.compile(r"([+-]?(?:\d{1,30}|[1-9]\d{0,2}(?:[, ']\d{3}){1,9}))(?:[.,]0{1,2})?")
_SCIENTIFIC = re.compile(r"(\d)[.,]?(\d{0,30})[eE]\+?(\d\d?)")
_LIST_OR_THOUSANDS = re.compile(r"\d{1,3}(?:[, ][1-9]\d\d)+")  # "224,224", but not "16,000".

_Choice = TypeVar("_Choice")


def as_key(text: str) -> str:
    """Spells "In Channels", "in-channels" and "inChannels" alike."""
    words = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", unicodedata.normalize("NFKC", text))
    return "_".join(re.findall(r"[^\W_]+", words.lower()))


def required_fields(names: Mapping[str, object]) -> tuple[str, ...]:
    """Those of the kind of layer that the names suggest."""
    conv, rnn = (
        sum(name in names for name in kind)
        for kind in (CONV_REQUIRED + CONV_OPTIONAL, RNN_REQUIRED + RNN_OPTIONAL)
    )
    return RNN_REQUIRED if rnn > conv else CONV_REQUIRED


def make_layer(name: str, fields: Mapping[str, str]) -> Layer:
    """An empty optional field takes its default."""
    required = required_fields(fields)
    given = {key: unicodedata.normalize("NFKC", text).strip() for key, text in fields.items()}
    given = {key: text for key, text in given.items() if text}
    for key in required:
        if key not in given:
            raise ValueError(f"{key} is empty")
    known = required + (RNN_OPTIONAL if required is RNN_REQUIRED else CONV_OPTIONAL)
    for key in given.keys() - known:
        kind = "a recurrent layer" if required is RNN_REQUIRED else "a convolution"
        raise ValueError(f"{key} is given, but {kind} has none")
    return _rnn(name, given) if required is RNN_REQUIRED else _conv(name, given)


def integer(key: str, text: str) -> int:
    if match := _SCIENTIFIC.fullmatch(text.strip()):
        digits, exponent = match[1] + match[2], int(match[3])
        # With fewer digits, a spreadsheet may have rounded it.
        if len(match[2]) >= exponent and not digits[exponent + 1 :].strip("0"):
            return int(digits[: exponent + 1])
    match = _INTEGER.fullmatch(text.strip())
    if match is None:
        raise ValueError(f"{key} is {text!r}, but must be a whole number")
    return int(re.sub(r"[, ']", "", match[1]))


def with_named_padding(layer: ConvLayer, input: Shape, name: str) -> ConvLayer:
    """The layer on this input, with "same", "valid" or "causal" padding."""
    sizes = zip(input, layer.kernel, layer.stride, layer.dilation, strict=True)
    axes = (ConvAxis(*axis).padded(ConvPadding[name], layer.transposed) for axis in sizes)
    pads = ((axis.pad_begin, axis.pad_end, axis.output_padding) for axis in axes)
    begin, end, extension = zip(*pads, strict=True)
    return replace(layer, input=input, pad_begin=begin, pad_end=end, output_padding=extension)


def _conv(name: str, fields: Mapping[str, str]) -> ConvLayer:
    def sizes(key: str, default: str = "") -> Shape:
        return _sizes(key, fields.get(key, default))

    if "padding" in fields and ("pad_begin" in fields or "pad_end" in fields):
        raise ValueError("give padding, or pad_begin and pad_end, but not both")
    input, kernel, dilation = sizes("input"), sizes("kernel"), sizes("dilation", "1")
    if len(input) > 3:
        raise ValueError(
            f"input is {fields['input']}, but must be 1 to 3 spatial sizes, "
            "without the batch and the channels"
        )
    named = fields.get("padding", "").lower()
    if named in ConvPadding.__members__:
        begin = end = sizes("pad_begin", "0")
    elif "padding" in fields:
        begin = end = sizes("padding")
    else:  # Where one side is left out, the padding is symmetric.
        begin = sizes("pad_begin", fields.get("pad_end", "0"))
        end = sizes("pad_end", fields.get("pad_begin", "0"))
    # Until its named padding is known, the layer needs an input that its kernel fits.
    room = max(kernel) * max(dilation) if named in ConvPadding.__members__ else 0
    layer = ConvLayer(
        name,
        batch=integer("batch", fields["batch"]),
        in_channels=integer("in_channels", fields["in_channels"]),
        out_channels=integer("out_channels", fields["out_channels"]),
        input=tuple(size + room for size in input),
        kernel=kernel,
        stride=sizes("stride", "1"),
        dilation=dilation,
        pad_begin=begin,
        pad_end=end,
        groups=integer("groups", fields.get("groups", "1")),
        transposed=_choice("op", fields.get("op", "conv"), _IS_TRANSPOSED),
        channels_last=_choice("layout", fields.get("layout", "channels_first"), _IS_CHANNELS_LAST),
    )
    return with_named_padding(layer, input, named) if named in ConvPadding.__members__ else layer


def _rnn(name: str, fields: Mapping[str, str]) -> RnnLayer:
    return RnnLayer(
        name,
        cell=_choice("cell", fields["cell"], _CELLS),
        batch=integer("batch", fields["batch"]),
        steps=integer("steps", fields["steps"]),
        hidden=integer("hidden", fields["hidden"]),
        input_size=integer("input_size", fields.get("input_size", fields["hidden"])),
        layers=integer("layers", fields.get("layers", "1")),
        directions=integer("directions", fields.get("directions", "1")),
        recurrent_dropout=_share("recurrent_dropout", fields.get("recurrent_dropout", "0")),
    )


def _sizes(key: str, text: str) -> Shape:
    listed = re.fullmatch(r"[(\[](.+?),? ?[)\]]", text)  # As Python prints them.
    sizes = listed[1].split(",") if listed else re.split(r"[xX×*]", text)
    if _LIST_OR_THOUSANDS.fullmatch(text):
        parts = re.split("[, ]", text)
        raise ValueError(f"{key} is {text!r}; write {'x'.join(parts)} or {''.join(parts)}")
    try:
        return tuple(integer(key, size) for size in sizes)
    except ValueError:
        names = f", or one of {', '.join(ConvPadding.__members__)}" * (key == "padding")
        raise ValueError(
            f"{key} is {text!r}, but must be whole numbers, as in 3 or 3x3{names}"
        ) from None


def _share(key: str, text: str) -> float:
    try:
        return float(text.removesuffix("%").replace(",", ".")) / (100 if "%" in text else 1)
    except ValueError:
        raise ValueError(f"{key} is {text!r}, but must be a number, such as 0.2") from None


def _choice(key: str, text: str, choices: Mapping[str, _Choice]) -> _Choice:
    if as_key(text) not in choices:
        raise ValueError(f"{key} is {text!r}, but must be one of {', '.join(choices)}")
    return choices[as_key(text)]
