"""Which recurrent layers go to our CUDA kernels, and their trial."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cliffless._conv_problem import Shape
from cliffless.torch._core import stats
from cliffless.torch._core.checkpoint import as_in_forward_pass
from cliffless.torch._core.dispatch import are_unwatched
from cliffless.torch._core.layouts import contiguous_strides
from cliffless.torch._core.number_types import SHORT, name_of
from cliffless.torch._core.registry import is_on
from cliffless.torch._gpu import adoption, device, time_loop, trial
from cliffless.torch._gpu.kernels import allocator
from cliffless.torch._rnn import plain
from cliffless.torch._rnn.problem import GATES, Inputs, Outputs, Settings, Weights, measure

FAMILY = "gpu recurrent"
KERNEL = "recurrent kernel"
_MOST_CHECKED_STEPS = 24  # Over more, rounding may grow apart in any two implementations.

_ready: dict[tuple[object, ...], adoption.Account] = {}


class RecurrentJob(NamedTuple):
    settings: Settings
    sizes: Shape  # Steps, batch and hidden.
    dtype: torch.dtype

    def kind(self) -> str:
        settings, (steps, batch, hidden) = self.settings, self.sizes
        order = ", update gate first" * settings.update_gate_first
        return (
            f"{settings.cell} of {hidden} units with {' and '.join(settings.activations)}{order}, "
            f"on {trial.size_class(steps)} steps × {trial.size_class(batch)}, {name_of(self.dtype)}"
        )

    def examine(self, index: int) -> trial.Verdict:
        memory = trial.GuardedMemory(index)
        checked = functools.partial(time_loop.run, index, memory.allocate)
        steps = min(self.sizes[0], _MOST_CHECKED_STEPS)
        for mask_count, is_reverse in ((0, False), (1, True), (GATES[self.settings.cell], False)):
            case = self._case(memory, steps, mask_count, is_reverse)
            found = case.results(checked), case.results(plain.time_loop)
            exact = case.results(plain.time_loop, torch.float64)
            if not all(map(trial.is_as_accurate, *found, exact)):
                return trial.Verdict(note=f"the {KERNEL} gave another result")
        if not memory.is_intact():
            return trial.Verdict(note=f"the {KERNEL} wrote outside its tensors")
        case = self._case(memory, self.sizes[0], 1, False)._replace(counted=None)
        ours = functools.partial(time_loop.run, index, allocator(index))
        return trial.race(
            index, lambda: case.results(plain.time_loop), {KERNEL: lambda: case.results(ours)}
        )

    def _case(
        self, memory: trial.GuardedMemory, steps: int, mask_count: int, is_reverse: bool
    ) -> "_Case":
        _, batch, hidden = self.sizes
        rows = GATES[self.settings.cell] * hidden

        def draw(*shape: int, scale: float = 0.5) -> Tensor:
            strides = contiguous_strides(shape)
            return memory.filled(shape, strides, self.dtype, lambda t: t.uniform_(-scale, scale))

        state = [draw(batch, hidden) for _ in range(2 if self.settings.cell == "lstm" else 1)]
        leaves = (
            draw(steps, batch, rows),
            draw(rows, hidden, scale=hidden**-0.5),
            draw(rows),
            *state,
        )
        grads = draw(steps, batch, hidden), *(draw(batch, hidden) for _ in state)
        masks = draw(mask_count, batch, hidden, scale=1) if mask_count else None
        counted = draw(steps, batch, 1) < 0.25 if mask_count else None
        return _Case(self.settings, is_reverse, leaves, grads, masks, counted)


class _Case(NamedTuple):
    settings: Settings
    is_reverse: bool
    leaves: Sequence[Tensor]
    grads: Sequence[Tensor]
    masks: Tensor | None
    counted: Tensor | None

    def results(self, loop: plain.TimeLoop, dtype: Any = None) -> list[Tensor]:
        drives, weight, bias, *state = leaves = [
            leaf.detach().to(dtype).requires_grad_() for leaf in self.leaves
        ]
        masks = None if self.masks is None else self.masks.to(dtype)
        weights = Weights(weight, weight, None, bias)
        layer = plain.PseudoLayer(self.settings, weights, masks, self.is_reverse, True)
        output, final = loop(layer, drives, tuple(state), self.counted)
        grads = torch.autograd.grad((output, *final), leaves, [t.to(dtype) for t in self.grads])
        return [t.detach() for t in (output, *final, *grads)]


def adopted(settings: Settings, inputs: Inputs) -> adoption.Account | None:
    """Only for a layer that cuDNN cannot take, since the trial is against a loop."""
    if not is_on(FAMILY) or (index := device.index_of(inputs.sequence)) is None:
        return None
    account = _account(settings, inputs, index)
    return account if as_in_forward_pass("adopted", account is not None) else None


def run(account: adoption.Account, settings: Settings, inputs: Inputs) -> Outputs:
    index = device.index_of(inputs.sequence)
    assert index is not None
    account.calls += settings.pseudo_layers
    stats.ran[f"gpu_{settings.operator}"].add(1)
    return plain.run(settings, inputs, functools.partial(time_loop.run, index, allocator(index)))


def _account(settings: Settings, inputs: Inputs, index: int) -> adoption.Account | None:
    states = [state for state in (inputs.hidden, inputs.cell) if state is not None]
    masks = [mask for each in inputs.dropout for mask in each]
    tensors = [inputs.sequence, *states, *(w for each in inputs.weights for w in each), *masks]
    dtype = (*states, inputs.sequence)[0].dtype
    given = [tensor for tensor in tensors if tensor is not None]
    is_mixed = any(tensor.dtype is not dtype for tensor in given)
    if (
        settings.cell not in ("lstm", "gru")
        or inputs.weights[0].projection is not None
        or dtype not in (torch.float32, *SHORT)
        or (is_mixed and not (dtype is torch.float32 and _is_autocast(inputs.sequence)))
        or any(device.index_of(tensor) != index for tensor in given)
        or not are_unwatched(given, device.KEY)
        or (switches := device.settings()) is None
    ):
        return None
    sizes = measure(settings, inputs)
    if 0 in (sizes.batch, sizes.hidden):
        return None
    cell = Settings(settings.cell, update_gate_first=settings.update_gate_first)
    job = RecurrentJob(
        cell._replace(activations=settings.activations),
        (sizes.steps, sizes.batch, sizes.hidden),
        dtype,
    )
    if (key := (job.kind(), index, switches)) not in _ready:
        if device.is_capturing():
            return None
        account = adoption.account_for(job, index, switches)
        if not account.verdict.candidate:
            return None
        try:
            time_loop.launchers(job.settings, job.sizes, dtype, index)
        except RuntimeError as error:
            account.withdraw(error)
            return None
        _ready[key] = account
    return _ready[key]


def _is_autocast(tensor: Tensor) -> bool:
    return torch.is_autocast_enabled(tensor.device.type)
