"""The work that `cliffless run` charges to each layer, and what its report concludes."""

import argparse
import gc
import json

import pytest
import torch
from torch import nn

import cliffless.torch
from cliffless._tools.bench.roofline import Roof, probe_size
from cliffless._tools.report import report_file
from cliffless._tools.run import report, roof
from cliffless._tools.run.ranks import Rank
from cliffless._tools.run.recorder import Recorder
from cliffless._tools.run.summary import Comparison, Row, Run

IMAGES = 2, 4, 8, 8
SIZE = 2 * 4 * 8 * 8
SEQUENCES = 5, 2, 3


def new_run(**fields):
    return Run(10.0, "avx2", False, Rank(0, 1), **fields)


def record(layer, shape, needs_input_gradient=True):
    """Returns the run, with one row for each direction."""
    recorder, run = Recorder(check=False), new_run(allocator_left=None)
    cliffless.torch.enable()
    recorder.start()
    try:
        for _ in range(2):
            output = layer(torch.randn(shape, requires_grad=needs_input_gradient))
            output = output[0] if isinstance(output, tuple) else output
            output.backward(torch.ones_like(output))
    finally:
        recorder.stop(run)
    run.roof = roof.measure(run)
    return run


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("cliffless._tools.bench.probes._SECONDS_PER_PROBE", 1e-9)
    torch.set_num_threads(1)


@pytest.mark.parametrize(
    ("layer", "shape", "flops", "forward_bytes"),
    [
        (nn.Conv2d(4, 6, 3, groups=2), IMAGES, (15_552, 31_104), 4 * (SIZE + 108 + 6 + 432)),
        (nn.ConvTranspose2d(4, 1, 2, 2), IMAGES, (4096, 8192), 4 * (SIZE + 16 + 1 + 512)),
        (nn.BatchNorm2d(4), IMAGES, (5 * SIZE, 7 * SIZE), 4 * (2 * SIZE + 6 * 4)),
        (nn.MaxPool2d(2), IMAGES, (SIZE, SIZE // 4), 4 * SIZE + (4 + 8) * SIZE // 4),
        (nn.AdaptiveAvgPool2d(2), IMAGES, (SIZE, SIZE), 4 * (SIZE + 32)),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, nn.Module) else "",
)
def test_the_work_of_a_call(layer, shape, flops, forward_bytes):
    run = record(layer, shape)
    assert tuple(row.work.flops for row in run.rows) == flops
    assert run.rows[0].work.bytes == forward_bytes
    assert all(run.share(row) > 0 for row in run.rows)


def test_a_gradient_that_nobody_needs_is_not_charged():
    forward, backward = record(nn.Conv2d(4, 6, 3), IMAGES, needs_input_gradient=False).rows
    assert backward.work.flops == forward.work.flops

    inputs, states = (2 * 5 * 2 * (4 * 7 * features) for features in (3, 7))
    forward, backward = record(nn.LSTM(3, 7), SEQUENCES, needs_input_gradient=False).rows
    assert (forward.work.flops, backward.work.flops) == (inputs + states, inputs + 2 * states)


def written(run, path):
    report.write(report_file(argparse.ArgumentParser(), str(path)), "<b>.py", run)
    return path.read_text()


def test_findings_and_page(tmp_path):
    def row(name, seconds, **fields):  # The roof allows each one second in all.
        return Row(name, "forward", ("direct",), 10, seconds, 10**9, 10**6, **fields)

    rows = [
        row("sound", 1.0, comparison=Comparison(0.1, 0.3)),
        row("slow", 5.0, comparison=Comparison(0.5, 0.2)),
        row("wrong", 2.0, comparison=Comparison(0.2, 0.2), errors={"output": 0.1}),
    ]
    limits = Roof(1e9, {probe_size(10**5): 1e9})
    run = new_run(
        allocator_left=None,
        rows=rows,
        roof=limits,
        threads=2,
        declined={"lstm: double backward": 2},
    )
    data = json.loads(written(run, tmp_path / "out.json"))
    assert data["verdict"] == (
        "Our layers alone ran 0.88× as fast as on stock PyTorch. "
        "Too few of them ran twice to time a whole step. "
        "3 distinct layers took 80% of the run on our kernels: 8.00 s of 10.0 s (avx2, 2 threads)."
    )
    assert [(each["kind"], each["subject"]) for each in data["findings"]] == [
        ("mismatch", "wrong"),
        ("below_roofline", "slow"),
        ("slower_than_pytorch", "slow"),
        ("declined", "lstm: double backward"),
    ]
    assert [each["lost_us"] for each in data["findings"][1:3]] == pytest.approx([4e6, 3e6])
    assert [each["roofline_share"] for each in data["layers"]] == pytest.approx([0.2, 0.5, 1])

    page = written(run, tmp_path / "out.html")
    places = [page.index(f"<h2>{name}") for name in ("Findings", "Roofline", "Time by", "Layers")]
    assert places == sorted(places)
    assert "cliffless run &lt;b&gt;.py" in page


def test_batches_of_new_shapes_leave_no_tensors_behind():
    def live_tensors():
        gc.collect()
        return sum(type(each) is torch.Tensor for each in gc.get_objects())

    recorder, run = Recorder(check=False), new_run(allocator_left=None)
    cliffless.torch.enable()
    recorder.start()
    try:
        before = live_tensors()
        for width in range(8, 16):
            nn.MaxPool2d(2)(torch.randn(2, 4, 8, width, requires_grad=True)).sum().backward()
        assert live_tensors() == before
    finally:
        recorder.stop(run)
    assert len(run.rows) == 16
