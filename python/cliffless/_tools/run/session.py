"""Records one process, or one block of code, on every framework."""

import dataclasses
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from cliffless import _native
from cliffless._tools.run import frameworks, ranks
from cliffless._tools.run.import_hook import after_import
from cliffless._tools.run.summary import Pace, Row, Run, total_seconds

if TYPE_CHECKING:
    from cliffless._tools.run.jax_recorder import JaxRecorder
    from cliffless._tools.run.recorder import Recorder

_LEAST_WARM_SHARE = 1 / 3  # Of the calls. With fewer, the program did not take a second step.


@dataclasses.dataclass(frozen=True)
class Settings:
    """The flags of `cliffless run` that hold for every process."""

    algorithm: str = "auto"
    gpu: bool = False
    compare: bool = False
    check: bool = False
    trace: str | None = None
    leave_allocator: bool = False


class Session:
    def __init__(
        self, settings: Settings, on_work: Callable[[], None] = lambda: None, is_fork: bool = False
    ) -> None:
        """`on_work` is called once our kernels have work, or may have without our seeing it."""
        self._settings, self._on_work = settings, on_work
        self._began = time.monotonic()
        self._recorders: list[Recorder | JaxRecorder] = []
        self._engines = _engine_counts()
        self._jax: JaxRecorder | None = None
        self._watches = [after_import("torch", self._record_torch)]
        self._watches.append(after_import("jax", lambda: self._watch_jax(is_fork)))

    def abandon(self) -> None:
        for call_off in self._watches:
            call_off()

    def stop(self, allocator_left: str | None, waits: bool = True) -> Run:
        """`waits` is whether to wait for work that JAX has begun."""
        self.abandon()
        if waits and self._jax is not None:
            self._jax.wait_for_results()
        seconds, settings = time.monotonic() - self._began, self._settings
        run = Run(seconds, _native.instruction_set(), settings.check, ranks.Rank(), allocator_left)
        for recorder in self._recorders:
            known = len(run.rows)
            rest = recorder.stop(run)
            pace = _pace(run.rows[known:], seconds, rest)
            if pace.layer_seconds > (run.pace.layer_seconds if run.pace else 0):
                run.pace, run.processes = pace, 1
        run.engines += _engine_counts() - self._engines
        run.frameworks = frameworks.imported()
        run.obstacles = [*frameworks.obstacles(bool(run.rows or run.engines))]
        if settings.gpu and "PyTorch" in run.frameworks:
            from cliffless._tools.run import gpu

            run.gpu = gpu.lines()
        return run

    def replay(self, is_wanted: Callable[[Row], bool] = lambda _: True) -> None:
        """Completes the rows that `stop` gave."""
        for recorder in self._recorders:
            recorder.replay(is_wanted)

    def _record_torch(self) -> None:
        from cliffless._tools.run.recorder import Recorder

        recorder = Recorder(self._settings.check, self._settings.compare, self._on_work)
        recorder.start(self._began)
        self._recorders.append(recorder)

    def _watch_jax(self, is_fork: bool) -> None:
        from cliffless.jax import _obstacles

        try:
            from cliffless._tools.run.jax_recorder import JaxRecorder
            from cliffless.jax._job import observers
        except _obstacles.MOVED as error:
            _obstacles.warn(error)
            return

        def record() -> None:
            if self._jax is None:
                self._jax = JaxRecorder(self._settings.check, self._settings.compare, self._began)
                self._recorders.append(self._jax)

        def on_compile() -> None:
            record()
            self._on_work()

        if not is_fork:  # A fork can use JAX only if its parent has not, and must then compile.
            record()
        observers.add(on_compile)
        self._watches.append(lambda: observers.discard(on_compile))


def _pace(rows: list[Row], seconds: float, rest: dict[str, float]) -> Pace:
    warm = {row.key: row.warm.calls for row in rows}
    has_steps = sum(warm.values()) >= _LEAST_WARM_SHARE * sum(row.calls for row in rows)
    steps = sum(row.warm.usual_span for row in rows) if has_steps else 0
    return Pace(seconds, total_seconds(rows), rest, steps, warm)


def _engine_counts() -> Counter[str]:
    provider = sys.modules.get("cliffless.onnxruntime._provider")
    return Counter(provider.counts()._asdict() if provider else {})
