"""The layers of ONNX models."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from cliffless._tools.layers.onnx_file import read_onnx
from explain_support import data, findings, layer, refusal, text

LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def model(op, input, weights, fill=1.0, **attributes):
    names = [f"w{index}" for index in range(len(weights))]
    nodes = [
        helper.make_node(op, ["x", *names], ["y"], name="layer", **attributes),
        helper.make_node("Relu", ["y"], ["z"]),
    ]
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, input)],
        [helper.make_tensor_value_info("z", TensorProto.FLOAT, None)],
        [
            numpy_helper.from_array(np.full(shape, fill, np.float32), name)
            for name, shape in zip(names, weights, strict=True)
        ],
    )
    return helper.make_model(graph)


@pytest.fixture
def save(tmp_path):
    def write(proto, **options):
        onnx.save(proto, tmp_path / "model.onnx", **options)
        return tmp_path / "model.onnx"

    return write


def test_there_are_nine_light_models():
    assert len(LIGHT) == 9


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_every_node_of_a_light_model_is_costed_or_listed(path):
    nodes = onnx.load(path).graph.node
    result = data(f"{path} --device a100")
    assert len(result["layers"]) == sum(node.op_type == "Conv" for node in nodes)
    assert len(result["layers"]) + sum(result["not_costed"].values()) == len(nodes)


@pytest.mark.parametrize(
    ("op", "weight", "attributes"),
    [
        ("Conv", (6, 2, 3, 2), {"group": 2, "strides": [2, 1], "pads": [0, 1, 2, 3]}),
        ("Conv", (6, 4, 4, 4), {"auto_pad": "SAME_UPPER", "strides": [2, 3]}),
        ("Conv", (6, 4, 12, 2), {"auto_pad": "SAME_LOWER", "dilations": [2, 3]}),
        ("ConvTranspose", (4, 3, 3, 3), {"group": 2, "strides": [2, 2], "output_padding": [1, 0]}),
        ("ConvTranspose", (4, 3, 3, 3), {"strides": [2, 2], "output_shape": [18, 23]}),
        ("ConvTranspose", (4, 3, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ],
)
def test_output_shapes_agree_with_onnx(op, weight, attributes):
    proto = model(op, (2, 4, 9, 11), [weight], **attributes)
    (found,) = read_onnx(proto.SerializeToString(), {}, None).layers
    inferred = onnx.shape_inference.infer_shapes(proto).graph.value_info[0]
    assert found.output_shape == tuple(d.dim_value for d in inferred.type.tensor_type.shape.dim)


def test_symbolic_dimensions_are_set_by_flags(save):
    path = save(model("Conv", ("n", 4, "height", 8), [(6, 4, 1, 1)]))
    assert "--shape n=1 --shape height=256" in refusal(f"{path}")
    assert "the model has x, height, n" in refusal(f"{path} --dim width=3")
    for flags in ("--dim n=5 --dim height=7", "--batch 5 --shape height=7", "--shape x=5x4x7x8"):
        assert layer(f"{path} {flags}")["flops"] == 2 * 5 * 7 * 8 * 6 * 4


@pytest.mark.parametrize("input", [(20, 4, 8), (20, "batch_size", 8)])
def test_the_batch_of_a_model_whose_first_axis_is_time(input):
    proto = model("LSTM", input, [(1, 64, 8), (1, 64, 16)], hidden_size=16)
    (found,) = read_onnx(proto.SerializeToString(), {}, 32).layers
    assert (found.steps, found.batch) == (20, 32)


def test_the_batch_is_not_taken_for_a_symbolic_length(save):
    weights = [(1, 64, 8), (1, 64, 16)]
    path = save(model("LSTM", ("time", 1, 8), weights, hidden_size=16))
    assert "add --shape time=N" in refusal(f"{path} --batch 32")
    assert layer(f"{path} --batch 32 --dim time=5")["flops"] == 2 * 5 * 32 * 64 * (8 + 16)
    path = save(model("LSTM", ("time", "n", 8), weights, hidden_size=16))
    assert "--shape n=1 (--batch sets time" in refusal(f"{path} --batch 32")


def test_a_dimension_whose_name_is_no_text(save):
    path = save(model("Conv", ("length", 4, 8), [(6, 4, 1)]))
    path.write_bytes(path.read_bytes().replace(b"length", b"le\xffgth"))
    assert "not UTF-8" in refusal(f"{path} --batch 2")


def test_a_long_model_shows_its_costliest_layers():
    (path,) = (path for path in LIGHT if "resnet50" in path.name)
    assert "The costliest 10 of 53" in text(f"{path}")


def test_a_shape_must_fit_its_input(save):
    path = save(model("Conv", ("n", 4, 8), [(6, 4, 1)]))
    assert "the model takes n×4×8" in refusal(f"{path} --shape x=1x5x8")


def runnable(nodes, inputs, weights, functions=()):
    values = [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()]
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(
        nodes, "graph", values, [helper.make_empty_tensor_value_info("y")], tensors
    )
    sets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=sets, ir_version=9, functions=functions)


def body(*nodes, inputs=(), outputs=("z",)):
    values = [[*map(helper.make_empty_tensor_value_info, names)] for names in (inputs, outputs)]
    return helper.make_graph(nodes, "body", *values)


FLOAT, WEIGHT = TensorProto.FLOAT, {"w": np.ones((4, 4, 1), np.float32)}


def test_layers_in_branches_and_loops_count_as_often_as_they_run(save, monkeypatch):
    def conv(name, source="x", result="z"):
        return helper.make_node("Conv", [source, "w"], [result], name=name)

    keep = helper.make_node("Identity", ["go"], ["on"])
    again = body(keep, conv("looped", "v"), inputs=("i", "go", "v"), outputs=("on", "z"))
    for value, kind in zip(again.input, (TensorProto.INT64, TensorProto.BOOL), strict=False):
        value.CopyFrom(helper.make_tensor_value_info(value.name, kind, ()))
    nodes = [
        helper.make_node(
            "If", ["yes"], ["t"], then_branch=body(conv("taken")), else_branch=body(conv("not"))
        ),
        helper.make_node("Loop", ["times", "yes", "t"], ["y"], body=again),
    ]
    inputs = {"x": (FLOAT, (1, 4, "time")), "times": (TensorProto.INT64, ())}
    path = save(runnable(nodes, inputs, {**WEIGHT, "yes": np.array(True)}))
    flags = f"{path} --shape time=200 --shape times=5"
    result = data(flags)
    calls = {each["name"]: each["calls"] for each in result["layers"]}
    assert (calls, result["left_out"]) == ({"taken": 1, "not": 0, "looped": 5}, 0)
    assert {each["flops"] for each in result["layers"]} == {2 * 16 * 200}

    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = data(flags)
    assert result["left_out"] == 3
    assert result["verdict"].startswith("3 layers could not be costed")
    assert "pip install onnxruntime" in result["verdict"]


def test_a_branch_that_is_neither_taken_nor_inferred_gets_no_all_clear(save):
    unknown = body(
        helper.make_node("Compress", ["x", "keep"], ["kept"], axis=2),
        helper.make_node("Conv", ["kept", "w"], ["z"]),
    )
    plain = body(helper.make_node("Conv", ["x", "w"], ["z"]))
    nodes = [helper.make_node("If", ["yes"], ["y"], then_branch=plain, else_branch=unknown)]
    inputs = {"x": (FLOAT, (1, 4, 9)), "keep": (TensorProto.BOOL, (9,))}
    result = data(f"{save(runnable(nodes, inputs, {**WEIGHT, 'yes': np.array(True)}))}")
    assert (len(result["layers"]), result["left_out"]) == (1, 1)
    assert "No known cliff" not in result["verdict"]


def test_a_shape_that_depends_on_values_is_found_by_a_run_or_gives_no_all_clear(save):
    inner = helper.make_node("Conv", ["a", "b"], ["c"])
    function = helper.make_function(
        "local", "Block", "ab", "c", [inner], [helper.make_opsetid("", 17)]
    )
    nodes = [
        helper.make_node("Block", ["x", "w"], ["first"], domain="local"),
        helper.make_node("Reshape", ["first", "sizes"], ["folded"]),
        helper.make_node("Conv", ["folded", "w"], ["y"]),
    ]
    inputs = {"x": (FLOAT, (1, 4, 6)), "scale": (TensorProto.INT64, ())}
    nodes.insert(0, helper.make_node("Mul", ["scale", "base"], ["sizes"]))
    path = save(runnable(nodes, inputs, {**WEIGHT, "base": np.array([2, 4, 3])}, [function]))
    assert [each["problem"].split()[1] for each in data(f"{path}")["layers"]] == ["1×4×6", "2×4×3"]
    failed = data(f"{path} --shape scale=7")
    assert (failed["left_out"], len(failed["layers"])) == (1, 1)
    assert "No known cliff" not in failed["verdict"]


@pytest.mark.parametrize("device", ["cpu", "a100", "tpu-v5e"])
def test_quantised_layers_count_as_int8(device, save):
    node = helper.make_node("ConvInteger", ["x", "w"], ["y"])
    inputs, weight = {"x": (TensorProto.UINT8, (8, 256, 4000))}, np.ones((256, 256, 3), np.uint8)
    ours = layer(f"{save(runnable([node], inputs, {'w': weight}))} --device {device}")
    flags = "--batch 8 --in-channels 256 --out-channels 256 --input 4000 --kernel 3"
    floats = layer(f"{flags} --device {device} --dtype float32")
    assert (ours["quantised"], 4 * ours["bytes"]) == (True, floats["bytes"])
    assert ours["step_ms"] == ours["estimate_ms"]["forward"] < floats["estimate_ms"]["forward"]


def test_external_weights_are_not_loaded(save):
    proto = model("Conv", (1, 64, 8, 8), [(64, 64, 3, 3)])
    path = save(proto, save_as_external_data=True, location="weights")
    (path.parent / "weights").unlink()
    result = data(f"{path}")
    assert result["layers"][0]["flops"] == 2 * 36 * 64 * 64 * 9
    assert result["not_costed"] == {"Relu": 1}


@pytest.mark.parametrize(("fill", "is_found"), [(1e-40, True), (1e-30, False), (0, False)])
def test_subnormal_weights(save, fill, is_found):
    path = save(model("Conv", (1, 8, 8, 8), [(8, 8, 3, 3)], fill))
    assert ("subnormal_weights" in findings(f"{path}")) == is_found


@pytest.mark.parametrize("reset", [0, 1])
def test_a_gru_is_fused_only_if_it_resets_after_the_product(save, reset):
    weights = [(2, 48, 8), (2, 48, 16)]
    attributes = {"hidden_size": 16, "direction": "bidirectional", "linear_before_reset": reset}
    path = save(model("GRU", (20, 4, 8), weights, **attributes))
    assert layer(f"{path}")["flops"] == 2 * 20 * 4 * 2 * 48 * (8 + 16)
    assert ("unfused_rnn" not in findings(f"{path} --device t4")) == reset


def test_a_model_without_layers_lists_what_it_has(save):
    result = data(f"{save(model('MatMul', (2, 3), [(3, 4)]))}")
    assert (result["layers"], result["not_costed"]) == ([], {"MatMul": 1, "Relu": 1})


def test_broken_models_are_refused(save):
    path = save(model("Conv", (1, 5, 8, 8), [(8, 8, 3, 3)]))
    assert "node layer: the input is 1×5×8×8" in refusal(f"{path}")
    path.write_bytes(path.read_bytes().replace(b"Relu", b"Rel\xff"))
    assert "not UTF-8" in refusal(f"{path}")
    path.write_bytes(path.read_bytes()[:200])
    assert "cut short" in refusal(f"{path}")
