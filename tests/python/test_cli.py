"""What all commands do alike."""

import pytest

from cliffless._diagnose import frame
from diagnose_support import command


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
