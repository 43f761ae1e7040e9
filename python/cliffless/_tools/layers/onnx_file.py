"""Reads the layers of an ONNX model. Only a run for its shapes loads weights from other files."""

import math
import shlex
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from cliffless._conv_problem import Shape, spell
from cliffless._tools.layers import onnx_run
from cliffless._tools.layers.fields import with_named_padding
from cliffless._tools.layers.layer import GATES, Cell, ConvLayer, Layer, Network, RnnLayer
from cliffless._tools.layers.subnormals import subnormal_share

# Where each has its weight among its inputs.
_CONVOLUTIONS = {"Conv": 1, "ConvTranspose": 1, "FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3}
_QUANTISED = "ConvInteger", "QLinearConv", "DynamicQuantizeLSTM"
_UNKNOWN = "NhwcConv", "NhwcFusedConv", "DeformConv", "AttnLSTM", "ConvTransposeWithDynamicPads"
_DOMAINS = "", "ai.onnx", "com.microsoft"
_CELLS: dict[str, Cell] = {"LSTM": "lstm", "GRU": "gru", "RNN": "rnn_tanh"}
_CELLS["DynamicQuantizeLSTM"] = "lstm"
_FUSED_ACTIVATIONS = {
    "lstm": [b"sigmoid", b"tanh", b"tanh"],
    "gru": [b"sigmoid", b"tanh"],
    "rnn_tanh": [b"tanh"],
    "rnn_relu": [b"relu"],
}
_PEEPHOLE_INPUT = 7
_EXAMPLE_LENGTH = 256
_NOT_RUN = "in a branch that made-up data did not take"
# Shape inference reads short lists of sizes, and would copy the weights for nothing.
_LONGEST_SHAPE_CONSTANT = 64


class _Call(NamedTuple):
    input: Shape
    weight: Shape
    count: int = 1  # type: ignore[assignment]


def read_onnx(
    data: bytes, sizes: Mapping[str, Shape], batch: int | None, folder: str = "."
) -> Network:
    """`sizes` are those of inputs or symbolic dimensions, and `folder` has any external weights.

    `batch` is that of the first input's axis that is named so, or else of its first.
    """
    model = _inlined(_parse(data))
    inputs = _inputs(model.graph)
    symbols, values = _set_inputs(inputs, sizes)
    batch_scale = 1, 1
    guessed = ""  # The dimension that `batch` sets only because it comes first.
    if batch is not None and inputs and (dimensions := _dimensions(inputs[0])):
        axis = next((d for d in dimensions if "batch" in d.dim_param.lower()), dimensions[0])
        if not axis.dim_param:
            batch_scale = (batch, axis.dim_value)
        elif axis.dim_param not in symbols:
            symbols[axis.dim_param] = batch
            guessed = "" if "batch" in axis.dim_param.lower() else axis.dim_param
    unset = _set_dimensions(model.graph, inputs, symbols)
    nodes = [*_nodes(model.graph)]
    names = [node.name or "".join(node.output[:1]) or node.op_type for node, _ in nodes]
    for number, (node, _) in enumerate(nodes):
        node.name = f"node{number}"  # A profile tells nodes apart by these.

    light = onnx.ModelProto()
    light.CopyFrom(model)
    subnormals = _take_weights(light.graph)
    inferred = dict(_inferred_calls(_infer_shapes(light).graph, ChainMap()))
    calls: dict[str, list[_Call] | str] = {
        node.name: [] if within else inferred[node.name]
        for node, within in nodes
        if _is_layer(node)
    }
    network = Network()
    if not all(calls.values()):
        if unset:
            flags = " ".join(f"--shape {shlex.quote(_example(name, inputs))}" for name in unset)
            guess = f" (--batch sets {guessed}, unless --shape does)" if guessed else ""
            raise ValueError(f"the model has symbolic dimensions; set them, as in {flags}{guess}")
        observed = _observed_calls(model, inputs, values, folder, calls)
        for name, seen in observed.items():
            # Made-up data may not take the branch that the user's does.
            calls[name] = seen or [call._replace(count=0) for call in inferred[name]] or _NOT_RUN
        if any(isinstance(found, list) for found in observed.values()):
            network.notes.append(
                "Some shapes come from one run in ONNX Runtime, on made-up data. Lengths and "
                "branches that depend on the data may differ in your runs."
            )

    dequantised = {n.output[0] for n, _ in nodes if n.op_type == "DequantizeLinear" and n.output}
    for name, (node, within) in zip(names, nodes, strict=True):
        found = calls.get(node.name)
        if node.op_type in _UNKNOWN:
            network.leave_out(_operator(node), "no model of this operator")
        elif isinstance(found, str):
            network.leave_out(node.op_type, found)
        elif not found:
            network.other_operators[_operator(node) + within] += 1
        for call in found if isinstance(found, list) else ():
            layer = _named_errors(name, node, call)
            if isinstance(layer, str):
                network.leave_out(node.op_type, layer)
                continue
            if batch is not None and isinstance(layer, RnnLayer) and not network.layers:
                # The input's first axis may be time.
                if guessed and layer.steps == batch != layer.batch:
                    raise ValueError(
                        f"{guessed} counts steps, not samples; add --shape {guessed}=N"
                    )
                batch_scale = (batch, layer.batch)
            layer = replace(
                layer,
                name=name if len(found or ()) == 1 else f"{name} on {spell(call.input)}",
                batch=max(layer.batch * batch_scale[0] // batch_scale[1], 1),
                subnormal_share=max(subnormals.get(operand, 0.0) for operand in node.input[1:3]),
                is_quantised=node.op_type in _QUANTISED or dequantised.issuperset(node.input[:2]),
            )
            network.layers.append(layer)
            if call.count != 1:
                network.calls[layer.name] = call.count
    return network


def _example(symbol: str, inputs: list[onnx.ValueInfoProto]) -> str:
    """A setting that most models accept: one sample, of a length that a kernel fits."""
    firsts = {axis.dim_param for value in inputs for axis in _dimensions(value)[:1]}
    is_batch = symbol in firsts or "batch" in symbol.lower() or symbol.lower() in ("n", "b")
    return f"{symbol}={1 if is_batch else _EXAMPLE_LENGTH}"


def _nodes(graph: onnx.GraphProto, within: str = "") -> Iterator[tuple[onnx.NodeProto, str]]:
    """Also those in the bodies of If, Loop and Scan."""
    for node in graph.node:
        yield node, within
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g, f" (inside {node.op_type})")


def _is_layer(node: onnx.NodeProto) -> bool:
    return node.domain in _DOMAINS and node.op_type in (*_CONVOLUTIONS, *_CELLS)


def _inferred_calls(
    graph: onnx.GraphProto, outer: ChainMap[str, Shape]
) -> Iterator[tuple[str, list[_Call]]]:
    """By the node's name: one call, or none if a shape is unknown."""
    shapes = outer.new_child(dict(_known_shapes(graph)))
    for node in graph.node:
        if _is_layer(node):
            names = [*node.input, "", "", "", ""]
            input, weight = (
                shapes.get(names[at]) for at in (0, _CONVOLUTIONS.get(node.op_type, 1))
            )
            yield node.name, [] if input is None or weight is None else [_Call(input, weight)]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _inferred_calls(attribute.g, shapes)


def _observed_calls(
    model: onnx.ModelProto,
    inputs: list[onnx.ValueInfoProto],
    values: dict[str, int],
    folder: str,
    known: Mapping[str, list[_Call] | str],
) -> dict[str, list[_Call] | str]:
    """For the layers that have none yet; or else why they cannot be had."""
    missing = [node for node, _ in _nodes(model.graph) if known.get(node.name) == []]
    try:
        seen = onnx_run.observe(model, inputs, values, folder)
    except onnx_run.RunFailed as failure:
        return {node.name: str(failure) for node in missing}
    return {
        node.name: [
            _Call(shapes[0], shapes[_CONVOLUTIONS.get(node.op_type, 1)], count)
            for shapes, count in seen[node.name].items()
            if 0 not in shapes[0]
        ]
        for node in missing
    }


def _named_errors(name: str, node: onnx.NodeProto, call: _Call) -> Layer | str:
    try:
        return _layer(name, node, call.input, call.weight)
    except ValueError as error:
        raise ValueError(f"node {name}: {error}") from None
    except (TypeError, IndexError, AttributeError):
        raise ValueError(f"node {name}: its attributes do not fit a {node.op_type}") from None


def _parse(data: bytes) -> onnx.ModelProto:
    if data.startswith(b"version https://git-lfs"):
        raise ValueError("this is a Git LFS pointer; fetch the model with `git lfs pull`")
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        raise ValueError("this is not an ONNX model, or it is cut short") from None
    if not model.graph.node:
        raise ValueError("this is not an ONNX model, or its graph is empty")
    names = [
        name for n, _ in _nodes(model.graph) for name in (n.name, n.op_type, n.domain, *n.output)
    ]
    for value in model.graph.input:
        names += value.name, *(axis.dim_param for axis in _dimensions(value))
    if bytes in map(type, names):  # Protobuf returns bytes for a string that it cannot decode.
        raise ValueError("the model is damaged: a name in it is not UTF-8")
    return model


def _take_weights(graph: onnx.GraphProto) -> dict[str, float]:
    """Drops the values of large initializers, and returns the share of subnormals in each."""
    shares = {}
    for tensor in graph.initializer:
        if tensor.data_type != onnx.TensorProto.FLOAT:
            continue
        if not onnx.external_data_helper.uses_external_data(tensor):
            shares[tensor.name] = subnormal_share([onnx.numpy_helper.to_array(tensor)])
        if math.prod(tensor.dims) > _LONGEST_SHAPE_CONSTANT:
            tensor.ClearField("raw_data")
            tensor.ClearField("float_data")
    return shares


def _dimensions(value: onnx.ValueInfoProto) -> list[onnx.TensorShapeProto.Dimension]:
    return list(value.type.tensor_type.shape.dim)


def _inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The true inputs. A dimension with neither a size nor a name is named "input:axis"."""
    initialized = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in initialized]
    for value in inputs:
        for axis, dimension in enumerate(_dimensions(value)):
            if dimension.dim_value < 1 and dimension.dim_param in ("", "?"):
                dimension.dim_param = f"{value.name}:{axis}"
    return inputs


def _set_inputs(
    inputs: list[onnx.ValueInfoProto], sizes: Mapping[str, Shape]
) -> tuple[dict[str, int], dict[str, int]]:
    """Returns the sizes of symbolic dimensions, and the values of scalar inputs."""
    by_name = {value.name: value for value in inputs}
    known = {dimension.dim_param for value in inputs for dimension in _dimensions(value)}
    symbols, values = {}, {}
    for name, shape in sizes.items():
        if name not in by_name or (name in known and len(shape) == 1):
            if name not in known or len(shape) > 1:
                choices = ", ".join(filter(None, (*by_name, *sorted(known))))
                raise ValueError(
                    f"no input or dimension is named {name!r}; the model has {choices}"
                )
            symbols[name] = shape[0]
            continue
        tensor = by_name[name].type.tensor_type
        if not tensor.HasField("shape"):
            tensor.shape.dim.extend(onnx.TensorShapeProto.Dimension(dim_value=n) for n in shape)
        elif not tensor.shape.dim and len(shape) == 1:
            values[name] = shape[0]
            continue
        declared = [d.dim_param or d.dim_value for d in tensor.shape.dim]
        if len(declared) != len(shape) or any(
            isinstance(size, int) and size != given
            for size, given in zip(declared, shape, strict=True)
        ):
            fixed = "×".join(map(str, declared))
            raise ValueError(f"--shape gives {name} {spell(shape)}, but the model takes {fixed}")
        symbols |= {s: n for s, n in zip(declared, shape, strict=True) if isinstance(s, str)}
        for dimension, size in zip(tensor.shape.dim, shape, strict=True):
            dimension.dim_value = size
    return symbols, values


def _set_dimensions(
    graph: onnx.GraphProto, inputs: list[onnx.ValueInfoProto], sizes: Mapping[str, int]
) -> list[str]:
    """Returns the names that are left without a size."""
    for value in (*inputs, *graph.value_info, *graph.output):
        for dimension in _dimensions(value):
            if dimension.dim_param in sizes:
                dimension.dim_value = sizes[dimension.dim_param]
    named = (dimension.dim_param for value in inputs for dimension in _dimensions(value))
    return [name for name in dict.fromkeys(named) if name]


_REFUSALS = onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except _REFUSALS as error:
        raise ValueError(f"the model's functions cannot be inlined: {error}") from None


def _infer_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.shape_inference.infer_shapes(model, data_prop=True)
    except _REFUSALS:
        return model  # A run may still find them.


def _known_shapes(graph: onnx.GraphProto) -> Iterator[tuple[str, Shape]]:
    for value in (*graph.input, *graph.value_info, *graph.output):
        shape = tuple(dimension.dim_value for dimension in _dimensions(value))
        if shape and min(shape) > 0:
            yield value.name, shape
    for tensor in graph.initializer:
        yield tensor.name, tuple(tensor.dims)


def _operator(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _layer(name: str, node: onnx.NodeProto, input: Shape, weight: Shape) -> Layer | str:
    """The layer, or the reason why it cannot be described."""
    attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
    if node.op_type in _CELLS:
        is_transposed = node.op_type == "DynamicQuantizeLSTM"
        return _rnn(name, node, input, (weight[0], weight[1 + is_transposed]), attributes)
    if len(input) > 5:
        return "over 3 spatial axes"
    return _conv(name, node.op_type == "ConvTranspose", input, weight, attributes)


def _conv(
    name: str, transposed: bool, input: Shape, weight: Shape, attributes: Mapping[str, Any]
) -> ConvLayer:
    groups, rank = attributes.get("group", 1), len(input) - 2
    if len(weight) != len(input) or input[1] != (weight[0] if transposed else weight[1] * groups):
        raise ValueError(
            f"the input is {spell(input)}, which does not fit a weight of {spell(weight)} "
            f"with group={groups}"
        )
    dilation = tuple(attributes.get("dilations", (1,)))
    mode = attributes.get("auto_pad", b"NOTSET")
    is_same = mode in (b"SAME_UPPER", b"SAME_LOWER")
    pads = tuple(attributes.get("pads", (0,) * 2 * rank))
    room = max(weight[2:]) * max(dilation) if is_same and not transposed else 0
    layer = ConvLayer(
        name,
        batch=input[0],
        in_channels=input[1],
        out_channels=weight[1] * groups if transposed else weight[0],
        input=tuple(size + room for size in input[2:]),
        kernel=weight[2:],
        stride=tuple(attributes.get("strides", (1,))),
        dilation=dilation,
        pad_begin=pads[:rank],
        pad_end=pads[rank:],
        groups=groups,
        transposed=transposed,
        output_padding=tuple(attributes.get("output_padding", (0,))),
    )
    if transposed and "output_shape" in attributes:
        layer = _cropped_to(layer, tuple(attributes["output_shape"])[-rank:])
    elif is_same:
        layer = with_named_padding(layer, input[2:], "same")
    else:
        return layer
    if mode == b"SAME_UPPER":
        return layer
    return replace(layer, pad_begin=layer.pad_end, pad_end=layer.pad_begin)


def _cropped_to(layer: ConvLayer, output: Shape) -> ConvLayer:
    whole = replace(layer, pad_begin=(0,), pad_end=(0,), output_padding=(0,)).output
    excess = [size - wanted for size, wanted in zip(whole, output, strict=True)]
    return replace(
        layer,
        pad_begin=tuple(max(total, 0) // 2 for total in excess),
        pad_end=tuple((max(total, 0) + 1) // 2 for total in excess),
        output_padding=tuple(max(-total, 0) for total in excess),
    )


def _rnn(
    name: str, node: onnx.NodeProto, input: Shape, weight: Shape, attributes: Mapping[str, Any]
) -> RnnLayer:
    steps, batch = input[1::-1] if attributes.get("layout") else input[:2]
    cell, directions = _CELLS[node.op_type], weight[0]
    activations = [activation.lower() for activation in attributes.get("activations", ())]
    if cell == "rnn_tanh" and activations[:1] == [b"relu"]:
        cell = "rnn_relu"
    fused = _FUSED_ACTIVATIONS[cell]
    obstacles = {
        "its activations": activations not in ([], fused, fused * 2),
        "peepholes": any(node.input[_PEEPHOLE_INPUT:][:1]),
        "coupled input and forget gates": attributes.get("input_forget"),
        "clipping": "clip" in attributes,
        "linear_before_reset=0": cell == "gru" and not attributes.get("linear_before_reset"),
    }
    return RnnLayer(
        name,
        cell,
        batch=batch,
        steps=steps,
        input_size=input[2],
        hidden=weight[1] // GATES[cell],
        directions=directions,
        unfused_by=" and ".join(obstacle for obstacle, applies in obstacles.items() if applies),
    )
