"""What is kept on disk between runs. A damaged file counts as absent, and writing may fail."""

import contextlib
import hashlib
import json
import os
from pathlib import Path

_FORMAT = "gpu-1"  # Another format gets another folder, so that releases can share a cache.


def folder() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root, "cliffless", _FORMAT)


def digest(key: object) -> str:
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()


def read(key: object) -> bytes | None:
    name = digest(key)
    try:
        checksum, _, content = (folder() / name).read_bytes().partition(b"\n")
    except OSError:
        return None
    return content if checksum == _checksum(name, content) else None


def write(key: object, content: bytes) -> None:
    """Whole or not at all, since the ranks of a job write at once."""
    name = digest(key)
    draft = folder() / f".{os.urandom(8).hex()}"
    try:
        folder().mkdir(parents=True, exist_ok=True)
        draft.write_bytes(_checksum(name, content) + b"\n" + content)
        draft.replace(folder() / name)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).hexdigest().encode()
