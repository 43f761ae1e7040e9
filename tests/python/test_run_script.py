"""`cliffless run script.py` behaves as `python script.py` does."""

import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from support import PYTHON_TIMEOUT, python

RUN = ("-m", "cliffless", "run")
NO_LAYERS = """
cliffless: No layer ran on our kernels.
The program imported none of PyTorch, JAX, Keras and ONNX Runtime.
"""

SCRIPTS = {
    "identity": """
        import pickle, sys, __main__, neighbour
        class Local: pass
        print(sys.argv, sys.path, __name__, __file__, __spec__, __package__, neighbour.NAME)
        print(vars(__main__) is globals(), type(pickle.loads(pickle.dumps(Local()))) is Local)
    """,
    "nothing_imported_early": "import sys; print({'numpy', 'torch'} & set(sys.modules))",
    "environment": """
        import os, subprocess, sys
        show = "import os, sys; print(sorted(os.environ.items()), sys.path, flush=True)"
        exec(show)
        os.system(f"{sys.executable} -c '{show}'")
        subprocess.run([sys.executable, "-c", show], env={"PYTHONPATH": "a:b"})
    """,
    "sigterm_looks_untouched": """
        import signal
        print(signal.getsignal(15), signal.signal(15, print), signal.signal(15, signal.SIG_DFL))
    """,
    "sigterm_stops_at_once": "import os; os.kill(os.getpid(), 15); print('late', flush=True)",
    "os_exit": "import os; os._exit(5)",
    "standard_input": "print(input())",
    "exit_status": "raise SystemExit(7)",
    "exception": "def fail(): raise KeyError('lost')\nfail()",
    "syntax_error": "def (",
    "own_excepthook": "import sys; sys.excepthook = lambda *a: print(a[0]); 1 / 0",
    "keyboard_interrupt": "raise KeyboardInterrupt",
    "threads_and_exit_handlers": """
        import atexit, sys, threading
        atexit.register(print, "handler", file=sys.stderr)
        def late():
            threading.main_thread().join()
            print("thread", file=sys.stderr)
        threading.Thread(target=late).start()
    """,
    "forked_child_ends_normally": "import os\nif os.fork(): print(os.wait()[1])",
    "replaced_streams": "import io, sys; sys.stdout.close(); sys.stderr = io.StringIO()",
}


@pytest.fixture(autouse=True)
def _default_allocator(monkeypatch):
    for name in filter(re.compile("GLIBC_TUNABLES|LD_PRELOAD|MALLOC_").match, list(os.environ)):
        monkeypatch.delenv(name)


def write(folder, source):
    script = folder / "script.py"
    script.write_text(textwrap.dedent(source))
    return script


@pytest.mark.parametrize("name", SCRIPTS)
def test_same_as_python(name, tmp_path):
    (tmp_path / "neighbour.py").write_text("NAME = 'neighbour'")
    script = write(tmp_path, SCRIPTS[name]).relative_to(tmp_path.parent)
    argv = script, "--", "--check", "-h", "a b"
    options = {"cwd": tmp_path.parent, "input": "line\n"}
    expected, actual = python(*argv, **options), python(*RUN, *argv, **options)
    assert actual.returncode == expected.returncode
    assert actual.stdout == expected.stdout
    assert actual.stderr == expected.stderr + NO_LAYERS


def test_exit_message(tmp_path):
    result = python(*RUN, write(tmp_path, "raise SystemExit('no data')"))
    assert (result.returncode, result.stderr) == (1, NO_LAYERS + "no data\n")


def test_installed_command(tmp_path):
    command = Path(sys.executable).with_name("cliffless")
    result = python(command, "run", write(tmp_path, "import sys; print(sys.path[0]); exit(3)"))
    assert (result.returncode, result.stdout) == (3, f"{tmp_path}\n")


# As servers do once they have shut down.
RAISES_AGAIN = (
    "old = signal.signal(15, lambda *_: (signal.signal(15, old), signal.raise_signal(15)))"
)


@pytest.mark.parametrize(
    ("number", "set_up", "status"),
    [
        (signal.SIGINT, "signal.signal(2, signal.default_int_handler)", -signal.SIGINT),
        (signal.SIGTERM, "", -signal.SIGTERM),
        (signal.SIGTERM, "signal.signal(15, lambda *_: exit(9))", 9),
        (signal.SIGTERM, RAISES_AGAIN, -signal.SIGTERM),
    ],
)
def test_signals(number, set_up, status, tmp_path):
    source = f"import signal, time\n{set_up}\nprint('ready')\nfor _ in range(999): time.sleep(0.1)"
    command = [sys.executable, "-u", *RUN, write(tmp_path, source)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(number)
        _, errors = process.communicate(timeout=PYTHON_TIMEOUT)
    assert process.returncode == status
    assert errors.decode().endswith(NO_LAYERS)


PRELOADED_ALLOCATOR = {"LD_PRELOAD": "liblsan.so.0", "LSAN_OPTIONS": "detect_leaks=0"}
REUSE = """
    import os, resource
    def faults(): return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    def step(): return [b"x" * 30_000_000 for _ in range(3)]
    step(), step()
    before = faults()
    for _ in range(3): step()
    print(faults() - before, os.environ.get("GLIBC_TUNABLES"))
"""


@pytest.mark.parametrize("tunables", [None, "", "glibc.rtld.nns=4"])
def test_freed_memory_is_reused_without_faults(tunables, tmp_path):
    env = {} if tunables is None else {"GLIBC_TUNABLES": tunables}
    faults, seen = python(*RUN, write(tmp_path, REUSE), env=env).stdout[:-1].split(" ")
    assert int(faults) < 50
    assert seen == str(tunables)


@pytest.mark.parametrize(
    ("flags", "env", "reason"),
    [
        (["--leave-allocator"], {}, "--leave-allocator was given"),
        ([], {"MALLOC_ARENA_MAX": "2"}, "MALLOC_ARENA_MAX configures it"),
        ([], {"GLIBC_TUNABLES": "glibc.malloc.arena_max=2"}, "GLIBC_TUNABLES configures it"),
        ([], PRELOADED_ALLOCATOR, "another allocator has replaced glibc's"),
    ],
)
def test_allocator_is_left_alone(flags, env, reason, tmp_path):
    result = python(*RUN, *flags, write(tmp_path, REUSE), env=env)
    if "cannot be preloaded" in result.stderr:
        pytest.skip("GCC's LeakSanitizer is not installed")
    assert result.stderr.endswith(f"The allocator was left alone: {reason}.\n")
    assert int(result.stdout.split()[0]) > 50


@pytest.mark.parametrize(
    ("set_up", "reason"),
    [
        ("", "another program called cliffless"),
        ("import os; os.confstr = lambda name: None", "the C library is not glibc"),
    ],
)
def test_no_restart_where_it_is_unsafe_or_useless(set_up, reason, tmp_path):
    write(tmp_path, "print('script')")
    caller = "from cliffless._cli import main; print('caller'); main(['run', 'script.py'])"
    result = python("-uc", f"{set_up}\n{caller}", cwd=tmp_path)
    assert result.stdout == "caller\nscript\n"
    assert result.stderr.endswith(f"{reason}.\n")


def test_peak_memory_while_blocks_grow(tmp_path):
    """No block fits a hole that an earlier one left, and small results keep the holes apart."""
    source = """
        from cliffless._tools import allocator
        results = []
        for megabytes in range(40, 48):
            block = b"x" * (megabytes << 20)
            results.append(block[: 1 << 20])
            allocator.follow_peak()
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    script = write(tmp_path, source)
    assert int(python(*RUN, script).stdout) <= 1.25 * int(python(script).stdout)


def test_a_large_process_keeps_large_blocks(tmp_path):
    source = """
        import resource
        from cliffless._tools import allocator
        def faults_of_second_block():
            for _ in range(2):
                before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
                b"x" * (34 << 20)
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
        small = faults_of_second_block()
        ballast = b"x" * (600 << 20)
        allocator.follow_peak()
        print(small, faults_of_second_block())
    """
    small, large = map(int, python(*RUN, write(tmp_path, source)).stdout.split())
    assert large < 10 < small


def test_a_report_never_replaces_a_file_that_the_script_is_given(tmp_path):
    (settings := tmp_path / "run.json").write_text("{}")
    arguments = "--report", "run.json", write(tmp_path, ""), "--config=./run.json"
    result = python(*RUN, *arguments, cwd=tmp_path)
    assert (result.returncode, settings.read_text()) == (2, "{}")
    assert "it is an input" in result.stderr


def test_the_report_is_written_where_it_was_asked_for_even_after_an_exception(tmp_path):
    script = write(tmp_path, "import os; os.mkdir('away'); os.chdir('away'); 1 / 0")
    assert python(*RUN, "--report", "out.html", script, cwd=tmp_path).returncode == 1
    assert "No layer ran" in (tmp_path / "out.html").read_text()


def test_a_lost_report_fails_the_run(tmp_path):
    (tmp_path / "gone").mkdir()
    script = write(tmp_path, "import os; os.rmdir('gone')")
    result = python(*RUN, "--report", "gone/out.html", script, cwd=tmp_path)
    assert result.returncode == 2
    assert "cannot write the report to 'gone/out.html'" in result.stderr.splitlines()[-1]


def test_script_from_a_pipe():
    assert python(*RUN, "/dev/stdin", input="print('piped')").stdout == "piped\n"


def test_variables_set_before_importing_torch_take_effect(tmp_path):
    source = """
        import importlib.util, os
        os.environ["OMP_NUM_THREADS"] = "1"
        importlib.util.find_spec("torch")
        import cliffless.torch, torch
        torch.conv1d(torch.ones(1, 1, 4), torch.ones(1, 1, 2))
        print(torch.get_num_threads(), cliffless.torch.stats()["ran"])
    """
    assert python(*RUN, write(tmp_path, source)).stdout == "1 {'convolution': 1}\n"


def test_the_direct_algorithm_outlasts_the_scripts_own_switch(tmp_path):
    source = """
        import cliffless.torch, torch
        for size in 48, 52:
            torch.conv2d(torch.randn(2, 64, size, size), torch.randn(64, 64, 3, 3))
            cliffless.torch.enable()
    """
    script = write(tmp_path, source)
    assert python(*RUN, "--verbose", script).stderr.lower().count("winograd") == 2
    direct = python(*RUN, "--verbose", "--algorithm", "direct", script).stderr
    assert "2 distinct layers" in direct
    assert "winograd" not in direct.lower()


def test_data_loader_workers(tmp_path):
    source = """
        import torch

        def blur(image):
            return torch.conv2d(image, torch.ones(8, 8, 3, 3))

        class Images(torch.utils.data.Dataset):
            def __len__(self): return 4
            def __getitem__(self, index): return blur(torch.full((8, 64, 64), float(index)))

        if __name__ == "__main__":
            blur(torch.ones(16, 8, 64, 64))
            for context, workers in ("fork", 2), ("spawn", 1):
                loader = torch.utils.data.DataLoader(
                    Images(), num_workers=workers, multiprocessing_context=context
                )
                print([round(batch.mean().item()) for batch in loader])
    """
    result = python(*RUN, write(tmp_path, source))
    assert (result.returncode, result.stdout) == (0, "[0, 72, 144, 216]\n" * 2)
    assert result.stderr.count("cliffless:") == 1
    assert "in the busiest of 4 processes" in result.stderr
    assert re.search(r"(?m)^\(no module\) +9 ", result.stderr)


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        ([], {}, "COMMAND"),
        (["run"], {}, "name the script"),
        (["run", "absent.py"], {}, "cannot read absent.py: No such file"),
        (["run", "no-such-command"], {}, "No such file or command"),
        (["run", "-m", "absent.main"], {}, "there is no module named 'absent.main'"),
        (["run", "--fast", "script.py"], {}, "--fast"),
        (["run", "--algorithm", "fft", "script.py"], {}, "invalid choice: 'fft'"),
        (["run", "--report", "absent/out.html", "script.py"], {}, "there is no directory"),
        (["run", "script.py"], {"CLIFFLESS_NUM_THREADS": "many"}, "CLIFFLESS_NUM_THREADS"),
    ],
)
def test_bad_input_gets_status_2_and_one_message(arguments, env, cause, tmp_path):
    write(tmp_path, "print('ran')")
    result = python("-m", "cliffless", *arguments, env=env, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    (message,) = result.stderr.splitlines()
    assert cause in message
