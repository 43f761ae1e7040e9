"""What a rule measures, and the wording that the rules share."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cliffless._tools.diagnose.run import NOTHING, Run
from cliffless._tools.diagnose.traces import Category, Intervals, Mask
from cliffless._tools.report import Finding, duration, percent

_LONGEST_NAME = 70  # Characters. A kernel's name may run to thousands.
_MOST_OF_IT = 0.5  # What must be covered before one function or operator is named for a wait.


@dataclass(frozen=True)
class Cause:
    """Rules measure small losses too: `diff` needs them to tell what has grown."""

    finding: Finding
    notable: bool
    run: Run
    instants: Intervals = NOTHING  # The time that it explains, which no later rule may claim.
    events: Mask | None = None  # Those that it is about, with the operators around them.
    is_doubtful: bool = False  # It may be no loss at all, so only its growth is worth a word.

    @property
    def lost_us(self) -> float:
        return self.finding.lost_us or 0.0

    @cached_property
    def per_step(self) -> float:
        """Nanoseconds in the median step."""
        if not len(self.instants):
            return self.lost_us * 1e3 / len(self.run.step_times)
        return float(np.median(self.run.per_step(self.instants & self.run.window)))


def microseconds(nanoseconds: float) -> float:
    return float(nanoseconds) / 1e3


def time(nanoseconds: float) -> str:
    return duration(float(nanoseconds) / 1e9)


def portion(run: Run, lost: float) -> str:
    """Such as "35% of each step (58.0 ms of 167 ms)"."""
    steps, whole = len(run.step_times), max(run.window.length, 1)
    what = "the run" if run.steps.source == "whole" else "each step" if steps > 1 else "the step"
    return f"{percent(lost / whole)} of {what} ({time(lost / steps)} of {time(whole / steps)})"


def in_sentence(sentence: str) -> str:
    """With a small first letter, unless it begins with a name."""
    is_ours = re.match("(The|This|Steps|Tensors|Time|Nearly) ", sentence)
    return sentence[0].lower() + sentence[1:] if is_ours else sentence


def short(name: str) -> str:
    """A C++ kernel's name without its parameters, and any other name cut to fit a line."""
    if re.search(r"\.py\(\d+\): ", name):  # A Python function, after its file's whole path.
        name = name.rpartition("/")[2]
    elif re.match(r"void |[\w:]+\(.*\)$", name):
        bare = name.removeprefix("void ").replace("(anonymous namespace)::", "")
        name = re.split(r"[<(]", bare, maxsplit=1)[0] or name
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def how_to_record_host(run: Run) -> str:
    return {
        "pytorch": "record with ProfilerActivity.CPU and with_stack=True",
        "xspace": "record with python_tracer_level=1",
        "nsight": "record with `nsys profile --trace=cuda,nvtx`, and put NVTX ranges in the code",
        "rocprof": "record with `rocprofv3 --runtime-trace`",
    }.get(run.trace.format, "profile the Python code, as with cProfile")


def host_activity(run: Run, instants: Intervals) -> str:
    """The operator, annotation or innermost Python function that fills most of a wait, or ""."""
    trace = run.trace
    wanted = trace.category >= Category.OPERATOR
    wanted &= (trace.category <= Category.PYTHON) & ~trace.named("^ProfilerStep#|^model_run$")
    wanted[[step.event for step in trace.steps]] = False
    # A thread that only sleeps has functions that cover everything.
    wanted &= (np.bincount(trace.track[run.on_host], minlength=len(trace.tracks)) > 0)[trace.track]
    covered = run.time_during(wanted, instants)
    names = np.flatnonzero((covered > 0) & (covered >= _MOST_OF_IT * instants.length))
    whole = trace.time_by_name(wanted)
    return short(trace.names[names[whole[names].argmin()]]) if len(names) else ""
