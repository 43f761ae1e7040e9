"""The layers of ONNX models."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from cliffless._tools.layers.onnx_file import read_onnx
from explain_support import data, findings, layer, refusal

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
    assert "--dim n=N --dim height=N" in refusal(f"{path}")
    assert "the model has n, height" in refusal(f"{path} --dim width=3")
    for flags in ("--dim n=5 --dim height=7", "--batch 5 --dim height=7"):
        assert layer(f"{path} {flags}")["flops"] == 2 * 5 * 7 * 8 * 6 * 4


@pytest.mark.parametrize("input", [(20, 4, 8), (20, "batch_size", 8)])
def test_the_batch_of_a_model_whose_first_axis_is_time(input):
    proto = model("LSTM", input, [(1, 64, 8), (1, 64, 16)], hidden_size=16)
    (found,) = read_onnx(proto.SerializeToString(), {}, 32).layers
    assert (found.steps, found.batch) == (20, 32)


def test_the_batch_is_not_taken_for_a_symbolic_length(save):
    weights = [(1, 64, 8), (1, 64, 16)]
    path = save(model("LSTM", ("time", 1, 8), weights, hidden_size=16))
    assert "add --dim time=N" in refusal(f"{path} --batch 32")
    assert layer(f"{path} --batch 32 --dim time=5")["flops"] == 2 * 5 * 32 * 64 * (8 + 16)
    path = save(model("LSTM", ("time", "n", 8), weights, hidden_size=16))
    assert "--dim n=N (--batch sets time" in refusal(f"{path} --batch 32")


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
