"""The LSTM, GRU and RNN cases that the onnx package ships."""

import importlib

import numpy as np
import onnx
import pytest
import torch
from onnx.backend.test.case import node

from cliffless.torch._rnn.autograd import recur_fused
from cliffless.torch._rnn.problem import Inputs, Settings, Weights, flatten

CELLS = {"LSTM": "lstm", "GRU": "gru_reset_before", "RNN": "rnn_tanh"}
INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c")  # All but peepholes.
ATTRIBUTES = {"hidden_size", "direction", "layout", "linear_before_reset"}

for module in CELLS:
    importlib.import_module(f"{node.__name__}.{module.lower()}")


def is_offered(operator):
    return (
        operator.op_type in CELLS
        and len(operator.input) <= len(INPUTS)
        and {attribute.name for attribute in operator.attribute} <= ATTRIBUTES
    )


CASES = {case.name: case for case in node._NodeTestCases if is_offered(case.model.graph.node[0])}


def run(operator, arrays):
    """Y, Y_h and Y_c."""
    attributes = {item.name: onnx.helper.get_attribute_value(item) for item in operator.attribute}
    roles = [role for role, name in zip(INPUTS, operator.input, strict=False) if name]
    given = dict(zip(roles, map(torch.tensor, arrays), strict=True))
    direction = attributes.get("direction", b"forward").decode()
    settings = Settings(
        "gru" if attributes.get("linear_before_reset") else CELLS[operator.op_type],
        direction="both" if direction == "bidirectional" else direction,
        batch_first=bool(attributes.get("layout")),
        update_gate_first=operator.op_type == "GRU",
    )

    def reorder(rows):  # ONNX's LSTM has the gates i, o, f, g.
        return rows.unflatten(0, (4, -1))[[0, 2, 3, 1]].flatten(0, 1) if is_lstm else rows

    def swap(state):
        return state.transpose(0, 1) if state is not None and settings.batch_first else state

    is_lstm, weights = operator.op_type == "LSTM", []
    for side in range(settings.directions):
        biases = given["B"][side].chunk(2) if "B" in given else ()
        weights.append(Weights(*map(reorder, (given["W"][side], given["R"][side], *biases))))
    states = swap(given.get("initial_h")), swap(given.get("initial_c"))
    lengths = given["sequence_lens"].long() if "sequence_lens" in given else None
    inputs = Inputs(given["X"], weights, *states, lengths=lengths)
    output, hidden, cell = recur_fused(settings, flatten(settings, inputs))
    output = output.unflatten(2, (settings.directions, -1))
    return output if settings.batch_first else output.transpose(1, 2), swap(hidden), swap(cell)


def test_each_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES.values()} == set(CELLS)


@pytest.mark.parametrize("name", CASES)
def test_onnx_case(name):
    case = CASES[name]
    (operator,), ((arrays, expected),) = case.model.graph.node, case.data_sets
    results = zip(run(operator, arrays), operator.output, strict=False)
    for actual, right in zip([r for r, name in results if name], expected, strict=True):
        np.testing.assert_allclose(actual.numpy(), right, rtol=1e-5, atol=1e-6, strict=True)
