"""Every option of the recurrent kernels, through the entry point that integrations use."""

import itertools
import math
import random

import pytest
import torch

from cliffless.torch._rnn import plain as rnn_plain
from cliffless.torch._rnn.autograd import recur
from cliffless.torch._rnn.problem import GATES, Dropout, Inputs, Settings, Weights
from rnn_support import as_leaves, floats, random_gradients
from support import assert_accurate, assert_all_accurate, counting


def make_weights(settings, input_size, hidden, projection=0, biases=(True, True)):
    rows, state = GATES[settings.cell] * hidden, projection or hidden

    def matrix(rows, columns):
        return torch.randn(rows, columns) * 0.7 / math.sqrt(columns)

    widths = [input_size] * settings.directions
    widths += [settings.directions * state] * (settings.pseudo_layers - settings.directions)
    return [
        Weights(
            matrix(rows, width),
            matrix(rows, state),
            *(torch.rand(rows) - 0.3 if has_bias else None for has_bias in biases),
            matrix(projection, hidden) if projection else None,
        )
        for width in widths
    ]


def scramble(tensor, rng):
    """The same values under other strides."""
    if tensor is None or rng.random() < 0.6:
        return tensor
    order = rng.sample(range(tensor.dim()), tensor.dim())
    gap = rng.choice([1, 1, 2])
    storage = tensor.permute(order).contiguous().repeat_interleave(gap, dim=-1)[..., ::gap]
    return storage.permute([order.index(axis) for axis in range(tensor.dim())])


def random_problem(seed, sizes=(1, 2, 5, 16, 19, 33, 75), batches=(1, 2, 3, 7, 8, 21)):
    rng = random.Random(seed)
    torch.manual_seed(seed)

    def maybe(value, chance=0.5):
        return value if rng.random() < chance else None

    cell, is_packed = list(GATES)[seed % len(GATES)], rng.random() < 0.25
    settings = Settings(
        cell,
        layers=rng.choice([1, 1, 2, 3]),
        direction=rng.choice(["forward", "reverse", "both"]),
        batch_first=not is_packed and rng.random() < 0.5,
        masked_output=rng.choice(["zero", "repeat"]),
        update_gate_first=cell.startswith("gru") and rng.random() < 0.5,
    )
    steps, batch = rng.randint(1, 7), rng.choice(batches)
    input_size, hidden = rng.choice(sizes), rng.choice(sizes)
    projection = rng.choice(sizes) if cell == "lstm" and rng.random() < 0.4 else 0
    state = projection or hidden
    biases = rng.random() < 0.7, rng.random() < 0.7
    weights = make_weights(settings, input_size, hidden, projection, biases)

    batch_sizes = lengths = mask = None
    positions = (batch, steps) if settings.batch_first else (steps, batch)
    if is_packed:
        later = sorted((rng.randint(1, batch) for _ in range(steps - 1)), reverse=True)
        batch_sizes, positions = torch.tensor([batch, *later]), (batch + sum(later),)
    else:
        lengths = maybe(torch.randint(steps + 1, (batch,)), 0.4)
        mask = maybe(torch.rand(positions) < 0.7, 0.4)

    def factors(*shape):
        return (torch.rand(shape) < 0.8) / 0.8

    dropout = [
        Dropout(
            maybe(factors(rng.choice([1, GATES[cell]]), batch, pseudo_layer.input.shape[1])),
            maybe(factors(rng.choice([1, GATES[cell]]), batch, state)),
        )
        for pseudo_layer in weights
    ]
    between = [factors(*positions, settings.directions * state) for _ in range(settings.layers - 1)]
    inputs = Inputs(
        torch.randn(*positions, input_size),
        weights,
        maybe(torch.randn(settings.pseudo_layers, batch, state)),
        maybe(torch.randn(settings.pseudo_layers, batch, hidden)) if cell == "lstm" else None,
        batch_sizes,
        lengths,
        mask,
        maybe(dropout, 0.6) or (),
        maybe(between) or (),
    )
    return settings, torch.utils._pytree.tree_map(lambda tensor: scramble(tensor, rng), inputs)


def evaluate(function, settings, inputs, dtype, seed=None):
    """Outputs and gradients. A seed picks some outputs to use and some gradients to ask for."""
    inputs = as_leaves(inputs, dtype)
    outputs = floats(function(settings, inputs))
    used, leaves = outputs, floats(inputs[:4])
    grads = random_gradients(used)
    if seed is not None:
        rng = random.Random(seed)
        used, leaves = (rng.sample(some, rng.randint(1, len(some))) for some in (used, leaves))
        grads = [scramble(grad, rng) for grad in random_gradients(used)]
    return *outputs, *torch.autograd.grad(used, leaves, grads, materialize_grads=True)


def evaluate_fused(settings, inputs, seed=None):
    with counting() as calls:
        results = evaluate(recur, settings, inputs, torch.float32, seed)
    operator = settings.operator
    assert calls == {"ran": {operator: 1, f"{operator}_backward": 1}, "declined": {}}
    return results


def assert_close(actual, expected):
    """The promised bound, but a result of a few elements may be a sum whose terms cancel."""
    for ours, right in zip(actual, expected, strict=True):
        if right.numel() >= 16 or right.norm() >= 1:
            assert_accurate(ours, right)
        else:
            torch.testing.assert_close(ours.double(), right, rtol=1e-5, atol=2e-6)


def assert_matches_float64(settings, inputs, seed=None):
    expected = evaluate(rnn_plain.run, settings, inputs, torch.float64, seed)
    actual = evaluate_fused(settings, inputs, seed)
    assert_close(actual, expected)
    return actual


def textbook_step(settings, weights, masks, x, hidden, memory):
    """One step of one sample. `masks` are that sample's."""
    gates = GATES[settings.cell]

    def product(side, gate, vector):
        if masks[side] is not None:
            vector = vector * masks[side].expand(gates, -1)[gate]
        bias = weights[2 + side]
        offset = 0 if bias is None else bias.reshape(gates, -1)[gate]
        return weights[side].unflatten(0, (gates, -1))[gate] @ vector + offset

    def total(gate):
        return product(0, gate, x) + product(1, gate, hidden)

    if settings.cell == "lstm":
        memory = total(1).sigmoid() * memory + total(0).sigmoid() * total(2).tanh()
        output = total(3).sigmoid() * memory.tanh()
        return output if weights.projection is None else weights.projection @ output, memory
    if gates == 1:
        return total(0).tanh() if settings.cell == "rnn_tanh" else total(0).clamp(min=0), memory
    r, z = (total(gate).sigmoid() for gate in ((1, 0) if settings.update_gate_first else (0, 1)))
    carried = r * product(1, 2, hidden) if settings.cell == "gru" else product(1, 2, r * hidden)
    return z * hidden + (1 - z) * (product(0, 2, x) + carried).tanh(), memory


def textbook(settings, inputs):
    """Takes each sample alone through its own steps, and shares no code with the product."""
    x, first = inputs.sequence, inputs.weights[0]
    if inputs.batch_sizes is not None:
        places = [(t, b) for t, size in enumerate(inputs.batch_sizes.tolist()) for b in range(size)]
    else:
        places = [*itertools.product(*map(range, x.shape[:2]))]
        places = [place[::-1] for place in places] if settings.batch_first else places
    counts = [True] * len(places) if inputs.mask is None else inputs.mask.flatten().tolist()
    batch, width = 1 + max(b for _, b in places), first.recurrent.shape[1]
    zeros = x.new_zeros(width), x.new_zeros(len(first.input) // GATES[settings.cell])

    rows, finals = x.flatten(0, -2), []
    for layer in range(settings.layers):
        if layer and inputs.layer_dropout:
            rows = rows * inputs.layer_dropout[layer - 1].flatten(0, -2)
        outputs = [[] for _ in places]
        for side, sample in itertools.product(range(settings.directions), range(batch)):
            pseudo_layer = layer * settings.directions + side
            given = zip((inputs.hidden, inputs.cell), zeros, strict=True)
            state = [
                zero if initial is None else initial[pseudo_layer, sample]
                for initial, zero in given
            ]
            masks = inputs.dropout[pseudo_layer] if inputs.dropout else (None, None)
            masks = [None if mask is None else mask[:, sample] for mask in masks]
            own = sorted((t, row) for row, (t, b) in enumerate(places) if b == sample)
            output = zeros[0]
            for t, row in own[::-1] if side or settings.direction == "reverse" else own:
                if counts[row] and (inputs.lengths is None or t < inputs.lengths[sample]):
                    state = textbook_step(
                        settings, inputs.weights[pseudo_layer], masks, rows[row], *state
                    )
                    output = state[0]
                elif settings.masked_output == "zero":
                    output = zeros[0]
                outputs[row].append(output)
            finals.append(state)
        rows = torch.stack([torch.cat(halves) for halves in outputs])
    hidden, cell = (torch.stack(s).unflatten(0, (-1, batch)) for s in zip(*finals, strict=True))
    return rows.unflatten(0, x.shape[:-1]), hidden, cell if settings.cell == "lstm" else None


@pytest.mark.parametrize("seed", range(60))
def test_plain_operations_follow_the_textbook(seed):
    settings, inputs = random_problem(seed, sizes=(1, 2, 3), batches=(1, 2, 3))
    inputs = as_leaves(inputs, torch.float64)
    with torch.no_grad():
        torch.testing.assert_close(rnn_plain.run(settings, inputs), textbook(settings, inputs))


@pytest.mark.parametrize("seed", range(200))
def test_random_mix(seed):
    settings, inputs = random_problem(seed)
    trained = assert_matches_float64(settings, inputs, seed if seed % 2 else None)
    inferred = floats(recur(settings, inputs))
    assert_all_accurate(inferred, trained[: len(inferred)])


@pytest.mark.parametrize("seed", range(15))
def test_double_backward(seed):
    def gradients(settings, inputs):
        run = rnn_plain.run if inputs.sequence.dtype is torch.float64 else recur
        outputs = floats(run(settings, inputs))
        loss = sum(output.square().sum() for output in outputs)
        return torch.autograd.grad(loss, floats(inputs[:4]), create_graph=True)

    settings, inputs = random_problem(seed, sizes=(5, 8), batches=(4, 5))
    expected = evaluate(gradients, settings, inputs, torch.float64)
    with counting() as calls:
        assert_close(evaluate(gradients, settings, inputs, torch.float32), expected)
    drops = any(masks.recurrent is not None for masks in inputs.dropout)
    is_fused = not drops and inputs.weights[0].projection is None and "before" not in settings.cell
    assert (f"{settings.operator}_double_backward" in calls["ran"]) == is_fused
    assert list(calls["declined"].values()) == [1] * (not is_fused)


@pytest.mark.parametrize("seed", range(10))
def test_same_bits_on_any_number_of_threads(seed):
    settings, inputs = random_problem(seed, sizes=(75, 130), batches=(2, 40))
    results = []
    for threads in (1, 2, 3):
        torch.set_num_threads(threads)
        results.append(evaluate_fused(settings, inputs))
    torch.testing.assert_close(results[1:], results[:-1], rtol=0, atol=0)


def stack(cell, hidden=6, steps=6, batch=4, **options):
    settings = Settings(cell, layers=2, direction="both", **options)
    initial = torch.randn(settings.pseudo_layers, batch, hidden)
    weights = make_weights(settings, 9, hidden)
    return settings, Inputs(torch.randn(steps, batch, 9), weights, initial)


@pytest.mark.parametrize("hidden", [1, 75])
@pytest.mark.parametrize("cell", GATES)
def test_hidden_size_that_differs_from_the_input_size_of_a_stack(cell, hidden):
    assert_matches_float64(*stack(cell, hidden))


@pytest.mark.parametrize("masked_output", ["zero", "repeat"])
@pytest.mark.parametrize("by", ["mask", "lengths"])
@pytest.mark.parametrize("cell", GATES)
def test_fully_masked_row(cell, by, masked_output):
    settings, inputs = stack(cell, masked_output=masked_output)
    lengths = torch.tensor([6, 0, 3, 6])
    masks = {"lengths": lengths, "mask": torch.arange(6)[:, None] < lengths}
    results = assert_matches_float64(settings, inputs._replace(**{by: masks[by]}))
    output, hidden, grad_input = results[0], results[1], results[3 if cell == "lstm" else 2]
    assert not output[:, 1].any()
    assert not grad_input[:, 1].any()
    assert torch.equal(hidden[:, 1], inputs.hidden[:, 1])


@pytest.mark.parametrize("function", [recur, rnn_plain.run], ids=["fused", "plain"])
@pytest.mark.parametrize("masked_output", ["zero", "repeat"])
@pytest.mark.parametrize("cell", GATES)
def test_nan_in_a_masked_step_reaches_nothing(cell, masked_output, function):
    settings, inputs = stack(cell, masked_output=masked_output)
    mask, lengths = torch.rand(6, 4) < 0.7, torch.tensor([6, 2, 0, 5])
    dropout = [
        Dropout(torch.rand(GATES[cell], 4, pseudo_layer.input.shape[1]))
        for pseudo_layer in inputs.weights
    ]
    inputs = inputs._replace(mask=mask, lengths=lengths, dropout=dropout)
    counted = mask & (torch.arange(6)[:, None] < lengths)
    poisoned = inputs._replace(sequence=inputs.sequence.where(counted[..., None], math.nan))
    clean, dirty = (
        evaluate(function, settings, some, torch.float32) for some in (inputs, poisoned)
    )
    torch.testing.assert_close(dirty, clean, rtol=0, atol=0)


@pytest.mark.parametrize("cell", GATES)
def test_reverse_direction_does_not_see_padding(cell):
    settings, inputs = stack(cell)
    lengths = [6, 1, 4, 3]
    output, hidden, _ = recur(settings, inputs._replace(lengths=torch.tensor(lengths)))
    for sample, length in enumerate(lengths):
        own = slice(sample, sample + 1)
        alone = Inputs(inputs.sequence[:length, own], inputs.weights, inputs.hidden[:, own])
        assert_all_accurate((output[:length, own], hidden[:, own]), recur(settings, alone)[:2])


@pytest.mark.parametrize("cell", GATES)
def test_65536_steps(cell):
    """Autograd is too slow for these, but the state fades, so overlapping windows are as good."""
    steps, core, margin = 65_536, 256, 64
    settings = Settings(cell, direction="both")
    weights = [w._replace(recurrent=w.recurrent / 2) for w in make_weights(settings, 3, 4)]
    inputs = as_leaves(Inputs(torch.randn(steps, 1, 3), weights), torch.float32)
    grad = torch.randn(steps, 1, 8)
    output = recur(settings, inputs)[0]
    actual = torch.autograd.grad(output, floats(inputs), grad)

    exact = as_leaves(inputs, torch.float64)
    window = torch.arange(-margin, core + margin)[:, None] + torch.arange(0, steps, core)
    windows = Inputs(exact.sequence[window % steps, 0], exact.weights)
    cores = rnn_plain.run(settings, windows._replace(mask=(window >= 0) & (window < steps)))[0]
    expected = cores[margin:-margin].transpose(0, 1).reshape(steps, 1, 8)
    assert_accurate(output, expected)
    assert_all_accurate(actual, torch.autograd.grad(expected, floats(exact), grad.double()))


@pytest.mark.parametrize("cell", ["lstm", "gru", "gru_reset_before", "rnn_tanh"])
def test_saturated_gates(cell):
    settings, inputs = stack(cell)
    results = evaluate_fused(settings, inputs._replace(sequence=inputs.sequence * 1e30))
    expected = rnn_plain.run(settings, inputs._replace(sequence=inputs.sequence * 1e30))
    assert all(result.isfinite().all() for result in results)
    assert_accurate(results[0], expected[0])


BAD_INPUTS = {
    "lengths_shape": ({"lengths": torch.tensor([1, 2])}, "lengths is 2, but must be 4"),
    "lengths_type": ({"lengths": torch.ones(4, dtype=torch.int32)}, "lengths holds torch.int32"),
    "long_length": ({"lengths": torch.tensor([1, 2, 7, 3])}, r"length.*\b7\b"),
    "negative_length": ({"lengths": torch.tensor([1, -2, 6, 3])}, r"length.*-2\b"),
    "mask_shape": ({"mask": torch.ones(4, 6, dtype=torch.bool)}, "mask is 4×6, but must be 6×4"),
    "mask_type": ({"mask": torch.ones(6, 4)}, "mask holds torch.float32"),
    "gates_of_dropout": (
        {"dropout": [Dropout(recurrent=torch.ones(2, 4, 6))] * 4},
        "recurrent dropout mask is 2×4×6, but must be 3×4×6",
    ),
    "count_of_dropout": ({"dropout": [Dropout()]}, "0 or 4 of dropout masks"),
    "between_layers": ({"layer_dropout": [torch.ones(6, 4, 6)]}, "must be 6×4×12"),
    "cell_state": ({"cell": torch.ones(4, 4, 6)}, "only an LSTM"),
}


@pytest.mark.parametrize("name", BAD_INPUTS)
def test_bad_input_is_named(name):
    changes, message = BAD_INPUTS[name]
    settings, inputs = stack("gru")
    with pytest.raises(RuntimeError, match=message):
        recur(settings, inputs._replace(**changes))
