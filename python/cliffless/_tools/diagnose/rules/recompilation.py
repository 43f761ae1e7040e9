"""Programs that are compiled again and again, most often for new shapes."""

from collections.abc import Iterator

import numpy as np

from cliffless._tools.diagnose.cause import Cause, microseconds, portion, short, time
from cliffless._tools.diagnose.run import Run
from cliffless._tools.diagnose.traces import Intervals
from cliffless._tools.report import Finding, count

_NOTABLE = 0.15
_REMEDIES = {
    "jax": "pad inputs to a few fixed shapes, drop the last partial batch, and call jax.jit once, "
    "outside the loop, with the same static arguments; JAX_EXPLAIN_CACHE_MISSES=1 names the cause",
    "tensorflow": "pad inputs to a few fixed shapes, pass drop_remainder=True to batch(), and give "
    "tf.function tensors in place of Python numbers, or an input_signature",
    "pytorch": "pass dynamic=True to torch.compile, or pad inputs to a few fixed shapes; "
    "TORCH_LOGS=recompiles names the cause",
}
_OTHERWISE = "pad inputs to a few fixed shapes, and keep changing numbers out of the program"


def find(run: Run, idle: Intervals) -> Iterator[Cause]:
    trace, again = run.trace, run.recompilations & run.counted
    lost = trace.intervals(again) & idle
    if not lost.length:
        return
    name, _ = run.longest_during(again, lost)
    subject = short(name.removeprefix("PjitFunction(").removesuffix(")"))
    steps = len(np.unique(run.step_of[again]))
    where = "" if run.steps.source == "whole" else f", in {steps} of {len(run.step_times)} steps"
    finding = Finding(
        "recompilation",
        subject,
        f"{count(int(again.sum()), 'call')} compiled a program again{where}, led by {subject}; "
        f"nothing was computed during {time(lost.length)} of that",
        _REMEDIES.get(trace.framework, _OTHERWISE),
        microseconds(lost.length),
        summary=f"Time goes to compiling {subject} again: {portion(run, lost.length)}.",
    )
    yield Cause(finding, run.share(lost) >= _NOTABLE, run, lost)
