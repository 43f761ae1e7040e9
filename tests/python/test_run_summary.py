"""What `cliffless run` reports, with --compare and --check."""

import json
import math
import re
from pathlib import Path

import pytest
import torch

import cliffless.torch
from cliffless._tools.run import check, summary
from cliffless.torch._core.calls import observe as observe_calls
from support import python

TRAINING = """
import torch
from torch import nn

model = nn.Sequential(
    nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8),
    nn.Conv2d(8, 8, 5, padding="same"), nn.Conv2d(8, 8, 5, padding="same"),
)
for _ in range(5):
    model(torch.randn(4, 3, 16, 16)).square().mean().backward()
model[1].double()(torch.randn(1, 8, 8, 8).double())
print(torch.rand(1).item())
"""

RECURRENT = """
import cliffless.torch
from torch import nn

layers = [
    nn.LSTM(6, 8, 2, batch_first=True, dropout=0.2, bidirectional=True),
    cliffless.torch.LSTM(6, 8, recurrent_dropout=0.2),
]
gru = nn.GRU(6, 8)
for steps in (300, 301, 302):
    for layer in layers:
        layer(torch.randn(5, 4, 6))[0].sum().backward()
    ragged = nn.utils.rnn.pack_sequence([torch.randn(steps, 6), torch.randn(300, 6)])
    gru(ragged)[1].sum().backward()
with torch.inference_mode():
    nn.RNN(6, 8)(torch.randn(5, 6))
print(torch.rand(1).item())
"""

BROKEN_KERNEL = """
from cliffless.torch._conv.calls import Backward

run = Backward.run
def run_wrongly(self, operands):
    results = run(self, operands)
    results[1][0, 0, 0, 0] += results[1].norm() / 100
    return results
Backward.run = run_wrongly
"""


def run(folder, source, *flags):
    script = folder / "train.py"
    script.write_text(f"import torch; torch.manual_seed(0)\n{source}")
    return python("-m", "cliffless", "run", "--verbose", *flags, script)


def test_summary_with_and_without_flags(tmp_path):
    flags = "--compare", "--check", "--report", tmp_path / "out.json"
    plain, flagged = run(tmp_path, TRAINING), run(tmp_path, TRAINING, *flags)
    assert plain.stdout == flagged.stdout != ""  # Checking draws none of the script's randomness.
    for result in (plain, flagged):
        assert result.returncode == 0
        assert "3 distinct layers" in result.stderr
        assert len(re.findall(r"(?m)^conv 4×(3×16×16|8×14×14) ", result.stderr)) == 2
        rows = re.findall(
            r"(?m)^  (\w+ward) +(\d+) +[\d.]+ \w+ +[\d.]+ \w+ +[\d.]+% ", result.stderr
        )
        assert sorted(rows) == [(d, n) for d in ("backward", "forward") for n in ("10", "5", "5")]
        assert result.stderr.count("grad_input: ") == 1  # The images need no gradient.
        assert result.stderr.count("grad_weight: ") == 2
        assert "batch_norm: dtype is float64 (1 call, " in result.stderr
    assert len(re.findall(r"(?m)^  \w+ward .* \d+\.\d\d×  ", flagged.stderr)) == 6
    assert "on stock PyTorch" in flagged.stderr
    assert "Check passed: 13 results" in flagged.stderr
    assert "stock" not in plain.stderr
    assert "Check" not in plain.stderr
    data = json.loads((tmp_path / "out.json").read_text())
    assert sorted(layer["calls"] for layer in data["layers"]) == [5, 5, 5, 5, 10, 10]
    assert all(layer["vs_stock"] > 0 and layer["roofline_share"] > 0 for layer in data["layers"])
    assert {each["name"] for each in data["modules"]} == {f"Sequential.{i}" for i in range(4)}
    assert data["findings"][-1]["subject"] == "batch_norm: dtype is float64"


def test_check_fails_on_a_wrong_gradient(tmp_path):
    result = run(tmp_path, BROKEN_KERNEL + TRAINING, "--check")
    assert result.returncode == 1
    assert re.findall(r"(?m)^  (\w+) of conv .*: relative error", result.stderr) == [
        "grad_weight",
        "grad_weight",
    ]


def test_recurrent_layers(tmp_path):
    result = run(tmp_path, RECURRENT, "--compare", "--check")
    assert result.returncode == 0, result.stderr
    assert "4 distinct layers" in result.stderr  # Ragged batches of one packed layer count as one.
    assert re.search(r"(?m)^lstm .*, recurrent dropout$", result.stderr)
    rows = re.findall(r"(?m)^  (\w+ward) +(\d+) .* \d+\.\d\d×  \S", result.stderr)
    assert sorted(rows) == [*[("backward", "3")] * 3, ("forward", "1"), *[("forward", "3")] * 3]
    assert "Check passed: 34 results" in result.stderr
    assert "Declined" not in result.stderr


def test_check_finds_a_wrong_recurrent_gradient():
    errors = {}

    def observe(call, operands):
        results = call.run(operands)
        if call.direction == "backward":
            results[call.results.index("grad_weight_hh_l0")].mul_(1.01)
        errors.update(check.errors(call, operands, results))
        return results

    observe_calls(observe)
    with cliffless.torch.enabled():
        torch.nn.GRU(6, 8)(torch.randn(5, 4, 6))[0].sum().backward()
    assert [name for name in errors if errors[name] > summary.TOLERANCE] == ["grad_weight_hh_l0"]


@pytest.mark.parametrize(
    ("poison_input", "poison_output", "is_mismatch"),
    [(math.nan, None, False), (math.inf, None, False), (0, math.nan, True), (math.nan, 99, True)],
)
def test_check_with_non_finite_values(poison_input, poison_output, is_mismatch):
    errors = {}

    def observe(call, operands):
        output = call.run(operands)
        if poison_output is not None:
            output[-1, -1, -1] = poison_output
        errors.update(check.errors(call, operands, output))
        return output

    x = torch.randn(2, 3, 20)
    x[0, 0, 0] = poison_input
    observe_calls(observe)
    with cliffless.torch.enabled():
        torch.conv1d(x, torch.randn(4, 3, 3))
    assert (errors["output"] > summary.TOLERANCE) == is_mismatch


def test_keras_is_enabled_once_the_script_imports_it(tmp_path):
    source = """
import os
os.environ["KERAS_BACKEND"] = "torch"
import keras
keras.layers.LSTM(4, recurrent_dropout=0.2, name="encoder")(torch.ones(2, 5, 3), training=True)
"""
    result = run(tmp_path, source)
    assert result.returncode == 0, result.stderr
    assert re.search(r"(?m)^lstm .*recurrent dropout$", result.stderr)
    assert re.search(r"(?m)^encoder +1 ", result.stderr)


@pytest.mark.slow
def test_demo():
    result = python(Path(__file__).parents[2] / "examples" / "demo.py", "--steps", "12")
    assert result.returncode == 0, result.stderr
    assert "test accuracy" in result.stdout
    assert re.search(r"ms on stock PyTorch and [\d.]+ ms with cliffless", result.stdout)
    assert "distinct layers" in result.stderr
    assert "Declined" not in result.stderr
