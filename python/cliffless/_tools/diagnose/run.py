"""One trace as the rules see it: its steps, without the warm-up."""

import re
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cliffless._tools.diagnose import backlog, warm_up, xla
from cliffless._tools.diagnose.columns import holders, inside, members
from cliffless._tools.diagnose.steps import LOADER, find_steps
from cliffless._tools.diagnose.traces import Category, Indices, Intervals, Mask, Times, Trace

_DEVICE_COLLECTIVE = (
    r"(?i)^(void )?(nccl|rccl|msccl)|^(all-(reduce|gather|to-all)|reduce-scatter|collective-perm)"
)
_HOST_COLLECTIVE = r"^(gloo|mpi|ccl|oneccl_bindings_for_pytorch):|^Horovod|^Collective[A-Z]"
_HANDS_OVER = r"^c10d::|^_c10d_functional::|^record_param_comms$"
_FEWEST_TO_TRIM = 3  # Steps. With fewer there is no telling which one is the exception.
_APART = 1.5
_BYTES = (("double|long|64", 8), ("half|16", 2), ("byte|char|bool|8", 1))

NOTHING = Intervals(np.empty(0, np.int64), np.empty(0, np.int64))


class Run:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.on_gpu = bool(trace.on_device.any())
        self.steps = find_steps(trace)
        self.unseen = backlog.unseen_work(trace)
        compilations, self.recompilations = warm_up.compilations(trace, self.steps)
        self.cold_calls = [*warm_up.cold_calls(trace, self.steps, self.unseen), *compilations]
        self.cold = trace.intervals(np.array([call.event for call in self.cold_calls], np.int64))
        self.warming = warm_up.warming_steps(self.steps)
        self.warming_time = Intervals(
            self.steps.start[: self.warming], self.steps.end[: self.warming]
        )
        # From here on, a step is one that follows the warm-up.
        self.start, self.end = self.steps.start[self.warming :], self.steps.end[self.warming :]
        self.window = Intervals(self.start, self.end) - self.cold
        self.step_times = self.per_step(self.window)
        self.step_of: Indices = self.steps.of_event - np.int32(self.warming)
        self.counted: Mask = self.step_of >= 0
        for start, end in zip(self.cold.start, self.cold.end, strict=True):
            self.counted[slice(*np.searchsorted(trace.start, (start, end)))] = False

    @property
    def step_time(self) -> float:
        """The median, or a real step's time where no step lies near that."""
        low, high = (np.quantile(self.step_times, 0.5, method=m) for m in ("lower", "higher"))
        return float(high if high > _APART * low else (low + high) / 2)

    @property
    def label(self) -> str:
        return self.trace.path.name if self.trace.rank is None else f"rank {self.trace.rank}"

    @property
    def device_name(self) -> str:
        return self.trace.devices[0].name if self.on_gpu else "CPU"

    @property
    def unit(self) -> str:
        """What computes, such as "TPU". `on_gpu` holds for any accelerator."""
        return self.trace.devices[0].kind if self.on_gpu else "CPU"

    @property
    def is_on_amd(self) -> bool:
        is_recorded_so = self.trace.format == "rocprof" or "hip_runtime" in self.trace.versions
        return is_recorded_so or bool(re.search("AMD|Radeon", self.device_name))

    @cached_property
    def collectives(self) -> Mask:
        """Exchanges between ranks, with the time that they wait for each other."""
        trace = self.trace
        on_device = trace.named(_DEVICE_COLLECTIVE) & trace.of(Category.KERNEL)
        return on_device if on_device.any() else trace.named(_HOST_COLLECTIVE) & self.on_host

    @cached_property
    def on_host(self) -> Mask:
        return self.trace.of(Category.OPERATOR, Category.ANNOTATION)

    @cached_property
    def loads(self) -> Mask:
        return self.trace.named(LOADER) & self.on_host

    @cached_property
    def operators(self) -> Mask:
        """The host's operators, but for those that load data, exchange it, or only mark a range."""
        trace = self.trace
        exchanges = trace.named(f"{_HOST_COLLECTIVE}|{_HANDS_OVER}")
        marks = trace.named(r"^ProfilerStep#|^Optimizer\.")
        if not self.on_gpu:  # An operator that holds a collective may be waiting for it.
            marks |= holders(trace, exchanges)
        return trace.of(Category.OPERATOR) & ~marks & ~inside(trace, self.loads | exchanges)

    @cached_property
    def work(self) -> Mask:
        """What computes: the device's events, or on a CPU the operators."""
        if not self.on_gpu:
            return self.operators
        return self.trace.on_device & ~self.collectives & ~xla.control_flow(self.trace)

    @cached_property
    def computing(self) -> Intervals:
        return self.trace.intervals(self.work)

    @cached_property
    def idle(self) -> Intervals:
        busy = self.trace.busy if self.on_gpu else self.computing
        return self.window - busy - self.unseen - self.trace.intervals(self.collectives)

    def per_step(self, instants: Intervals) -> Times:
        return instants.overlap(self.start, self.end)

    def share(self, instants: Intervals) -> float:
        return (instants & self.window).length / max(self.window.length, 1)

    def lasting_share(self, instants: Intervals) -> float:
        """The share without its worst step, so that one hiccup makes no finding."""
        parts = self.per_step(instants & self.window)
        if len(parts) < _FEWEST_TO_TRIM:
            return self.share(instants)
        worst = parts.argmax()
        rest = self.step_times.sum() - self.step_times[worst]
        return float((parts.sum() - parts[worst]) / max(rest, 1))

    def taken_by(self, operators: Mask) -> Intervals:
        """When these operators compute: on a GPU, that is when their kernels run."""
        chosen = inside(self.trace, operators) & self.work & self.counted
        return self.trace.intervals(chosen) & self.window

    def longest_during(self, events: Mask, instants: Intervals) -> tuple[str, int]:
        """The name whose events cover the most of these instants, and how much."""
        totals = self.time_during(events, instants)
        return (self.trace.names[totals.argmax()], int(totals.max())) if totals.any() else ("", 0)

    def time_during(self, events: Mask, instants: Intervals) -> NDArray[np.float64]:
        """For each name, how much of these instants its events cover."""
        trace = self.trace
        totals = np.zeros(len(trace.names))
        for part in members(events):
            covered = instants.overlap(trace.start[part], trace.start[part] + trace.duration[part])
            totals += np.bincount(trace.name[part], covered, len(totals))
        return totals


def item_size(dtype: str) -> int:
    """The bytes of a number, by any framework's name for its type. The unknown count as float32."""
    return next((size for pattern, size in _BYTES if re.search(pattern, dtype.lower())), 4)
