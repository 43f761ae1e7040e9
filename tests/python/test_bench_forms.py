"""The usual form of a convolution, its rewrites, and the neighbours that a sweep visits."""

import random
from collections import Counter
from dataclasses import replace

import pytest
import torch

import cliffless
from cliffless._tools.bench import measure
from cliffless._tools.layers import ConvLayer, RnnLayer, forms
from cliffless._tools.layers.sweep import Sweep

POINTWISE = ConvLayer("", 32, 512, 128, (64, 64), (1,), groups=2)
DENSE = ConvLayer("", 8, 60, 60, (14, 14), (3,), pad_begin=(1,), pad_end=(1,))
LSTM = RnnLayer("", "lstm", 32, 10, 100, 64)


def random_layers(number):
    pick = random.Random(0).choice
    while number:
        axes, groups, transposed = pick((1, 2, 3)), pick((1, 1, 2, 3)), pick((False, False, True))
        is_pointwise = pick((False, False, True))

        def each(*choices, axes=axes):
            return tuple(pick(choices) for _ in range(axes))

        try:
            layer = ConvLayer(
                "", 2, groups * pick((1, 3, 8)), groups * pick((1, 2, 8)), each(4, 5, 7),
                kernel=(1,) if is_pointwise else each(1, 2, 3, 4),
                stride=each(1, 1, 2, 3),
                dilation=pick(((1,), each(1, 2))),
                pad_begin=(0,) if is_pointwise else each(0, 1, 2),
                pad_end=(0,) if is_pointwise else each(0, 1, 2),
                groups=groups,
                transposed=transposed,
                output_padding=each(0, 1) if transposed else (0,),
            )  # fmt: skip
        except ValueError:
            continue
        number -= 1
        yield layer


def patch_embeddings():
    for channels in 1, 3, 9:
        for size, kernel in ((7,), (2,)), ((8,), (4,)), ((7, 9), (2, 3)), ((4, 5, 6), (2, 1, 3)):
            yield ConvLayer("", 2, channels, 4, size, kernel, kernel)


def test_every_form_computes_the_layer():
    torch.set_num_threads(1)
    seen = Counter()
    for layer in (*random_layers(200), *patch_embeddings()):
        shapes = layer.input_shape, layer.weight_shape, (layer.out_channels,)
        x, weight, bias = (torch.randint(-3, 4, shape).float() for shape in shapes)
        options = {
            "stride": layer.stride,
            "padding": list(zip(layer.pad_begin, layer.pad_end, strict=True)),
            "dilation": layer.dilation,
            "groups": layer.groups,
        }
        if layer.transposed:
            options["output_padding"] = layer.output_padding
        convolve = cliffless.conv_transpose if layer.transposed else cliffless.conv
        for form in (forms.usual(layer), *forms.rewrites(layer)):
            seen[form.name] += 1
            for added in (None, bias):
                expected = torch.as_tensor(convolve(x, weight, added, **options))
                actual = form.compile()(x, weight, added)
                torch.testing.assert_close(actual, expected, msg=f"{layer}\n{form.code}")
    assert len(seen) == 8
    assert min(seen.values()) >= 10


@pytest.mark.parametrize(
    ("layer", "names"),
    [
        (POINTWISE, ["channels-last", "batched product"]),
        (DENSE, ["channels-last", "padded channels"]),
        (replace(DENSE, groups=60, channels_last=True), []),
        (
            ConvLayer("", 1, 3, 64, (224, 224), (7,), (2,), pad_begin=(3,), pad_end=(3,)),
            ["channels-last", "space-to-depth", "folded taps", "padded channels"],
        ),
        (ConvLayer("", 1, 8, 8, (50,), (4,), pad_begin=(1,), pad_end=(2,)), ["explicit padding"]),
    ],
)
def test_which_rewrites_apply(layer, names):
    assert [form.name for form in forms.rewrites(layer)] == names


@pytest.mark.parametrize(
    "body",
    [
        "return F.conv1d(x, weight.flip(2))",
        "return F.conv1d(x, weight) * float('nan')",
        "return F.conv1d(x, 2 * weight - weight.detach())",  # Wrong in one gradient alone.
    ],
)
def test_the_check_rejects_other_numbers(body):
    layer = ConvLayer("", 2, 3, 4, (9,), (3,))
    candidates = [forms.Form("wrong", [body]), *forms.rewrites(layer)]
    wrong, right, _ = measure.check(layer, candidates, torch.device("cpu"))
    assert not wrong.is_equivalent
    assert right.is_equivalent


@pytest.mark.parametrize(
    ("text", "layer", "values"),
    [
        ("groups", POINTWISE, [1, 2, 4, 8, 16, 32, 64, 128]),
        ("groups", DENSE, [1, 2, 3, 4, 60]),
        ("groups=8, 1", POINTWISE, [1, 2, 8]),
        ("channels", DENSE, [30, 32, 56, 59, 60, 61, 64, 120]),
        ("in-channels", POINTWISE, [256, 510, 512, 514, 1024]),
        ("kernel", DENSE, [1, 2, 3, 4, 5, 7]),
        ("kernel", ConvLayer("", 1, 1, 1, (4,), (3,)), [1, 2, 3, 4]),
        ("batch", replace(DENSE, batch=1), [1, 2, 8]),
        ("batch", LSTM, [16, 31, 32, 33, 64]),
        ("hidden", LSTM, [32, 63, 64, 65, 128]),
    ],
)
def test_sweep_values(text, layer, values):
    sweep = Sweep.parse(text)
    neighbours = sweep.neighbours(layer)
    assert list(neighbours) == [sweep.own_value(each) for each in neighbours.values()] == values


def test_neighbours_keep_the_kind_of_layer():
    for each in Sweep("channels").neighbours(replace(DENSE, groups=60)).values():
        assert each.in_channels == each.out_channels == each.groups
    assert {each.output for each in Sweep("kernel").neighbours(DENSE).values()} == {DENSE.output}
    causal = ConvLayer("", 1, 4, 4, (1, 20), (1, 3), dilation=(2,), pad_begin=(0, 4))
    wider = Sweep("kernel").neighbours(causal)[5]
    assert (wider.kernel, wider.pad_begin, wider.pad_end) == ((1, 5), (0, 8), (0, 0))
