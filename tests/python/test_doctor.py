"""`cliffless doctor` as a whole, with PyTorch present, absent and broken."""

import ctypes.util
import json
import os
import shutil
import textwrap

import pytest
import torch

from cliffless import _cli, _native
from cliffless._tools.doctor import command
from cliffless._tools.doctor.facts import Card, Facts, Nvidia, Python
from cliffless._tools.doctor.judge import judge
from cliffless._tools.doctor.probe import openmp_runtimes
from cliffless._tools.doctor.pytorch import read_python
from support import python

CUDA_BUILD = """
    import warnings
    from types import SimpleNamespace as Space

    def is_available():
        if not STARTS:
            warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old")
        return STARTS

    print("a banner without a line end", end="")
    __version__, version = "2.10.0+cu128", Space(cuda="12.8", hip=None)
    get_num_threads = lambda: 1
    backends = Space(cpu=Space(get_cpu_capability=lambda: "AVX2"))
    _C = Space(_cuda_getArchFlags=lambda: "sm_80 compute_90")
    cuda = Space(is_available=is_available, device_count=lambda: 1,
                 get_device_properties=lambda index: Space(name="A100", major=8, minor=0))
"""


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Writes a module that child processes find first."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return lambda name, source: (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))


def test_this_machine_is_described(capsys, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "DEFAULT")
    monkeypatch.setenv("SOME_PASSWORD", "private")
    assert _cli.main(["doctor", "--json"]) == 0
    output = capsys.readouterr().out
    facts = json.loads(output)["facts"]
    assert facts["python"]["pytorch"]["version"] == torch.__version__
    assert facts["library"]["instruction_set"] == _native.instruction_set()
    assert facts["host"]["allowed_cpus"] == len(os.sched_getaffinity(0))
    assert facts["environment"]["ONEDNN_MAX_CPU_ISA"] == "DEFAULT"
    assert "SOME_PASSWORD" not in output


def test_it_works_without_pytorch(plant):
    plant("sitecustomize", "import sys; sys.modules['torch'] = None")
    result = python("-m", "cliffless", "doctor", env={"OMP_NUM_THREADS": "4096"})
    assert (result.returncode, result.stderr) == (0, "")
    assert "OpenMP runs 4096 threads" in result.stdout
    assert "not installed, so not checked" in result.stdout


@pytest.mark.parametrize("name", ["CLIFFLESS_MAX_ISA", "CLIFFLESS_ALGORITHM"])
def test_a_bad_variable_is_the_first_finding(plant, name):
    plant("sitecustomize", "import sys; sys.modules['torch'] = None")
    result = python("-m", "cliffless", "doctor", "--json", env={name: "fast"})
    finding = json.loads(result.stdout)["findings"][0]
    assert finding["kind"] == "bad_setting"
    assert name in finding["evidence"]
    assert {"subject", "remedy"} <= finding.keys()


@pytest.mark.parametrize(
    ("source", "kind", "evidence"),
    [
        ("raise OSError('libcudnn.so.9: not found')", "pytorch_broken", "OSError: libcudnn.so.9"),
        ("import os; os.kill(os.getpid(), 9)", "pytorch_broken", "killed by a signal"),
        (
            "import os; os.write(2, b'OMP: Error #15: libiomp5.so\\nOMP: Hint\\n'); os._exit(1)",
            "duplicate_openmp",
            "OMP: Error #15",
        ),
    ],
)
def test_a_failing_import_is_a_finding(plant, source, kind, evidence):
    plant("torch", source)
    [finding] = judge(Facts(python=read_python()))
    assert finding.kind == kind
    assert evidence in finding.evidence


def test_a_hanging_import_is_given_up(plant):
    plant("torch", "import time; time.sleep(600)")
    assert read_python(seconds=0.1).error == "Python did not answer within 0.1 s"


@pytest.mark.parametrize("starts", [True, False])
def test_a_cuda_build_is_described(plant, starts):
    plant("torch", f"{CUDA_BUILD}    STARTS = {starts}")
    pytorch = read_python().pytorch
    assert (pytorch.cuda, pytorch.architectures) == ("12.8", ("sm_80", "compute_90"))
    assert pytorch.cards == (Card("A100", (8, 0)),) * starts
    assert pytorch.cuda_error is None if starts else pytorch.cuda_error.endswith("too old")


def test_two_openmp_runtimes_are_found_when_loaded(plant, tmp_path):
    with open("/proc/self/maps") as maps:
        loaded = openmp_runtimes(maps.read())
    if not loaded or not ctypes.util.find_library("gomp"):
        pytest.skip("this needs the system's libgomp, and PyTorch's OpenMP")
    second = shutil.copy(loaded[0], tmp_path / "libgomp-a34b3233.so.1.0.0")
    load = f"import ctypes; ctypes.CDLL('libgomp.so.1'); ctypes.CDLL('{second}')"
    plant("sitecustomize", f"import sys; sys.modules['torch'] = None; {load}")
    [finding] = judge(Facts(python=read_python()))
    assert finding.kind == "duplicate_openmp"
    assert str(second) in finding.evidence


def test_a_runtime_counts_once_and_its_lookalikes_not_at_all():
    names = ("libgomp.so.1", "libgomp.so.1", "libomptarget.so.19", "libiomp5.so", "libcompat.so")
    maps = "".join(f"7f00-7f10 r-xp 00000000 08:01 1234    /my env/{name}\n" for name in names)
    assert openmp_runtimes(maps) == ["/my env/libgomp.so.1", "/my env/libiomp5.so"]


def test_the_verdict_comes_first_and_names_stay_text(capsys, monkeypatch):
    nvidia = Nvidia("570.148.08", (Card("[red]\x1b[2J", (8, 0), slowdowns=("power brake",)),))
    monkeypatch.setattr(command, "gather", lambda: Facts(python=Python(), nvidia=nvidia))
    assert _cli.main(["doctor"]) == 0
    output = capsys.readouterr().out
    assert output.startswith(r"GPU 0 ([red]\x1b[2J) has lowered its clock")
    assert "\x1b" not in output
