"""What all commands do alike."""

import os
import subprocess
import sys

import pytest

from cliffless._tools.diagnose import frame
from diagnose_support import command
from trace_support import SAMPLES

LAYER = "--batch 2 --in-channels 3 --out-channels 4 --input 8x8 --kernel 3"
TRACE = SAMPLES / "pytorch.json"


def test_flags_are_not_abbreviated():
    status, _, errors = command("diagnose", "trace.json", "--dev", "a100")
    assert status == 2
    assert "unrecognized arguments: --dev" in errors


def test_a_script_keeps_flags_that_begin_like_ours():
    status, _, errors = command("run", "--leave-allocator", "absent.py", "--c", "3")
    assert status == 2
    assert "cannot read absent.py" in errors


def test_a_refusal_is_one_line_of_plain_text():
    assert command("doctor", "a\n\x1b[2J")[2] == "cliffless: unrecognized arguments: a\\n\\x1b[2J\n"


@pytest.mark.parametrize("name", ["diagnose", "diff"])
def test_ctrl_c_prints_no_traceback(name, monkeypatch):
    def interrupt(*paths, progress):
        raise KeyboardInterrupt

    monkeypatch.setattr(frame, "open_traces", interrupt)
    assert command(name, "a.json", "b.json") == (130, "", "")


def run_into(line, **streams):
    arguments = [sys.executable, "-m", "cliffless", *line.split()]
    return subprocess.run(arguments, text=True, timeout=120, check=False, **streams)


@pytest.mark.parametrize(
    "line",
    [
        f"explain {LAYER}",
        f"explain {LAYER} --json",
        f"diagnose {TRACE}",
        f"diff {TRACE} {TRACE} --json",
        "--help",
        "run --help",
    ],
)
def test_a_full_disk_is_refused_and_a_closed_pipe_is_not(line):
    with open("/dev/full", "w") as full:
        result = run_into(line, stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 2
    assert result.stderr == "cliffless: cannot write to standard output: No space left on device\n"
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed:
        result = run_into(line, stdout=closed, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_status_holds_when_standard_error_is_full(tmp_path):
    (tmp_path / "cut.json").write_bytes(TRACE.read_bytes()[:-99])  # It gets a warning.
    with open("/dev/full", "w") as full:
        warned = run_into("diagnose cut.json", stdout=subprocess.PIPE, stderr=full, cwd=tmp_path)
        assert run_into("explain absent.csv", stderr=full).returncode == 2
    assert (warned.returncode, warned.stdout) == command("diagnose", tmp_path / "cut.json")[:2]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("explain /dev/zero", "limit of 16 MiB"),
        ("bench /dev/zero", "limit of 16 MiB"),
        ("explain vast.onnx", "limit of 2 GiB"),
        ("run --leave-allocator /dev/zero", "limit of 64 MiB"),
        ("diagnose /dev/zero", "first 4 MiB"),
        (f"diff {TRACE} /dev/zero", "first 4 MiB"),
        (f"explain {LAYER} --device zero.toml", "limit of 16 KiB"),
        (f"diagnose {TRACE} --device zero.toml", "limit of 16 KiB"),
    ],
)
def test_an_endless_input_meets_a_stated_limit(line, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "zero.toml").symlink_to("/dev/zero")
    with open("vast.onnx", "wb") as sparse:
        sparse.truncate(3 << 30)
    status, out, errors = command(*line.split())
    assert (status, out, errors.count("\n")) == (2, "", 1)
    assert cause in errors


@pytest.mark.parametrize(
    "text",
    [
        "sms = " + "[" * 5000 + "]" * 5000,
        "sms = " + "{a=" * 3000 + "1" + "}" * 3000,
        "[name" + ".a" * 2000 + "]",
        'like = "a100"\nname = [["mine"]]',
    ],
    ids=["arrays", "tables", "dotted key", "shallow"],
)
def test_a_nested_device_file_is_refused(text, tmp_path):
    (tmp_path / "deep.toml").write_text(text)
    status, _, errors = command("explain", *LAYER.split(), "--device", tmp_path / "deep.toml")
    assert (status, errors.count("\n")) == (2, 1)
    assert "nested" in errors.partition("deep.toml: ")[2]
