"""Reads a file that a command was given, which may be a pipe or a device without an end."""

import contextlib
import io
import os
from collections.abc import Iterator

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


@contextlib.contextmanager
def open_input(path: str) -> Iterator[io.BufferedReader]:
    """Whatever goes wrong in the block becomes a ValueError that names the file."""
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    except RecursionError:
        raise ValueError(f"{path}: its values are nested too deeply") from None
    except MemoryError:
        raise ValueError(f"{path}: it does not fit in this machine's memory") from None


def read_at_most(file: io.BufferedReader, limit: int, kind: str) -> bytes:
    """`limit` is in bytes, and `kind` is such as "a script"."""
    if os.fstat(file.fileno()).st_size <= limit:
        data = io.BytesIO()
        while data.tell() <= limit:
            if not data.write(file.read(MIB)):
                return data.getvalue()
    name, unit = next(u for u in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)) if limit >= u[1])
    raise ValueError(f"it is larger than the limit of {limit // unit} {name} for {kind}")
