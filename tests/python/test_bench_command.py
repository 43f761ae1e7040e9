"""`cliffless bench`, on layers so small that only the form of its answer can be judged."""

import json
import re

import pytest
import torch

from cliffless import _cli
from cliffless._tools.bench import measure
from cliffless._tools.layers import forms
from cliffless.torch._core import calls as _calls
from support import counting, python

CONV = "--batch 2 --in-channels 12 --out-channels 4 --input 6x6 --kernel 1 --groups 2"
LSTM = "--batch 2 --cell lstm --steps 3 --hidden 4"
CSV = """name,batch,in_channels,out_channels,input,kernel
[red]<script>,1,3,4,8x8,3x3
twin,1,3,4,8x8,3x3
vast,1000000,512,512,1000x1000,3x3
other,1,3,4,8,3
"""

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    monkeypatch.setattr("cliffless._tools.bench.probes._SECONDS_PER_PROBE", 1e-9)
    monkeypatch.setattr("cliffless._tools.bench.race._USUAL_ROUNDS", 3)
    monkeypatch.setenv("MALLOC_ARENA_MAX", "8")  # So that pytest's own allocator is left alone.
    torch.set_num_threads(1)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "layers.csv").write_text(CSV)


def bench(flags):
    return _cli.main(["bench", "--seconds", "1e-4", *flags.split()])


@pytest.fixture
def data(capsys):
    def run(flags):
        assert bench(f"{flags} --json") == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_each_pass_of_a_convolution(data):
    with counting() as calls:
        result = data(CONV)
    assert calls["declined"] == {}
    assert set(calls["ran"]) == {"convolution", "convolution_backward"}
    (layer,) = result["layers"]
    assert list(layer["passes"]) == ["forward", "grad_input", "grad_weight"]
    for each in layer["passes"].values():
        assert (each["flops"], each["bytes"]) == (2 * 72 * 24, 4 * (72 * 16 + 24))
        assert list(each["times"]) == ["pytorch", "cliffless"]
        for times in each["times"].values():
            low, high = times["quartiles_ms"]
            assert 0 < low <= times["median_ms"] <= high
            assert times["first_call_ms"] > 0
            assert times["roofline_share"] == pytest.approx(
                each["roofline_ms"] / times["median_ms"]
            )


def test_a_layer_that_would_crash_pytorch_is_kept_from_it(data, capsys):
    thin = "--batch 2 --in-channels 3 --out-channels 16 --input 32x32 --kernel 1 --stride 2"
    result = data(f"{thin} --rewrites")
    names = [form["name"] for form in result["layers"][0]["rewrites"]]
    assert names == ["space-to-depth", "padded channels"]
    assert any("not tried channels-last" in note for note in result["notes"])
    with pytest.raises(SystemExit, match="2"):
        bench(f"{thin} --layout channels_last")
    assert "can corrupt memory" in capsys.readouterr().err


def test_a_gradient_is_timed_without_the_other(data):
    computed = set()

    def observe(call, operands):
        computed.add(tuple(plan.partition(":")[0] for plan in call.plans() if "grad_" in plan))
        return call.run(operands)

    _calls.observe(observe)
    data(CONV)
    assert computed == {(), ("grad_input",), ("grad_weight",)}


@pytest.mark.parametrize(
    "flags",
    ["", "--cell gru --layers 2 --directions 2 --recurrent-dropout 0.2", "--cell rnn_relu"],
)
def test_recurrent_layers(flags, data):
    (layer,) = data(f"{LSTM} {flags}")["layers"]
    forward, backward = layer["passes"]["forward"], layer["passes"]["backward"]
    assert backward["flops"] == 2 * forward["flops"]
    assert list(forward["times"]) == list(backward["times"]) == ["pytorch", "cliffless"]


@pytest.mark.parametrize("flags", [f"{CONV} --rewrites", f"{LSTM} --recurrent-dropout 0.2"])
def test_inference_times_the_forward_pass_alone(flags, data, capsys):
    with counting() as calls:
        result = data(f"{flags} --inference")
    (layer,) = result["layers"]
    assert result["verdict"].startswith("Inference through this layer takes")
    assert list(layer["passes"]) == ["forward"]
    assert {"pytorch", "cliffless"} <= set(layer["passes"]["forward"]["times"])
    assert calls["ran"]
    assert not any("backward" in name for name in calls["ran"])
    assert bench(f"{flags} --inference --sweep batch=1 --report page.html") == 0
    assert not re.search("all passes|grad_|backward", capsys.readouterr().out)


def test_a_file(capsys, tmp_path):
    assert bench("layers.csv --report out.json") == 0
    out, progress = capsys.readouterr()
    assert "[red]<script> and 1 more: conv 1×3×8×8" in out
    assert len(re.findall(r"(?m)^grad_weight +cliffless .* ±\d+% .*% +[\d.]+×$", out)) == 2
    assert "Not measured: vast, because it needs about" in out
    assert "these 3 layers" in out.splitlines()[-1]
    assert progress.splitlines()[-1] == "measuring 3/3 other"
    result = json.loads((tmp_path / "out.json").read_text())
    assert [layer["same_as"] for layer in result["layers"]] == [["twin"], []]
    assert [each["name"] for each in result["skipped"]] == ["vast"]


def test_sweep(capsys, tmp_path):
    assert bench(f"{CONV} --sweep groups --report out.html") == 0
    out = capsys.readouterr().out
    assert re.findall(r"(?m)^PyTorch +(\d) .*█$", out) == ["1", "2", "4"]
    assert "The quickest is groups" in out.splitlines()[-1]
    page = (tmp_path / "out.html").read_text()
    assert re.findall(r"<title>roofline, groups (\d)", page) == ["1", "2", "4"]
    assert page.index("<h2>Roofline") < page.index("<h2>Time by layer") < page.index("<table>")


def test_rewrites_are_checked_and_a_wrong_one_is_discarded(data, monkeypatch):
    wrong, real = forms.Form("wrong", ["return -F.conv2d(x, weight, groups=2)"]), forms.rewrites
    monkeypatch.setattr(forms, "rewrites", lambda layer: [*real(layer), wrong])
    result = data(f"{CONV} --rewrites")
    (layer,) = result["layers"]
    right = ["channels-last", "batched product", "padded channels"]
    assert [each["name"] for each in layer["rewrites"] if each["equivalent"]] == right
    assert list(layer["passes"]["grad_input"]["times"]) == ["pytorch", "cliffless", *right]
    kinds = [each["kind"] for each in result["findings"] if each.get("rewrite") == "wrong"]
    assert kinds == ["rewrite_differs"]


def test_an_interrupt_keeps_the_finished_layers(capsys, monkeypatch):
    race, races = measure.race, []

    def interrupted_in_the_second_layer(*arguments):
        races.append(arguments)
        if len(races) == 5:
            raise KeyboardInterrupt
        return race(*arguments)

    monkeypatch.setattr(measure, "race", interrupted_in_the_second_layer)
    assert bench("layers.csv --json") == 130
    result = json.loads(capsys.readouterr().out)
    assert (len(result["layers"]), result["interrupted"]) == (1, True)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "name a CSV file"),
        ("absent.csv", "cannot read absent.csv"),
        (f"{CONV} --sweep colour", "the choices are groups"),
        (f"{CONV} --sweep hidden", "a convolution has no hidden"),
        (f"{LSTM} --sweep groups", "a recurrent layer has no groups"),
        (f"{CONV} --sweep groups=5", "with groups 5"),
        (f"{CONV} --sweep groups=0,x", "positive integers"),
        ("layers.csv --sweep kernel=3", "3 is the only listed value"),
        (f"{CONV} --device a100", "`cliffless explain`"),
        (f"{CONV} --device cuda:99", "cannot use --device cuda:99"),
        (f"{CONV} --seconds nan", "--seconds is nan"),
        (f"{CONV} --report absent/out.html", "there is no directory"),
    ],
)
def test_bad_input(flags, cause, capsys):
    with pytest.raises(SystemExit, match="2"):
        bench(flags)
    out, error = capsys.readouterr()
    assert cause in error
    assert (out, error.count("\n")) == ("", 1)


def test_without_pytorch():
    source = "import sys, cliffless._cli as cli; sys.modules['torch'] = None; cli.main()"
    result = python("-c", source, "bench", *CONV.split())
    assert result.returncode == 2
    assert result.stderr.endswith("pip install torch\n")


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize(
    "flags",
    [f"{CONV} --sweep groups --rewrites", LSTM, f"{LSTM} --recurrent-dropout 0.2"],
)
def test_on_a_gpu(flags, data):
    def settings():
        return torch.backends.cudnn.benchmark, torch.backends.cuda.matmul.fp32_precision

    before = settings()
    result = data(f"{flags} --device cuda")
    assert settings() == before
    assert torch.cuda.get_device_name(0) in result["setup"]
    assert result["skipped"] == []
    for layer in result["layers"]:
        assert all(rewrite["equivalent"] for rewrite in layer["rewrites"])
        for each in layer["passes"].values():
            assert "cliffless" not in each["times"]
            assert each["times"]["pytorch"]["median_ms"] > 0
