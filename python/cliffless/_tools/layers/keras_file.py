"""Reads the layers of a `.keras` file from its configuration, without Keras or the weights."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import IO, Any

from cliffless._conv_problem import Shape
from cliffless._tools.layers.fields import with_named_padding
from cliffless._tools.layers.layer import Cell, ConvLayer, Layer, Network, RnnLayer
from cliffless._tools.report.inputs import MIB

_LARGEST_CONFIGURATION = 64 * MIB
_CELLS: dict[str, Cell] = {"LSTM": "lstm", "GRU": "gru", "SimpleRNN": "rnn_tanh"}
_CONVOLUTIONS = {
    *(f"Conv{rank}D{kind}" for rank in "123" for kind in ("", "Transpose")),
    *(f"{kind}Conv{rank}D" for rank in "12" for kind in ("Depthwise", "Separable")),
}
_STEPS = "steps"
_MOST_ENTRIES = 100_000  # Calls of nested models multiply.


class _LeftOut(Exception):
    pass


def read_keras(file: IO[bytes], sizes: Mapping[str, Shape], batch: int | None) -> Network:
    """`sizes` may give the steps of recurrent layers that were built for any number."""
    for name, size in sizes.items():
        if name != _STEPS or len(size) != 1:
            raise ValueError(f"of a Keras model, only --shape {_STEPS}=N can be set, not {name!r}")
    reader = _Reader(batch, sizes.get(_STEPS, (0,))[0])
    try:
        with zipfile.ZipFile(file) as archive:
            if archive.getinfo("config.json").file_size > _LARGEST_CONFIGURATION:
                raise ValueError("its configuration is too large")
            reader.add(json.loads(archive.read("config.json")))
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError):
        raise ValueError("this is not a .keras file, or it is cut short") from None
    except (KeyError, TypeError, AttributeError, IndexError, RuntimeError, json.JSONDecodeError):
        raise ValueError("this is not a .keras file, or its config.json is damaged") from None
    return reader.network


class _Reader:
    def __init__(self, batch: int | None, steps: int) -> None:
        self.network = Network(frameworks=("keras",))
        self._batch, self._steps = batch, steps
        self._entries = 0

    def add(self, entry: Any) -> None:
        kind, config = entry["class_name"], entry["config"]
        self._entries += 1
        if self._entries > _MOST_ENTRIES:
            raise ValueError(f"it has more than the limit of {_MOST_ENTRIES:,} layers")
        if "layers" in config:
            for _ in entry.get("inbound_nodes") or [None]:  # A model may be called several times.
                for inner in config["layers"]:
                    self.add(inner)
            return
        if not _holds_layers(entry):
            if entry.get("registered_name") and not str(entry.get("module")).startswith("keras"):
                self.network.leave_out(kind, "a custom class, whose layers the file does not list")
            elif kind != "InputLayer":
                self.network.other_operators[kind] += 1
            return
        for shape in _input_shapes(entry):
            try:
                self.network.layers += self._layers(entry, self._with_batch(shape))
            except _LeftOut as reason:
                self.network.leave_out(kind, str(reason))
            except ValueError as error:
                raise ValueError(f"layer {config['name']}: {error}") from None

    def _with_batch(self, shape: list[Any]) -> list[Any]:
        if not shape:
            raise _LeftOut("the model was saved before it was built")
        if not (self._batch or shape[0] or self.network.notes):
            self.network.notes.append("The file has no batch size, so it is 1; --batch sets it.")
        return [self._batch or shape[0] or 1, *shape[1:]]

    def _layers(self, entry: Any, shape: list[Any]) -> list[Layer]:
        kind, config = entry["class_name"], entry["config"]
        if not isinstance(config["name"], str):
            raise TypeError
        if kind == "TimeDistributed":
            return self._layers(config["layer"], [shape[0] * self._length(shape[1]), *shape[2:]])
        if kind == "Bidirectional":
            one_way = self._layers(config["layer"], shape)
            return [replace(each, name=config["name"], directions=2) for each in one_way]  # type: ignore[arg-type]
        if kind in _CELLS:
            return [_rnn(_CELLS[kind], config, shape[0], self._length(shape[1]), shape[2])]
        if kind not in _CONVOLUTIONS:
            raise _LeftOut("no model of this kind of layer")
        if None in shape:
            raise _LeftOut("built for inputs of any size; save the model with a fixed input shape")
        return [*_convolutions(kind, config, shape)]

    def _length(self, steps: int | None) -> int:
        if not (steps or self._steps):
            raise ValueError(f"it takes any number of steps; set one with --shape {_STEPS}=N")
        return steps or self._steps


def _holds_layers(entry: Any) -> bool:
    kind = entry["class_name"]
    if kind in ("Bidirectional", "TimeDistributed"):
        return (
            _holds_layers(entry["config"]["layer"])
            or "layers" in entry["config"]["layer"]["config"]
        )
    return kind in _CELLS or kind in _CONVOLUTIONS or kind == "RNN" or kind.startswith("ConvLSTM")


def _input_shapes(entry: Any) -> list[list[Any]]:
    """One for each call."""
    nodes = [node for node in entry.get("inbound_nodes", ()) if isinstance(node, dict)]
    if nodes:
        return [node["args"][0]["config"]["shape"] for node in nodes]
    built = entry.get("build_config") or {}
    shapes = [*built.get("shapes_dict", {}).values()]
    return [built.get("input_shape") or (shapes[0] if shapes else [])]


def _rnn(cell: Cell, config: Any, batch: int, steps: int, features: int) -> RnnLayer:
    if cell == "rnn_tanh" and config["activation"] == "relu":
        cell = "rnn_relu"
    usual = config["activation"] == "tanh" and config.get("recurrent_activation") == "sigmoid"
    obstacles = {
        "its activations": cell in ("lstm", "gru") and not usual,
        "reset_after=False": cell == "gru" and not config["reset_after"],
        "use_bias=False": not config["use_bias"],
        "unroll=True": config["unroll"],
        "Keras's SimpleRNN": cell not in ("lstm", "gru"),
    }
    return RnnLayer(
        config["name"],
        cell,
        batch,
        steps,
        features,
        config["units"],
        recurrent_dropout=config["recurrent_dropout"],
        unfused_by=" and ".join(obstacle for obstacle, applies in obstacles.items() if applies),
    )


def _convolutions(kind: str, config: Any, shape: list[int]) -> Iterator[ConvLayer]:
    is_last = config["data_format"] == "channels_last"
    channels, sizes = (shape[-1], shape[1:-1]) if is_last else (shape[1], shape[2:])
    is_depthwise = kind.startswith(("Depthwise", "Separable"))
    kernel, dilation = tuple(config["kernel_size"]), tuple(config["dilation_rate"])
    room = max(kernel) * max(dilation)  # Until its padding is known, the kernel must fit.
    layer = ConvLayer(
        config["name"],
        shape[0],
        channels,
        channels * config["depth_multiplier"] if is_depthwise else config["filters"],
        tuple(size + room for size in sizes),
        kernel,
        tuple(config["strides"]),
        dilation,
        groups=channels if is_depthwise else config.get("groups", 1),
        transposed=kind.endswith("Transpose"),
        channels_last=is_last,
    )
    yield (layer := with_named_padding(layer, tuple(sizes), config["padding"]))
    if kind.startswith("Separable"):
        widths = layer.out_channels, config["filters"]
        name = f"{layer.name} (pointwise)"
        yield ConvLayer(name, layer.batch, *widths, layer.output, (1,), channels_last=is_last)
