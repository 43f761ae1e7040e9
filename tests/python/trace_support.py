"""What the tests of the trace reader share."""

import io
import json
from pathlib import Path

import pytest

from cliffless._native import trace as native
from cliffless._tools.diagnose.traces import Trace

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = ROOT / "tests/fuzz/samples"
PUBLIC = ROOT.parent / "shared/traces"

# Of the public files, those in Chrome's event format.
READABLE = sorted(set(PUBLIC.glob("*.json.gz")) - set(PUBLIC.glob("rocprofv3_*")))

needs_public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="../shared/traces is absent")


def sample(name):
    return (SAMPLES / name).read_bytes()


def read(data):
    return Trace(Path("trace"), native.read(io.BytesIO(data).read))


def event(name, ts, dur, cat="cpu_op", tid=1, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": tid, "ts": ts, "dur": dur} | {
        "args": args
    }


def document(events, **metadata):
    return json.dumps(metadata | {"traceEvents": events}).encode()


def rows(trace):
    """Each event's name, category, start and duration."""
    columns = trace.category.tolist(), trace.start.tolist(), trace.duration.tolist()
    return list(zip(map(trace.name_of, range(len(trace))), *columns, strict=True))
