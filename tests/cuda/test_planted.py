"""The checks of test_kernels.py must fail for a kernel with a bug."""

import os

import pytest
import torch

import simulated
from cliffless.torch._rnn.problem import Settings
from kernel_cases import check_convolution, check_recurrent, depthwise

LAYER = depthwise(2, (14, 14), (3,), batch=9, padding=(1,))
BARRIER = "__syncthreads();  // "


def recurrent(run):
    check_recurrent(Settings("lstm"), (4, 2, 19), torch.float32, 1, False, run)


def forward(run):
    check_convolution(LAYER, "forward", torch.float32, run)


def weight_gradient(run):
    check_convolution(LAYER, "grad_weight", torch.float32, run)


def fails(check, run):
    """In a child, since a sanitizer ends the process."""
    if (child := os.fork()) == 0:
        try:
            check(run)
        except AssertionError:
            os._exit(1)
        except BaseException:
            os._exit(2)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 1)
    return status == 1


@pytest.mark.parametrize(
    ("check", "planted"),
    [
        (recurrent, f"recurrent.cu|{BARRIER}The state is whole.|"),
        (recurrent, f"recurrent.cu|{BARRIER}So are the products.|"),
        (recurrent, f"recurrent.cu|{BARRIER}The gates' gradients are whole.|"),
        (recurrent, f"recurrent.cu|{BARRIER}So are their products.|"),
        (weight_gradient, f"depthwise.cu|{BARRIER}Every warp has written.|"),
        (weight_gradient, f"depthwise.cu|{BARRIER}The next tap may be written.|"),
        (forward, "depthwise.cu|at < axis.sources;|at <= axis.sources;"),
        (recurrent, "recurrent.cu|turn >= 0; --turn|turn > 0; --turn"),
    ],
)
def test_a_bug_is_caught(check, planted, simulation, in_each_order, monkeypatch):
    assert not fails(check, in_each_order)
    monkeypatch.setenv("PLANTED", planted)
    assert fails(check, in_each_order)


@pytest.mark.skipif(not simulated.HAS_SANITIZERS, reason="needs AddressSanitizer")
def test_a_stray_read_that_changes_no_result_is_caught(simulation, in_each_order, monkeypatch):
    monkeypatch.setenv("PLANTED", "recurrent.cu|if (turn > 0) memory|memory")
    assert fails(recurrent, in_each_order)
