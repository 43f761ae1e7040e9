"""Reads the layers of an ONNX model, without loading weights that lie in other files."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from cliffless._conv_problem import Shape, spell
from cliffless._tools.layers.fields import with_named_padding
from cliffless._tools.layers.layer import GATES, Cell, ConvLayer, Layer, Network, RnnLayer
from cliffless._tools.layers.subnormals import subnormal_share

_CONVOLUTIONS = ("Conv", "ConvTranspose")
_CELLS: dict[str, Cell] = {"LSTM": "lstm", "GRU": "gru", "RNN": "rnn_tanh"}
_FUSED_ACTIVATIONS = {
    "lstm": [b"sigmoid", b"tanh", b"tanh"],
    "gru": [b"sigmoid", b"tanh"],
    "rnn_tanh": [b"tanh"],
    "rnn_relu": [b"relu"],
}
_PEEPHOLE_INPUT = 7
# Shape inference reads short lists of sizes, and would copy the weights for nothing.
_LONGEST_SHAPE_CONSTANT = 64


def read_onnx(data: bytes, sizes: Mapping[str, int], batch: int | None) -> Network:
    """`sizes` are those of symbolic dimensions.

    `batch` is that of the first input's axis that is named so, or else of its first.
    """
    model = _parse(data)
    subnormals = _take_weights(model.graph)
    inputs = _inputs(model.graph)
    sizes, batch_scale = dict(sizes), (1, 1)
    guessed = ""  # The dimension that `batch` sets only because it comes first.
    if batch is not None and inputs and (dimensions := _dimensions(inputs[0])):
        axis = next((d for d in dimensions if "batch" in d.dim_param.lower()), dimensions[0])
        if not axis.dim_param:
            batch_scale = (batch, axis.dim_value)
        elif axis.dim_param not in sizes:
            sizes[axis.dim_param] = batch
            guessed = "" if "batch" in axis.dim_param.lower() else axis.dim_param
    unset = _set_dimensions(model.graph, inputs, sizes)
    graph = _infer_shapes(model).graph
    shapes = dict(_known_shapes(graph))

    network = Network()
    for node in graph.node:
        is_standard = node.domain in ("", "ai.onnx")
        if not is_standard or node.op_type not in (*_CONVOLUTIONS, *_CELLS):
            network.other_operators[_operator(node)] += 1
            network.other_operators.update(_nested_operators(node))
            continue
        name = node.name or "".join(node.output[:1]) or node.op_type
        operands = [shapes.get(operand) for operand in node.input[:2]]
        if None in operands and unset:
            flags = " ".join(f"--dim {dimension}=N" for dimension in unset)
            guess = f" (--batch sets {guessed}, unless --dim does)" if guessed else ""
            raise ValueError(f"the model has symbolic dimensions; set them with {flags}{guess}")
        try:
            layer = _layer(name, node, shapes)
        except ValueError as error:
            raise ValueError(f"node {name}: {error}") from None
        except (TypeError, IndexError, AttributeError):
            raise ValueError(f"node {name}: its attributes do not fit a {node.op_type}") from None
        if isinstance(layer, str):
            network.other_operators[f"{node.op_type} ({layer})"] += 1
            continue
        share = max(subnormals.get(operand, 0.0) for operand in node.input[1:3])
        if batch is not None and isinstance(layer, RnnLayer) and not network.layers:
            # The input's first axis may be time.
            if guessed and layer.steps == batch != layer.batch:
                raise ValueError(f"{guessed} counts steps, not samples; add --dim {guessed}=N")
            batch_scale = (batch, layer.batch)
        scaled = max(layer.batch * batch_scale[0] // batch_scale[1], 1)
        network.layers.append(replace(layer, batch=scaled, subnormal_share=share))
    return network


def _parse(data: bytes) -> onnx.ModelProto:
    if data.startswith(b"version https://git-lfs"):
        raise ValueError("this is a Git LFS pointer; fetch the model with `git lfs pull`")
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        raise ValueError("this is not an ONNX model, or it is cut short") from None
    if not model.graph.node:
        raise ValueError("this is not an ONNX model, or its graph is empty")
    for node in model.graph.node:  # Protobuf returns bytes for a string that it cannot decode.
        if bytes in map(type, (node.name, node.op_type, node.domain, *node.output)):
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


def _set_dimensions(
    graph: onnx.GraphProto, inputs: list[onnx.ValueInfoProto], sizes: Mapping[str, int]
) -> list[str]:
    """Returns the names that are left without a size."""
    named = (dimension.dim_param for value in inputs for dimension in _dimensions(value))
    names = [name for name in dict.fromkeys(named) if name]
    for name in sizes:
        if name not in names:
            raise ValueError(
                f"no dimension is named {name!r}; the model has {', '.join(names) or 'none'}"
            )
    for value in (*inputs, *graph.value_info, *graph.output):
        for dimension in _dimensions(value):
            if dimension.dim_param in sizes:
                dimension.dim_value = sizes[dimension.dim_param]
    return [name for name in names if name not in sizes]


def _infer_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        return onnx.shape_inference.infer_shapes(model, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError) as bad:
        raise ValueError(f"the model's shapes cannot be inferred: {bad}") from None


def _known_shapes(graph: onnx.GraphProto) -> Iterator[tuple[str, Shape]]:
    for value in (*graph.input, *graph.value_info, *graph.output):
        shape = tuple(dimension.dim_value for dimension in _dimensions(value))
        if shape and min(shape) > 0:
            yield value.name, shape
    for tensor in graph.initializer:
        yield tensor.name, tuple(tensor.dims)


def _operator(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _nested_operators(node: onnx.NodeProto) -> Iterator[str]:
    """Those in the bodies of If, Loop and Scan, which run an unknown number of times."""
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield f"{_operator(inner)} (inside {node.op_type})"
            yield from _nested_operators(inner)


def _layer(name: str, node: onnx.NodeProto, shapes: Mapping[str, Shape]) -> Layer | str:
    """The layer, or the reason why it cannot be described."""
    if node.input[0] not in shapes or node.input[1] not in shapes:
        return "shape unknown"
    input, weight = shapes[node.input[0]], shapes[node.input[1]]
    attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
    if node.op_type in _CELLS:
        return _rnn(name, node, input, weight, attributes)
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
        "peepholes": any(node.input[_PEEPHOLE_INPUT:]),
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
