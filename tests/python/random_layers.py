"""Random steps of a program: layers of every family, and what scripts do between them."""

import functools

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from rnn_support import OPERATORS, floats, initial_state
from support import channels_last


class Step(nn.Module):
    """`operator` is what stats() must count for it."""

    def __init__(self, layer, operator=None):
        super().__init__()
        self.layer, self.operator = layer, operator

    def forward(self, x):
        return self.layer(x)

    def extra_repr(self):
        return "" if isinstance(self.layer, nn.Module) else repr(self.layer)


class Residual(Step):
    def forward(self, x):
        x += self.layer(x)
        return x


class Mask(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.register_buffer("kept", torch.ones(shape[0], 1, *shape[2:]))
        self.kept[-1, ..., shape[-1] // 3 :] = 0

    def forward(self, x):
        return x * self.kept


class Recurrent(nn.Module):
    """Takes the pixels of each sample as its steps."""

    def __init__(self, layer, shape, pick):
        super().__init__()
        self.layer, self.form = layer, pick(["view", "view", "dense", "packed"])
        self.lengths = [shape[2:].numel()] + [
            pick(range(shape[2:].numel())) + 1 for _ in range(shape[0] - 1)
        ]
        states = floats(initial_state(layer, shape[0])) if pick([False, True]) else []
        self.states = nn.ParameterList(states)
        self.uses_finals, self.overwrites_input = pick([False, True]), pick([False, False, True])

    def extra_repr(self):
        return f"{self.form}, finals={self.uses_finals}, overwrites={self.overwrites_input}"

    def forward(self, x):
        axes = (0, 2, 1) if self.layer.batch_first else (2, 0, 1)
        sequence = x.flatten(2).permute(axes)
        if self.form == "dense":
            sequence = sequence.clone(memory_format=torch.contiguous_format)
        elif self.form == "packed":
            sequence = pack_padded_sequence(sequence, self.lengths, self.layer.batch_first, False)
        states = [state * 1 for state in self.states]
        output, finals = self.layer(sequence, tuple(states) if states[1:] else [*states, None][0])
        if self.overwrites_input and self.form == "dense":
            sequence.add_(1)
        if self.form == "packed":
            output, _ = pad_packed_sequence(output, self.layer.batch_first)
        if self.uses_finals:
            output = output + sum(final.mul_(0.5).mean() for final in floats(finals))
        return output.permute([axes.index(axis) for axis in range(3)]).unflatten(2, x.shape[2:])


def convolution(shape, pick):
    channels, rank = shape[1], len(shape) - 2
    groups = pick([1, 1, 1, channels, 2 - channels % 2])
    outputs = pick([channels, channels, groups * pick([1, 3, 8])])
    options = {"groups": groups, "bias": pick([False, True]), "dilation": pick([1, 1, 1, 2])}
    kernel, kind = pick([1, 2, 3, 3, 3, 4, 5]), pick(["same", "same", "padded", "transposed"])
    if kind == "same":
        options |= {"padding": "same", "padding_mode": pick(["zeros"] * 4 + ["replicate"])}
    else:
        options |= {"padding": pick([0, kernel // 2]), "stride": pick([1, 1, 2])}
    name = f"Conv{'Transpose' * (kind == 'transposed')}{rank}d"
    layer = getattr(nn, name)(channels, outputs, kernel, **options)
    if pick([False, False, False, True]):
        layer.weight.data[..., kernel // 2 + 1 :] = 0  # Causal.
    if pick([False, False, True]):
        layer.weight.data = channels_last(layer.weight.data)
    return layer, "convolution"


def avoid_interleaved_gradient(_layer, _inputs, output):
    """PyTorch views it as one channels-last sample, and then gets the input's gradient wrong."""

    def mend(grad):
        is_interleaved = grad is not None and grad.stride()[:2] == (grad.shape[1], 1)
        return grad.contiguous() if is_interleaved else grad

    if output.requires_grad:
        output.register_hook(mend)


def norm(shape, pick):
    channels, rank = shape[1], len(shape) - 2
    # With one sample, PyTorch gets some gradients of the other two kinds wrong.
    kind = pick(["Group", "Batch", "Instance", "Instance"]) if shape[0] > 1 else "Group"
    options = {"eps": 0.1, "affine": pick([False, True, True])}
    if kind == "Group":
        layer = nn.GroupNorm(pick([1, 2 - channels % 2]), channels, **options)
    else:
        is_tracked = pick([False, False, True]) != (kind == "Batch")
        layer = getattr(nn, f"{kind}Norm{rank}d")(
            channels, track_running_stats=is_tracked, **options
        )
        kind = "Batch" if is_tracked else kind
    for parameter in layer.parameters():
        parameter.data.uniform_(0.5, 1.5)
    if isinstance(layer, getattr(nn, f"InstanceNorm{rank}d")):
        layer.register_forward_hook(avoid_interleaved_gradient)
    return layer.train(pick([False, True, True])), f"{kind.lower()}_norm"


def pooling(shape, pick):
    rank, kind = len(shape) - 2, pick(["Max", "Max", "Avg"])
    if pick([False, False, True]):
        layer = getattr(nn, f"Adaptive{kind}Pool{rank}d")(size := pick([1, 1, 3, 4]))
        return layer, None if (kind, size) == ("Avg", 1) else f"adaptive_{kind.lower()}_pool"
    window = pick([(2, 2, 0), (3, 2, 1), (3, 1, 1), (3, 1, 1)])
    layer = getattr(nn, f"{kind}Pool{rank}d")(*window, ceil_mode=pick([False, True]))
    return layer, None if (kind, rank) == ("Max", 1) else f"{kind.lower()}_pool"


def recurrence(shape, pick):
    if shape[2:].numel() > 30:  # PyTorch's loop is slow.
        return pooling(shape, pick)
    kind, layers = pick([nn.LSTM, nn.LSTM, nn.GRU, nn.RNN]), pick([1, 1, 2, 3])
    options = {name: pick([False, True]) for name in ("bias", "batch_first", "bidirectional")}
    options["dropout"] = pick([0, 0.3, 0.3, 1]) if layers > 1 else 0
    hidden = pick([shape[1], 5]) // (1 + options["bidirectional"]) or 1
    if kind is nn.LSTM and pick([False, False, True]):
        options["proj_size"], hidden = hidden, hidden + 2
    layer = kind(shape[1], hidden, layers, **options)
    return Recurrent(layer, shape, pick), OPERATORS[layer.mode]


def dropout(shape, pick):
    kind = pick([nn.Dropout, nn.Dropout, getattr(nn, f"Dropout{len(shape) - 2}d")])
    return kind(pick([0.2, 0.5]), inplace=pick([False, True])), None


def transposed(x):
    return x.transpose(0, -1).contiguous().transpose(0, -1)


def with_gaps(x):
    return torch.stack([x, x], -1)[..., 0]


LAYOUTS = torch.clone, torch.clone, channels_last, channels_last, transposed, with_gaps


def glue(shape, pick):
    in_place = torch.relu_, torch.tanh_, functools.partial(F.silu, inplace=True)
    return pick([*in_place, torch.relu, torch.sin, Mask(shape), Mask(shape), *LAYOUTS[2:]]), None


KINDS = *[convolution] * 3, *[norm, pooling, recurrence, glue] * 2, dropout


def random_step(shape, pick):
    """A step that suits an input of this shape, and the shape of its output."""
    while True:
        layer, operator = pick(KINDS)(shape, pick)
        try:
            result = layer(torch.ones(shape)).shape
        except (RuntimeError, ValueError):  # The input is too small for it.
            continue
        if 0 < result.numel() <= 100_000:
            is_residual = operator and result == shape and pick([False, True])
            return (Residual if is_residual else Step)(layer, operator), result
