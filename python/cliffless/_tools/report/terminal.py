"""Findings, tables and JSON on standard output. Users' text is never read as markup."""

import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from cliffless._tools.report.file import to_json
from cliffless._tools.report.finding import Finding
from cliffless._tools.report.sections import Table, entry_text
from cliffless._tools.report.streams import writing_to
from cliffless._tools.report.text import plain, plain_lines

_UNLIMITED_WIDTH = 1 << 16  # A file or a pipe gets whole lines, which suit grep.
_NARROWEST_TEXT = 12  # Columns of text fold down to this. Numbers never fold.
_INDENT = " " * len("  evidence  ")
_ASCII = str.maketrans({"×": "x", "µ": "u", "→": "->", "±": "+-"})


class _Console(Console):
    def print(self, *objects: Any, **options: Any) -> None:
        with writing_to(self.file):
            super().print(*objects, **options)

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit.


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream is not None and stream.isatty() else _UNLIMITED_WIDTH
    return _Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def print_text(text: str = "", style: str = "") -> None:
    """One paragraph, wrapped to the terminal."""
    out = console()
    for line in _wrap(out, text, out.width):
        out.print(Text(line, style), soft_wrap=True)


def print_findings(findings: Iterable[Finding]) -> None:
    """Each after a blank line."""
    for finding in findings:
        print_text()
        print_text(finding.headline, "bold")
        _print_body(finding)


def print_verdict_and_findings(verdict: str, findings: Sequence[Finding]) -> None:
    """A verdict that is the first finding's headline is said once."""
    print_text(verdict, "bold")
    if findings and findings[0].headline == verdict:
        _print_body(findings[0])
        findings = findings[1:]
    print_findings(findings)


def print_table(table: Table) -> None:
    """After a blank line, and without its title. No figure is cut, however narrow the terminal."""
    out = console()
    rows = [[_showable(out, entry_text(entry)) for entry in row] for row in table.rows]
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    least_width = 0
    for index, name in enumerate(_showable(out, name) for name in table.columns):
        widest = max((cell_len(row[index]) for row in rows), default=0)
        is_numeric = table.is_numeric(index)
        least = widest if is_numeric else min(widest, _NARROWEST_TEXT)
        least = max([least, *map(cell_len, name.split())])
        is_fixed = least >= widest
        grid.add_column(
            Text(name),
            justify="right" if is_numeric else "left",
            overflow="fold",
            width=least if is_fixed and out.width < _UNLIMITED_WIDTH else None,
        )
        least_width += least + 2
    for row in rows:
        grid.add_row(*map(Text, row))
    print_text()
    options = out.options.update_width(max(out.width, least_width))
    for segments in out.render_lines(grid, options, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        out.print(line, soft_wrap=True)
    if table.caption:
        print_text(table.caption, "dim")


def print_json(data: Mapping[str, Any]) -> None:
    with writing_to(sys.stdout):
        print(to_json(data), end="", flush=True)


def _print_body(finding: Finding) -> None:
    out = console()
    remedies = (("remedy", text) for text in finding.remedy_lines or [finding.remedy])
    for label, text in (("evidence", finding.evidence), *remedies):
        for line in _wrap(out, text, out.width - len(_INDENT)) if text else ():
            margin = f"  {label}".ljust(len(_INDENT))
            out.print(Text.assemble((margin, "dim"), line), soft_wrap=True)
            label = ""
    for line in plain_lines(finding.code) if finding.code else ():
        out.print(Text((_INDENT + line).rstrip(), "cyan"), soft_wrap=True)


def _wrap(out: Console, text: str, width: int) -> list[str]:
    lines = textwrap.wrap(_showable(out, text), max(width, _NARROWEST_TEXT), break_on_hyphens=False)
    return lines or [""]


def _showable(out: Console, text: str) -> str:
    text = plain(text) if out.encoding.startswith("utf") else plain(text).translate(_ASCII)
    return text.encode(out.encoding, "backslashreplace").decode(out.encoding)
