"""Runs a kernel on seeded operands, and compares it with float64."""

import functools
import os
import random

import torch

from cliffless._conv_problem import dense_strides
from cliffless._tools.layers import ConvLayer
from cliffless.torch._gpu import conv_job, device, kernels, time_loop, trial
from cliffless.torch._gpu.recurrent import RecurrentJob
from cliffless.torch._rnn import plain

TYPES = torch.float32, torch.bfloat16, torch.float16
SCALE = 4 if os.environ.get("CLIFFLESS_TEST_ALL") else 1


def depthwise(channels, sizes, kernel, batch=2, padding=(0,), **options):
    sizes = batch, channels, channels, sizes, kernel
    return ConvLayer("", *sizes, pad_begin=padding, pad_end=padding, groups=channels, **options)


def random_depthwise(number):
    """The shapes are many, and the variants that they compile to few."""
    pick = random.Random(0).choice
    while number:
        axes, taps, (step, dilation) = pick((1, 2, 3)), pick((3, 7)), pick(((1, 1), (1, 1), (2, 2)))
        sizes = tuple(pick((1, 5, 9, 18) if axes < 3 else (2, 9)) for _ in range(axes))
        padding = tuple(pick((0, 1, taps // 2, taps)) for _ in range(axes))
        options = {"stride": (step,), "dilation": (dilation,), "channels_last": pick((False, True))}
        try:
            layer = depthwise(
                pick((2, 17, 33)), sizes, (taps,), pick((1, 2, 9)), padding, **options
            )
        except ValueError:
            continue
        if layer.flops < 2e6:
            number -= 1
            yield layer


def job_for(layer, conv_pass, dtype):
    last = layer.channels_last
    other = (1,) if conv_pass == "forward" else dense_strides(layer.output_shape, last)
    strides = (
        dense_strides(layer.input_shape, last),
        dense_strides(layer.weight_shape, False),
        other,
    )
    return conv_job.ConvJob(layer, conv_pass, dtype, strides)


def small_integers(job):
    place = device.named(0)
    return [
        torch.empty_strided(shape, strides, dtype=job.dtype, device=place).random_(-2, 3)
        for shape, strides in zip(job._shapes(), job.strides, strict=True)
    ]


def check_convolution(layer, conv_pass, dtype, run, candidate=conv_job.KERNEL):
    job = job_for(layer, conv_pass, dtype)
    operands = small_integers(job)
    compute = job.prepare(candidate, 0, layer.channels_last, kernels.allocator(0))
    result = run(lambda: compute(*operands))
    assert result.stride() == dense_strides(result.shape, layer.channels_last)
    exact = job.stock(*(operand.double() for operand in operands)).round().to(dtype)
    tolerance = 0 if candidate == conv_job.KERNEL else 1e-3
    torch.testing.assert_close(result, exact, rtol=0, atol=tolerance, msg=lambda m: f"{job}\n{m}")


def recurrent_case(settings, sizes, dtype, mask_count, is_reverse):
    job = RecurrentJob(settings, sizes, dtype)
    case = job._case(trial.GuardedMemory(0), sizes[0], mask_count, is_reverse)
    drives, weight, *others = (leaf.clone() for leaf in case.leaves)
    weight = weight.T.contiguous().T if is_reverse else weight  # As Keras stores it.
    masks = None if case.masks is None else case.masks.clone()
    return case._replace(leaves=(drives, weight, *others), masks=masks)


def our_loop():
    return functools.partial(time_loop.run, 0, kernels.allocator(0))


def check_recurrent(settings, sizes, dtype, mask_count, is_reverse, run):
    case = recurrent_case(settings, sizes, dtype, mask_count, is_reverse)
    results = run(lambda: case.results(our_loop()))
    bound = 1e-5 if dtype is torch.float32 else 2 * torch.finfo(dtype).eps
    for ours, exact in zip(results, case.results(plain.time_loop, torch.float64), strict=True):
        assert ours.dtype is dtype
        assert (ours.double() - exact).norm() <= bound * exact.norm()
