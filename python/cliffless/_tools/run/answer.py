"""The sentences with which a summary and a report begin."""

from collections.abc import Iterator

from cliffless._tools.report import count, duration, percent
from cliffless._tools.run.summary import Run, total_seconds

_LARGEST_PARTS = 4
_NOTABLE_SHARE = 0.02


def sentences(run: Run) -> list[str]:
    """The gain, the check's verdict, and where the time went."""
    if not run.rows:
        return [*(_engines(run) or _why_nothing_ran(run)), *run.obstacles, *_check(run)]
    return [*_gain(run), *_check(run), *_shares(run), *_busy(run), *_engines(run), *run.obstacles]


def check_verdict(run: Run) -> str | None:
    errors = [error for _, _, error in run.errors()]
    if mismatches := run.mismatches():
        where = f" on rank {run.rank.number}" if run.rank.total > 1 else ""
        results = count(len(mismatches), "result")
        return f"Check FAILED{where}: {results} off by more than rounding."
    if not errors:
        return None
    data = ", for JAX on random data" * any(row.framework == "JAX" for row in run.rows)
    calls = count(sum(row.checked_calls for row in run.rows), "call")
    return (
        f"Check passed: {count(len(errors), 'result')} compared with {run.stock}'s in {calls}"
        f"{data}, largest relative error {max(errors):.1e}."
    )


def _gain(run: Run) -> Iterator[str]:
    if (replayed := run.replayed()) is None:
        return
    layers = f"{replayed.gain:.2f}×"
    if (gain := run.step_gain()) is None:
        yield (
            f"Our layers alone ran {layers} as fast as on stock {run.stock}. "
            "Too few of them ran twice to time a whole step."
        )
    else:
        yield (
            f"The whole step ran an estimated {gain:.2f}× as fast as on stock {run.stock} "
            f"(our layers alone: {layers})."
        )
    if run.is_replay_disturbed():
        yield "The machine was busy during the replay, so these gains cannot be trusted."


def _check(run: Run) -> Iterator[str]:
    if run.checked:
        yield check_verdict(run) or ("Nothing was checked." if run.rows else "Nothing to check.")


def _shares(run: Run) -> Iterator[str]:
    pace, layers = run.pace, count(len(run.layers()), "distinct layer")
    ours, whole = (
        (pace.layer_seconds, pace.seconds) if pace else (total_seconds(run.rows), run.seconds)
    )
    where = f", in the busiest of {run.processes} processes" * (run.processes > 1)
    yield (
        f"{layers} took {percent(ours / whole)} of the run on our kernels: {duration(ours)} of "
        f"{duration(whole)}{where} ({run.instruction_set}, {count(run.threads, 'thread')})."
    )
    rest = sorted(pace.rest.items() if pace else (), key=lambda part: -part[1])[:_LARGEST_PARTS]
    parts = [f"{name} {percent(s / whole)}" for name, s in rest if s >= _NOTABLE_SHARE * whole]
    if parts:
        yield f"The rest: {', '.join(parts)}."


def _busy(run: Run) -> Iterator[str]:
    if slowed := run.slowed():
        layers = count(len({row.layer for row, _ in slowed}), "layer")
        worst = max(factor for _, factor in slowed)
        yield (
            f"The machine was busy: {layers} ran up to {worst:.1f}× slower in the run than in the "
            "replay. Try `cliffless doctor`."
        )


def _engines(run: Run) -> list[str]:
    """What ran as whole graphs, and so has no rows."""
    counts, found = run.engines, []
    if counts["nodes"]:
        found.append(
            f"ONNX Runtime: {count(counts['nodes'], 'node')} in {count(counts['parts'], 'part')} "
            f"ran {count(counts['runs'], 'time')} on cliffless."
        )
    if counts["graph"]:
        times = count(counts["graph"], "time")
        found.append(f"Parts of compiled models ran {times} on the graph engine.")
    return found


def _why_nothing_ran(run: Run) -> list[str]:
    headline = "No layer ran on our kernels."
    if run.obstacles:
        return [headline]
    if run.declined:
        return [headline, f"Every call that we saw was left to {run.stock}."]
    if not run.frameworks and run.is_command:
        return [
            headline,
            "No Python process that we reached imported PyTorch, JAX, Keras or ONNX Runtime.",
            "One that a shell gives a PYTHONPATH of its own, or -I, -E or -S, is out of reach.",
        ]
    if not run.frameworks:
        return [headline, "The program imported none of PyTorch, JAX, Keras and ONNX Runtime."]
    if run.frameworks == {"ONNX Runtime"}:
        return [headline, "No ONNX Runtime session for the CPU had a layer that we take."]
    return [headline, "The program called no convolution, recurrent layer or norm on the CPU."]
