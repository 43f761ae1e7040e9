"""Measures the trace reader: beside Holistic Trace Analysis, and on a trace of 2 GB.

peer   loads each trace and breaks its GPU time down into span, busy and idle. Both sides are timed
       after their imports, and the best of the rounds counts.
scale  runs all of `cliffless diagnose` on a written trace, and on one of a tenth of its size.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from support.options import make_parser
from support.scores import Score, summary_line

from cliffless._tools.diagnose.traces import open_traces
from support import long_trace

ROOT = Path(__file__).resolve().parents[1]
PUBLIC = ROOT.parent / "shared/traces"
PEER = ROOT / "build/hta/bin/python", ROOT / "bench/support/hta_peer.py"
LEAST_SPEED_UP = 5
MOST_MEMORY = 0.5  # Of the file's size: 1 GB for 2 GB.
MOST_GROWTH = 12  # Of the time, for ten times the events.
WRITTEN_FOR_PEER = 20_000_000  # Bytes, where the public traces are absent.


def our_seconds(path: Path) -> float:
    start = time.perf_counter()
    for trace in open_traces(path).traces:
        trace.break_down()
    return time.perf_counter() - start


def beside_peer(paths: list[Path], rounds: int) -> Iterator[Score]:
    pipe = subprocess.PIPE
    with subprocess.Popen(PEER, stdin=pipe, stdout=pipe, text=True, bufsize=1) as peer:
        assert peer.stdin
        assert peer.stdout
        for path in paths:
            files = [str(trace.path) for trace in open_traces(path).traces]
            theirs, ours = [], []
            for _ in range(rounds):
                print(json.dumps(files), file=peer.stdin)
                theirs.append(json.loads(peer.stdout.readline()))
                ours.append(our_seconds(path))
            if isinstance(theirs[0], str):
                print(f"{path.name}: the peer fails with {theirs[0]}")
                continue
            details = f"{min(ours) * 1e3:7.1f} ms against {min(theirs) * 1e3:7.1f} ms"
            yield Score(path.name, min(theirs) / min(ours), LEAST_SPEED_UP, details=details)


class Usage(NamedTuple):
    events: int
    seconds: float  # Of processor time.
    peak_bytes: int


def diagnose_written(file: Path, size: int, bare: bool) -> Usage:
    written = long_trace.write(file, size, bare=bare)
    command = [sys.executable, "-m", "cliffless", "diagnose", "--json", str(file)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0 or json.loads(output)["runs"][0]["busy_us"] != written.busy_us:
        sys.exit(f"traces: diagnose did not find the busy time of {written.busy_us} µs")
    return Usage(written.events, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def at_scale(file: Path, size: int, bare: bool) -> Iterator[Score]:
    small, large = (diagnose_written(file, part, bare) for part in (size // 10, size))
    label = f"{size / 1e9:g} GB, {large.events / 1e6:.1f} million events"
    peak = f"{large.peak_bytes / 1e6:,.0f} MB at peak"
    yield Score(f"memory over size: {label}", large.peak_bytes / size, MOST_MEMORY, True, peak)
    times = f"{large.seconds:.1f} s against {small.seconds:.2f} s"
    yield Score(
        "time for ten times the events", large.seconds / small.seconds, MOST_GROWTH, True, times
    )


def public_traces() -> list[Path]:
    """Those of PyTorch on a GPU, which are all that the peer reads."""
    paths = [*sorted(PUBLIC.glob("*.json.gz")), *sorted(PUBLIC.glob("*_ranks"))]
    firsts = ((path, open_traces(path).traces[0]) for path in paths)
    return [path for path, trace in firsts if trace.format == "pytorch" and trace.on_device.any()]


def measure(options: argparse.Namespace, file: Path) -> Iterator[Score]:
    if options.only != "scale":
        paths = options.traces or public_traces()
        if not paths:
            long_trace.write(file, WRITTEN_FOR_PEER)
        yield from beside_peer(paths or [file], options.rounds)
    if options.only != "peer":
        yield from at_scale(file, int(options.gigabytes * 1e9), options.bare)


def main() -> None:
    parser = make_parser(__doc__, rounds=3)
    parser.add_argument("traces", nargs="*", type=Path, help="default: those in ../shared/traces")
    parser.add_argument("--only", choices=("peer", "scale"))
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument(
        "--bare", action="store_true", help="write twice the events in as many bytes"
    )
    options = parser.parse_args()

    scores = []
    with tempfile.TemporaryDirectory() as folder:
        for score in measure(options, Path(folder, "written.json")):
            print(score, flush=True)
            scores.append(score)
    if not scores:
        sys.exit("traces: the peer reads none of these traces")
    print(summary_line("traces", scores))


if __name__ == "__main__":
    main()
