"""The manual's `sh` and `python` blocks run, and its links lead somewhere.

Each line of an `output` block is one that the page's commands print, with `…` for any text.
A `console` block installs, builds or takes minutes, and a `text` block is a synopsis or a sample.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import python

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGE_TIMEOUT = 600


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def each_page(language=None):
    pages = [page for page in PAGES if language is None or blocks(page, language)]
    marks = {("sh", name): pytest.mark.slow for name in ("bench.md", "run.md")}
    cases = [pytest.param(p, id=p.name, marks=marks.get((language, p.name), ())) for p in pages]
    return pytest.mark.parametrize("page", cases)


@each_page("sh")
def test_commands(page, tmp_path):
    for folder in "bench", "examples":
        (tmp_path / folder).symlink_to(ROOT / folder)
    result = subprocess.run(
        ["bash", "-euxc", "".join(blocks(page, "sh"))],
        cwd=tmp_path,
        env={**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        timeout=PAGE_TIMEOUT,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    for line in "".join(blocks(page, "output")).splitlines():
        pattern = ".*".join(map(re.escape, line.split("…")))
        assert re.search(f"^{pattern}$", result.stdout, re.MULTILINE), line


@each_page("python")
def test_python(page, tmp_path):
    source = "".join(blocks(page, "python"))
    result = python("-c", source, cwd=tmp_path, env={"KERAS_BACKEND": "torch"})
    assert result.returncode == 0, result.stderr


@each_page("cpp")
def test_cpp(page, tmp_path):
    from cliffless import _native

    library = Path(_native.__file__).resolve().parents[1] / "libcliffless.a"
    if not library.exists():
        pytest.skip("cliffless is installed, and has no build tree")
    for source in blocks(page, "cpp"):
        program = tmp_path / "program"
        command = ["c++", "-std=c++20", f"-I{ROOT}/include", "-o", program, "-xc++", "-"]
        subprocess.run([*command, "-xnone", library, "-pthread"], input=source.encode(), check=True)
        assert subprocess.run([program], check=False).returncode == 0


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page()
def test_links_and_named_commands_exist(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), anchor
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:^|`)make ([\w-]+)", text, re.MULTILINE)) <= set(targets)
    for name in re.findall(r"bench/run ([a-z_]+)", text):
        assert any(path.stem == name for path in (ROOT / "bench").rglob("*")), name


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
