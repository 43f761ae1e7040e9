"""Unchanged programs under `enable(gpu=True)`, and what decides that a candidate is used."""

import copy
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint

import cliffless.torch
import simulated
from cliffless._tools.run import gpu as summary
from cliffless.torch._core import overrides
from cliffless.torch._gpu import adoption, convolution, device, examiner, kernels, store, trial

pytestmark = pytest.mark.usefixtures("simulation")


class InProcess:
    """Spares most tests the seconds that a child takes to start."""

    def __init__(self):
        self.jobs = []

    def examine(self, job, index, settings, seconds):
        self.jobs.append(job)

        def examine():
            convolution._inside.rewrite = True
            return job.examine(index)

        # A fresh thread has none of the caller's modes.
        with torch.random.fork_rng(), ThreadPoolExecutor(1) as pool:
            return pool.submit(examine).result(seconds)


@pytest.fixture
def examined(monkeypatch):
    monkeypatch.setattr(adoption, "_examiner", InProcess())
    return adoption._examiner.jobs


@pytest.fixture
def child():
    yield
    adoption._examiner.stop()  # It has the environment of its test.


def step(net, x, gpu=True):
    net, x = copy.deepcopy(net), x.clone().requires_grad_()
    torch.manual_seed(1)
    with cliffless.torch.enabled(["norm", "activation"], gpu=gpu):
        y = net(x)
        y = (
            y
            if isinstance(y, torch.Tensor)
            else y[0].data
            if hasattr(y[0], "batch_sizes")
            else y[0]
        )
        grads = torch.autograd.grad(y.square().sum(), [x, *net.parameters()])
    return y, *grads, torch.rand(1)


def assert_as_stock(net, x):
    torch.testing.assert_close(
        step(net, x), step(net, x, gpu=False), rtol=1e-4, atol=1e-4, check_stride=True
    )


def blur():
    return nn.Conv2d(2, 2, 7, padding=3, groups=2), torch.randn(2, 2, 9, 9)


def used():
    return {a.verdict.candidate for a in adoption.accounts.values() if a.calls}


def notes():
    return {account.verdict.note for account in adoption.accounts.values()}


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_net_gets_each_candidate_and_the_same_results(layout, examined):
    net = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.Conv2d(8, 16, 2, 2),
        nn.Conv2d(16, 16, 7, padding=3, groups=16),
        nn.Conv2d(16, 16, 3, padding=1, groups=16, bias=False),
        nn.Conv2d(16, 8, 1, groups=2),
        nn.Conv2d(8, 8, 3),
        nn.ConvTranspose2d(8, 8, 2, 2),
    ).to(memory_format=layout)
    assert_as_stock(net, torch.randn(2, 3, 12, 12).to(memory_format=layout))
    assert used() == {"folded taps", "linear layer", "depthwise kernel", "batched product"}
    assert len(examined) == 2 + 3 + 3 + 1 + 3
    lines = summary.lines()
    assert "12 of 12" in lines[0]
    assert "2.75×" in lines[1]


def test_a_call_that_stays_with_pytorch_does_not_enter_python(examined, monkeypatch):
    net, x = nn.Conv2d(8, 8, 3), torch.randn(1, 8, 5, 5)
    expected = step(net, x, gpu=False)
    step(net, x)
    monkeypatch.setattr(convolution._Watched, "_split", None)
    torch.testing.assert_close(step(net, x), expected, rtol=0, atol=0)


def test_errors_are_pytorchs(examined):
    net, _ = blur()
    with cliffless.torch.enabled(gpu=True):
        for _ in range(2):
            with pytest.raises(RuntimeError, match="to have 2 channels, but got 3"):
                net(torch.randn(1, 3, 9, 9))


def test_without_boxed_kernels(examined, monkeypatch):
    monkeypatch.setattr(overrides, "boxed_route", lambda: None)
    monkeypatch.setattr(convolution, "overrides", convolution.overrides.__wrapped__)
    assert_as_stock(*blur())
    assert used() == {"depthwise kernel"}


def test_it_is_opt_in(examined):
    step(*blur(), gpu=False)
    with cliffless.torch.enabled("convolution", gpu=True):
        net, x = blur()
        net(x)
    assert examined == []


@pytest.mark.parametrize(("speed", "is_used"), [(1.2, False), (1.3, True)])
def test_a_candidate_must_win_by_a_fifth_after_its_toll(speed, is_used, examined, monkeypatch):
    monkeypatch.setenv("SPEEDS", str(speed))
    assert_as_stock(*blur())
    assert bool(used()) == is_used


def test_verdicts_last_for_one_gpu_and_survive_damage(examined, new_process, monkeypatch):
    def checks():
        new_process()
        examined.clear()
        assert_as_stock(*blur())
        assert used()
        return len(examined)

    assert [checks(), checks()] == [3, 0]
    first, second, _ = store.folder().iterdir()
    first.write_bytes(first.read_bytes().replace(b"depthwise kernel", b"linear layer"))
    second.write_bytes(b"")
    assert [checks(), checks()] == [2, 0]
    monkeypatch.setenv("GPU_NAME", "another")
    assert checks() == 3
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    assert [checks(), checks()] == [3, 3]


def test_changing_shapes_share_verdicts_and_a_budget(examined, monkeypatch):
    net = nn.Conv1d(2, 2, 7, groups=2)
    with torch.no_grad(), cliffless.torch.enabled(gpu=True):
        for length in range(8, 64):
            net(torch.ones(1, 2, length))
        assert len(examined) == 3
        monkeypatch.setattr(adoption, "BUDGET_SECONDS", adoption.checking_seconds)
        net(torch.ones(1, 2, 64))
    assert len(examined) == 3
    assert "the time for checking was spent" in notes()
    assert len([*store.folder().iterdir()]) == 3


def test_nothing_is_checked_or_loaded_during_capture(examined, monkeypatch):
    lstm = cliffless.torch.LSTM(3, 4, recurrent_dropout=0.5), torch.randn(3, 2, 3)
    monkeypatch.setenv("CAPTURING", "1")
    step(*blur())
    step(*lstm)
    assert (examined, kernels._loaded.cache_info().currsize) == ([], 0)
    monkeypatch.delenv("CAPTURING")
    case = blur()
    step(*case)
    step(*lstm)
    monkeypatch.setenv("CAPTURING", "1")
    launches = simulated.variable("mock_launches").value
    step(*case)
    step(*lstm)
    assert simulated.variable("mock_launches").value == launches + 3 + 2


def test_a_deterministic_program_keeps_pytorchs_kernels(examined, monkeypatch):
    step(*blur())
    launches = simulated.variable("mock_launches").value
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    step(*blur())
    assert simulated.variable("mock_launches").value == launches


def test_a_kernel_that_cannot_be_loaded_is_left_out(examined, new_process, monkeypatch):
    step(*blur())
    new_process()
    monkeypatch.setattr(kernels, "cubin", lambda *_: b"nonsense")
    assert_as_stock(*blur())
    assert notes() == {"it could not be loaded: cuModuleLoadData failed: CUDA_ERROR_INVALID_IMAGE"}


@pytest.mark.parametrize("kind", [cliffless.torch.LSTM, cliffless.torch.GRU])
@pytest.mark.parametrize("form", ["padded", "packed", "checkpointed"])
def test_recurrent_modules(kind, form, examined):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            rates = {"recurrent_dropout": 0.3, "input_dropout": 0.2, "dropout": 0.1}
            self.rnn = kind(3, 5, 2, bidirectional=True, batch_first=True, **rates)

        def forward(self, x):
            if form == "packed":
                x = pack_padded_sequence(x, [2, 4, 1], batch_first=True, enforce_sorted=False)
                return self.rnn(x)[0].data
            return checkpoint(self.rnn, x, use_reentrant=False) if form != "padded" else self.rnn(x)

    net, x = Net(), torch.randn(3, 4, 3)
    torch.testing.assert_close(step(net, x), step(net, x, gpu=False))
    assert used() == {"recurrent kernel"}


def test_keras(examined):
    import keras

    import cliffless.keras

    def results():
        keras.utils.set_random_seed(0)
        rates = {"dropout": 0.2, "recurrent_dropout": 0.3}
        layer = keras.layers.Bidirectional(keras.layers.LSTM(5, return_sequences=True, **rates))
        last = keras.layers.GRU(4, go_backwards=True)
        mask = torch.tensor([[True, False, True, True], [False, True, True, False]])
        y = last(layer(torch.randn(2, 4, 3), mask=mask, training=True), mask=mask)
        return y, torch.autograd.grad(y.sum(), [w.value for w in layer.weights + last.weights])

    expected = results()
    cliffless.keras.enable()
    cliffless.torch.enable(gpu=True)
    try:
        torch.testing.assert_close(results(), expected)
    finally:
        cliffless.keras.disable()
    assert [account.calls for account in adoption.accounts.values()] == [2, 1]


# With the real child


def test_a_wrong_kernel_is_refused_and_the_right_ones_used(child, monkeypatch):
    monkeypatch.setenv("PLANTED", "depthwise.cu|+ output < job.axes[0]|+ output <= job.axes[0]")
    assert_as_stock(*blur())
    verdicts = {kind.split()[0]: a.verdict for (kind, *_), a in adoption.accounts.items()}
    assert verdicts["forward"].note.startswith("the depthwise kernel")
    assert [verdict.candidate for verdict in verdicts.values()] == ["", "", "depthwise kernel"]


@pytest.mark.parametrize(
    ("source", "seconds", "outcome"),
    [
        ("os.kill(os.getpid(), 9)", 60, "crashed"),
        ("import time; time.sleep(60)", 1, "time for checking was spent"),
        ("raise RuntimeError('CUDA out of memory')", 60, "no memory"),
    ],
)
def test_a_check_that_fails_gives_no_verdict(source, seconds, outcome, child):
    with pytest.raises(examiner.NoVerdict, match=outcome):
        adoption._examiner.examine(simulated.Misbehaving(source), 0, device.settings(), seconds)


def test_a_fault_is_a_verdict_and_ends_the_child(child):
    job = simulated.Misbehaving("raise RuntimeError('an illegal memory access was encountered')")
    verdict = adoption._examiner.examine(job, 0, device.settings(), 60)
    assert verdict == trial.Verdict(note="it failed: an illegal memory access was encountered")
    assert adoption._examiner.stop() is None
