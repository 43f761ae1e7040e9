"""The device computes nothing while data moves to or from the host."""

from collections.abc import Iterator

from cliffless._tools.diagnose import xla
from cliffless._tools.diagnose.cause import Cause, microseconds, portion, short, time
from cliffless._tools.diagnose.run import Run
from cliffless._tools.diagnose.traces import Category, Details, Intervals, Mask
from cliffless._tools.report import Finding, count, percent

_NOTABLE = 0.25
_NOTABLE_INFEED = 0.15
_WITH_HOST = r"(?i)[HD]to[HD]|[HD]2[HD]|Host"
_WITHIN_ONE_SIDE = r"(?i)DtoD|D2D|HtoH|H2H"
_HOST_MEMORY = "S(5)"  # XLA's number for that space, in a layout.


def find(run: Run, idle: Intervals) -> Iterator[Cause]:
    trace, work = run.trace, run.work & run.counted
    if not run.on_gpu:
        return
    copies = trace.of(Category.COPY) & trace.named(_WITH_HOST) & ~trace.named(_WITHIN_ONE_SIDE)
    transfers = work & (copies | xla.where(trace, work, _waits_for_host))
    infeeds = xla.where(trace, work, lambda details: details.category == "infeed")
    if not (transfers.any() or infeeds.any()):
        return
    exposed = run.window - trace.intervals(run.work & ~transfers & ~infeeds)
    if lost := trace.intervals(infeeds) & exposed:
        remedy = "speed the input pipeline up: read and map in parallel, cache, and prefetch"
        finding = _finding(run, "input_bound", infeeds, lost, "waits for data", remedy)
        yield Cause(finding, run.lasting_share(lost) >= _NOTABLE_INFEED, run, lost)
    if lost := trace.intervals(transfers) & exposed:
        doing = "waits for transfers to and from the host"
        finding = _finding(run, "transfer_bound", transfers, lost, doing, _remedy(run, transfers))
        yield Cause(finding, run.lasting_share(lost) >= _NOTABLE, run, lost)


def _waits_for_host(details: Details) -> bool:
    is_wait = details.category.endswith("-done") or details.category == "copy"
    is_exchange = details.category.startswith("host ") or details.category == "outfeed"
    return is_exchange or (is_wait and _HOST_MEMORY in details.text)


def _finding(
    run: Run, kind: str, events: Mask, lost: Intervals, doing: str, remedy: str
) -> Finding:
    name, _ = run.longest_during(events, lost)
    example = (events & (run.trace.name == run.trace.names.index(name))).argmax()
    arrays = [*xla.tiled_arrays(run.trace.details(int(example)).text)]
    size = f" ({arrays[0].bytes / 1e9:.3g} GB each)" if arrays else ""
    share = lost.length / max((run.computing & run.window).length, 1)
    return Finding(
        kind,
        short(name),
        f"{count(int(events.sum()), 'transfer')}, led by {short(name)}{size}, take "
        f"{time(lost.length)} with no computation beside them, {percent(share)} of the busy time",
        remedy,
        microseconds(lost.length),
        summary=f"The {run.unit} {doing}: {portion(run, lost.length)}.",
    )


def _remedy(run: Run, transfers: Mask) -> str:
    keep = f"keep weights and activations on the {run.unit} if they fit, or use a shorter type"
    if run.trace.framework not in ("pytorch", "nsight", "rocprof"):
        return f"{keep}; offload less to host memory, and prefetch the next input"
    pin = "use pinned memory, and " * ("Pageable" in run.longest_during(transfers, run.window)[0])
    flag = " with non_blocking=True" * (run.trace.framework == "pytorch")
    return f"{keep}; {pin}copy ahead on a second stream{flag}"
