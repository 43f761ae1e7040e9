"""Numbers in words, and users' text made safe to show."""

import math
import re

# Controls, marks that break or reorder a line, and the surrogates of an undecodable file name.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PREFIXES = (("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3))
_ROUNDS_TO_ONE = 0.9995  # In three digits.


def plain(text: str) -> str:
    """One line, with what a terminal would obey spelt as escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text)


def plain_lines(text: str) -> list[str]:
    return [plain(line) for line in text.split("\n")]


def figure(value: float) -> str:
    """Three significant digits or the whole number, without an exponent: 0.0123, 1.20, 12,345."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    decimals = 2 - math.floor(math.log10(abs(value) / _ROUNDS_TO_ONE))
    return f"{value:,.{max(decimals, 0)}f}"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if abs(seconds) >= size * _ROUNDS_TO_ONE:
            return f"{figure(seconds / size)} {unit}"
    return f"{figure(seconds * 1e6)} µs"


def quantity(value: float, unit: str) -> str:
    """With a decimal prefix: quantity(2.5e9, "B/s") is "2.50 GB/s"."""
    for prefix, size in _PREFIXES:
        if abs(value) >= size * _ROUNDS_TO_ONE:
            return f"{figure(value / size)} {prefix}{unit}"
    return f"{value:.0f} {unit}"


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.0095 else f"{share:.0%}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
