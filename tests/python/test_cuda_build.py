"""The CUDA kernels compile for every GPU without spilling. tests/cuda/ runs them."""

import itertools
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

import cliffless.torch
from cliffless._conv_problem import dense_strides
from cliffless._native import (
    ConvPass,
    ConvStrides,
    NumberType,
    RnnActivation,
    RnnCell,
    cuda,
)
from cliffless._tools.layers import ConvLayer
from cliffless.torch._gpu import kernels, store
from cliffless.torch._gpu.nvrtc import Nvrtc

ARCHITECTURES = [f"sm_{number}" for number in (75, 80, 86, 89, 90, 100, 120)]
TYPES = NumberType.float32, NumberType.bfloat16, NumberType.float16
STRICT = "--warn-on-spills", "--warn-on-local-memory-usage", "--warning-as-error"
KERNELS = Path(__file__).parents[2] / "src" / "cuda" / "kernels"


def sources():
    """The usual variants, and the most demanding that the planner makes."""
    types = itertools.cycle(TYPES)
    for taps, last in (3, True), (31, False), (57, True):
        layer = ConvLayer("", 8, 32, 32, (80, 80), (taps,), groups=32)
        shapes = layer.input_shape, layer.weight_shape, layer.output_shape
        strides = ConvStrides(*(dense_strides(shape, last) for shape in shapes))
        for conv_pass in ConvPass.forward, ConvPass.grad_weight:
            plan = cuda.plan_depthwise(layer.problem(), conv_pass, strides, next(types), 132)
            assert f"TAPS {taps}" in plan.macros
            yield f'{plan.macros}#include "{plan.file}"\n'
    functions = RnnActivation.sigmoid, RnnActivation.tanh
    for cell, hidden in itertools.product((RnnCell.lstm, RnnCell.gru), (96, 97)):
        for is_backward in False, True:
            loop = cuda.TimeLoop(
                cell, *functions, False, next(types), 9, 9, hidden, 1, False, (1, 1)
            )
            plan = cuda.plan_time_loop(loop, is_backward)
            yield f'{plan.macros}#include "{plan.file}"\n'


def share_of(compiler):
    """Between them, the three compilers take each variant once and each architecture twice."""
    if os.environ.get("CLIFFLESS_TEST_ALL"):
        return [*itertools.product(sources(), ARCHITECTURES)]
    return [*zip(sources(), itertools.cycle(ARCHITECTURES))][compiler::3]


@pytest.mark.parametrize("major", [12, 13])
def test_nvrtc(major):
    compiler = Nvrtc(major)
    for source, architecture in share_of(major - 12):
        options = [f"--gpu-architecture={architecture}", *(f"-Xptxas={flag}" for flag in STRICT)]
        cubin = compiler.compile(source, cuda.sources(), options)
        assert cubin.startswith(b"\x7fELF")
        assert b"cliffless_kernel" in cubin


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc(tmp_path):
    for source, architecture in share_of(2):
        (tmp_path / "main.cu").write_text(source)
        flags = f"-arch={architecture}", f"-I{KERNELS}", "-Xptxas", ",".join(STRICT)
        command = "nvcc", "-std=c++17", "-cubin", "-Werror=all-warnings", *flags, "main.cu"
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == 0, f"{architecture}\n{source}{result.stderr}"


def test_a_spill_fails():
    flags = "--gpu-architecture=sm_90", *(f"-Xptxas={flag}" for flag in STRICT)
    source = [*sources()][6].replace("WIDTH 96", "WIDTH 160")
    with pytest.raises(RuntimeError, match=r"spill|[Ll]ocal memory"):
        Nvrtc(13).compile(source, cuda.sources(), flags)


def test_cubins_are_cached_and_a_damaged_one_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    compiler, source = Nvrtc(13), next(sources())
    monkeypatch.setattr(kernels, "_compiler", lambda: compiler)
    cubin = kernels.cubin(source, "sm_80")
    (file,) = store.folder().iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert kernels.cubin(source, "sm_80") == cubin
    monkeypatch.setattr(compiler, "compile", None)
    assert kernels.cubin(source, "sm_80") == cubin


@pytest.mark.skipif(torch.version.cuda is not None, reason="needs a PyTorch without CUDA")
def test_without_cuda_the_switch_warns_and_still_serves_the_cpu():
    before = cliffless.torch.stats()["ran"].get("convolution", 0)
    with pytest.warns(RuntimeWarning, match="built without CUDA"):
        cliffless.torch.enable(gpu=True)
    torch.conv1d(torch.ones(1, 1, 3), torch.ones(1, 1, 3))
    assert cliffless.torch.stats()["ran"]["convolution"] == before + 1
