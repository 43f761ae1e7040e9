"""Findings, the report file and the terminal forms."""

import argparse
import json
import math
import os
import subprocess
import sys

import pytest

from cliffless._tools.report import (
    Cell,
    Finding,
    Report,
    Table,
    duration,
    figure,
    report_file,
    terminal,
)

FINDING = Finding("waits", "loader", "no kernel runs", "add workers", 58.0, summary="It waits.")
REPORT = Report("title", "All is well.", [FINDING])


def checked(name, *inputs):
    return report_file(argparse.ArgumentParser(), str(name), inputs)


def test_json_keys():
    bare = {"kind": "k", "subject": "s", "evidence": "e", "remedy": "r"}
    assert Finding(**bare).to_json() == bare
    assert Finding(**bare, lost_us=0, rank=0).to_json() == {**bare, "lost_us": 0, "rank": 0}


def test_figures():
    assert [*map(figure, (0, 0.012345, 1.2, 9.9996, 12345.6))] == [
        "0", "0.0123", "1.20", "10.0", "12,346",
    ]  # fmt: skip
    assert [*map(duration, (2.5e-6, 0.00099999, 0.058, 61))] == [
        "2.50 µs", "1.00 ms", "58.0 ms", "61.0 s",
    ]  # fmt: skip


def test_the_suffix_chooses_the_form(tmp_path):
    for name in ("a.JSON", "a.html"):
        checked(tmp_path / name).write(REPORT, {"findings": [FINDING], "share": math.nan})
    data = json.loads((tmp_path / "a.JSON").read_text())
    assert data == {"findings": [FINDING.to_json()], "share": None}
    assert "All is well." in (tmp_path / "a.html").read_text()
    assert sorted(os.listdir(tmp_path)) == ["a.JSON", "a.html"]


def test_a_failed_write_keeps_the_old_report(tmp_path, monkeypatch):
    def fill_the_disk(path, text, encoding):
        path.write_bytes(text[:9].encode())
        raise OSError("no space")

    (old := tmp_path / "a.html").write_text("old")
    monkeypatch.setattr("pathlib.Path.write_text", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        checked(old).write(REPORT, {})
    assert (old.read_text(), os.listdir(tmp_path)) == ("old", ["a.html"])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.pdf", "must end in .html or .json"),
        ("", "must end in .html or .json"),
        ("absent/a.html", "there is no directory"),
        ("folder.html", "it is a directory"),
        ("trace.json", "it is an input"),
        ("link.json", "it is an input"),
        ("long" * 99 + ".html", "too long"),
    ],
    ids=lambda text: text[:16],
)
def test_bad_paths_are_refused(name, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder.html").mkdir()
    (tmp_path / "trace.json").write_text("{}")
    (tmp_path / "link.json").symlink_to("trace.json")
    with pytest.raises(SystemExit, match="2"):
        checked(name, None, "absent.csv", tmp_path / "trace.json")
    assert cause in capsys.readouterr().err
    assert len(os.listdir(tmp_path)) == 3


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_directory_is_refused(tmp_path, capsys):
    (tmp_path / "locked").mkdir(0o500)
    with pytest.raises(SystemExit, match="2"):
        checked(tmp_path / "locked" / "a.html")
    assert "Permission denied" in capsys.readouterr().err


def test_a_finding_on_the_terminal(capsys):
    terminal.print_findings([FINDING])
    expected = "\nIt waits.\n  evidence  no kernel runs\n  remedy    add workers\n"
    assert capsys.readouterr().out == expected


def test_names_stay_text_on_the_terminal(capsys):
    name = "[/bold]:smile:\x1b[2J\n\udcff"
    terminal.print_text(name)
    terminal.print_findings([Finding("kind", name, name, name)])
    terminal.print_table(Table("", [name], [[name]]))
    assert capsys.readouterr().out.count(r"[/bold]:smile:\x1b[2J\n\udcff") == 6


@pytest.mark.parametrize("columns", [20, 60])
def test_a_narrow_terminal_cuts_no_figure(columns, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", str(columns))
    terminal.print_table(Table("", ["name", "a", "b"], [["q" * 90, Cell("123.4 ms", 1), 1234567]]))
    out = capsys.readouterr().out
    assert out.count("q") == 90
    assert "123.4 ms" in out
    assert "1234567" in out


@pytest.mark.parametrize("call", ["print_text('3×3')", "print_json({})"])
def test_a_closed_pipe_is_no_crash(call):
    reader, writer = os.pipe()
    os.close(reader)
    source = f"from cliffless._tools.report.terminal import *; {call}; {call}; raise SystemExit(7)"
    result = subprocess.run(
        [sys.executable, "-c", source],
        stdout=writer,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        check=False,
    )
    os.close(writer)
    assert (result.returncode, result.stderr) == (7, b"")
