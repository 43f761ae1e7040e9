"""These tests run on a GPU where there is one, and otherwise on a simulated one.

They change the process, so they run apart from the others. `make test` adds the sanitizers.
"""

import os

import pytest
import torch

import cliffless.torch
import simulated
from cliffless.torch._core import calls
from cliffless.torch._gpu import adoption, device, kernels, recurrent

IS_SIMULATED = not torch.cuda.is_available()
os.environ["KERAS_BACKEND"] = "torch"


@pytest.fixture(scope="session", autouse=True)
def gpu(tmp_path_factory):
    os.environ.pop("LD_PRELOAD", None)  # The compiler and the examiner need no sanitizer.
    if IS_SIMULATED:
        os.environ["SIMULATED_KERNELS"] = str(tmp_path_factory.mktemp("kernels"))
        simulated.install()
    else:
        torch.backends.cudnn.conv.fp32_precision = "ieee"
    yield device.named(0)
    adoption._examiner.stop()


@pytest.fixture
def simulation():
    if not IS_SIMULATED:
        pytest.skip("needs the simulated GPU")


@pytest.fixture
def in_each_order():
    """Runs a function, on the simulated GPU with threads in both orders, which must agree."""

    def run(function):
        results = function()
        if IS_SIMULATED:
            order = simulated.variable("mock_is_reversed")
            order.value = 1
            try:
                torch.testing.assert_close(function(), results, rtol=0, atol=0, equal_nan=True)
            finally:
                order.value = 0
        return results

    return run


@pytest.fixture
def new_process():
    def forget():
        adoption.accounts.clear()
        adoption.checking_seconds = 0.0
        recurrent._ready.clear()
        kernels._loaded.cache_clear()
        adoption._identity.cache_clear()
        calls.forget_plans()

    return forget


@pytest.fixture(autouse=True)
def fresh_state(monkeypatch, tmp_path, new_process):
    torch.manual_seed(0)
    if IS_SIMULATED:
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setenv("SPEEDS", "3")
        new_process()
    yield
    cliffless.torch.disable()
