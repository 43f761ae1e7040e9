"""What `cliffless.profile` does, and what it gives."""

import contextlib
import os
from collections.abc import Iterator

from cliffless._tools.report import page
from cliffless._tools.report.file import checked_file
from cliffless._tools.report.markup import tag
from cliffless._tools.run import answer, details, report, roof, text
from cliffless._tools.run.frameworks import Frameworks
from cliffless._tools.run.session import Session, Settings
from cliffless._tools.run.summary import Run

_MORE = "the report that save() writes"


class Profile:
    """What a block ran on our kernels. It prints as the summary of `cliffless run`."""

    def __init__(self) -> None:
        self._run: Run | None = None

    @property
    def passed(self) -> bool | None:
        """Whether the check passed. None if nothing was checked."""
        run = self._finished()
        return not run.mismatches() if run.errors() else None

    def save(self, file: str | os.PathLike[str]) -> None:
        """Writes a self-contained page to FILE.html, or the data to FILE.json."""
        run, target = self._finished(), checked_file(os.fspath(file))
        run.roof = run.roof or roof.measure(run)
        report.write(target, "cliffless.profile()", run)

    def __repr__(self) -> str:
        if self._run is None:
            return "cliffless: the profiled block has not ended yet."
        return text.render(self._run, more=_MORE).strip("\n")

    def _repr_html_(self) -> str | None:
        """Without styles or scripts, so that it takes the notebook's own look."""
        if (run := self._run) is None:
            return None
        headline, *others = *answer.sentences(run), *details.check_lines(run), *text.remarks(run)
        lines = tag("p", tag("strong", f"cliffless: {headline}")), *(tag("p", p) for p in others)
        return str(tag("div", lines, page.bare_table(text.module_table(run, text.COSTLIEST))))

    def _finished(self) -> Run:
        if self._run is None:
            raise RuntimeError("the profiled block has not ended yet")
        return self._run


@contextlib.contextmanager
def profiling(compare: bool, check: bool) -> Iterator[Profile]:
    result, frameworks = Profile(), Frameworks()
    session = Session(Settings(compare=compare, check=check))
    is_complete = False
    try:
        yield result
        is_complete = True
    finally:
        try:
            result._run = session.stop("only `cliffless run` tunes it", waits=is_complete)
            result._run.is_block = True
            if is_complete:
                session.replay()
        finally:
            frameworks.restore()
