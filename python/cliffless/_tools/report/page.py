"""A report as one HTML page that needs no other file and no network."""

import base64
import hashlib
import re
from importlib import resources

from cliffless._tools.report import plots, strips
from cliffless._tools.report.finding import Finding
from cliffless._tools.report.markup import Markup, join, tag
from cliffless._tools.report.sections import (
    Bars,
    Cell,
    Entry,
    LinePlot,
    Notes,
    Report,
    Roofline,
    Section,
    Table,
    Timeline,
    entry_text,
)
from cliffless._tools.report.text import count, plain_lines

_OPEN_FINDINGS = 6  # The rest are folded, so that the plots stay within reach.
_UNBROKEN_TEXT = 24  # Characters. A longer entry of a table may wrap.


def render(report: Report) -> str:
    style, script = _asset("page.css"), _asset("page.js")
    # A second defence behind escaping: the browser runs and fetches nothing but these two.
    policy = f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    head = tag(
        "head",
        Markup('<meta charset="utf-8">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", report.title),
        tag("style", style),
    )
    main = tag(
        "main",
        tag("h1", report.title),
        tag("p", report.verdict, class_="verdict"),
        [tag("p", line, class_="answer") for line in report.rest_of_answer],
        _findings(report),
        map(_section, report.sections),
    )
    body = tag("body", main, tag("script", script))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _findings(report: Report) -> Markup:
    if not report.findings:
        return Markup()
    cards = [_finding(finding) for finding in report.findings]
    shown, folded = cards[:_OPEN_FINDINGS], cards[_OPEN_FINDINGS:]
    more = tag("details", tag("summary", count(len(folded), "more finding")), folded)
    return tag("section", tag("h2", "Findings"), shown, more if folded else "")


def _finding(finding: Finding) -> Markup:
    remedies = (("remedy", _with_code(text)) for text in finding.remedy_lines or [finding.remedy])
    parts = ("evidence", finding.evidence), *remedies
    code = Markup("\n".join(map(join, plain_lines(finding.code))))
    return tag(
        "article",
        tag("h3", finding.headline),
        tag("dl", (join(tag("dt", label), tag("dd", text)) for label, text in parts if text)),
        tag("pre", code) if code else "",
    )


def _with_code(text: str) -> Markup:
    """Sets what stands between backquotes as code."""
    parts = re.split("`([^`]+)`", text)
    return join(tag("code", part) if index % 2 else part for index, part in enumerate(parts))


def _section(section: Section) -> Markup:
    """Nothing, if it has nothing to show."""
    match section:
        case Roofline():
            body = plots.roofline(section)
        case LinePlot():
            body = plots.line_plot(section)
        case Bars():
            body = strips.bars(section)
        case Timeline():
            body = strips.timeline(section)
        case Table():
            body = _table(section)
        case Notes():
            items = [tag("li", line) for line in section.lines]
            body = tag("ul", items) if items else Markup()
    if not body:
        return body
    if not isinstance(section, Notes) and section.caption:
        body = join(body, tag("p", section.caption, class_="caption"))
    return tag("section", tag("h2", section.title), body)


def _table(table: Table) -> Markup:
    if not table.rows:
        return Markup()
    headers = (
        tag("th", tag("button", name), scope="col", class_="number" * table.is_numeric(i) or None)
        for i, name in enumerate(table.columns)
    )
    rows = (tag("tr", map(_entry, row)) for row in table.rows)
    grid = tag("table", tag("thead", tag("tr", headers)), tag("tbody", rows))
    return tag("div", grid, class_="scrolls", tabindex=0)


def bare_table(table: Table) -> Markup:
    """For a page that is not ours."""
    head = tag("thead", tag("tr", (tag("th", name) for name in table.columns)))
    rows = (tag("tr", (tag("td", entry_text(entry)) for entry in row)) for row in table.rows)
    return tag("table", head, tag("tbody", rows)) if table.rows else Markup()


def _entry(entry: Entry) -> Markup:
    text = entry_text(entry)
    if entry is None or isinstance(entry, str):
        return tag("td", text, class_="long" if len(text) > _UNBROKEN_TEXT else None)
    value = entry.value if isinstance(entry, Cell) else entry
    return tag("td", text, class_="number", data_value=f"{value:.17g}".replace("inf", "Infinity"))


def _asset(name: str) -> Markup:
    return Markup(
        resources.files("cliffless._tools.report").joinpath(name).read_text(encoding="utf-8")
    )


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
