"""Progress on standard error: a bar on a terminal, and otherwise a line for each layer."""

import time

import rich.progress
from rich.table import Column

from cliffless._tools.report import plain
from cliffless._tools.report.terminal import console

_SECONDS_PER_REDRAW = 0.2


class Progress:
    """Draws only when told to, between turns. A thread of its own would disturb the timings."""

    def __init__(self, layers: int) -> None:
        self._layers, self._started, self._label, self._drawn_at = layers, 0, "", 0.0
        self._console = console(stderr=True)
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=20),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeElapsedColumn(),
            rich.progress.TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
            ),
            console=self._console,
            auto_refresh=False,
            transient=True,
            expand=True,
        )
        self._task = self._bar.add_task("", total=layers)

    def __enter__(self) -> "Progress":
        if self._console.is_interactive:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._console.is_interactive:
            self._bar.stop()

    def start(self, name: str) -> None:
        self._started += 1
        self._label = f"{self._started}/{self._layers} {plain(name)}"
        if self._console.is_interactive:
            self._draw(self._label, 0)
        else:
            self._console.print(f"measuring {self._label}", soft_wrap=True)

    def update(self, name: str, number: int, passes: int, done: float) -> None:
        if self._console.is_interactive and time.monotonic() - self._drawn_at > _SECONDS_PER_REDRAW:
            self._draw(f"{self._label}, {name}", (number + done) / passes)

    def _draw(self, text: str, done: float) -> None:
        completed = self._started - 1 + done
        self._bar.update(self._task, description=text, completed=completed, refresh=True)
        self._drawn_at = time.monotonic()
