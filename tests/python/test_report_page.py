"""The page, as text and in a real browser."""

import html
import json
import math
import re
import shutil
import subprocess

import pytest

from cliffless._tools.report import (
    Bar,
    Bars,
    Cell,
    Finding,
    Interval,
    Lane,
    Line,
    LinePlot,
    Notes,
    Point,
    Report,
    Roofline,
    Table,
    Timeline,
    page,
)
from support import PYTHON_TIMEOUT

NAME = "<script>document.title='ran'</script>\"'&amp;"
LONG = "a_long_name_" * 20
ROWS = [
    ["conv10", Cell("900 µs", 9e-4)],
    [NAME, None],
    ["conv2", Cell("1.20 s", 1.2)],
    [LONG, Cell("30.0 ms", 0.03)],
]
REPORT = Report(
    NAME,
    NAME,
    [Finding("kind", NAME, NAME, LONG, code=f"{NAME}\n    {LONG}")],
    [
        Roofline(NAME, 1e11, 1e10, [Point(NAME, 1e9, 1e7, 0.1, NAME)], NAME),
        Bars(NAME, [NAME], [Bar(NAME, [1]), Bar(LONG, [2])]),
        LinePlot(NAME, "groups", ["1", "2"], [Line(NAME, [1, 2])]),
        Timeline(NAME, [Lane(NAME, [Interval(0, 5, NAME, NAME)]), Lane(LONG, [])]),
        Table(NAME, [NAME, "time"], ROWS),
        Notes(NAME, [NAME]),
    ],
)

# Shows the page as it was written, in a frame as wide as a phone, and uses it.
VISITOR = """<!doctype html><iframe src="report.html" width="360" onload="visit(this)"></iframe>
<pre></pre><script>
function visit({contentDocument: page, contentWindow: view}) {
  const press = (column) => {
    page.querySelectorAll("th button")[column].click();
    return Array.from(page.querySelector("tbody").rows, (row) => row.cells[0].textContent);
  };
  const style = view.getComputedStyle(page.body);
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    heading: page.querySelector("h3").textContent,
    scripts: page.scripts.length,
    fetched: view.performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    colours: [style.color, style.backgroundColor].map((colour) => colour.match(/\\d+/g)[1]),
    bars: Array.from(page.querySelectorAll(".strips:not(.lanes) rect"), (r) => r.getBBox().width),
    orders: [press(1), press(1), press(0)],
  });
  console.log("visited");
}
</script>"""


@pytest.fixture(scope="module", params=["light", "dark"])
def visit(request, tmp_path_factory):
    names = "chromium", "chromium-browser", "google-chrome"
    if not (browser := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium or Chrome")
    folder = tmp_path_factory.mktemp("browser")
    (folder / "report.html").write_text(page.render(REPORT), encoding="utf-8")
    (folder / "visitor.html").write_text(VISITOR)
    flags = [
        "--headless",
        "--no-sandbox",  # Containers have none to offer.
        "--disable-gpu",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--allow-file-access-from-files",
        "--enable-logging=stderr",
        f"--user-data-dir={folder / 'profile'}",
        f"--blink-settings=preferredColorScheme={int(request.param == 'light')}",
    ]
    result = subprocess.run(
        [browser, *flags, "--dump-dom", (folder / "visitor.html").as_uri()],
        capture_output=True,
        encoding="utf-8",
        timeout=PYTHON_TIMEOUT,
        check=True,
    )
    seen = json.loads(html.unescape(re.search("<pre>(.*)</pre>", result.stdout)[1]))
    console = re.findall(r':CONSOLE.*?\] "(.*)", source', result.stderr)
    return seen | {"scheme": request.param, "console": console}


def test_no_errors_and_no_requests(visit):
    assert (visit["console"], visit["fetched"]) == (["visited"], 0)


def test_a_layer_named_script_stays_text(visit):
    assert (visit["title"], visit["heading"], visit["scripts"]) == (NAME, NAME, 1)


def test_sorting(visit):
    assert visit["orders"] == [
        ["conv2", LONG, "conv10", NAME],
        ["conv10", LONG, "conv2", NAME],
        [NAME, LONG, "conv2", "conv10"],
    ]


def test_readable_on_a_phone(visit):
    assert visit["overflow"] == 0
    ink, paper = map(int, visit["colours"])
    assert (paper - ink if visit["scheme"] == "light" else ink - paper) > 180
    short, long = visit["bars"]
    assert long == pytest.approx(2 * short)
    assert long > 150


def test_findings_come_first_and_nothing_is_linked():
    text = page.render(REPORT)
    assert text.index('class="verdict"') < text.index("<article>") < text.index("<svg")
    assert text.count("<script>") == 1
    assert not re.search(r"https?:|\b(src|href)=|url\(|@import", text)


def test_commands_in_a_remedy_are_set_as_code():
    text = page.render(Report("", "", [Finding("kind", "", "", "try `run <b>` or ` alone")]))
    assert "<dd>try <code>run &lt;b&gt;</code> or ` alone</dd>" in text


def test_sections_with_nothing_to_draw_are_left_out():
    sections = [
        Roofline("a", 1e11, 1e10, [Point("dropout", 0, 8, 1), Point("lost", 1, 1, math.nan)]),
        Bars("b", ["forward"], [Bar("idle", [0])]),
        LinePlot("c", "groups", ["1"], [Line("absent", [None])]),
        Timeline("d", [Lane("idle", [Interval(3, 3)])]),
        Table("e", ["name"], []),
        Notes("f", []),
    ]
    assert "<section>" not in page.render(Report("title", "verdict", [], sections))


def test_a_crowded_timeline_stays_small_and_keeps_its_gaps():
    lane = Lane("GPU", [Interval(4 * i, 4 * i + 1) for i in range(40_000)])
    text = page.render(Report("title", "verdict", [], [Timeline("Timeline", [lane])]))
    heights = [float(height) for height in re.findall(r'height="([\d.]+)%"', text)]
    assert heights == pytest.approx([25] * 400, abs=0.5)
    assert len(text) < 60_000
