"""enable, disable, enabled and stats."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import cliffless.torch
from cliffless.torch._conv import operators as conv_operators
from cliffless.torch._core import registry
from support import BACKWARD, FORWARD, counting, on_our_kernels, python


@pytest.fixture(autouse=True)
def without_what_other_tests_left(monkeypatch):
    """Their idle threads and dead checkpoints would keep our kernels registered."""
    frames = sys._current_frames
    idle = frames().keys() - {threading.get_ident()}
    monkeypatch.setattr(sys, "_current_frames", lambda: frames().keys() - idle)
    if registry.checkpoint.awaited():
        gc.collect()
    cliffless.torch.disable()


def runs_on_cliffless():
    with counting() as calls:
        torch.conv1d(torch.ones(1, 1, 4), torch.ones(1, 1, 2))
    return calls["ran"] == {FORWARD: 1}


def test_disable_undoes_any_number_of_enables():
    assert not runs_on_cliffless()
    cliffless.torch.enable()
    cliffless.torch.enable()
    assert runs_on_cliffless()
    cliffless.torch.disable()
    assert not runs_on_cliffless()


def tables():
    operators = ("_convolution", "convolution_backward", "_convolution_mode", "instance_norm")
    operators += ("lstm.input", "gru.input", "gru.data", "native_batch_norm", "max_pool2d")
    return [torch._C._dispatch_dump_table(f"aten::{name}") for name in operators]


def test_disable_restores_the_dispatcher():
    before = tables()
    with cliffless.torch.enabled():
        assert tables() != before
    assert tables() == before


def test_enabled_restores_the_state_before_it():
    with cliffless.torch.enabled():
        with cliffless.torch.enabled(exclude=["convolution"]):
            assert not runs_on_cliffless()
        assert runs_on_cliffless()
    with pytest.raises(KeyError), cliffless.torch.enabled():
        raise KeyError
    assert not runs_on_cliffless()


def test_unknown_exclusion_is_named():
    with pytest.raises(ValueError, match=r"cannot exclude 'matmul'.*'convolution'"):
        cliffless.torch.enable(exclude=["matmul"])
    assert not runs_on_cliffless()


def test_bad_environment_is_reported_by_enable():
    program = "import cliffless.torch; cliffless.torch.enable()"
    result = python("-c", program, env={"CLIFFLESS_MAX_ISA": "sse9"})
    assert "CLIFFLESS_MAX_ISA" in result.stderr
    assert "sse9" in result.stderr


def test_stats_count_each_call_once():
    layer = torch.nn.Conv2d(2, 3, 3)
    with counting() as calls, cliffless.torch.enabled():
        for _ in range(3):
            output = layer(torch.randn(1, 2, 5, 5))
        output.sum().backward()
    assert calls == {"ran": {FORWARD: 3, BACKWARD: 1}, "declined": {}}


@pytest.mark.parametrize("padding", [0, "same"])
def test_a_declined_layer_goes_to_pytorch_untouched(padding):
    layer = torch.nn.Conv2d(8, 96, 2, padding=padding, dtype=torch.float64)
    x = torch.randn(2, 8, 5, 5, dtype=layer.weight.dtype)

    def step():
        output = layer(x)
        return output, *torch.autograd.grad(output.sum(), [*layer.parameters()])

    expected = step()
    with counting() as calls, cliffless.torch.enabled():
        torch.testing.assert_close(step(), expected, rtol=0, atol=0)
    reasons = {
        f"{operator}: a plain matrix product in float64": 1 for operator in (FORWARD, BACKWARD)
    }
    assert calls == {"ran": {}, "declined": reasons}


@pytest.mark.parametrize("padding", [0, "same"])
def test_autocast(padding):
    layer = torch.nn.Conv2d(2, 3, 2, padding=padding)
    with counting() as calls, cliffless.torch.enabled(), torch.autocast("cpu"):
        assert layer(torch.randn(1, 2, 5, 5)).dtype == torch.bfloat16
    assert calls == {"ran": {"convolution": 1}, "declined": {}}


@pytest.mark.parametrize("padding", [0, "same"])
@pytest.mark.parametrize(
    "convert", [lambda tensor: tensor.to("meta"), torch.Tensor.to_mkldnn], ids=["meta", "mkldnn"]
)
def test_other_devices_and_layouts_never_reach_us(convert, padding):
    x, weight = convert(torch.randn(1, 2, 5, 5)), convert(torch.randn(3, 2, 3, 3))
    with on_our_kernels():
        output = torch.conv2d(x, weight, padding=padding)
    assert (output.device, output.layout) == (x.device, x.layout)


def test_the_plan_cache_does_not_grow_with_shapes():
    cache = conv_operators.OVERRIDES[0]._cache
    with on_our_kernels(FORWARD):
        for length in range(1, 2 * cache.CAPACITY):
            assert torch.conv1d(torch.ones(1, 1, length), torch.ones(1, 1, 1)).sum() == length
    assert 0 < cache.size() <= cache.CAPACITY


def test_an_unknown_algorithm_is_named():
    with pytest.raises(ValueError, match="algorithm is 'fft', but must be 'auto' or 'direct'"):
        cliffless.torch.enable(algorithm="fft")
    assert not runs_on_cliffless()


def test_enabled_undoes_a_switch_within_it():
    with cliffless.torch.enabled():
        cliffless.torch.disable()
        assert not runs_on_cliffless()
        cliffless.torch.enable()
    assert not runs_on_cliffless()


def test_blocks_that_overlap_may_end_in_any_order():
    first, second = cliffless.torch.enabled(), cliffless.torch.enabled()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert runs_on_cliffless()
    second.__exit__(None, None, None)
    assert not runs_on_cliffless()


def test_beside_another_thread_the_kernels_stay_and_pass_calls_through():
    before, layer, x = tables(), torch.nn.GRU(3, 4), torch.randn(5, 2, 3)
    expected = layer(x)
    with ThreadPoolExecutor(1) as pool:
        with cliffless.torch.enabled():
            assert pool.submit(runs_on_cliffless).result()
        assert tables() != before
        with counting() as calls:
            assert not pool.submit(runs_on_cliffless).result()
            torch.testing.assert_close(layer(x), expected, rtol=0, atol=0)
        assert calls == {"ran": {}, "declined": {}}
    cliffless.torch.disable()
    assert tables() == before


def test_a_switch_from_inside_one_of_our_calls():
    layer, x = torch.nn.GRU(3, 4), torch.randn(5, 2, 3, requires_grad=True)
    before, expected = tables(), torch.autograd.grad(layer(x)[0].sum(), x)

    def pack(tensor):
        cliffless.torch.disable()
        assert tables() != before  # The kernel that is running has not been freed.
        return tensor

    cliffless.torch.enable()
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        output = layer(x)[0]
    assert not runs_on_cliffless()
    torch.testing.assert_close(torch.autograd.grad(output.sum(), x), expected)


def test_kernels_that_a_checkpoint_awaits_go_once_it_is_done():
    before, x = tables(), torch.randn(5, 2, 3, requires_grad=True)
    with cliffless.torch.enabled():
        output = checkpoint(torch.nn.GRU(3, 4), x, use_reentrant=False)[0]
    assert tables() != before
    output.sum().backward()
    cliffless.torch.disable()
    assert tables() == before
