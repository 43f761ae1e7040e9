"""Describes a call of one of PyTorch's operators as a layer, from its arguments by name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

from torch import Tensor

from cliffless._tools.layers.fields import with_named_padding
from cliffless._tools.layers.layer import CELL_LOOP, Cell, ConvLayer, RnnLayer
from cliffless._torch_internals import looks_channels_last

CONVOLUTIONS = {
    *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)),
    *("convolution", "_convolution", "_convolution_mode"),
}
RECURRENT: dict[str, Cell] = {name: name for name in get_args(Cell)}
CELLS = {f"{name}_cell": cell for name, cell in RECURRENT.items()}

Arguments = Mapping[str, Any]


def conv_layer(name: str, operator: str, arguments: Arguments) -> ConvLayer:
    """The call must be valid."""
    input, weight, groups = arguments["input"], arguments["weight"], arguments["groups"]
    if input.dim() < weight.dim():
        input = input.unsqueeze(0)
    transposed = arguments.get("transposed", "transpose" in operator)
    padding = arguments["padding"]
    is_named = isinstance(padding, str)
    # Until its named padding is known, the layer needs pads that let its kernel fit.
    pads = (max(weight.shape[2:]) * max(arguments["dilation"]),) if is_named else tuple(padding)
    layer = ConvLayer(
        name,
        batch=input.shape[0],
        in_channels=input.shape[1],
        out_channels=weight.shape[1] * groups if transposed else weight.shape[0],
        input=tuple(input.shape[2:]),
        kernel=tuple(weight.shape[2:]),
        stride=tuple(arguments["stride"]),
        dilation=tuple(arguments["dilation"]),
        pad_begin=pads,
        pad_end=pads,
        groups=groups,
        transposed=transposed,
        output_padding=tuple(arguments["output_padding"]) if transposed else (0,),
        channels_last=looks_channels_last(input) or looks_channels_last(weight),
    )
    return with_named_padding(layer, layer.input, padding) if is_named else layer


def rnn_layer(name: str, operator: str, arguments: Arguments) -> RnnLayer:
    """A packed batch counts as if all its sequences were as long as the longest."""
    states = _states(arguments)
    sequence = arguments.get("input", arguments.get("data"))
    if "batch_sizes" in arguments:
        steps = len(arguments["batch_sizes"])
    else:
        steps = sequence.shape[1 if arguments["batch_first"] else 0]
    hidden, state_size = states[-1].shape[-1], states[0].shape[-1]
    return RnnLayer(
        name,
        RECURRENT[operator],
        batch=states[0].shape[1],
        steps=steps,
        input_size=sequence.shape[-1],
        hidden=hidden,
        layers=arguments["num_layers"],
        directions=2 if arguments["bidirectional"] else 1,
        projection=state_size if state_size != hidden else 0,
    )


def rnn_results(layer: RnnLayer, arguments: Arguments) -> tuple[Tensor, ...]:
    """Without PyTorch's own loop, which is slow even on the meta device."""
    sequence = arguments.get("input", arguments.get("data"))
    output = sequence.new_empty(*sequence.shape[:-1], layer.output_size)
    return output, *(output.new_empty(state.shape) for state in _states(arguments))


def cell_layer(name: str, operator: str, arguments: Arguments) -> RnnLayer:
    """Its first step."""
    batch, input_size = arguments["input"].shape
    return RnnLayer(name, CELLS[operator], batch, 1, input_size, arguments["w_hh"].shape[1])


def with_another_step(layer: RnnLayer) -> RnnLayer:
    return replace(layer, steps=layer.steps + 1, unfused_by=CELL_LOOP)


def _states(arguments: Arguments) -> list[Tensor]:
    states = arguments["hx"]
    return [states] if isinstance(states, Tensor) else list(states)
