"""What becomes of a failed write to standard output or standard error."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import IO


class OutputLost(Exception):
    """The answer could not be written to standard output. The message is for the user."""


@contextlib.contextmanager
def writing_to(stream: IO[str]) -> Iterator[None]:
    """The block must flush. Work goes on without standard error, or a reader that has left."""
    try:
        yield
    except OSError as error:
        # What is still buffered would fail again when Python exits.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            raise OutputLost(f"cannot write to standard output: {error.strerror}") from None
