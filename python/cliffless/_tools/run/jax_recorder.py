"""Collects the calls that compiled JAX programs made to our kernels."""

import contextlib
import json
import re
from collections.abc import Callable

import jax

from cliffless._native.jax import Ledger
from cliffless._tools.bench.roofline import Work
from cliffless._tools.run import jax_replay
from cliffless._tools.run.summary import Key, Row, Run, Warm, total_seconds
from cliffless.jax import _job, _obstacles

# Scopes that JAX adds for a compiled function and for control flow.
_OWN_SCOPES = re.compile(r"\b(p?jit|pmap)\([^()]*\)|\b(while/body|closed_call|checkpoint)\b")
_TRANSFORMATIONS = re.compile(r"\w+\(|\)")


class JaxRecorder:
    def __init__(self, check: bool, compare: bool, began: float) -> None:
        self._check, self._compare, self._began = check, compare, began
        self._ledger = Ledger()
        self._declined = _obstacles.declined.copy()
        self._replays: dict[Key, tuple[Row, _job.Label]] = {}

    def stop(self, run: Run) -> dict[str, float]:
        """Adds what was recorded to `run`. Returns what took the rest of its time."""
        entries = self._ledger.entries()
        del self._ledger
        run.declined |= _obstacles.declined - self._declined
        starts = []
        for text, entry in entries.items():
            label = _job.Label(*json.loads(text))
            if _job.UNLISTED in label.name:
                continue
            fresh = Row(label.layer, label.direction, (entry.plan,), framework="JAX")
            row, _ = self._replays.setdefault(fresh.key, (fresh, label))
            work = Work(label.flops, label.bytes)
            row.count(_module_name(label.name), entry.calls, entry.seconds, work)
            warm = entry.calls - 1, entry.warm_seconds, entry.warm_span, entry.longest_span
            row.warm.add(Warm(*warm))
            run.threads = entry.threads
            starts.append(entry.first_start)
        rows = [row for row, _ in self._replays.values()]
        run.rows += rows
        if not rows:
            return {}
        start_up = min(starts) - self._began
        between = sum(max(row.warm.usual_span - row.warm.seconds, 0) for row in rows)
        other = max(run.seconds - start_up - between - total_seconds(rows), 0)
        return {
            "start-up and compiling": start_up,
            "other work in the steps": between,
            "work outside the steps": other,
        }

    def replay(self, is_wanted: Callable[[Row], bool]) -> None:
        """After `stop`. No Python runs inside a compiled program, so this is also the check."""
        for row, label in self._replays.values() if self._check or self._compare else ():
            if not is_wanted(row):
                continue
            try:
                with jax_replay.default_settings():
                    replay = jax_replay.Replay(label)
                    if self._check:
                        row.add(replay.check())
                    if self._compare:
                        row.comparison = replay.race()
            except Exception as error:  # The program's own run has ended well.
                first_line = str(error).partition("\n")[0]
                failure = f"raised {type(error).__name__}: {first_line}"
                row.unchecked = failure if self._check and not row.errors else None
                row.uncompared = failure if self._compare else None

    @staticmethod
    def wait_for_results() -> None:
        """A compiled function returns before its work is done."""
        if _job.register.cache_info().currsize:  # Otherwise this might start a backend.
            with contextlib.suppress(RuntimeError):  # The program has met it, or never will.
                jax.block_until_ready(jax.live_arrays())


def _module_name(scopes: str) -> str:
    names = _TRANSFORMATIONS.sub("", _OWN_SCOPES.sub("", scopes)).split("/")
    return "/".join(filter(None, names))
