"""cliffless.torch.LSTM and GRU."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pad_packed_sequence

import cliffless.torch
from cliffless.torch import GRU, LSTM
from rnn_support import both_passes, floats, in_float64, initial_state, pack, step
from support import assert_accurate, assert_all_accurate, counting

RATES = {"recurrent_dropout": 0.25, "input_dropout": 0.5}
STOCK = {LSTM: nn.LSTM, GRU: nn.GRU}

each_kind = pytest.mark.parametrize("kind", STOCK)
each_form = pytest.mark.parametrize("form", ["steps_first", "batch_first", "unbatched", "packed"])


def make(kind, form, **options):
    """A layer and its arguments."""
    if kind is LSTM and form == "packed":
        options["proj_size"] = 6
    batch_first = form != "steps_first"
    layer = kind(7, 18, 2, True, batch_first, dropout=0.3, bidirectional=True, **options)
    x = torch.randn(6, 5, 7)
    if form == "unbatched":
        return layer, (x[:, 0], initial_state(layer))
    if form == "packed":
        return layer, (pack(x, [2, 6, 1, 6, 4]), initial_state(layer, 5))
    return layer, (x,)


def fused_step(layer, *arguments):
    with counting() as calls:
        results = step(layer, *arguments)
    assert calls == {"ran": dict.fromkeys(both_passes(layer), 1), "declined": {}}
    return results


@each_kind
@each_form
@pytest.mark.parametrize("training", [False, True])
def test_without_masks_it_is_the_layer_of_pytorch(kind, form, training):
    layer, arguments = make(kind, form, **({} if training else RATES))
    names = ("batch_first", "dropout", "bidirectional", *["proj_size"] * (kind is LSTM))
    stock = STOCK[kind](7, 18, 2, **{name: getattr(layer, name) for name in names})
    stock.load_state_dict(layer.state_dict())
    actual = fused_step(layer.train(training), *arguments)
    assert_all_accurate(actual, step(stock.double().train(training), *arguments))


@each_kind
@each_form
def test_float64_draws_the_same_masks(kind, form):
    layer, arguments = make(kind, form, **RATES)
    with counting() as calls:
        expected = step(in_float64(layer), *arguments)
    cause = "a projection" if layer.proj_size else "recurrent dropout"
    reason = f"{both_passes(layer)[0]}: float64 with {cause}"
    assert calls == {"ran": {}, "declined": {reason: 1}}
    assert_all_accurate(fused_step(layer, *arguments), expected)


@each_kind
def test_a_mask_scales_the_columns_of_one_samples_weights(kind):
    """So it is fixed over time, shared by the gates, and spares the state that is carried."""
    layer = kind(40, 40, **RATES)
    stock = STOCK[kind](40, 40)
    x, state = torch.randn(6, 3, 40), initial_state(layer, 3)
    output, _ = layer(x, state)
    kept = []
    for sample in range(3):
        weights = copy.deepcopy(layer.state_dict())
        for name, rate in (("weight_ih_l0", 0.5), ("weight_hh_l0", 0.25)):
            loss = output[:, sample].sum()
            (grad,) = torch.autograd.grad(loss, getattr(layer, name), retain_graph=True)
            kept.append(grad.any(dim=0))
            assert abs(kept[-1].float().mean() - (1 - rate)) < 0.25
            weights[name] *= kept[-1] / (1 - rate)
        stock.load_state_dict(weights)
        assert_accurate(output[:, sample], stock(x, state)[0][:, sample])
    assert len(torch.stack(kept).unique(dim=0)) == len(kept)


@each_kind
def test_follows_the_seed(kind):
    layer, x = kind(4, 30, recurrent_dropout=0.5), torch.randn(5, 3, 4)
    torch.manual_seed(7)
    first, second = layer(x)[0], layer(x)[0]
    torch.manual_seed(7)
    assert torch.equal(layer(x)[0], first)
    assert not torch.equal(second, first)


def test_packing_does_not_change_a_samples_masks():
    layer, x = GRU(7, 18, 2, **RATES), torch.randn(6, 3, 7)
    torch.manual_seed(7)
    padded, _ = layer(x)
    torch.manual_seed(7)
    unpacked, lengths = pad_packed_sequence(layer(pack(x, [2, 6, 4]))[0])
    assert_accurate(unpacked, padded * (torch.arange(6)[:, None] < lengths)[..., None])


def test_a_rate_of_one_drops_everything():
    layer, x = LSTM(4, 6, input_dropout=1), torch.randn(5, 3, 4)
    assert_accurate(layer(x)[0], layer.eval()(torch.zeros_like(x))[0])


@pytest.mark.parametrize("enabled", [False, True])
def test_a_declined_call_counts_once(enabled):
    if enabled:
        cliffless.torch.enable()
    with counting() as calls:
        LSTM(3, 4, proj_size=2).double()(torch.randn(5, 2, 3).double())
    assert calls["ran"] == {}
    assert list(calls["declined"].values()) == [1]


@each_kind
@each_form
def test_every_tensor_is_made_on_the_device_of_the_input(kind, form):
    layer, arguments = make(kind, form, **RATES)
    shapes = [output.shape for output in floats(layer(*arguments))]
    outputs = floats(layer.to("meta")(*to_device(arguments, "meta")))
    assert [output.shape for output in outputs if output.is_meta] == shapes


def to_device(arguments, device):
    return [a.to(device) if hasattr(a, "to") else (*to_device(a, device),) for a in arguments]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@each_kind
@each_form
def test_on_a_gpu(kind, form, monkeypatch):
    def draw_on_the_cpu(tensor, keep):
        return tensor.copy_(torch.rand(tensor.shape) < keep)

    monkeypatch.setattr(torch.Tensor, "bernoulli_", draw_on_the_cpu)
    layer, arguments = make(kind, form, **RATES)
    expected = step(in_float64(layer), *arguments)
    actual = step(layer.cuda(), *to_device(arguments, "cuda"))
    assert all(result.is_cuda for result in actual)
    assert_all_accurate([result.cpu() for result in actual], expected)


def test_pickle_and_repr():
    layer = pickle.loads(pickle.dumps(LSTM(3, 4, bias=False, recurrent_dropout=0.2)))
    assert repr(layer) == "LSTM(3, 4, bias=False, recurrent_dropout=0.2)"
    assert isinstance(layer, nn.LSTM)


@each_kind
def test_the_name_in_released_pickles_still_loads(kind):
    assert pickle.loads(f"ccliffless.torch._rnn_modules\n{kind.__name__}\n.".encode()) is kind


@pytest.mark.parametrize("name", RATES)
@pytest.mark.parametrize("rate", [-0.1, 1.5, float("nan"), True, "0.2"])
def test_bad_rate_is_named(name, rate):
    with pytest.raises(ValueError, match=f"{name} is {rate!r}"):
        GRU(3, 4, **{name: rate})


@each_kind
@pytest.mark.parametrize(
    ("shape", "state", "message"),
    [
        ((5, 2, 9), None, "input_size"),
        ((5, 2, 2, 3), None, "2D or 3D"),
        ((0, 2, 3), None, "sequence length"),
        ((5, 2, 3), (1, 3, 4), r"\[1, 3, 4\]"),
        ((5, 2, 3), (1, 4), "3-D"),
        ((5, 3), (1, 1, 4), "2-D"),
    ],
)
def test_bad_arguments_raise_what_pytorch_raises(kind, shape, state, message):
    hx = None if state is None else (torch.ones(state),) * 2 if kind is LSTM else torch.ones(state)
    with pytest.raises((RuntimeError, ValueError)) as stock:
        STOCK[kind](3, 4)(torch.ones(shape), hx)
    with pytest.raises(stock.type, match=message):
        kind(3, 4, **RATES)(torch.ones(shape), hx)


def test_arguments_of_the_wrong_kind_are_named():
    x, state = torch.randn(7, 3, 5), torch.zeros(1, 3, 6)
    with pytest.raises(TypeError, match="hx must be one tensor, not tuple"):
        GRU(5, 6)(x, (state, state))
    with pytest.raises(TypeError, match="hx must be a pair of tensors, not Tensor, NoneType"):
        LSTM(5, 6)(x, (state, None))
    with pytest.raises(RuntimeError, match="two hidden states, not 1"):
        LSTM(5, 6, bidirectional=True)(x, torch.zeros(2, 3, 6))
    with pytest.raises(TypeError, match="input is a list"):
        LSTM(5, 6)([x])
