"""`cliffless run` reaches every Python process of a job, however it is started."""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import venv
from importlib import metadata

import pytest

from cliffless._tools.run import ranks
from support import PYTHON_TIMEOUT, python

RUN = ("-m", "cliffless", "run")
# Says whether the process is in the job, without the seconds that importing PyTorch takes.
REACHED = "import sys; print('cliffless._tools.run.member' in sys.modules, flush=True)"
LAUNCHERS = {
    "subprocess": "subprocess.run(child)",
    "a copy of the environment": "subprocess.run(child, env={**os.environ, 'RANK': '1'})",
    "an empty environment": "subprocess.run(child, env={}, close_fds=False)",
    "a shell": "os.system(shlex.join(child))",
    "a new PYTHONPATH": "os.environ['PYTHONPATH'] = 'src'; os.system(shlex.join(child))",
    "a cleared PYTHONPATH": "os.unsetenv('PYTHONPATH'); subprocess.run(child)",
    "posix_spawn": "os.waitpid(os.posix_spawn(child[0], child, os.environ), 0)",
    "spawnve": "os.spawnve(os.P_WAIT, child[0], child, {})",
    "a grandchild": "subprocess.run([*child[:2], f'import subprocess; subprocess.run({child})'])",
    "multiprocessing": "(p := spawn.Process(target=exec, args=child[2:])).start(); p.join()",
}


def write(folder, source, name="script.py"):
    (folder / name).write_text(textwrap.dedent(source))
    return name


def test_every_way_to_start_python(tmp_path):
    lines = [
        "import multiprocessing, os, shlex, subprocess, sys",
        f"child, spawn = [sys.executable, '-c', {REACHED!r}], multiprocessing.get_context('spawn')",
        "if __name__ == '__main__':",
        *(f"    print({n!r}, end=' ', flush=True); {code}" for n, code in LAUNCHERS.items()),
    ]
    result = python(*RUN, write(tmp_path, "\n".join(lines)), cwd=tmp_path)
    assert result.stdout.splitlines() == [f"{name} True" for name in LAUNCHERS], result.stderr


@pytest.mark.parametrize("form", ["module", "python", "shell script"])
def test_a_module_or_a_command_runs_as_without_us(form, tmp_path):
    source = "import sys; print(sys.argv, sys.path, __name__, __spec__.name, input()); exit(3)"
    write(tmp_path, source, "tool.py")
    write(tmp_path, f'#!/bin/sh\n{sys.executable} -m tool "$@"', "tool.sh")
    (tmp_path / "tool.sh").chmod(0o755)
    command = {"module": ["-m", "tool"], "python": ["python", "-m", "tool"]}.get(form, ["tool.sh"])
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    options = {"cwd": tmp_path, "input": "line\n", "env": {"PATH": path, "TMPDIR": str(tmp_path)}}
    expected = python("-m", "tool", "--check", "a b", **options)
    actual = python(*RUN, *command, "--check", "a b", **options)
    assert (actual.returncode, actual.stdout) == (3, expected.stdout)
    assert actual.stderr.count("No layer ran") == 1
    assert not [*tmp_path.glob("cliffless-*")]


def test_the_users_own_sitecustomize_still_runs(tmp_path):
    write(tmp_path, "NAME = 'theirs'", "sitecustomize.py")
    code = f"import sitecustomize; print(sitecustomize.NAME); {REACHED}"
    result = python(*RUN, sys.executable, "-c", code, env={"PYTHONPATH": str(tmp_path)})
    assert result.stdout == "theirs\nTrue\n"


def test_an_interpreter_without_cliffless_is_named(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    write(tmp_path, "", "torch.py")
    bare = tmp_path / "bare/bin/python"
    result = python(*RUN, bare, "-c", "import torch; print('ran')", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "ran\n")
    assert f"{bare} lacks cliffless" in result.stderr


def test_a_tool_of_another_environment_keeps_its_interpreter(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    tool = tmp_path / "bare/bin/tool"
    tool.write_text(f"#!{tool.with_name('python')}\nimport sys; print(sys.prefix)")
    tool.chmod(0o755)
    assert python(*RUN, tool).stdout == f"{tmp_path / 'bare'}\n"


def test_what_we_replace_in_os_can_be_pickled(tmp_path):
    source = """
        import os, pickle
        for function in (os._exit, os.putenv, os.unsetenv, os.execve, os.posix_spawn):
            assert pickle.loads(pickle.dumps(function)) is function
    """
    result = python(*RUN, write(tmp_path, source), cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_killing_us_kills_the_command(tmp_path):
    command = [sys.executable, *RUN, "sh", "-c", "echo ready; exec sleep 600"]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout.readline() == b"ready\n"
        process.kill()
        assert process.communicate(timeout=PYTHON_TIMEOUT)[0] == b""  # Nobody holds the pipe.


def test_a_rank_that_lightning_started(monkeypatch):
    for name, value in {"LOCAL_RANK": "1", "NODE_RANK": "0", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    assert ranks.current() == (1, 2)


def test_a_wrong_result_in_a_child_fails_the_job(tmp_path):
    source = """
        import os, signal, torch
        from cliffless.torch._conv.calls import Forward

        def work(): torch.conv1d(torch.randn(2, 3, 20), torch.randn(4, 3, 3))
        if (child := os.fork()) == 0:
            run = Forward.run
            Forward.run = lambda self, operands: run(self, operands) * 1.01
            work()
            os._exit(0)
        os.waitpid(child, 0)
        if (child := os.fork()) == 0:
            work()
            os.kill(os.getpid(), signal.SIGKILL)
        os.waitpid(child, 0)
    """
    result = python(*RUN, "--check", write(tmp_path, source), cwd=tmp_path)
    assert result.returncode == 1
    assert "Check FAILED" in result.stderr
    assert "Not counted: 1 of the job's processes" in result.stderr


@pytest.mark.parametrize("launcher", [[], [sys.executable]], ids=["script", "command"])
def test_sigterm_writes_the_summary_and_the_report(launcher, tmp_path):
    """Even while the main thread waits in C, where Python runs no handler."""
    source = """
        import ctypes, torch
        torch.nn.Conv1d(3, 4, 3)(torch.randn(2, 3, 20))
        lock, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
        libc.pthread_mutex_lock(lock)
        print("ready", flush=True)
        libc.pthread_mutex_lock(lock)
    """
    command = [sys.executable, *RUN, "--report", "out.json", *launcher, write(tmp_path, source)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        process.terminate()
        _, errors = process.communicate(timeout=PYTHON_TIMEOUT)
    assert process.returncode == -signal.SIGTERM
    assert re.search(r"(?m)^Conv1d +1 ", errors)
    assert [row["calls"] for row in json.loads((tmp_path / "out.json").read_text())["layers"]] == [
        1
    ]


def test_a_backend_that_we_cannot_reach_is_named_last(tmp_path):
    script = write(tmp_path, "import keras")
    result = python(*RUN, script, cwd=tmp_path, env={"KERAS_BACKEND": "numpy"})
    assert "the backend is numpy; set KERAS_BACKEND=" in result.stderr.splitlines()[-1]


def test_version():
    result = python("-m", "cliffless", "--version")
    assert (result.returncode, result.stdout) == (0, f"cliffless {metadata.version('cliffless')}\n")
