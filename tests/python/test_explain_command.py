"""`cliffless explain`: its data, its devices, its errors, and how far off its estimates are."""

import csv
import json
import math
import re
import shlex
import statistics
from pathlib import Path

import pytest

from cliffless._tools.explain.devices import DEVICES, find_gpu
from explain_support import BILSTM, POINTWISE, data, layer, refusal, text
from support import python

ROOT = Path(__file__).resolve().parents[2]
SHAPES = ROOT.parent / "shared/shapes"
needs_shapes = pytest.mark.skipif(not SHAPES.exists(), reason="../shared/shapes is absent")


def check_estimates(result):
    assert result["layers"]
    for each in result["layers"]:
        assert list(each["estimate_ms"]) == ["forward", "grad_input", "grad_weight"]
        assert all(0 < time < math.inf for time in each["estimate_ms"].values())
        assert each["padding_factor"] >= 1
        losses = [finding["lost_us"] for finding in each["findings"]]
        assert losses == sorted(losses, reverse=True)
        for finding in each["findings"]:
            assert finding["subject"] == each["name"]
            assert finding["evidence"]
            assert finding["remedy"]
            if finding["kind"] != "out_of_memory" and "out_of_memory" not in str(each["findings"]):
                assert all(remedy["gain"] > 0.998 for remedy in finding["remedies"])


@pytest.mark.parametrize("device", DEVICES)
def test_every_device_estimates_every_kind_of_layer(device):
    check_estimates(data(f"{ROOT}/bench/speed.csv --device {device}"))
    check_estimates(data(f"{BILSTM} --layers 2 --device {device}"))


@needs_shapes
@pytest.mark.parametrize("device", ["cpu", "a100", "tpu-v6e"])
@pytest.mark.parametrize("name", ["huge", "reported", "rnn"])
def test_odd_geometries_are_estimated(name, device):
    check_estimates(data(f"{SHAPES}/{name}.csv --device {device}"))


@needs_shapes
@pytest.mark.parametrize(("card", "device"), [("V100", "v100"), ("TitanXp", "titan-xp")])
def test_the_errors_against_deepbench(card, device):
    layers = data(f"{SHAPES}/deepbench.csv --device {device}")["layers"]
    estimates = {each["name"]: each["estimate_ms"] for each in layers}
    with open(SHAPES / "deepbench_cudnn_ms.csv", newline="") as file:
        rows = [r for r in csv.DictReader(file) if (r["device"], r["dtype"]) == (card, "f32")]

    def errors(name, column):
        ratios = [estimates[row["name"]][name] / float(row[column]) for row in rows if row[column]]
        return [max(ratio, 1 / ratio) for ratio in ratios]

    assert statistics.median(errors("forward", "forward_ms")) <= 1.25
    assert statistics.quantiles(errors("forward", "forward_ms"), n=10)[-1] <= 1.6
    assert statistics.median(errors("grad_input", "backward_data_ms")) <= 1.4
    assert statistics.median(errors("grad_weight", "backward_weights_ms")) <= 1.4


@pytest.mark.parametrize(
    ("flags", "size"),
    [("", 4), ("--device tpu-v3", 2), ("--device t4 --dtype torch.half", 2), ("--device T4", 4)],
)
def test_bytes_follow_the_number_type(flags, size):
    assert layer(f"{POINTWISE} {flags}")["bytes"] == size * (32 * 64 * 64 * 640 + 512 * 128)


def test_the_cpu_estimate_of_a_recurrent_layer_grows_with_its_work():
    short, middle, long = (layer(f"{BILSTM} --steps {n}")["estimate_ms"] for n in (100, 200, 400))
    assert all(long[n] - short[n] == pytest.approx(3 * (middle[n] - short[n])) for n in short)
    assert layer(f"{BILSTM} --hidden 256")["estimate_ms"]["forward"] > 8 * short["forward"]


@pytest.mark.parametrize(("device", "least"), [("cpu", 0.05), ("a100", 0.2)])
def test_a_single_step_pays_for_its_call(device, least):
    step = layer(f"--cell lstm --batch 1 --steps 1 --hidden 128 --device {device}")
    assert least < step["estimate_ms"]["forward"] < 2 * least
    assert step["bound"] == "launches"


def test_which_group_counts_are_fast_for_inference_on_an_a100():
    flags = f"{POINTWISE} --layout channels_last --sweep groups --inference --device 'A100 80GB'"
    result = data(flags)
    values = {each["value"]: each for each in result["sweeps"][0]["values"]}
    assert (values[1]["fast"], values[2]["fast"], len(values)) == (True, False, 8)
    assert values[1]["step_ms"] == result["layers"][0]["estimate_ms"]["forward"]
    first = text(flags).splitlines()[0]
    assert first.startswith("Fast values of groups: 1")
    assert "compilation" in first
    assert "training" not in text(flags)


def test_the_verdict_on_groups_begins_with_the_warm_time():
    verdict = data(f"{POINTWISE} --groups 2 --layout channels_last --device a100-80gb")["verdict"]
    assert re.match(
        r"Warm, conv takes an estimated 1\.\d\d× as long.*?\. If .* compilation", verdict
    )


@pytest.mark.parametrize("device", ["cpu", "a100"])
def test_asymmetric_padding_gets_a_warning_of_reference_kernels(device):
    flags = f"{POINTWISE} --padding same --device {device} --kernel"
    assert "reference kernel" in text(f"{flags} 4")
    assert "reference kernel" not in text(f"{flags} 3")


def test_the_suggested_command_can_be_pasted():
    flags = "--batch 1 --in-channels 4 --out-channels 4 --input '(6, 6)' --kernel 3 --inference"
    (suggested,) = re.findall("`(.*?)`", text(f"{flags} --sweep groups=1,2"))
    program, *arguments = shlex.split(suggested)
    result = python("-m", program, *arguments, "--seconds", "1e-4", "--json")
    measured = json.loads(result.stdout)["layers"]
    assert [(each["sweep_value"], *each["passes"]) for each in measured] == [
        (1, "forward"),
        (2, "forward"),
    ]
    assert measured[0]["problem"] == layer(flags)["problem"]
    assert text(f"{flags} --device l4 --dtype half").endswith("--device cuda --dtype float16`\n")
    assert "`" not in text(f"{flags} --device tpu-v4")


@pytest.mark.parametrize(
    ("name", "sms", "expected"),
    [
        ("NVIDIA H100 80GB HBM3", 132, ("h100", 132, 3350)),
        ("NVIDIA H100 PCIe", 0, ("h100-pcie", 114, 2000)),
        ("NVIDIA A100-SXM4-80GB", 0, ("a100-80gb", 108, 2039)),
        ("NVIDIA A100-SXM4-40GB MIG 3g.20gb", 0, ("a100-mig-3g.20gb", 42, 777.5)),
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", 16, ("h100-mig-1g.10gb", 16, 418.75)),
        ("Orin", 16, ("jetson-agx-orin", 16, 204.8)),
        ("Tesla V100-DGXS-32GB", 80, ("v100", 80, 900)),
        ("Orin", 8, None),
        ("NVIDIA L40S", 0, None),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", 0, None),
    ],
)
def test_a_card_gets_its_own_roof_or_none(name, sms, expected):
    gpu = find_gpu(name, sms)
    assert (gpu and (gpu.name, gpu.sms, gpu.bandwidth_gb_s)) == expected


def test_what_bounds_a_layer():
    thin = "--batch 64 --in-channels 64 --out-channels 64 --groups 64 --input 112x112 --kernel 1"
    thick = "--batch 64 --in-channels 512 --out-channels 512 --input 28x28 --kernel 7"
    for device in ("cpu", "v100", "tpu-v4"):
        bounds = [layer(f"{flags} --device {device}")["bound"] for flags in (thin, thick)]
        assert bounds == ["memory", "compute"]


def test_the_text_labels_its_estimates_and_begins_with_the_answer():
    lines = text(f"{POINTWISE} --groups 2 --device a100").splitlines()
    assert any("estimates" in line and "unvalidated" in line for line in lines)
    assert lines[0].startswith("Warm, conv takes an estimated")
    assert "On a100 in float32, the layer takes an estimated" in lines[0]
    assert "compilation" in lines[0]
    assert 1 <= sum(line.startswith("  remedy") for line in lines[:7]) <= 3


def test_reports_hold_the_data_and_keep_names_as_text(tmp_path):
    layers = tmp_path / "layers.csv"
    row = "<script>alert(1)</script>,8,3,8,9x9,3\n"
    layers.write_text("name,batch,in_channels,out_channels,input,kernel\n" + row * 2)
    printed = data(f"{layers} --device tpu-v3 --report {tmp_path}/out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == printed
    (shared,) = printed["findings"]
    assert shared["lost_us"] == 2 * printed["layers"][0]["findings"][0]["lost_us"]
    text(f"{layers} --device tpu-v3 --report {tmp_path}/out.html")
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    assert "<script>alert" not in page
    order = ["Findings", "&lt;script&gt;alert", "Roofline", "time by layer", "<table"]
    body = page[page.index("<h2>") :]
    assert sorted(order, key=body.index) == order


@pytest.mark.parametrize(
    ("content", "twin"),
    [
        ("sms = 80\nfp32_tflops = 15.7\nfp16_tflops = 125\nbandwidth_gb_s = 900", "v100"),
        ("\ufefflike = 'titan-v'\r\nFP32-TFLOPS = 15.7\r\nbandwidth_gb_s = 900\r\n", "v100"),
        ("bf16_tflops = 123\nbandwidth_gb_s = 900\ncores = 2", "tpu-v3"),
    ],
)
def test_a_device_file_gives_what_its_twin_does(tmp_path, content, twin):
    (tmp_path / "mine.toml").write_bytes(content.encode())
    result = data(f"{POINTWISE} --device {tmp_path}/mine.toml")
    assert result["device"] == "mine"
    assert result["layers"] == data(f"{POINTWISE} --device {twin}")["layers"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "lacks sms, fp32_tflops, bandwidth_gb_s"),
        ("sms = ", "mine.toml: Invalid value"),
        ("like = 'v100'\nbandwith_gb_s = 3", "did you mean bandwidth_gb_s?"),
        ("like = 'v100'\nsms = 0", "sms is 0"),
        ("like = 'v100'\nsms = 1.5", "whole number"),
        ("like = 'v100'\nfp32_tflops = nan", "fp32_tflops is nan"),
        ("like = 'v100'\nfp32_tflops = 15e12", "must be from"),
        ("like = 'v100'\nmemory_gb = '16 GB'", "must be a number"),
        ("like = 'v100'\ncapability = 'new'", "such as 8.6"),
        ("like = 'cpu'", "a GPU or a TPU"),
    ],
)
def test_a_bad_device_file_names_the_cause(tmp_path, content, cause):
    (tmp_path / "mine.toml").write_text(content)
    assert cause in refusal(f"{POINTWISE} --device {tmp_path}/mine.toml")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (f"{POINTWISE} --device a1000", "did you mean a100"),
        (f"{POINTWISE} --device 4090", "did you mean rtx-4090"),
        (f"{POINTWISE} --device tpu", "tpu-v3 or tpu-v4"),
        (f"{POINTWISE} --device zzzz", "choose from cpu, gtx-1080-ti"),
        (f"{POINTWISE} --device absent.toml", "cannot read absent.toml"),
        (f"{POINTWISE} --dtype float16", "on cpu it must be float32"),
        (f"{POINTWISE} --device a100 --dtype int8", "float32 or float16 or bfloat16"),
        (f"{POINTWISE} --groups 3", "do not divide into 3 groups"),
        (f"{POINTWISE} --report out.txt", ".html or .json"),
        ("--batch 8 --kernel 3", "also needs --in-channels, --out-channels, --input"),
        ("absent.csv", "cannot read absent.csv"),
        ("", "name a CSV file or an ONNX model"),
    ],
)
def test_bad_input_gets_one_message(arguments, cause):
    assert cause in refusal(arguments)
