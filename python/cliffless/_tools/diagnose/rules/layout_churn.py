"""Time spent converting tensors from one memory layout to another."""

from collections.abc import Iterator

from cliffless._tools.diagnose.cause import Cause, microseconds, portion, short, time
from cliffless._tools.diagnose.columns import inside
from cliffless._tools.diagnose.convolutions import CONVOLUTION
from cliffless._tools.diagnose.run import Run
from cliffless._tools.diagnose.traces import Intervals
from cliffless._tools.report import Finding

_NOTABLE_ON_GPU = 0.1
_NOTABLE_ON_CPU = 0.25  # oneDNN's blocked layouts cost some reordering in any eager framework.
_NOTABLE_IN_LOG = 0.45  # The same, where the time of all other operators is missing.
_KERNELS = r"(?i)nc[dh]+wTon[dh]+wc|n[dh]+wcToNc[dh]+w|batched_transpose|SwapDimension"
_OPERATORS = r"^(reorder|Reorder(Input|Output)|Transpose|_MklToTf|aten::to_mkldnn|aten::to_dense)$"


def find(run: Run, idle: Intervals) -> Iterator[Cause]:
    trace = run.trace
    converts = trace.named(_OPERATORS)
    if run.on_gpu:
        converts = inside(trace, converts) | trace.named(_KERNELS)
    else:
        converts |= trace.named("^aten::contiguous$") & inside(trace, trace.named(CONVOLUTION))
    converts &= run.work & run.counted
    converting = trace.intervals(converts) & run.window
    if not converting.length:
        return
    subject = short(run.longest_during(converts, converting)[0])
    finding = Finding(
        "layout_churn",
        subject,
        f"{int(converts.sum()):,} of {int((run.work & run.counted).sum()):,} "
        f"{'kernels and copies' if run.on_gpu else 'operators'} only convert layouts, led by "
        f"{subject}, and take {time(converting.length)}",
        "keep one layout throughout: "
        + (
            "move the model and its inputs to memory_format=torch.channels_last"
            if trace.framework == "pytorch"
            else "use channels-last from the input on, and convert constant weights once"
        ),
        microseconds(converting.length),
        summary=f"Tensors are converted between layouts: {portion(run, converting.length)}.",
    )
    least = _NOTABLE_ON_GPU if run.on_gpu else _NOTABLE_ON_CPU
    least = _NOTABLE_IN_LOG if trace.format == "onednn" else least
    yield Cause(finding, run.lasting_share(converting) >= least, run, converting)
