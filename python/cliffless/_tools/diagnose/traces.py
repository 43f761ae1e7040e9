"""Opens a trace, or a folder with one per rank. Times are integer nanoseconds."""

from __future__ import annotations

import os
import re
import shlex
from collections import Counter
from collections.abc import Callable
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliffless._native import trace as native
from cliffless._tools.diagnose.trace_values import Details as Details
from cliffless._tools.diagnose.trace_values import of_type, parse_details, parsed, whole_number

Intervals = native.Intervals
TraceError = native.TraceError
Mask = NDArray[np.bool_]
Indices = NDArray[np.int32]
Times = NDArray[np.int64]

_OF_WHOLE_MACHINES = "xspace", "nsight", "rocprof"
_MARK = r"^(ProfilerStep#\d{1,18}|model_run)$"
_USERS_MARK = r"(?i)^(train(ing)?[ _]?)?(step|iter|iteration|batch)[ _#:=-]*\d{0,18}$"
_KINDS = {"xpu": "XPU", "mtia": "MTIA", "hpu": "HPU", "npu": "NPU", "ascend": "NPU", "gaudi": "HPU"}


class Category(IntEnum):
    """What an event is. The first three are a device's work; `Trace.on_device` selects them."""

    KERNEL = 0
    COPY = 1
    MEMSET = 2
    RUNTIME = 3  # a call into CUDA or HIP: a launch, a copy, a wait, an allocation
    OPERATOR = 4  # also a TensorFlow or ONNX Runtime node, and a oneDNN primitive
    ANNOTATION = 5  # steps, the DataLoader, the optimizer, "gloo:all_reduce", the user's ranges
    PYTHON = 6
    DEVICE_ANNOTATION = 7  # an annotation mirrored on a stream, or a stream's wait: not work
    OTHER = 8


class Track(NamedTuple):
    """A host thread or a device's stream. A device's `process` is its index."""

    process: str
    thread: str
    label: str
    on_device: bool


class Device(NamedTuple):
    id: str  # The `process` of its tracks.
    kind: str  # Such as "GPU" or "TPU".
    name: str
    sms: int = 0


class Step(NamedTuple):
    """A `ProfilerStep#N`, an ONNX Runtime `model_run`, or a range that the user named so."""

    number: int
    start: int
    end: int
    event: int


class Breakdown(NamedTuple):
    span_us: float
    busy_us: float
    idle_us: float


class Trace:
    """One process's events, as columns sorted by start, a parent before its children.

    start, duration  since `origin`, the first start on the recording machine's clock
    self_time        the duration less that of the direct children
    category         a `Category`
    name, track      indices into `names` and `tracks`
    detail           equal where the recorded arguments are, and 0 without any; see `details`
    parent           the event that holds this one on its host thread, or -1
    launch           for device work, the runtime call behind it, else its operator, else -1

    TensorFlow and ONNX Runtime events are named by operator type ("Conv2D"), and oneDNN's by
    primitive ("convolution", and "create:convolution", which is `Category.OTHER`).

    An XSpace, Nsight or rocprof file may hold several devices that work side by side. There only
    the busiest one's events count as work, and `on_any_device` selects those of all.
    """

    def __init__(self, path: Path, events: native.Events) -> None:
        self.path = path
        self.format = events.format
        self.truncated = events.truncated
        self.start = events.start
        self.duration = events.duration
        self.self_time = events.self_time
        self.category = events.category
        self.name = events.name
        self.track = events.track
        self.detail = events.detail
        self.parent = events.parent
        self.launch = events.launch
        self.names = events.names()
        self.tracks = [Track(*track) for track in events.tracks()]
        self.warnings = [f"{path}: {warning}" for warning in events.warnings()]
        self.metadata: dict[str, Any] = {key: parsed(text) for key, text in events.metadata()}
        self.origin: int = events.origin + (
            whole_number(self.metadata.get("baseTimeNanoseconds")) or 0
        )
        distributed = of_type(self.metadata.get("distributedInfo"), {})
        self.rank: int | None = whole_number(distributed.get("rank"))
        self.world_size: int | None = whole_number(distributed.get("world_size"))
        self.backend: str = of_type(distributed.get("backend"), "")
        self.host: str = of_type(self.metadata.get("host_name"), "")
        self.versions: dict[str, str] = {
            key.removesuffix("_version"): str(value)
            for key, value in (self.metadata | distributed).items()
            if key.endswith("_version") and key != "mast_job_version"
        }
        self._events = events
        self._details: dict[int, Details] = {}
        if self.format in _OF_WHOLE_MACHINES and len(self.devices) > 1:
            others = self.on_any_device & ~self.on(self.devices[0])
            self.category = np.where(others, np.uint8(Category.DEVICE_ANNOTATION), self.category)
        if self.format == "onnxruntime":  # It writes the same arguments in varying order.
            firsts: dict[Details, int] = {}
            texts = map(events.details, range(int(self.detail.max()) + 1))
            same = [firsts.setdefault(parse_details(text), i) for i, text in enumerate(texts)]
            self.detail = np.array(same, np.int32)[self.detail]

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def on_device(self) -> Mask:
        return self.category <= Category.MEMSET

    @cached_property
    def busy(self) -> Intervals:
        """When any device works."""
        return self._events.intervals(self.on_device)

    @property
    def on_any_device(self) -> Mask:
        return self._events.category <= Category.MEMSET

    def on(self, device: Device) -> Mask:
        is_its = [track.on_device and track.process == device.id for track in self.tracks]
        return self.on_any_device & np.array(is_its, np.bool_)[self.track]

    @cached_property
    def listed_devices(self) -> list[Device]:
        """Those that the file names, whether or not they work."""
        listed = [Device(*device) for device in self._events.devices()]
        for entry in of_type(self.metadata.get("deviceProperties"), []):
            if isinstance(name := of_type(entry, {}).get("name"), str):
                kinds = (kind for word, kind in _KINDS.items() if word in name.lower())
                id, sms = (whole_number(entry.get(key)) for key in ("id", "numSms"))
                listed.append(Device(str(id), next(kinds, "GPU"), name, sms or 0))
        return listed

    @cached_property
    def devices(self) -> list[Device]:
        """Those that work, the busiest first."""
        work = self.on_any_device
        by_track = np.bincount(self.track[work], self.duration[work] + 1, len(self.tracks))
        times: Counter[str] = Counter()
        for number in np.flatnonzero(by_track):
            times[self.tracks[number].process] += int(by_track[number])
        listed = {device.id: device for device in self.listed_devices if device.name}
        alike = next(iter(listed.values()), Device("", "GPU", "GPU"))
        most = max(times.values(), default=0)  # Of nearly equal ones, the first is taken.
        ids = sorted(times, key=lambda id: (-min(times[id], 0.99 * most), len(id), id))
        return [listed.get(id) or alike._replace(id=id) for id in ids]

    @cached_property
    def framework(self) -> str:
        """Whose advice applies: "pytorch", "pytorch/xla", "jax", "tensorflow" or another format."""
        if self.format not in _OF_WHOLE_MACHINES:
            return self.format
        signs = (
            ("pytorch/xla", r"SyncTensorsGraph|^torch_xla|^xla::\w*_?tensor"),
            ("jax", r"^PjitFunction|^jit[_(]|^JaxCompiledFunction|^XlaModule:#hlo_module=jit"),
            ("pytorch", r"^aten::|at::native"),
            ("tensorflow", r"^ExecutorState|^Eager(Kernel)?Execute|^FunctionRun|tensorflow::"),
        )
        found = (name for name, sign in signs if any(map(re.compile(sign).search, self.names)))
        return next(found, "jax" if "jax" in self.versions else self.format)

    @cached_property
    def has_shapes(self) -> bool:
        return self._events.has_detail("shapes") or self._events.has_detail("problem")

    @cached_property
    def steps(self) -> list[Step]:
        ranges = self.of(Category.ANNOTATION)
        marks = self.named(_MARK) & ranges
        if self.format in ("nsight", "rocprof") and not marks.any():
            marks = self.named(_USERS_MARK) & ranges
            marks &= self.track == self.track[marks.argmax()]
        return [
            Step(
                int(self.name_of(event).partition("ProfilerStep#")[2] or position),
                int(self.start[event]),
                int(self.start[event] + self.duration[event]),
                event,
            )
            for position, event in enumerate(np.flatnonzero(marks).tolist())
        ]

    def name_of(self, event: int) -> str:
        return self.names[int(self.name[event])]

    def details(self, event: int) -> Details:
        index = int(self.detail[event])
        if index not in self._details:
            self._details[index] = parse_details(self._events.details(index))
        return self._details[index]

    def of(self, *categories: Category) -> Mask:
        return np.isin(np.arange(len(Category)), categories)[self.category]

    def named(self, pattern: str | re.Pattern[str]) -> Mask:
        """The events in whose name the regular expression is found."""
        search = re.compile(pattern).search
        return np.array([search(name) is not None for name in self.names], np.bool_)[self.name]

    def intervals(self, events: Mask | NDArray[np.integer]) -> Intervals:
        if events.dtype != np.bool_:
            start = self.start[events]
            return Intervals(start, start + self.duration[events])
        if np.array_equal(events, self.on_device):
            return self.busy
        return self._events.intervals(events.view(np.bool_))

    def enclosing(self, wanted: Mask, *, outermost: bool = False) -> Indices:
        """For every event, the nearest wanted one among itself and those around it, or -1.

        Device work counts as inside its launch, so this also finds a kernel's operator or step.
        """
        return self._events.enclosing(wanted, outermost)

    def break_down(self, wanted: Mask | None = None) -> Breakdown:
        """The figures to report for these events, by default the devices' work.

        They equal other tools', which `busy.span` and `busy.length` can miss by a fraction of a
        microsecond: those leave out events of no duration, and never round.
        """
        span, busy = self._events.break_down(self.on_device if wanted is None else wanted)
        return Breakdown(round(span, 3), round(busy, 3), round(span - busy, 3))

    def time_by_name(self, wanted: Mask) -> Times:
        """The wanted events' durations, summed for each entry of `names`."""
        return self._events.time_by_name(wanted)


class Recording(NamedTuple):
    """Traces in order of rank, then of name, and what the user should hear about them."""

    traces: list[Trace]
    warnings: list[str]


Progress = Callable[[Path, int], None]


def open_trace(path: str | os.PathLike[str], progress: Progress | None = None) -> Trace:
    """Reads one file, telling `progress` each number of bytes read. Raises `TraceError`."""
    file = Path(path)
    try:
        with file.open("rb") as stream:

            def source(size: int) -> bytes:
                chunk = stream.read(size)
                if progress:
                    progress(file, len(chunk))
                return chunk

            return Trace(file, native.read(source))
    except OSError as error:
        raise TraceError(f"{file}: {error.strerror or error}") from None
    except TraceError as error:
        if file.suffix in (".nsys-rep", ".qdrep"):
            command = shlex.join(["nsys", "export", "--type", "sqlite", str(file)])
            raise TraceError(f"{file}: export it, and give the result: {command}") from None
        raise TraceError(f"{file}: {error}") from None
    except MemoryError:
        raise TraceError(f"{file}: its events do not fit in this machine's memory") from None


def open_traces(*paths: str | os.PathLike[str], progress: Progress | None = None) -> Recording:
    """Reads files and folders. A folder's unreadable files are skipped, with a warning."""
    traces: list[Trace] = []
    warnings: list[str] = []
    for path in map(Path, paths):
        if os.path.isdir(path):
            traces += _open_folder(path, warnings, progress)
        else:
            traces.append(open_trace(path, progress))
    if len(traces) > 1:
        _rank_by_file_name(traces)
        warnings += _rank_warnings(traces)
    traces.sort(key=lambda trace: (trace.rank is None, trace.rank or 0))
    return Recording(traces, warnings + [line for trace in traces for line in trace.warnings])


def _open_folder(folder: Path, warnings: list[str], progress: Progress | None) -> list[Trace]:
    try:
        files = _profile_in(folder, warnings) or [
            file for file in folder.iterdir() if file.is_file() and not file.name.startswith(".")
        ]
    except OSError as error:
        raise TraceError(f"{folder}: {error.strerror or error}") from None
    traces, refusals = [], []
    for file in sorted(files, key=lambda f: re.sub(r"\d+", lambda n: n[0].zfill(20), f.name)):
        try:
            traces.append(open_trace(file, progress))
        except TraceError as error:
            refusals.append(str(error))
    if not traces:
        cause = f" ({refusals[0]})" if refusals else " (its subfolders are not searched)"
        raise TraceError(f"{folder}: no trace in this folder{cause}")
    warnings += [f"skipped {refusal}" for refusal in refusals]
    if len(traces) > 1 and all(trace.format == "xspace" for trace in traces):
        for rank, trace in enumerate(traces):  # A file for each host.
            trace.rank = rank
    return traces


def _profile_in(folder: Path, warnings: list[str]) -> list[Path]:
    """The XSpaces of the latest profile, in a folder that TensorBoard would be given."""
    within = "", "*/", "profile/*/", "plugins/profile/*/", "*/plugins/profile/*/"
    for place in (*within, "*/*/plugins/profile/*/"):
        if files := [*folder.glob(f"{place}*.xplane.pb*")]:
            if place == "*/" and folder.name != "profile":
                continue
            profiles = sorted({file.parent for file in files}, key=lambda path: path.name)
            if len(profiles) > 1:
                warnings.append(f"of {len(profiles)} profiles, the latest was read: {profiles[-1]}")
            return [file for file in files if file.parent == profiles[-1]]
    return []


def _rank_by_file_name(traces: list[Trace]) -> None:
    for trace in traces:
        found = re.search(r"rank[-_]?(\d{1,9})", trace.path.name, re.IGNORECASE)
        if trace.rank is None and found:
            trace.rank = int(found[1])


def _rank_warnings(traces: list[Trace]) -> list[str]:
    ranks = [trace.rank for trace in traces if trace.rank is not None]
    world_size = max(trace.world_size or 0 for trace in traces)
    warnings = []
    if repeated := sorted({rank for rank in ranks if ranks.count(rank) > 1}):
        warnings.append(f"more than one trace of rank {', '.join(map(str, repeated))}")
    if 0 < len(set(ranks)) < world_size:
        warnings.append(f"only {len(set(ranks))} of {world_size} ranks have a trace here")
    return warnings
