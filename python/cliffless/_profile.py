"""The ways into `cliffless run`'s summary from Python. Its code is imported on first use."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cliffless._tools.run.block import Profile


def profile(compare: bool = False, check: bool = False) -> AbstractContextManager["Profile"]:
    """Runs a block on cliffless, and gives it the summary of `cliffless run`.

    After the block, `print(result)` shows it, `result.save(FILE)` writes the report, and
    `result.passed` is the verdict of the check. `compare` and `check` are as the flags.
    """
    from cliffless._tools.run.block import profiling

    return profiling(compare, check)


def load_ipython_extension(ipython: Any) -> None:
    """`%load_ext cliffless` turns cliffless on, and adds `%%cliffless`."""
    from cliffless._tools.run import notebook

    notebook.load(ipython)


def unload_ipython_extension(ipython: Any) -> None:
    """`%unload_ext cliffless` turns it off again."""
    from cliffless._tools.run import notebook

    notebook.unload(ipython)
