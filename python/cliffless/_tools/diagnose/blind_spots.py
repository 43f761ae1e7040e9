"""What the traces cannot show, and how to record it."""

from collections.abc import Iterator

from cliffless._tools.diagnose.cause import how_to_record_host, time
from cliffless._tools.diagnose.job import Job
from cliffless._tools.diagnose.rules import drift
from cliffless._tools.diagnose.run import Run
from cliffless._tools.diagnose.traces import Category
from cliffless._tools.report import count, percent

_MUCH_UNLAUNCHED = 0.1  # Of the device's events. A few at the recording's start are usual.
_UNEVEN = 10  # The longest warm step over the shortest.
_MUCH_UNSEEN = 0.3  # Of a step on a CPU, outside any operator.
_MARK_STEPS = {
    "pytorch": "call the profiler's step() after each one, or record with `cliffless run --trace`",
    "tensorflow": "merge the timelines of several runs into one file",
    "nsight": "put an NVTX range named step around each",
    "rocprof": "put a ROCTx range named step around each, and record with --runtime-trace",
    "onnxruntime": "run the session several times before end_profiling()",
}
_STEP_MARKS_OF_XSPACE = {
    "jax": "jax.profiler.StepTraceAnnotation",
    "tensorflow": "tf.profiler.experimental.Trace",
    "pytorch/xla": "torch_xla.debug.profiler.StepTrace",
}


def blind_spots(job: Job, *, of_drift: bool = True) -> list[str]:
    lines = [line for run in job.runs for line in _of_run(run, of_drift)]
    by_topic = {line.partition(",")[0]: line for line in reversed(lines)}
    distinct = [line for line in dict.fromkeys(lines) if line in by_topic.values()]
    return [*distinct, *_of_ranks(job)]


def _of_run(run: Run, of_drift: bool) -> Iterator[str]:
    trace = run.trace
    if trace.format == "chrome":
        yield (
            "No event is an operator or a kernel of a framework that is known here, so no cause "
            "can be told: record with PyTorch's profiler, TensorFlow's timeline or ONNX Runtime's."
        )
        return
    if run.steps.source == "whole":
        remedy = _MARK_STEPS.get(trace.format, "record several")
        if trace.format == "xspace":
            mark = _STEP_MARKS_OF_XSPACE.get(trace.framework, "a range of the profiler")
            remedy = f"wrap each in {mark}, with its step_num"
        yield f"No steps are marked or repeat, so warm-up and drift may go unseen: {remedy}."
    elif of_drift and len(run.step_times) < drift.FEWEST_STEPS:
        yield (
            f"Drift cannot be seen, with only {count(len(run.step_times), 'warm step')}: record "
            f"at least {drift.FEWEST_STEPS}, or diff an early trace against a late one."
        )
    if run.step_times.max() > _UNEVEN * run.step_times.min():
        yield (
            f"Steps differ widely, from {time(run.step_times.min())} to "
            f"{time(run.step_times.max())}, so no one time stands for them: mark like steps alone."
        )
    if (unseen := run.share(run.unseen)) >= _MUCH_UNLAUNCHED:
        yield (
            f"Work that was launched waits in the queue, while the {run.unit} seems idle for "
            f"{percent(unseen)} of the time. It is then busy with what the recording lacks, such "
            "as an earlier step or a graph's kernels: synchronise when the profiler starts."
        )
    if trace.format == "pytorch":
        yield from _of_pytorch(run)
    elif trace.format in ("nsight", "rocprof") and not run.on_host.any():
        yield f"The host's work is missing, so idle time has no cause: {how_to_record_host(run)}."
    elif trace.format == "xspace" and not run.on_gpu and not trace.has_shapes:
        yield (
            "Shapes are missing, so a larger input looks like slower operators: "
            "log the inputs' shapes in the program."
        )
    elif trace.format == "onednn":
        yield (
            "The log holds oneDNN's primitives alone, not data loading or other operators: "
            "record those with the framework's profiler."
        )
        if not trace.metadata.get("timestamps"):
            yield "The log has no clock, so pauses are hidden: set ONEDNN_VERBOSE_TIMESTAMP=1."
    elif trace.format == "tensorflow":
        yield (
            "A timeline has no shapes, and misses what happens between two runs: time the input "
            "pipeline apart, and log shapes with ONEDNN_VERBOSE=1."
        )


def _of_pytorch(run: Run) -> Iterator[str]:
    trace = run.trace
    if not trace.of(Category.OPERATOR).any():
        yield (
            "The host's operators are missing, so idle time and kernels cannot be traced to them: "
            "add ProfilerActivity.CPU to the profiler's activities."
        )
    elif not trace.has_shapes:
        yield (
            "Shapes are missing, so layers cannot be told apart or set against the roofline: "
            "pass record_shapes=True to the profiler."
        )
    if run.on_gpu:
        unlaunched = (trace.on_device & (trace.launch < 0)).sum() / trace.on_device.sum()
        if unlaunched >= _MUCH_UNLAUNCHED and run.on_host.any():
            yield (
                f"Some device events have no launch call, {percent(unlaunched)} of them. They "
                "count as work, but belong to no operator: record with a newer PyTorch, and "
                "synchronise before the profiler starts."
            )
    elif trace.listed_devices or trace.of(Category.RUNTIME).any() or trace.backend == "nccl":
        yield (
            "The machine has a GPU, but the trace shows no work on it. If the model ran there, add "
            "ProfilerActivity.CUDA to the activities; if it should have, run `cliffless doctor`."
        )
    elif (unseen := run.share(run.idle)) >= _MUCH_UNSEEN and not trace.of(Category.PYTHON).any():
        yield (
            f"Python code outside any operator is not shown, and takes {percent(unseen)}"
            " of the time: pass with_stack=True to the profiler."
        )


def _of_ranks(job: Job) -> Iterator[str]:
    world_size = max(run.trace.world_size or 0 for run in job.runs)
    present = len({run.trace.rank for run in job.runs})
    if len(job.runs) == 1 and job.exchanges and len(job.runs[0].trace.devices) > 1:
        yield "One device is analysed, so its waiting for the others looks like communication."
    elif present < world_size or (len(job.runs) == 1 and job.exchanges):
        share = f"{present} of {world_size} ranks" if present < world_size else "one rank"
        yield (
            f"With only {share} here, waiting for the others looks like communication: "
            "save every rank's trace in one folder, and pass that."
        )
    elif len(job.exchanges) > 1 and not any(rank.is_matched for rank in job.exchanges.values()):
        yield (
            "The ranks' collectives could not be matched, so waiting looks like communication: "
            "record the same steps on every rank."
        )
