"""Each profiler's format, from small samples and from the profilers themselves."""

import gzip
import os
import re
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

from cliffless._tools.diagnose.traces import (
    Category,
    Details,
    Step,
    TraceError,
    open_trace,
    open_traces,
)
from support import PYTHON_TIMEOUT
from trace_support import SAMPLES, document, event, read, rows, sample


def test_pytorch_events_are_sorted_nested_and_linked():
    trace = read(sample("pytorch.json"))
    assert rows(trace) == [
        ("ProfilerStep#5", Category.ANNOTATION, 0, 100_000),
        ("<built-in method conv2d of type object>", Category.PYTHON, 5_000, 30_000),
        ("aten::conv2d", Category.OPERATOR, 10_000, 20_000),
        ("cudaLaunchKernel", Category.RUNTIME, 20_000, 5_000),
        ("ProfilerStep#5", Category.DEVICE_ANNOTATION, 30_000, 70_000),
        ("fprop", Category.KERNEL, 30_001, 40_002),
        ("aten::item", Category.OPERATOR, 50_000, 35_000),
        ("Memcpy DtoH (Device -> Pageable)", Category.COPY, 60_000, 20_000),
        ("Stream Sync", Category.DEVICE_ANNOTATION, 80_000, 15_000),
        ("Memset (Device)", Category.MEMSET, 90_000, 500),
    ]
    assert trace.parent.tolist() == [-1, 0, 1, 2, -1, -1, 0, -1, -1, -1]
    assert trace.launch.tolist() == [-1, -1, -1, -1, -1, 3, -1, 6, -1, -1]
    assert trace.self_time[:4].tolist() == [35_000, 10_000, 15_000, 5_000]
    assert trace.break_down() == (60.499, 50.499, 10)
    assert trace.steps == [Step(5, 0, 100_000, 0)]
    assert (trace.format, trace.warnings, trace.truncated) == ("pytorch", [], False)


def test_pytorch_metadata_and_arguments():
    trace = read(sample("pytorch.json"))
    assert trace.origin == 1_700_000_000_000_001_000
    assert (trace.rank, trace.world_size, trace.backend) == (1, 2, "nccl")
    assert trace.versions == {"cuda_runtime": "12040", "nccl": "2.21.5"}
    assert [device.name for device in trace.devices] == ["Busy card"]
    assert {device.name for device in trace.listed_devices} == {"Busy card", "Idle card"}
    assert trace.has_shapes
    assert trace.details(2) == Details(
        shapes=((8, 3, 32, 32), (16, 3, 3, 3), ()),
        types=("float", "float", "ScalarList"),
        arguments=("", "", "[2, 2]"),
    )
    assert (trace.details(7).bytes, trace.name_of(7)) == (4, "Memcpy DtoH (Device -> Pageable)")
    assert trace.tracks[trace.track[7]].label == "stream 8"


@pytest.mark.parametrize("number", [8.0, "8", "8.00", "0.8e1"])
def test_whole_numbers_in_other_spellings(number):
    shaped = event("aten::mm", 0, 1, **{"Input Dims": [[number, 2], [[number]]]})
    trace = read(document([shaped], distributedInfo={"rank": number}))
    assert repr((trace.rank, trace.details(0).shapes)) == "(8, ((8, 2), ((8,),)))"


@pytest.mark.parametrize("spelling", ["{}.0", "{}.000", "{}e0", "{}0E-1", '"{}"', '"{}.0"'])
@pytest.mark.parametrize("key", ["id", "pid", "tid", "correlation", "Process Group Name"])
def test_ids_in_other_spellings(key, spelling):
    link = {"correlation": 25, "Process Group Name": 3}
    events = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": 7, "args": {"name": "stream 7"}},
        event("cudaLaunchKernel", 0, 1, "cuda_runtime", **link),
        event("gemm", 2, 1, "kernel", tid=7, **link),
        event("relu", 4, 1, "kernel", tid=7),
    ]
    text = document(events, deviceProperties=[{"id": 0, "name": "T4"}, {"id": 1, "name": "A100"}])
    written = re.findall(rf'"{key}": ([1-9]\d*)', text.decode())
    for count in range(1, len(written) + 1):  # Mixed with the plain spelling, and then alone.
        respelt = re.sub(
            rf'("{key}": )([1-9]\d*)',
            lambda match: match[1] + spelling.format(match[2]),
            text.decode(),
            count=count,
        )
        trace = read(respelt.encode())
        assert trace.devices[0].name == "A100"
        assert trace.tracks == [("1", "1", "", False), ("1", "7", "stream 7", True)]
        assert (trace.launch.tolist(), trace.details(0).group) == ([-1, 0, -1], "3")
    assert written


def test_pytorch_schema_of_2021():
    trace = read(sample("pytorch_2021.json"))
    assert [Category(number).name for number in trace.category] == (
        ["ANNOTATION", "OPERATOR", "RUNTIME", "KERNEL", "COPY", "MEMSET"]
    )
    assert trace.parent[:3].tolist() == [-1, 0, 1]  # The call overhangs by a rounded microsecond.
    assert trace.launch[3] == 2
    assert trace.details(1).shapes == ((4, 5), (5, 6))
    assert trace.break_down() == (32, 12, 20)


def test_span_counts_work_that_was_rounded_to_no_time():
    trace = read(document([event("a", 0, 0, "gpu_memset"), event("b", 5, 2, "kernel")]))
    assert trace.break_down() == (7, 2, 5)


@pytest.mark.parametrize(("first", "error"), [(0, 0), (8 * 10**12, 1), (17 * 10**14, 0)])
def test_totals_are_within_a_nanosecond_an_event_and_exact_at_epoch_times(first, error):
    entry = '{{"ph": "X", "cat": "kernel", "ts": {}.123, "dur": 0.101}}'
    trace = read(f"[{','.join(entry.format(first + n) for n in range(1_000))}]".encode())
    assert trace.break_down() == pytest.approx((999.101, 101, 898.101), rel=0, abs=error)
    assert (trace.busy.span, trace.busy.length) == (999_101, 101_000)


def test_tensorflow_work_listed_under_three_rows_counts_once():
    trace = read(sample("tensorflow.json"))
    assert trace.format == "tensorflow"
    assert rows(trace) == [
        ("Conv2D", Category.OPERATOR, 0, 10_000),
        ("Conv2D", Category.KERNEL, 5_000, 30_000),
        ("MEMCPYDtoH", Category.COPY, 40_000, 5_000),
    ]
    assert (trace.launch[1], trace.details(1).node) == (0, "net/conv")


def test_tensorflow_2_streams_are_work_and_their_summaries_are_not():
    trace = read(sample("tensorflow_2.json"))
    assert trace.format == "xspace"
    assert [Category(number).name for number in trace.category] == (
        ["ANNOTATION", "COPY", "DEVICE_ANNOTATION", "KERNEL"]
    )
    assert (trace.break_down(), trace.name_of(1)) == ((20, 12.5, 7.5), "MemcpyH2D")


def test_onnx_runtime():
    trace = read(sample("onnxruntime.json"))
    assert trace.format == "onnxruntime"
    assert rows(trace)[1:] == [
        ("model_run", Category.ANNOTATION, 598_000, 100_000),
        ("Conv", Category.OPERATOR, 610_000, 80_000),
        ("fprop", Category.KERNEL, 648_000, 30_000),
    ]
    assert (trace.steps, trace.launch[3]) == ([Step(0, 598_000, 698_000, 1)], 2)
    assert trace.details(2) == Details(
        shapes=((1, 3, 8, 8), (4, 3, 3, 3)),
        types=("float", "float"),
        node="stem",
        provider="CUDAExecutionProvider",
    )


def test_begin_and_end_events_pair_up_in_any_order():
    trace = read(sample("begin_end.json"))
    assert rows(trace) == [
        ("outer", Category.OTHER, 0, 8_000),
        ("inner é😀", Category.OTHER, 2_000, 2_000),
    ]
    assert trace.warnings == ["trace: begin or end events without a partner were left out: 1"]


def test_onednn_log_amid_other_output():
    trace = read(sample("onednn.log"))
    assert (trace.format, trace.warnings) == ("onednn", [])
    assert rows(trace) == [
        ("create:convolution", Category.OTHER, 0, 250_000),
        ("convolution", Category.OPERATOR, 250_000, 1_500_000),
        ("reorder", Category.OPERATOR, 1_750_000, 977),
    ]
    assert trace.versions == {"onednn": "3.7.1"}
    assert trace.metadata["isa"] == "Intel AVX2"


@pytest.mark.parametrize(
    "line",
    [
        "mkldnn_verbose,exec,convolution,ref:any,forward_training,fsrc:nchw,alg:direct,mb2_ic3,2.5",
        "dnnl_verbose,exec,cpu,convolution,ref:any,forward_training,src_f32,alg:direct,mb2_ic3,2.5",
        "dnnl_verbose,exec,cpu,convolution,ref:any,forward_training,src_f32,,alg:d,mb2_ic3,2.5",
        "onednn_verbose,1700000000000.5,exec,cpu,convolution,ref:any,forward_training,,,,mb2_ic3,2.5",
        "onednn_verbose,primitive,exec,cpu,convolution,ref:any,forward_training,,,,mb2_ic3,2.5",
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n", " \n"])
def test_onednn_lines_of_every_version(line, ending):
    trace = read((line + ending).encode())
    assert rows(trace) == [("convolution", Category.OPERATOR, 0, 2_500_000)]
    details = trace.details(0)
    assert (details.implementation, details.problem) == ("ref:any", "mb2_ic3")


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch has no oneDNN")
def test_onednn_log_as_pytorch_prints_it():
    script = "import torch; torch.nn.Conv2d(8, 8, 3)(torch.ones(4, 8, 32, 32))"
    environment = os.environ | {"ONEDNN_VERBOSE": "2", "ONEDNN_VERBOSE_TIMESTAMP": "1"}
    log = subprocess.check_output(
        [sys.executable, "-c", script], env=environment, timeout=PYTHON_TIMEOUT
    )
    trace = read(log)
    assert trace.warnings == []
    assert trace.of(Category.OPERATOR).sum() == log.count(b",exec,") > 0
    (convolution,) = np.flatnonzero(trace.named("^convolution$"))
    assert trace.details(convolution).problem.startswith("mb4_ic8oc8_ih32oh30kh3")


def test_pytorch_trace_agrees_with_the_profiler(tmp_path):
    conv = torch.nn.Conv2d(3, 4, 3)
    with torch.profiler.profile(record_shapes=True) as profile:
        conv(torch.ones(2, 3, 8, 8)).sum().backward()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    trace = open_trace(tmp_path / "trace.json")
    times = trace.time_by_name(trace.of(Category.OPERATOR))
    (expected,) = (one for one in profile.key_averages() if one.key == "aten::conv2d")
    name = trace.names.index("aten::conv2d")
    assert times[name] / 1e3 == pytest.approx(expected.cpu_time_total)
    assert (trace.name == name).sum() == 1
    assert trace.details(trace.name.tolist().index(name)).shapes[:2] == ((2, 3, 8, 8), (4, 3, 3, 3))


def test_legacy_autograd_profiler():
    trace = read(b'[{"name": "aten::mm", "ph": "X", "ts": 1, "dur": 2, "pid": "CPU functions"}]')
    assert (trace.format, rows(trace)) == ("pytorch", [("aten::mm", Category.OPERATOR, 0, 2_000)])


@pytest.mark.parametrize(
    ("written", "nanoseconds"),
    [("1.0004", 1_000), ("1.0005", 1_001), ("25e-1", 2_500), ("1E+3", 1_000_000), ('"7"', 7_000)],
)
def test_times_are_read_exactly(written, nanoseconds):
    trace = read(f'[{{"ph": "X", "ts": 1700000000000000.001, "dur": {written}}}]'.encode())
    assert (trace.origin, trace.duration[0]) == (1_700_000_000_000_000_001, nanoseconds)


BINARY_SAMPLES = ["nsight.sqlite", "tpu.xplane.pb"]


def assert_gzip_changes_nothing(data, expected):
    members = gzip.compress(data[:101]) + gzip.compress(data[101:]) + b"\0" * 9
    for form in data, gzip.compress(data), members:
        assert rows(read(form)) == expected


@pytest.mark.parametrize("name", BINARY_SAMPLES)
def test_binary_formats_may_be_gzipped(name):
    assert_gzip_changes_nothing(sample(name), rows(read(sample(name))))


@pytest.mark.parametrize(
    "name", sorted({file.name for file in SAMPLES.iterdir()} - {*BINARY_SAMPLES})
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_encodings_line_ends_and_gzip_change_nothing(name, encoding):
    data = sample(name).decode().replace("\n", "\r\n").encode(encoding)
    assert_gzip_changes_nothing(data, rows(read(sample(name))))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_text_is_whole_across_the_readers_chunks(encoding):
    names = [f'{"😀é" * (number % 7)}"\\\n{number}' for number in range(30_000)]
    text = document([event(name, start, 1) for start, name in enumerate(names)]).decode()
    trace = read(text.replace("\\ud83d\\ude00", "😀", 40_000).encode(encoding))
    assert [row[0] for row in rows(trace)] == names


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[sample("pytorch.json")])
    writer.start()
    assert len(open_trace(pipe)) == 10
    writer.join()


def write_rank(path, rank=None, world_size=3):
    metadata = {} if rank is None else {"distributedInfo": {"rank": rank, "world_size": world_size}}
    path.write_bytes(document([event("aten::mm", 0, 1)], **metadata))


def test_a_folder_is_ordered_by_rank_whatever_its_files_are_called(tmp_path):
    for name, rank in ("a.txt", 2), ("b", 0), ("c.json.gz", 1):
        write_rank(tmp_path / name, rank)
    (tmp_path / ".DS_Store").write_bytes(b"\0\0\0\1")
    traces, warnings = open_traces(tmp_path)
    assert ([trace.path.name for trace in traces], warnings) == (["b", "c.json.gz", "a.txt"], [])


def test_ranks_come_from_file_names_where_traces_have_none(tmp_path):
    for rank in 10, 9:
        write_rank(tmp_path / f"run_rank-{rank}.json")
    assert [trace.rank for trace in open_traces(tmp_path).traces] == [9, 10]


def test_a_folder_tells_of_missing_repeated_and_unreadable_ranks(tmp_path):
    write_rank(tmp_path / "a.json", 0)
    write_rank(tmp_path / "b.json", 0)
    (tmp_path / "c.json").touch()
    assert open_traces(tmp_path).warnings == [
        f"skipped {tmp_path / 'c.json'}: the file is empty",
        "more than one trace of rank 0",
        "only 1 of 3 ranks have a trace here",
    ]


def test_a_folder_without_traces_is_refused(tmp_path):
    with pytest.raises(TraceError, match="no trace in this folder"):
        open_traces(tmp_path)
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(TraceError, match=r"notes\.txt: not a trace"):
        open_traces(tmp_path)
