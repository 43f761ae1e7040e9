"""One direction's time loop on our CUDA kernels. src/cuda/kernels/arguments.h lists the tensors."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from cliffless._conv_problem import Shape
from cliffless._native import RnnActivation, RnnCell, cuda
from cliffless.torch._core.dispatch import hidden_from_dynamo, needs_graph
from cliffless.torch._core.layouts import contiguous_strides
from cliffless.torch._core.number_types import NUMBER_TYPES
from cliffless.torch._gpu.kernels import Allocate, Launcher
from cliffless.torch._rnn import plain
from cliffless.torch._rnn.calls import differentiate
from cliffless.torch._rnn.problem import GATES, Settings, Weights

_SAVED_VALUES = 5


def launchers(
    settings: Settings,
    sizes: Shape,
    dtype: torch.dtype,
    index: int,
    variant: tuple[int, bool, Shape] = (1, False, (0, 0)),
) -> tuple[Launcher, Launcher]:
    """Of both passes, for steps, batch and hidden. No `variant` needs other kernels loaded."""
    functions = (RnnActivation[name] for name in settings.activations)
    cell = RnnCell[settings.cell], *functions, settings.update_gate_first
    loop = cuda.TimeLoop(*cell, NUMBER_TYPES[dtype], *sizes, *variant)  # type: ignore[call-arg, arg-type]
    forward, backward = cuda.plan_time_loop(loop, False), cuda.plan_time_loop(loop, True)
    if forward is None or backward is None:
        raise RuntimeError("the layer is too large for the kernel")
    return Launcher(forward, index), Launcher(backward, index)


def run(
    index: int,
    allocate: Allocate,
    layer: plain.PseudoLayer,
    drives: Tensor,
    state: plain.State,
    counted: Tensor | None,
) -> tuple[Tensor, plain.State]:
    """As plain.time_loop, in the type of the state."""
    dtype = state[0].dtype
    weight, bias = layer.weights.recurrent.to(dtype), layer.weights.recurrent_bias
    dense: list[Any] = [
        None if tensor is None else tensor.to(dtype).contiguous()
        for tensor in (drives, *(*state, None)[:2], bias, layer.dropout)
    ]
    drives, hidden, cell, bias, masks = dense
    sizes = *drives.shape[:2], weight.shape[1]
    variant = 1 if masks is None else len(masks), layer.is_reverse, weight.stride()
    loop = _Loop(
        layer.settings._replace(masked_output="repeat"),
        layer.is_reverse,
        launchers(layer.settings, sizes, dtype, index, variant),
        allocate,
        None if masks is None else masks.detach(),
        None if counted is None else counted.contiguous(),
    )
    operands = drives, hidden, cell, weight, bias
    if needs_graph(*operands):
        output, *final = _Recurrence.apply(loop, *operands)
    else:
        output, *final, _, _ = loop.forward(operands, saves=False)
    if counted is not None:
        shows = loop.has_begun() if layer.settings.masked_output == "repeat" else counted
        output = torch.where(shows, output, 0)
    return output, tuple(final[: len(state)])


class _Loop(NamedTuple):
    """Its output is the state after each step, also after one that does not count."""

    settings: Settings
    is_reverse: bool
    launchers: tuple[Launcher, Launcher]
    allocate: Allocate
    masks: Tensor | None
    counted: Any

    def has_begun(self) -> Tensor:
        counts = (
            self.counted.flip(0).cumsum(0).flip(0) if self.is_reverse else self.counted.cumsum(0)
        )
        return counts > 0  # type: ignore[no-any-return]

    def forward(self, operands: tuple[Any, ...], saves: bool) -> tuple[Any, ...]:
        drives, hidden, cell, weight, bias = operands
        (steps, batch, _), units, launcher = drives.shape, hidden.shape[1], self.launchers[0]
        mask_count = 1 if self.masks is None else len(self.masks)
        saved = self._new(torch.float32, steps, batch, _SAVED_VALUES, units) if saves else None
        factors: Any = None
        if saves or launcher.plan.is_stepwise:
            factors = self._new(hidden.dtype, mask_count, steps, batch, units)
        output = self._new(hidden.dtype, steps, batch, units)
        final = self._like(hidden), self._like(cell)
        between = self._between_steps(hidden)
        constants = weight, bias, self.masks, self.counted
        launch = launcher.bind(
            (drives, hidden, cell, *constants, *between, saved, output, factors, *final)
        )
        launch(-1)
        if launcher.plan.is_stepwise:
            matrices = weight.unflatten(0, (-1, units)).mT
            for turn, entering in enumerate(
                self._in_turn(factors.expand(len(matrices), -1, -1, -1))
            ):
                torch.bmm(entering, matrices, out=between[0])
                launch(turn)
        return output, *final, saved, factors

    def backward(
        self, kept: tuple[Any, ...], grads: tuple[Any, ...], wanted: tuple[bool, ...]
    ) -> tuple[Any, ...]:
        drives, hidden, cell, weight, _, saved, factors = kept
        units, launcher = hidden.shape[1], self.launchers[1]
        of_drives: Any = self._like(drives)
        of_products = of_drives if cell is not None else self._like(drives)
        of_state = self._like(hidden), self._like(cell)
        between = self._between_steps(hidden)
        grads = tuple(None if grad is None else grad.contiguous() for grad in grads)
        constants = weight, None, self.masks, self.counted
        launch = launcher.bind(
            (*grads, *constants, *between, saved, of_drives, of_products, *of_state)
        )
        by_gate = of_products.unflatten(2, (-1, units)).movedim(2, 0)
        launch(len(drives) - 1)
        if launcher.plan.is_stepwise:
            matrices = weight.unflatten(0, (-1, units))
            for turn, of_sums in reversed([*enumerate(self._in_turn(by_gate))]):
                torch.bmm(of_sums, matrices, out=between[0])
                launch(turn - 1)
        of_weight = None
        if wanted[3]:
            rows = by_gate.flatten(1, 2).mT if len(factors) > 1 else of_products.flatten(0, 1).T
            of_weight = (rows @ factors.flatten(1, 2).squeeze(0)).reshape(weight.shape)
        return of_drives, *of_state, of_weight, of_products.sum((0, 1)) if wanted[4] else None

    def in_plain_operations(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        drives, hidden, cell, weight, bias = operands
        weights = Weights(weight, weight, None, bias)
        layer = plain.PseudoLayer(self.settings, weights, self.masks, self.is_reverse, False)
        state = (hidden,) if cell is None else (hidden, cell)
        output, final = plain.time_loop(layer, drives, state, self.counted)
        if self.counted is not None:
            output = torch.where(self.has_begun(), output, hidden)
        return output, *(*final, None)[:2]

    def _in_turn(self, by_gate: Tensor) -> tuple[Tensor, ...]:
        return by_gate.unbind(1)[:: -1 if self.is_reverse else 1]

    def _between_steps(self, hidden: Tensor) -> tuple[Any, Any]:
        if not self.launchers[0].plan.is_stepwise:
            return None, None
        products = self._new(hidden.dtype, GATES[self.settings.cell], *hidden.shape)
        return products, self._new(torch.float32, 2, *hidden.shape)

    def _new(self, dtype: torch.dtype, *shape: int) -> Tensor:
        return self.allocate(shape, contiguous_strides(shape), dtype)

    def _like(self, tensor: Tensor | None) -> Any:
        return None if tensor is None else self._new(tensor.dtype, *tensor.shape)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loop: _Loop, *operands: Any) -> Any:
        *results, saved, factors = loop.forward(operands, saves=True)
        ctx.save_for_backward(*operands, saved, factors)
        ctx.set_materialize_grads(False)
        ctx.loop = loop
        return tuple(results)

    @staticmethod
    @hidden_from_dynamo
    def backward(ctx: Any, *grads: Any) -> Any:
        kept, wanted = ctx.saved_tensors, ctx.needs_input_grad[1:]
        with torch.autocast(kept[0].device.type, enabled=False):
            if not torch.is_grad_enabled():
                return None, *ctx.loop.backward(kept, grads, wanted)
            leaves = tuple(None if t is None else t.view_as(t) for t in kept[:5])
            results = ctx.loop.in_plain_operations(leaves)
            return None, *differentiate(results, grads, leaves, wanted, create_graph=True)
