"""Reading /proc and /sys, where any file may be missing, forbidden or emulated."""

import math
import re
from pathlib import Path
from typing import NamedTuple


class Mount(NamedTuple):
    subtree: str
    point: str
    kind: str
    options: str


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def read_fields(path: Path, separator: str | None) -> dict[str, str]:
    """A name and a value on each line. The first of a name wins."""
    pairs = (line.split(separator, 1) for line in reversed(read_text(path).splitlines()))
    return {pair[0].strip(): pair[1].strip() for pair in pairs if len(pair) == 2}


def leading_number(text: str) -> float | None:
    """None for a negative one too, which is how the kernel says "no limit"."""
    try:
        number = float(text.split()[0])
    except (IndexError, ValueError):
        return None
    return number if 0 <= number < math.inf else None


def read_mounts(root: Path) -> list[Mount]:
    mounts = []
    for line in read_text(root / "proc/self/mountinfo").splitlines():
        # id parent device subtree mount-point options... - type source options
        before, _, after = (part.split(" ") for part in line.partition(" - "))
        if len(before) >= 5 and len(after) >= 3:
            mounts.append(Mount(_unescape(before[3]), _unescape(before[4]), after[0], after[2]))
    return mounts


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)
