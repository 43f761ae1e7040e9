"""LAYERS on a command line: a CSV file, an ONNX or Keras model, or one layer as flags."""

import argparse
import io
import os
import re
from dataclasses import replace

from cliffless._conv_problem import Shape
from cliffless._tools.layers import fields
from cliffless._tools.layers.csv_file import read_csv
from cliffless._tools.layers.keras_file import read_keras
from cliffless._tools.layers.layer import Layer, Network
from cliffless._tools.layers.sweep import FIELDS
from cliffless._tools.report.inputs import GIB, MIB, open_input, read_at_most

# Each flag is the CSV column of the same name: its metavar and its help.
_CONV_FLAGS = {
    "in_channels": ("N", "input channels, over all groups"),
    "out_channels": ("N", "output channels, over all groups"),
    "input": ("SIZES", "the input's 1 to 3 spatial sizes, such as 64x64"),
    "kernel": ("SIZES", "such as 3 or 3x3"),
    "groups": ("N", "default: 1"),
    "stride": ("SIZES", "default: 1"),
    "dilation": ("SIZES", "default: 1"),
    "padding": ("SIZES", "on both sides, or same, valid or causal (default: 0)"),
    "pad_begin": ("SIZES", "padding before each axis"),
    "pad_end": ("SIZES", "padding after each axis"),
    "op": ("OP", "conv (the default), or deconv for a transposed convolution"),
    "layout": ("LAYOUT", "channels_first (the default) or channels_last"),
}
_RNN_FLAGS = {
    "cell": ("CELL", "lstm, gru, rnn_tanh or rnn_relu"),
    "steps": ("N", "the length of the sequences"),
    "hidden": ("N", "the hidden size"),
    "input_size": ("N", "default: the hidden size"),
    "layers": ("N", "default: 1"),
    "directions": ("N", "1 (the default), or 2 for a bidirectional layer"),
    "recurrent_dropout": ("P", "default: 0"),
}
_EXAMPLE = "--batch 32 --in-channels 512 --out-channels 128 --input 64x64 --kernel 1"
_ONNX_START = b"\x08"  # The tag of a model's first field, its IR version.
_ZIP_START = b"PK\x03\x04"
_LARGEST_MODEL = 2 * GIB  # Protobuf's own limit.
_LARGEST_TABLE = 16 * MIB  # Some 300,000 layers.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "layers_file",
        nargs="?",
        metavar="LAYERS",
        help="a CSV file, an ONNX model or a .keras file",
    )
    parser.add_argument(
        "--batch", metavar="N", help="the batch size; with a file, it replaces the file's"
    )
    parser.add_argument(
        "--dim",
        action="append",
        default=[],
        metavar="NAME=N",
        help="the same as --shape NAME=N",
    )
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="NAME=SIZES",
        help="the shape of a model's input, as in audio=1x80x3000, or the size of a symbolic "
        "dimension, as in time=200; may be repeated",
    )
    parser.add_argument(
        "--inference", action="store_true", help="the forward pass alone, and no training"
    )
    parser.add_argument(
        "--sweep",
        metavar="FIELD",
        help=f"also take neighbouring values of one of {', '.join(FIELDS)}; "
        "or name the values, as in groups=1,2,4",
    )
    for title, flags in (("one convolution", _CONV_FLAGS), ("one recurrent layer", _RNN_FLAGS)):
        group = parser.add_argument_group(f"{title}, in place of a file")
        for name, (metavar, help) in flags.items():
            group.add_argument(_flag(name), dest=f"layer_{name}", metavar=metavar, help=help)


def load(options: argparse.Namespace) -> Network:
    """Raises ValueError, with a message for the user, on any bad input."""
    flags = {name: getattr(options, f"layer_{name}") for name in (*_CONV_FLAGS, *_RNN_FLAGS)}
    flags = {name: text for name, text in flags.items() if text is not None}
    batch = None if options.batch is None else _positive("--batch", options.batch)
    sizes = dict(_sizes("--dim", text) for text in options.dim)
    sizes |= dict(_sizes("--shape", text) for text in options.shape)
    path = options.layers_file
    if path is None:
        if sizes:
            raise ValueError("--shape and --dim are for a model, but no file is named")
        return Network([_from_flags(flags, batch)])
    if flags:
        raise ValueError(f"give {path} or {_flag(next(iter(flags)))}, but not both")
    with open_input(path) as file:
        return _from_file(file, sizes, batch)


def repeat(options: argparse.Namespace) -> list[str]:
    """The arguments that give another command the same layers."""
    given = [(name, getattr(options, name)) for name in ("batch", "sweep")]
    given += [(name, getattr(options, f"layer_{name}")) for name in (*_CONV_FLAGS, *_RNN_FLAGS)]
    given += [("shape", text) for text in (*options.dim, *options.shape)]
    words = [word for name, text in given if text is not None for word in (_flag(name), text)]
    if (path := options.layers_file) is not None:
        words.insert(0, "./" * path.startswith("-") + path)
    return words + ["--inference"] * options.inference


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _positive(name: str, text: str) -> int:
    if (size := fields.integer(name, text)) < 1 or size >= 1 << 56:
        raise ValueError(f"{name} is {size}, but must be at least 1 and below 2**56")
    return size


def _sizes(flag: str, text: str) -> tuple[str, Shape]:
    name, _, sizes = text.rpartition("=")
    if not name:
        raise ValueError(f"{flag} is {text!r}, but must be a name and a size, as in batch=8")
    return name.strip(), tuple(_positive(f"{flag} {name}", n) for n in re.split("[xX×]", sizes))


def _from_flags(flags: dict[str, str], batch: int | None) -> Layer:
    if not flags:
        raise ValueError(f"name a CSV file or an ONNX model, or give one layer, as in {_EXAMPLE}")
    if batch is not None:
        flags["batch"] = str(batch)
    if missing := [_flag(name) for name in fields.required_fields(flags) if name not in flags]:
        raise ValueError(f"the layer also needs {', '.join(missing)}")
    layer = fields.make_layer("", flags)
    return replace(layer, name=str(layer).split()[0])


def _from_file(file: io.BufferedReader, sizes: dict[str, Shape], batch: int | None) -> Network:
    if file.name.lower().endswith(".keras") or file.peek().startswith(_ZIP_START):
        return read_keras(file, sizes, batch)
    if file.name.lower().endswith(".onnx") or file.peek().startswith(_ONNX_START):
        try:
            from cliffless._tools.layers.onnx_file import read_onnx
        except ModuleNotFoundError as error:
            raise ValueError(f"reading a model needs {error.name}: pip install onnx") from None
        data = read_at_most(file, _LARGEST_MODEL, "an ONNX model")
        return read_onnx(data, sizes, batch, os.path.dirname(os.path.abspath(file.name)))
    if sizes:
        raise ValueError("--shape and --dim are for a model, but this is not one")
    layers = read_csv(read_at_most(file, _LARGEST_TABLE, "a table of layers"))
    return Network(layers if batch is None else [replace(layer, batch=batch) for layer in layers])
