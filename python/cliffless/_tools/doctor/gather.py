"""Gathers every fact about this machine."""

import os
from pathlib import Path

from cliffless import _native
from cliffless._tools import allocator
from cliffless._tools.doctor.facts import Facts, Library
from cliffless._tools.doctor.host import read_host
from cliffless._tools.doctor.nvidia_smi import read_nvidia
from cliffless._tools.doctor.pytorch import read_python

# People paste the output into bug reports, so it holds these variables and no others.
_VARIABLES = (
    "ATEN_CPU_CAPABILITY",
    "CLIFFLESS_MAX_ISA",
    "CLIFFLESS_NUM_THREADS",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_VISIBLE_DEVICES",
    "DNNL_MAX_CPU_ISA",
    "GLIBC_TUNABLES",
    "LD_PRELOAD",
    "MALLOC_MMAP_THRESHOLD_",
    "MALLOC_PERTURB_",
    "MALLOC_TRIM_THRESHOLD_",
    "MKL_ENABLE_INSTRUCTIONS",
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "ONEDNN_MAX_CPU_ISA",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
)


def gather() -> Facts:
    return Facts(
        host=read_host(Path("/"), os.sched_getaffinity(0)),
        library=_read_library(),
        nvidia=read_nvidia(),
        python=read_python(),
        environment={name: os.environ[name] for name in _VARIABLES if name in os.environ},
    )


def _read_library() -> Library:
    instruction_set = error = None
    try:
        _make_a_plan()
        instruction_set = _native.instruction_set()
    except ValueError as bad_variable:
        error = str(bad_variable)
    return Library(instruction_set, error, allocator.is_glibc(), allocator.reason_to_leave())


def _make_a_plan() -> None:
    """Some variables are read only by the first one."""
    axis = _native.ConvAxis(1, 1, 1, 1, 0, 0, 0)
    problem = _native.ConvProblem(1, 1, 1, 1, [axis], transposed=False)
    dense = (1, 1, 1)
    _native.ConvPlan(problem, _native.ConvPass.forward, _native.ConvStrides(dense, dense, dense))
