"""Builds HTML. A plain string is always escaped, so that forgetting to do so is not possible."""

import html
from collections.abc import Iterable, Sequence

from cliffless._tools.report.text import plain

_COLOURS = 8  # As in page.css.


class Markup(str):
    """Text that is already HTML."""


def tag(name: str, /, *children: str | Iterable[str], **attributes: str | float | None) -> Markup:
    """In an attribute's name, `class_` is class and `data_value` is data-value."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{join(*children)}</{name}>")


def join(*children: str | Iterable[str]) -> Markup:
    return Markup("".join(_escape(c) if isinstance(c, str) else join(*c) for c in children))


def colour(index: int) -> str:
    """The class of a series."""
    return f"c{index % _COLOURS}"


def legend(series: Sequence[str]) -> Markup:
    keys = [tag("li", tag("i", class_=colour(i)), name) for i, name in enumerate(series) if name]
    return tag("ul", keys, class_="legend") if keys else Markup()


def share(fraction: float) -> str:
    """A coordinate. Plots are in percentages, so that they stretch and their text does not."""
    return f"{fraction:.2%}"


def _escape(text: str) -> str:
    return text if isinstance(text, Markup) else html.escape(plain(text))
