import os

import pytest
import torch

import cliffless.torch
from cliffless.torch._core import calls

pytest.register_assert_rewrite("support")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    yield
    cliffless.torch.disable()
    calls.observe(None)
    torch.set_num_threads(threads)
