"""The forms of output, and bad input."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from diagnose_support import command, diagnose, diff, simulate, simulate_ranks
from trace_support import document, event

HOSTILE = "<script>alert(1)</script>[bold]\x1b[2J"


def waits(machine, number):
    machine.model()
    machine.host(HOSTILE, 40_000, "user_annotation")
    machine.operator("aten::relu", ("elementwise", 100))


@pytest.fixture
def trace(tmp_path):
    return simulate(tmp_path / "trace.json", waits)


def test_the_verdict_comes_first_and_names_stay_text(trace, tmp_path):
    status, out, errors = command("diagnose", trace, "--report", tmp_path / "page.html")
    assert (status, errors) == (0, "")
    assert out.startswith("The GPU waits while the host is busy in <script>alert(1)</script>[bold]")
    assert "\x1b" not in out
    assert out.count("The GPU waits") == 1
    assert out.splitlines()[1].startswith("  evidence  ")
    page = (tmp_path / "page.html").read_text()
    assert "<script>alert" not in page
    assert all(f"<h2>{title}</h2>" in page for title in ("Findings", "Timeline", "Roofline"))


def test_the_timeline_has_a_lane_for_each_rank(tmp_path):
    folder = simulate_ranks(tmp_path / "job", lambda m, rank, n: m.model(length=1000 << rank))
    assert command("diagnose", folder, "--report", tmp_path / "page.html")[0] == 0
    page = (tmp_path / "page.html").read_text()
    assert all(f'<span class="label">rank {rank}</span>' in page for rank in range(4))
    assert "waiting for a rank" in page


def test_diff_writes_its_report_although_it_fails(trace, tmp_path):
    before, page = simulate(tmp_path / "before.json"), tmp_path / "page.html"
    assert command("diff", before, trace, "--fail-over", "10%", "--report", page)[0] == 1
    assert "The median step of each run" in page.read_text()


def test_a_json_report_holds_what_json_prints(trace, tmp_path):
    printed = diagnose(trace, "--report", tmp_path / "data.json")
    assert json.loads((tmp_path / "data.json").read_text()) == printed


def test_a_report_never_replaces_a_trace_in_a_folder(trace):
    text = trace.read_text()
    status, _, errors = command("diagnose", trace.parent, "--report", trace)
    assert (status, trace.read_text()) == (2, text)
    assert "it is an input" in errors


def test_a_truncated_trace_is_read_with_a_warning(trace):
    trace.write_text(trace.read_text()[:-20_000])
    status, out, errors = command("diagnose", trace, "--json")
    assert status == 0
    assert errors.startswith("warning: ")
    assert json.loads(out)["warnings"]
    assert json.loads(out)["findings"][0]["kind"] == "launch_bound"


@pytest.mark.parametrize("content", [None, b"", b'{"a": 1}', b"\x1f\x8b\x08\x00damaged" * 9])
def test_a_bad_file_gets_one_message(trace, tmp_path, content):
    bad = tmp_path / "bad.json"
    if content is not None:
        bad.write_bytes(content)
    for arguments in (("diagnose", bad), ("diff", trace, bad), ("diff", bad, trace)):
        status, out, errors = command(*arguments)
        assert (status, out, errors.count("\n")) == (2, "", 1)
        assert "bad.json" in errors


@pytest.mark.parametrize("device", ["tpu-v3", "a1000"])
def test_a_device_without_a_roofline_here(trace, device):
    status, _, errors = command("diagnose", trace, "--device", device)
    assert status == 2
    assert device in errors


NAMES = {
    "cpu_op": [
        "aten::convolution",
        "aten::convolution_backward",
        "aten::thnn_conv2d",
        "aten::lstm",
        "aten::item",
        "c10d::allreduce_",
    ],
    "user_annotation": [
        "ProfilerStep#1",
        "ProfilerStep#2",
        "ProfilerStep#3",
        "gloo:all_reduce",
        "Optimizer.step#SGD.step",
        "enumerate(DataLoader)#x",
    ],
    "kernel": ["gemm", "ncclKernel_AllReduce", "nchwToNhwc", "naive_conv"],
    "gpu_memcpy": ["Memcpy DtoH (Device -> Pageable)", "Memcpy HtoD"],
    "cuda_runtime": ["cudaLaunchKernel", "cudaStreamSynchronize"],
    "python_function": ["train.py(1): main"],
    "unknown": [""],
}
TIMES = st.sampled_from([0, 1, 7, 3000, 5000, 200_000, 900_000])
SHAPES = st.lists(st.sampled_from([[], [0], [2, 4, 8], [4, 4, 3], [2, 4, 8, 8], [[1]]]), max_size=3)
EVENTS = st.builds(
    lambda kind, start, length, thread, link, shapes: event(
        kind[1], start, length, kind[0], thread, correlation=link, **{"Input Dims": shapes}
    ),
    st.sampled_from([(category, name) for category in NAMES for name in NAMES[category]]),
    TIMES,
    TIMES,
    st.integers(1, 2),
    st.integers(0, 3),
    SHAPES,
)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.lists(EVENTS, min_size=1, max_size=14), min_size=2, max_size=2))
def test_any_events_get_an_answer(tmp_path, ranks):
    paths = [tmp_path / f"rank{rank}.json" for rank in range(2)]
    for path, events in zip(paths, ranks, strict=True):
        path.write_bytes(document(events))
    page = "--report", tmp_path / "page.html"
    assert len(diagnose(*paths, *page)["runs"]) == 2
    assert diff(*paths, *page)["verdict"].endswith(".")
    assert diff(paths[0], paths[0])["findings"] == []
