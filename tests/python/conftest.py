import pytest
import torch

import cliffless.torch
from cliffless.torch._core import calls

pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    yield
    cliffless.torch.disable()
    calls.observe(None)
    torch.set_num_threads(threads)
