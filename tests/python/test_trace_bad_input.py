"""Truncated, damaged and foreign files. tests/fuzz/run goes further, under sanitizers."""

import gzip
import io
import random
import re
import tarfile

import pytest

from cliffless._native import trace as native
from cliffless._tools.diagnose.traces import TraceError, open_trace
from trace_support import SAMPLES, document, event, read, rows, sample

MANY = document([event(f"operator {number}", number, 1) for number in range(5_000)])


def flipped(data, at):
    damaged = bytearray(data)
    damaged[at] ^= 0x55
    return bytes(damaged)


def tarred(data):
    stream, member = io.BytesIO(), tarfile.TarInfo("rank0.json")
    member.size = len(data)
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


REFUSALS = {
    "empty": (b"", "the file is empty"),
    "blank": (b"\xef\xbb\xbf \r\n", "the file is empty"),
    "empty gzip": (gzip.compress(b""), "the file is empty"),
    "gzip header alone": (gzip.compress(MANY)[:10], "gzip data is damaged"),
    "gzip, wrong byte": (flipped(gzip.compress(MANY), 5_000), "gzip data is damaged"),
    "gzip, wrong checksum": (flipped(gzip.compress(MANY), -6), "gzip data is damaged"),
    "gzip of noise": (b"\x1f\x8b" + random.Random(0).randbytes(999), "gzip data is damaged"),
    "other object": (b'{"name": "package", "nodes": [{"ph": "X"}]}', "this JSON is not a trace"),
    "other array": (b'[{"id": 1}, 2]', "this JSON is not a trace"),
    "other array with ph": (b'[{"soil": "clay", "ph": 6.5}]', "this JSON is not a trace"),
    "empty array": (b"[]", "this JSON is not a trace"),
    "JSON lines": (b'{"loss": 1}\n{"loss": 2}\n', "this JSON is not a trace"),
    "no events": (b'{"traceEvents": []}', "no timed event"),
    "events of another type": (b'{"traceEvents": {"a": 1}}', "no timed event"),
    "no times": (b'[{"ph": "X", "name": "a"}]', "without a valid time"),
    "cut early": (b'{"traceEvents": [{"ph": "X", "ts', "cut short before its first event"),
    "damaged JSON": (MANY.replace(b'"ts": 9,', b'"ts": ?,'), r"damaged near byte \d+, after 9 ev"),
    "deep arrays": (b"[" * 1_000_000, "limit of 64 levels"),
    "deep objects": (b'{"a":' * 1_000_000, "limit of 64 levels"),
    "text": (b"step,loss\n1,0.5\n", "not a trace"),
    "log": (b"[INFO] starting\n", "not a trace"),
    "zeros": (bytes(999), "not a trace"),
    "UTF-32": (MANY.decode().encode("utf-32"), "UTF-32"),
    "zip": (b"PK\x03\x04" + bytes(99), "zip archive"),
    "tar": (tarred(MANY), "tar archive"),
    "idle oneDNN": (b"onednn_verbose,info,oneDNN v3.7.1 (commit 0)\n", "ONEDNN_VERBOSE=1"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusal_names_the_file_and_the_cause(case, tmp_path):
    data, cause = REFUSALS[case]
    (file := tmp_path / "trace.json").write_bytes(data)
    with pytest.raises(TraceError, match=f"^{re.escape(str(file))}: .*{cause}"):
        open_trace(file)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(TraceError, match=r"absent\.json: No such file"):
        open_trace(tmp_path / "absent.json")


@pytest.mark.parametrize(
    ("head", "filler", "cause"),
    [
        (b"[", b'{"a": 1},', "not a trace"),
        (b'{"nodes": [', b'"' + b"x" * 999 + b'",', "not a trace"),
        (b"", b"plain text\n", "not a trace"),
        (b'{"traceEvents": [{"name": "', b"x", "limit of 64 MiB"),
        (b'{"traceEvents": [{"ts": 0.', b"0", "limit of 64 MiB"),
        (b"onednn_verbose,info\n", b"\0", "limit of 1 GiB"),
    ],
    ids=["array", "object", "text", "string", "number", "log"],
)
def test_an_endless_file_is_refused(head, filler, cause):
    heads, chunk = [head + filler], filler * (65_536 // len(filler))
    with pytest.raises(TraceError, match=cause):
        native.read(lambda size: heads.pop() if heads else chunk)


def test_nesting_up_to_the_limit_is_read():
    def nested(depth):
        return b'[{"ph": "X", "ts": 0, "dur": 1, "a": ' + b"[" * depth + b"]" * depth + b"}]"

    assert len(read(nested(62))) == 1
    with pytest.raises(TraceError, match="limit of 64"):
        read(nested(63))


@pytest.mark.parametrize("padding", [b"", bytes(300)])
def test_a_cut_at_any_byte_keeps_every_whole_event(padding):
    entry = b'{"ph": "X", "name": "\xc3\xa9\\u00e9\\"", "ts": -1.5e+1, "dur": 2, "a": [true, -inf]}'
    data = b'{"traceEvents": [' + b", ".join([entry] * 3) + b'], "b": null}'
    for size in range(data.index(b"}") + 1, len(data)):
        trace, whole = read(data[:size] + padding), data[:size].count(entry)
        assert (len(trace), trace.truncated) == (whole, True)
        assert trace.warnings == [
            f"trace: the file is truncated; it was read as far as it goes ({whole} events)"
        ]


@pytest.mark.parametrize("lost", [1, 9, 10_000])
def test_cut_gzip_is_read_as_far_as_it_goes(lost):
    trace = read(gzip.compress(MANY)[:-lost])
    assert trace.truncated
    assert len(trace) > 2_000
    assert rows(trace) == rows(read(MANY))[: len(trace)]


@pytest.mark.parametrize(("lost", "events"), [(1, 3), (30, 2)])
def test_a_cut_log_is_read_as_far_as_it_goes(lost, events):
    trace = read(sample("onednn.log")[:-lost])
    assert (len(trace), trace.truncated) == (events, True)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (b"a\xff\xfeb\xc3", "a\ufffd\ufffdb\ufffd"),
        (b"a\0\x01\x1b\t\nb", "a\0\x01\x1b\t\nb"),
        (rb"C:\Users\me\model.py", r"C:\Users\me\model.py"),
        (rb"half \ud800 pair \udc00", r"half \ud800 pair \udc00"),
        (b'say "hello" twice', 'say "hello" twice'),
        (b'operator""', 'operator""'),
        (b"nan -inf null", "nan -inf null"),
    ],
)
def test_stray_bytes_in_a_name_do_not_stop_it(written, name):
    trace = read(document([event("@", 0, 1), event("next", 2, 1)]).replace(b"@", written))
    assert ([row[0] for row in rows(trace)], trace.warnings) == ([name, "next"], [])


def test_events_with_impossible_times_are_counted_and_left_out():
    times = [(0, 1), (1, -1), (1e30, 1), (1, 1e30), (None, 1), ("soon", 1), (float("nan"), 1)]
    trace = read(document([event("a", *time) for time in times]))
    assert len(trace) == 1
    assert trace.warnings == ["trace: events without a valid time or duration were left out: 6"]


def use(trace):
    """Touches all that is parsed late."""
    details = [trace.details(number) for number in range(len(trace))]
    return details, trace.devices, trace.steps, trace.has_shapes, trace.break_down()


@pytest.mark.parametrize("value", [None, True, -1, 10**40, 0.5, "x", [], [[{}], "x"], {"a": [1]}])
def test_known_keys_may_hold_anything(value):
    arguments = dict.fromkeys(["Input Dims", "Input type", "Group size", "correlation"], value)
    metadata = dict.fromkeys(["deviceProperties", "baseTimeNanoseconds", "host_name"], value)
    distributed = {"distributedInfo": {"rank": value, "world_size": value}}
    trace = read(document([value, event("a", 0, 1, **arguments)], **metadata, **distributed))
    (details,), devices, *_ = use(trace)
    assert (trace.rank, trace.origin, devices) == (None, 0, [])
    assert (any(details.shapes[1:]), details.group_size) == (False, 0)


@pytest.mark.parametrize("name", sorted(file.name for file in SAMPLES.iterdir()))
def test_mutated_samples_are_read_soundly_or_refused(name):
    generator, original, outcomes = random.Random(name), sample(name), set()
    for _ in range(1_000):
        data = bytearray(original)
        for _ in range(generator.randint(1, 4)):
            at, source = generator.randrange(len(data)), generator.randrange(len(original))
            pieces = original[source : source + generator.randrange(40)], generator.randbytes(1)
            data[at : at + generator.randrange(4)] = generator.choice(pieces)
        try:
            trace = read(bytes(data[: generator.choice([9, *[len(data)] * 9])]))
        except TraceError:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        use(trace)
        assert trace.start.tolist() == sorted(trace.start)
        assert ((trace.self_time >= 0) & (trace.self_time <= trace.duration)).all()
    assert outcomes == {"read", "refused"}
