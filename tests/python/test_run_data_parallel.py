"""`cliffless run torchrun` and `torchrun -m cliffless run`, with DistributedDataParallel."""

import re
import runpy
import sys

import pytest
import torch

from support import assert_all_accurate, python

TRAINING = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv1d(3, 8, 4, padding="same"), nn.GroupNorm(2, 8), nn.Tanh(), nn.MaxPool1d(2),
            nn.Conv1d(8, 8, 3, groups=8),
        )
        self.rnn = nn.LSTM(8, 5, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.rnn(self.features(x).transpose(1, 2))[0]

def train(wrap, samples):
    torch.manual_seed(0)
    net = wrap(Net())
    for _ in range(3):
        x, y = torch.randn(8, 3, 20)[samples], torch.randn(8, 8, 10)[samples]
        net.zero_grad()
        nn.functional.mse_loss(net(x), y).backward()
        with torch.no_grad():
            for weight in net.parameters():
                weight -= weight.grad
    return [weight.detach() for weight in net.parameters()]

if __name__ == "__main__":
    import os
    from torch import distributed

    rank = int(os.environ["RANK"])
    distributed.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    torch.save(train(nn.parallel.DistributedDataParallel, slice(rank, None, 2)), f"{rank}.pt")
    distributed.destroy_process_group()
"""

BROKEN_KERNEL = """
import torch
from cliffless.torch._conv.calls import Forward

run = Forward.run
Forward.run = lambda self, operands: run(self, operands) * 1.01
torch.conv1d(torch.randn(2, 3, 20), torch.randn(4, 3, 3))
"""


def torchrun(folder, source, is_inside):
    """The ranks meet through files, because PyTorch's TCP store listens on every interface."""
    (folder / "train.py").write_text(source)
    run = "-m", "cliffless", "run", "--check"
    return python(
        *(() if is_inside else (*run, "--trace", "traces", sys.executable)),
        *("-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"),
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}/meet"),
        *(run if is_inside else ()),
        "train.py",
        env={"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
        cwd=folder,
    )


@pytest.mark.parametrize("is_inside", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_ranks_match_one_process_and_print_one_summary(is_inside, tmp_path):
    result = torchrun(tmp_path, TRAINING, is_inside)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("distinct layers") == result.stderr.count("Check passed") == 1
    if is_inside:
        assert "This is rank 0 of 2" in result.stderr
    else:
        assert "the busiest of 2 processes" in result.stderr
        assert re.search(r"(?m)^module.rnn +6 ", result.stderr)
        assert len([*(tmp_path / "traces").iterdir()]) == 2
    assert "Declined" not in result.stderr

    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert all(map(torch.equal, first, second))
    train = runpy.run_path(str(tmp_path / "train.py"))["train"]
    assert_all_accurate(first, train(lambda net: net, slice(None)))


def test_a_mismatch_on_a_silent_rank_fails_the_run(tmp_path):
    """torchrun fails when any rank does."""
    (tmp_path / "train.py").write_text(BROKEN_KERNEL)
    rank = {"RANK": "1", "WORLD_SIZE": "2"}
    result = python("-m", "cliffless", "run", "--check", "train.py", env=rank, cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith("\nCheck FAILED on rank 1")
    assert "cliffless:" not in result.stderr
