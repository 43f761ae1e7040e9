"""`cliffless run --check` on convolutions with planted leaks, and beside a PyTorch that crashes."""

import ctypes
import json
import math
import os
import random
import time

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import cliffless.torch
from cliffless._tools.run import apart, summary, text
from cliffless._tools.run.check_conv import ConvCheck
from cliffless._tools.run.ranks import Rank
from cliffless._tools.run.recorder import Recorder
from cliffless.torch._conv import calls as conv_calls
from cliffless.torch._core.calls import observe as observe_calls
from cliffless.torch._pool import calls as pool_calls
from cliffless.torch._rnn import calls as rnn_calls
from support import python

CHANNELS, SIZE = 8, 16


@pytest.fixture(autouse=True)
def _no_earlier_failures(monkeypatch):
    monkeypatch.setattr("cliffless._tools.run.check._failed_on_pytorch", set())


def checked(work, compare=False):
    recorder = Recorder(check=True, compare=compare)
    run = summary.Run(1.0, "avx2", True, Rank(), allocator_left=None)
    cliffless.torch.enable()
    recorder.start()
    try:
        work()
    finally:
        recorder.stop(run)
    recorder.replay()
    assert run.rows
    return run


def strays(run):
    return {name: found.example for row in run.rows for name, found in row.strays.items()}


def plant(monkeypatch, call, spoil):
    """`spoil(operands, results)` changes our kernel's results in place."""
    run = call.run

    def run_wrongly(self, operands):
        results = run(self, operands)
        with torch.no_grad():
            spoil(operands, results)
        return results

    monkeypatch.setattr(call, "run", run_wrongly)


def tile_rounding(source):
    """As Winograd's: it follows the largest finite value in each tile of 4×4 pixels."""
    pixels = source.nan_to_num(0, 0, 0).abs().amax(1, keepdim=True)
    tiles = pixels.unflatten(2, (-1, 4)).unflatten(4, (-1, 4))
    return 3e-7 * tiles.amax((3, 5), keepdim=True).expand_as(tiles).reshape(pixels.shape)


def leak(operands, results):
    first = results[0] if isinstance(results, tuple) else results
    first += tile_rounding(operands[0])


def image(value=None, place=(0, slice(None), slice(5, 10), slice(5, 10))):
    x = torch.randn(2, CHANNELS, SIZE, SIZE)
    if value is not None:
        x[place] = value
    return x


def kernel(is_masked=False):
    weight = torch.randn(CHANNELS, CHANNELS, 3, 3) / 8
    if is_masked:
        weight[:, :, 2], weight[:, :, 1, 2:] = 0, 0
    return weight


def convolve(x, weight=None):
    return F.conv2d(x, kernel() if weight is None else weight, padding=1)


LEAKY = {
    "a hole": (lambda: convolve(image(0)), "but its field gives 0 ± 0"),
    "a hole in a mask": (
        lambda: convolve(image(0).abs().sign(), torch.ones(CHANNELS, CHANNELS, 3, 3)),
        "but its field gives 0 ± 0",
    ),
    "a no-data value": (lambda: convolve(image(-1e9, (0, 3, 5, 5))), "but its field gives"),
    "a masked kernel": (lambda: convolve(image(), kernel(True)), "under taps that are zero"),
}


@pytest.mark.parametrize("case", LEAKY)
def test_a_leak_as_small_as_rounding_is_caught(case, monkeypatch):
    work, evidence = LEAKY[case]
    assert checked(work).mismatches() == []
    plant(monkeypatch, conv_calls.Forward, leak)
    run = checked(work)
    assert evidence in strays(run)["output"]
    assert run.rows[0].errors["output"] < summary.TOLERANCE  # The norm alone would pass it.
    assert "Check FAILED" in text.render(run)


def test_rounding_at_the_scale_of_the_field_passes(monkeypatch):
    plant(monkeypatch, conv_calls.Forward, leak)
    assert checked(lambda: convolve(image())).mismatches() == []


def test_a_gradient_that_widens_the_field_is_caught(monkeypatch):
    def work():
        convolve(image().requires_grad_())[0, 0, 5, 5].backward()

    assert checked(work).mismatches() == []
    plant(monkeypatch, conv_calls.Backward, leak)
    assert list(strays(checked(work))) == ["grad_input"]


def test_an_outlier_under_a_masked_loss_may_not_reach_the_weights(monkeypatch):
    def work():
        output = convolve(image(1e9, (0, 3, 5, 5)), kernel().requires_grad_())
        output[:, :, 8:].sum().backward()

    assert checked(work).mismatches() == []
    plant(monkeypatch, conv_calls.Backward, lambda _, results: results[1][0, 3, 0, 0].add_(40))
    assert strays(checked(work))["grad_weight"].startswith("[0, 3, 0, 0] is ")


def test_a_nan_may_not_change_the_bits_of_another_sample(monkeypatch):
    def work():
        convolve(image(math.nan, (0, 0, 5, 5)))

    def redo(operands, output):
        if operands[0].isnan().any():
            output.copy_(output.nextafter(output + 1))

    assert checked(work).mismatches() == []
    plant(monkeypatch, conv_calls.Forward, redo)
    assert "in another sample" in strays(checked(work))["output"]


@pytest.mark.parametrize(("place", "value"), [((0, 0, 7, 7), math.nan), ((0, 0, 6, 6), 1.0)])
def test_a_nan_must_fill_its_field_and_no_more(place, value, monkeypatch):
    plant(monkeypatch, conv_calls.Forward, lambda _, output: output[place].fill_(value))
    run = checked(lambda: convolve(image(math.nan, (0, 0, 5, 5))))
    assert strays(run)["output"].startswith(f"{list(place)} is {value:g}")


@pytest.mark.parametrize("case", LEAKY)
def test_a_later_call_with_other_data_is_checked_too(case, monkeypatch):
    def work():
        for _ in range(4):
            convolve(image())
        LEAKY[case][0]()

    plant(monkeypatch, conv_calls.Forward, leak)
    assert list(strays(checked(work))) == ["output"]


def test_few_calls_of_a_long_run_are_checked():
    (row,) = checked(lambda: [convolve(image()) for _ in range(150)]).rows
    assert (row.calls, row.checked_calls) == (150, 4)


def test_pytorchs_own_leak_raises_no_alarm(monkeypatch):
    run_stock = conv_calls.Forward.run_stock

    def leaky(self, operands):
        return run_stock(self, operands) * 1.01 + tile_rounding(operands[0])

    monkeypatch.setattr(conv_calls.Forward, "run_stock", leaky)
    run = checked(lambda: convolve(image(0)))
    assert (run.mismatches(), run.rows[0].checked_calls) == ([], 1)


def random_layer(seed):
    """A function of an input, a weight and a bias, with those three."""
    choose = random.Random(seed).choice
    rank, groups, is_transposed = choose((1, 2, 3)), choose((1, 1, 2)), choose((False, True))

    def per_axis(*values):
        return [choose(values) for _ in range(rank)]

    options = {"groups": groups, "dilation": per_axis(1, 1, 2)}
    if is_transposed or choose((False, True)):
        options |= {"stride": per_axis(1, 2, 3), "padding": per_axis(0, 1, 2)}
    else:
        options["padding"] = "same"
    if is_transposed:
        options["output_padding"] = [stride // 2 for stride in options["stride"]]
    function = getattr(F, f"conv{'_transpose' * is_transposed}{rank}d")
    inner, outer = choose((1, 3)), choose((1, 2))
    channels = (groups * inner, outer) if is_transposed else (groups * outer, inner)
    shapes = (
        (2, groups * inner, *per_axis(7, 8)),
        (*channels, *per_axis(1, 2, 3, 4)),
        groups * outer,
    )
    return lambda *tensors: function(*tensors, **options), [torch.randn(s) for s in shapes]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(60))
def test_the_reference_is_pytorchs_in_float64_and_healthy_layers_meet_it(seed):
    layer, (x, weight, bias) = random_layer(seed)
    x[0, :, :4] = (0, 1e9, 1e-39, math.inf, math.nan, -3e38)[seed % 6]
    weight[..., : seed % 2] = 0
    bias *= 1000 ** (seed % 3)
    directions = []

    def observe(call, operands):
        results = call.run(operands)
        with torch.no_grad():
            check = ConvCheck(call, operands, results)
            assert dict(check.out_of_bounds(check.exact(operands))) == {}
            assert dict(check.moved_from_outside()) == {}
            doubles = tuple(torch.randn(each.shape, dtype=torch.float64) for each in operands)
            stock = call.run_stock(doubles)
            stock = stock if isinstance(stock, tuple) else (stock,)
            torch.testing.assert_close(check.exact(doubles), stock)
        directions.append(call.direction)
        return results

    observe_calls(observe)
    with cliffless.torch.enabled():
        output = layer(*(tensor.requires_grad_() for tensor in (x, weight, bias)))
        output.backward(torch.randn_like(output).relu())
    assert directions == ["forward", "backward"]


def crash(*_):
    ctypes.string_at(0)


def test_a_convolution_is_still_checked_where_pytorch_crashes(monkeypatch):
    monkeypatch.setattr(conv_calls.Forward, "run_stock", crash)
    run = checked(lambda: convolve(image(0)), compare=True)
    assert "Check passed: 1 result" in text.render(run)
    assert "forward. PyTorch crashed (Segmentation fault)." in text.render(run, verbose=True)
    plant(monkeypatch, conv_calls.Forward, leak)
    assert list(strays(checked(lambda: convolve(image(0))))) == ["output"]


def test_pytorch_gets_one_try_at_a_convolution_on_which_it_fails(monkeypatch, tmp_path):
    def note_and_crash(*_):
        with (tmp_path / "tries").open("a") as tries:
            tries.write("x")
        crash()

    monkeypatch.setattr(conv_calls.Forward, "run_stock", note_and_crash)
    (row,) = checked(lambda: [convolve(image()) for _ in range(2)]).rows
    assert (row.checked_calls, (tmp_path / "tries").read_text()) == (2, "x")


@pytest.mark.parametrize(
    ("fault", "ending"),
    [
        (crash, "crashed (Segmentation fault)"),
        (lambda *_: os.abort(), "crashed (Aborted)"),
        (lambda *_: os._exit(0), "crashed"),
        (lambda *_: 1 / 0, "raised ZeroDivisionError: division by zero"),
        (lambda *_: time.sleep(99), "did not finish in 1 s"),
    ],
)
def test_another_layer_is_named_as_unchecked(fault, ending, monkeypatch):
    monkeypatch.setattr(pool_calls.Forward, "run_stock", fault)
    if "finish" in ending:
        monkeypatch.setattr(apart, "_LEAST_SECONDS", 1)
        monkeypatch.setattr(apart, "_SLOWEST_REFERENCE", 0)
    run = checked(lambda: F.max_pool2d(image(), 2))
    shown = text.render(run)
    assert f"Not checked: {run.rows[0].layer}, forward. The reference {ending}.\n" in shown
    assert "Check passed" not in shown


def test_a_recurrent_gradient_is_checked_where_autograd_refuses_a_fork(monkeypatch):
    differentiate, parent = rnn_calls.differentiate, os.getpid()

    def refusing(*arguments, **options):
        if os.getpid() != parent:
            raise RuntimeError("autograd's threading with fork-based multiprocessing")
        return differentiate(*arguments, **options)

    monkeypatch.setattr(rnn_calls, "differentiate", refusing)
    run = checked(lambda: nn.GRU(3, 4)(torch.randn(5, 2, 3))[0].sum().backward(), compare=True)
    assert [(row.checked_calls, bool(row.comparison)) for row in run.rows] == [(1, True)] * 2


def test_a_script_outlives_the_layer_on_which_pytorch_corrupts_memory(tmp_path):
    (tmp_path / "train.py").write_text("""
import torch
layer = torch.nn.Conv2d(3, 16, 1, stride=2).to(memory_format=torch.channels_last)
for _ in range(3):
    layer(torch.randn(2, 32, 32, 3).permute(0, 3, 1, 2)).square().sum().backward()
print("done")
""")
    flags = "--check", "--compare", "--report", "out.json"
    result = python("-m", "cliffless", "run", *flags, "train.py", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
    assert "Check passed: 3 results" in result.stderr
    for layer in json.loads((tmp_path / "out.json").read_text())["layers"]:
        assert (layer["stray_elements"], layer["unchecked"]) == ({}, None)
        assert bool(layer["vs_stock"]) != bool(layer["uncompared"])
