"""Makes the CPU stand in for a GPU, with the kernels under the shim and the mock driver."""

import ctypes
import os
import subprocess
from pathlib import Path

import torch

from cliffless import _native
from cliffless.torch import _switch
from cliffless.torch._gpu import device, examiner, kernels, store, trial

HERE = Path(__file__).parent
SANITIZERS = (
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
    "--param=asan-stack=0",  # It cannot follow fibers. UBSan checks the local arrays.
)
ENTRY = 'extern "C" void run_thread(void** given) { call_kernel(cliffless_kernel, given); }\n'
HAS_SANITIZERS = hasattr(ctypes.CDLL(None), "__asan_init")


def library():
    build = Path(_native.__file__).resolve().parents[1]
    return ctypes.CDLL(str(build / "tests" / "cuda" / "libcuda.so.1"), ctypes.RTLD_GLOBAL)


def variable(name):
    return ctypes.c_int.in_dll(library(), name)


def compile_for_cpu(source, _architecture):
    """$PLANTED is a file, some of its text, and what to put in its place."""
    files = _native.cuda.sources()
    if planted := os.environ.get("PLANTED"):
        name, right, wrong = planted.split("|")
        if files[name].count(right) != 1:
            raise LookupError(right)
        files[name] = files[name].replace(right, wrong)
    folder = Path(os.environ["SIMULATED_KERNELS"], store.digest([source, files, HAS_SANITIZERS]))
    if not (built := folder / "kernel.so").exists():
        folder.mkdir(exist_ok=True)
        for name, text in {**files, "main.cc": source + ENTRY}.items():
            (folder / name).write_text(text)
        flags = "-std=c++17", "-shared", "-fPIC", *(SANITIZERS if HAS_SANITIZERS else ())
        command = "g++", *flags, "-include", HERE / "shim.h", "main.cc", "-o", built
        subprocess.run(command, cwd=folder, check=True)
    return bytes(built)


def race(index, stock, candidates):
    """The shim is slow, so $SPEEDS gives each candidate's speed over stock."""
    speed = float(os.environ["SPEEDS"])
    works = {stock: 1e-3, **dict.fromkeys(candidates.values(), 1e-3 / speed)}
    trial._seconds = lambda _index, work, _calls: works[work]
    for work in works:
        work()
    return real_race(index, stock, candidates)


real_race = trial.race


def install():
    library()
    torch.set_num_threads(1)
    _switch._FAMILIES["convolution"] = ()  # Both would register for the CPU.
    kernels.cubin = compile_for_cpu
    trial.race = race
    examiner.PROGRAM = f"import simulated; simulated.install(); {examiner.PROGRAM}"
    vars(device).update(
        KEY="CPU",
        is_in_build=lambda: True,
        index_of=lambda tensor: 0,
        named=lambda index: torch.device("cpu"),
        stream=lambda index: 0,
        wait=lambda index: None,
        is_capturing=lambda: "CAPTURING" in os.environ,
        multiprocessors=lambda index: 4,
        architecture=lambda index: "cpu",
        identity=lambda index: [os.environ.get("GPU_NAME"), _native.cuda.driver_version()],
    )


class Misbehaving:
    """A job that runs some code in the examiner."""

    def __init__(self, source):
        self.source = source

    def examine(self, index):
        exec(self.source)
