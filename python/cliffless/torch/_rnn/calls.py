"""Plans recurrent layers, forward and backward, and runs them on PyTorch's tensors."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from cliffless._conv_problem import Shape
from cliffless._declined import degenerate
from cliffless._native import (
    NumberType,
    RnnActivation,
    RnnCell,
    RnnDirection,
    RnnMaskedOutput,
    RnnPlan,
    RnnProblem,
)
from cliffless.torch._core.calls import EXECUTOR, Call, Operands, cached, empty, execute
from cliffless.torch._core.number_types import NUMBER_TYPES, type_label
from cliffless.torch._rnn import stock
from cliffless.torch._rnn.number_types import check_types
from cliffless.torch._rnn.problem import (
    FIRST_WEIGHT,
    Inputs,
    Outputs,
    Settings,
    Weights,
    measure,
    unflatten,
    weight_names,
)

_Layout = tuple[Shape, Shape]  # A shape and its strides.
_ABSENT: _Layout = (), ()


def forward(settings: Settings, operands: Operands, saves: bool) -> tuple[Outputs, Tensor | None]:
    """The outputs, and if it `saves`, what `backward` will need."""
    call = _plan_forward(settings, operands, saves, _packed_batch(settings, operands))
    saved = empty((call.saved_floats,), (1,), torch.float32) if saves else None
    return execute(call, (*operands, saved)), saved


def backward(settings: Settings, operands: Operands, wanted: tuple[bool, ...]) -> Operands:
    """Takes forward's operands, what it saved, and its outputs' gradients, of which None is zero.

    Returns the gradients of the differentiable operands: each None unless wanted.
    """
    call = _plan_backward(settings, operands, wanted, _packed_batch(settings, operands))
    gradients: Operands = execute(call, operands)
    return gradients


def _packed_batch(settings: Settings, operands: Operands) -> list[int] | None:
    """Without an initial state, no shape tells the batch of a packed sequence."""
    if operands[1] is None and (batch_sizes := operands[settings.differentiable]) is not None:
        return batch_sizes.flatten()[:1].tolist()
    return None


@cached
def _plan_forward(
    settings: Settings, operands: Operands, saves: bool, _batch: object
) -> "_Forward":
    return _Forward(settings, operands, saves)


@cached
def _plan_backward(
    settings: Settings, operands: Operands, wanted: tuple[bool, ...], _batch: object
) -> "_Backward":
    return _Backward(settings, operands, wanted)


class _RnnCall(Call):
    def __init__(self, settings: Settings, operands: Operands) -> None:
        mask = settings.differentiable + 2  # The last of batch_sizes, lengths and mask.
        check_types(settings, operands)
        self._dtypes = [torch.float32 if t is None else t.dtype for t in operands]
        inputs = unflatten(settings, operands)
        self._settings = settings
        self._sizes = sizes = measure(settings, inputs)
        if 0 in (sizes.batch, sizes.state_size, inputs.sequence.numel()):
            raise degenerate()
        self._problem = RnnProblem(
            cell=RnnCell[settings.cell],
            layers=settings.layers,
            direction=RnnDirection[settings.direction],
            masked_output=RnnMaskedOutput[settings.masked_output],
            update_gate_first=settings.update_gate_first,
            gate_activation=RnnActivation[settings.activations[0]],
            activation=RnnActivation[settings.activations[1]],
            **sizes._asdict(),
        )
        self._features = _features(inputs)

        # The kernels take any strides in the weights and the mask, and elsewhere but the last axis.
        weights = range(FIRST_WEIGHT, settings.differentiable)
        saved = mask + 2 * settings.pseudo_layers + settings.layers
        self._saved_slot = saved
        self._sequences = {0, mask, *range(saved - settings.layers + 1, saved), saved + 1}
        self._copied: list[int] = []
        self._layouts: list[_Layout] = []
        for slot, operand in enumerate(operands):
            if operand is None:
                self._layouts.append(_ABSENT)
                continue
            shape, strides = tuple(operand.shape), operand.stride()
            if slot not in weights and slot != mask and strides[-1] != 1:
                if shape[-1] > 1:
                    self._copied.append(slot)
                    strides = _dense(shape)[1]
                strides = *strides[:-1], 1
            if settings.is_one_step and (slot < FIRST_WEIGHT or slot > saved):
                shape, strides = (1, *shape), (0, *strides)
            self._layouts.append((shape, strides))

    def layer(self) -> str:
        # Each ragged batch has its own steps and rows, which would make it a layer of its own.
        problem = re.sub(r" \d+(×.*) packed_rows=\d+", r" packed\1", str(self._problem))
        return ", ".join([problem, *self._features, *type_label(self._dtypes[0])])

    def plans(self) -> tuple[str, ...]:
        return (self._plan.describe(),)

    def flops(self) -> int:
        return int(self._problem.flops())

    def _make_plan(self, fresh: Sequence[_Layout | None], dtypes: Sequence[torch.dtype]) -> None:
        """`fresh` are the results. The first is a sequence, and the next two are states."""
        layouts = self._layouts + [layout or _ABSENT for layout in fresh]
        if self._settings.batch_first:
            for slot in {*self._sequences, len(self._layouts)}:
                layouts[slot] = _swap_leading_axes(layouts[slot])
        types = [NUMBER_TYPES.get(each, NumberType.float32) for each in (*self._dtypes, *dtypes)]
        try:
            self._plan = RnnPlan(
                self._problem, layouts, self.direction == "backward", EXECUTOR, types
            )
        except ValueError as error:
            raise RuntimeError(str(error)) from None
        if self._settings.is_one_step:
            fresh = [
                *(f and (f[0][1:], f[1][1:]) for f in fresh[:FIRST_WEIGHT]),
                *fresh[FIRST_WEIGHT:],
            ]
        results = [layout and (*layout, dtype) for layout, dtype in zip(fresh, dtypes, strict=True)]
        self.set_launch(results, (self._plan, range(len(layouts))))

    def run(self, operands: Any) -> Any:
        if self._copied:
            copied = self._copied
            operands = tuple(t.contiguous() if at in copied else t for at, t in enumerate(operands))
        return self.launch.call(operands, 0.0)

    def _stock_forward(
        self, operands: Operands, wanted: Sequence[bool], is_raced: bool
    ) -> tuple[Callable[[], Outputs], Operands]:
        """PyTorch's forward pass, and the operands by which it can be differentiated.

        A race keeps the call's autocast, which would only blur a check's reference.
        """
        leaves = tuple(
            None if operand is None else operand.detach().requires_grad_(is_wanted)
            for operand, is_wanted in zip(operands, wanted, strict=False)
        )
        inputs = unflatten(self._settings, (*leaves, *operands[len(leaves) :]))
        with torch.set_grad_enabled(any(wanted)):
            run = stock.prepare(self._settings, inputs)

        def run_in_mode() -> Outputs:
            with torch.set_grad_enabled(any(wanted)):
                return run()

        if is_raced and self._settings.autocast:
            short = getattr(torch, self._settings.autocast[-1])
            return torch.autocast("cpu", short)(run_in_mode), leaves
        return run_in_mode, leaves


class _Forward(_RnnCall):
    results = ("output", "hidden", "cell")

    def __init__(self, settings: Settings, operands: Operands, saves: bool) -> None:
        super().__init__(settings, (*operands, None))
        self.operator = settings.operator
        self.direction = "forward"
        self._saves = saves
        sizes = self._sizes
        shape = *self._layouts[0][0][:-1], settings.directions * sizes.state_size
        hidden = settings.pseudo_layers, sizes.batch, sizes.state_size
        cell = settings.pseudo_layers, sizes.batch, sizes.hidden
        fresh = (
            # PyTorch's are laid out step after step.
            None if settings.is_one_step else _dense(shape, swapped=settings.batch_first),
            _dense(hidden),
            _dense(cell) if settings.cell == "lstm" else None,
        )
        cast = [getattr(torch, name) for name in settings.autocast]
        of_output, of_cell = cast[:2] or self._dtypes[:1] * 2
        self._make_plan(fresh, (of_output, of_output, of_cell))
        self.saved_floats = max(self._plan.saved_floats(), 1)  # An empty tensor has no address.

    def run_stock(self, operands: Operands) -> Outputs:
        return self._stock_forward(operands, (), is_raced=False)[0]()

    def prepare_stock(self, operands: Operands) -> Callable[[], object]:
        wanted = [self._saves] * self._settings.differentiable
        return self._stock_forward(operands, wanted, is_raced=True)[0]


class _Backward(_RnnCall):
    def __init__(self, settings: Settings, operands: Operands, wanted: Sequence[bool]) -> None:
        super().__init__(settings, operands)
        self.operator = f"{settings.operator}_backward"
        self.direction = "backward"
        weights = [
            name
            for pseudo_layer in range(settings.pseudo_layers)
            for name in weight_names(settings, pseudo_layer)
        ]
        self.results = tuple(f"grad_{name}" for name in ("input", "hidden", "cell", *weights))
        self._wanted = wanted
        fresh = [
            _dense(shape, swapped=_is_swapped(settings, slot, shape, strides))
            if is_wanted
            else None
            for slot, ((shape, strides), is_wanted) in enumerate(
                zip(self._layouts, wanted, strict=False)
            )
        ]
        self._make_plan(fresh, self._dtypes[: len(fresh)])
        if self._layouts[self._saved_slot][0] != (max(self._plan.saved_floats(), 1),):
            raise RuntimeError(f"{self.operator}: a saved tensor came back with another shape")

    def flops(self) -> int:
        """Gradients flow back through each matrix, but the first layer's input ones if unwanted."""
        weights = range(FIRST_WEIGHT, self._settings.differentiable)
        first_inputs = weights[:: len(Weights._fields)][: self._settings.directions]
        crossed = (slot for slot in weights if self._wanted[0] or slot not in first_inputs)
        products = [*crossed, *(slot for slot in weights if self._wanted[slot])]
        return super().flops() * self._matrix_size(products) // self._matrix_size(weights)

    def _matrix_size(self, slots: Sequence[int]) -> int:
        shapes = (self._layouts[slot][0] for slot in slots)
        return sum(math.prod(shape) for shape in shapes if len(shape) == 2)

    def run_stock(self, operands: Operands) -> Operands:
        return self._stock_backward(operands, is_raced=False)()

    def prepare_stock(self, operands: Operands) -> Callable[[], Operands]:
        return self._stock_backward(operands, is_raced=True)

    def _stock_backward(self, operands: Operands, is_raced: bool) -> Callable[[], Operands]:
        run_forward, leaves = self._stock_forward(operands, self._wanted, is_raced)
        outputs = run_forward()
        grads = operands[-len(outputs) :]
        return lambda: differentiate(outputs, grads, leaves, self._wanted, retain_graph=True)


def differentiate(
    outputs: Operands, grads: Operands, leaves: Operands, wanted: Sequence[bool], **options: bool
) -> Operands:
    """As torch.autograd.grad, with None for absent tensors and for gradients not wanted."""
    pairs = [
        (output, grad)
        for output, grad in zip(outputs, grads, strict=True)
        if output is not None and grad is not None and output.requires_grad
    ]
    chosen: Any = [leaf for leaf, is_wanted in zip(leaves, wanted, strict=True) if is_wanted]
    found = iter(
        torch.autograd.grad(
            [output for output, _ in pairs],
            chosen,
            [grad for _, grad in pairs],
            materialize_grads=True,
            **options,
        )
    )
    return tuple(next(found) if is_wanted else None for is_wanted in wanted)


def _features(inputs: Inputs) -> list[str]:
    """What changes the work, and yet is no part of the problem."""
    masks = {
        "masked": (inputs.lengths, inputs.mask),
        "input dropout": [pseudo_layer.input for pseudo_layer in inputs.dropout],
        "recurrent dropout": [pseudo_layer.recurrent for pseudo_layer in inputs.dropout],
        "dropout between layers": inputs.layer_dropout,
    }
    return [name for name, found in masks.items() if any(mask is not None for mask in found)]


def _is_swapped(settings: Settings, slot: int, shape: Shape, strides: Shape) -> bool:
    """As in PyTorch, a sequence's gradient lies step after step, and a matrix's as the matrix."""
    if slot < FIRST_WEIGHT:
        return slot == 0 and settings.batch_first
    return len(shape) == 2 and min(shape) > 1 and strides[0] < strides[1]


def _swap_leading_axes(layout: _Layout) -> _Layout:
    shape, strides = (values[1::-1] + values[2:] for values in layout)
    return shape, strides


def _dense(shape: Shape, swapped: bool = False) -> _Layout:
    if swapped:
        return _swap_leading_axes(_dense(shape[1::-1] + shape[2:]))
    return tuple(shape), tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
