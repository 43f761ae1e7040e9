"""Public traces, against published figures and against a plain reading in Python."""

import functools
import gzip
import json
import re
from decimal import Decimal

import pytest

from cliffless._tools.diagnose.traces import Category, open_trace, open_traces
from trace_support import PUBLIC, READABLE, needs_public

pytestmark = needs_public

DEVICE_WORK = {"kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset"}


@functools.cache
def public(name):
    return open_trace(PUBLIC / f"{name}.json.gz")


def load(name):
    with gzip.open(PUBLIC / f"{name}.json.gz") as stream:
        return json.load(stream, parse_float=Decimal)["traceEvents"]


@pytest.mark.parametrize(
    ("name", "span", "busy", "idle"),
    [
        ("bert_small_h100", 3907.825, 309.438, 3598.387),
        ("timesformer_h100", 159992.427, 158433.173, 1559.254),
        ("kernels_only_mi210", 5979.503, 5343.370, 636.133),
        ("qwen_h100", 49652.832, 45647.311, 4005.521),
    ],
)
def test_published_figures(name, span, busy, idle):
    assert public(name).break_down() == pytest.approx((span, busy, idle), abs=0.01, rel=0)


@pytest.mark.parametrize(
    "name", ["resnet50_4_workers_v100", "resnet_checkpointed_mi300", "dlrm_8_ranks/rank7"]
)
def test_every_device_event_is_exact_to_the_nanosecond(name):
    work = [one for one in load(name) if one.get("cat") in DEVICE_WORK and one["ph"] == "X"]
    trace = public(name)
    origin = trace.origin - trace.metadata.get("baseTimeNanoseconds", 0)
    found = [
        (origin + int(trace.start[event]), int(trace.duration[event]), trace.name_of(event))
        for event in trace.on_device.nonzero()[0]
    ]
    expected = [(round(one["ts"] * 1000), round(one["dur"] * 1000), one["name"]) for one in work]
    assert sorted(found) == sorted(expected)


@pytest.mark.parametrize("name", sorted(p.name for p in {*PUBLIC.glob("*.gz")} - {*READABLE}))
def test_every_other_format_is_read_whole(name):
    trace = open_trace(PUBLIC / name)
    formats = {".xplane.pb.gz": "xspace", ".sqlite.gz": "nsight", ".json.gz": "rocprof"}
    assert trace.format == formats[name[name.index(".") :]]
    assert (trace.warnings, trace.truncated) == ([], False)
    assert trace.on_device.any()


@pytest.mark.parametrize("name", [path.name.removesuffix(".json.gz") for path in READABLE])
def test_every_trace_is_read_whole(name):
    trace = public(name)
    assert trace.warnings == []
    assert trace.format == {"tensorflow": "tensorflow", "begin": "chrome"}.get(
        name.partition("_")[0], "pytorch"
    )


@pytest.mark.parametrize(
    ("name", "percent"),
    [("resnet50_0_workers_v100", 39), ("resnet50_4_workers_v100", 23), ("resnet50_ddp_a100", 76)],
)
def test_idle_shares(name, percent):
    span, _, idle = public(name).break_down()
    assert round(100 * idle / span) == percent


def test_work_without_a_launch_call_is_kept():
    trace = public("qwen_h100")
    launch = trace.launch[trace.on_device]
    called = (launch >= 0) & trace.of(Category.RUNTIME)[launch]
    assert 1 - called.mean() == pytest.approx(0.3, abs=0.03)


def test_tensorflow_gpu_work_counts_once():
    events = load("tensorflow_gpu")
    labels = {one["pid"]: one["args"]["name"] for one in events if one["name"] == "process_name"}
    streams = {pid for pid, label in labels.items() if re.search(r"/stream:\d", label)}
    listed = [one for one in events if one["ph"] == "X" and one["pid"] in streams]
    trace = public("tensorflow_gpu")
    assert sorted(trace.duration[trace.on_device]) == sorted(one["dur"] * 1000 for one in listed)


def test_a_folder_of_ranks():
    traces, warnings = open_traces(PUBLIC / "dlrm_8_ranks")
    assert ([trace.rank for trace in traces], warnings) == (list(range(8)), [])
