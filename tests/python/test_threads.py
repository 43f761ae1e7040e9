"""Thread counts, concurrent callers and forks."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import cliffless.torch
from support import counting, python

THREAD_COUNTS = 1, 2, 3, 8, 64


def assert_same_bits(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


# Each is large enough to be split.
LAYERS = {
    "convolution": (lambda: nn.Conv2d(32, 32, 3), (8, 32, 24, 24)),
    "batch_norm": (lambda: nn.BatchNorm2d(16, track_running_stats=False), (8, 16, 48, 48)),
    "group_norm": (lambda: nn.GroupNorm(4, 16), (8, 16, 48, 48)),
    "max_pool": (lambda: nn.MaxPool2d(3, 2), (8, 16, 48, 48)),
    "avg_pool": (lambda: nn.AvgPool2d(3, 2), (8, 16, 48, 48)),
    "lstm": (lambda: nn.LSTM(32, 48, bidirectional=True), (10, 32, 32)),
}


@pytest.fixture(params=LAYERS)
def step(request):
    make, shape = LAYERS[request.param]
    layer, x = make(), torch.randn(shape, requires_grad=True)

    def results():
        output = layer(x)
        output = output[0] if isinstance(output, tuple) else output
        return output, *torch.autograd.grad(output, [x, *layer.parameters()], output.detach())

    with counting() as calls, cliffless.torch.enabled():
        yield results
    assert calls["ran"].keys() == {request.param, f"{request.param}_backward"}
    assert calls["declined"] == {}


def test_the_same_bits_on_any_number_of_threads(step):
    expected = step()
    for threads in THREAD_COUNTS:
        torch.set_num_threads(threads)
        assert_same_bits(step(), expected)


def test_eight_callers_at_once(step):
    expected = step()
    with ThreadPoolExecutor(8) as pool:
        for results in pool.map(lambda _: step(), range(16)):
            assert_same_bits(results, expected)


OWN_THREADS = """
import os, torch, cliffless.torch
torch.set_num_threads(2)
x, weight = torch.randn(8, 32, 56, 56).exp(), torch.randn(32, 32, 3, 3)  # exp starts the threads.
before = len(os.listdir("/proc/self/task"))
with cliffless.torch.enabled():
    torch.conv2d(x, weight)
print(len(os.listdir("/proc/self/task")) - before, cliffless.torch.stats()["ran"])
"""


def test_no_threads_of_our_own_under_pytorch():
    assert python("-c", OWN_THREADS).stdout == "0 {'convolution': 1}\n"


FORK = """
import os, signal, torch, cliffless, cliffless.torch
torch.set_num_threads(2)
cliffless.torch.enable()
x, weight = torch.randn(8, 32, 56, 56), torch.randn(32, 32, 3, 3)
convolve = {}
expected = convolve().tobytes()
if os.fork() == 0:
    signal.alarm(60)
    os._exit(convolve().tobytes() != expected)
print(os.wait()[1], convolve().tobytes() == expected, sum(cliffless.torch.stats()["ran"].values()))
"""


@pytest.mark.parametrize(
    ("call", "counted"), [("torch.conv2d(x, weight).numpy()", 2), ("cliffless.conv(x, weight)", 0)]
)
def test_child_forked_after_threads_ran(call, counted):
    assert python("-c", FORK.format(f"lambda: {call}")).stdout == f"0 True {counted}\n"


SWITCHING = """
import threading, torch, cliffless.torch
from torch import nn
net = nn.Sequential(nn.Conv2d(4, 4, 2, padding="same"), nn.InstanceNorm2d(4), nn.MaxPool2d(2))
rnn, x = nn.GRU(4, 4), torch.randn(2, 4, 8, 8, requires_grad=True)
def gradient():
    return torch.autograd.grad(rnn(net(x)[0])[0].sum(), x)[0]
def serve(switches):
    for _ in range(100):
        with cliffless.torch.enabled() if switches else torch.enable_grad():
            torch.testing.assert_close(gradient(), expected, rtol=1e-3, atol=1e-3)
expected = gradient()
threads = [threading.Thread(target=serve, args=[n == 0]) for n in range(3)]
for thread in threads:
    thread.start()
for thread in threads:
    while thread.is_alive():
        with cliffless.torch.enabled():
            thread.join(0.001)
        thread.join(0.001)
before = cliffless.torch.stats()
gradient()
print(before["ran"]["gru"] >= 100, cliffless.torch.stats() == before)
"""


def test_switching_while_other_threads_compute():
    result = python("-W", "ignore", "-c", SWITCHING, env={"OMP_NUM_THREADS": "1"})
    assert (result.returncode, result.stdout, result.stderr) == (0, "True True\n", "")
