"""`--check` for a convolution: each element must depend on its own receptive field alone."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cliffless._tools.run import rounding
from cliffless._tools.run.fields import BiasGradient, Correlation, Pass, WeightGradient
from cliffless._tools.run.summary import Strays
from cliffless.torch._conv.calls import _ConvCall
from cliffless.torch._core.calls import Operands

ConvCall = _ConvCall


class ConvCheck:
    def __init__(self, call: ConvCall, operands: Operands, results: Any) -> None:
        self._call, self._operands = call, operands
        results = results if isinstance(results, tuple) else (results,)
        self._results: dict[int, Tensor] = {i: r for i, r in enumerate(results) if r is not None}
        self._passes = self._passes_of(rounding.widened(operands))
        self._bounds = {index: each.bound() for index, each in self._passes.items()}

    def is_confirmed_by(self, stock: Any) -> bool:
        """Whether PyTorch's results spare us the exact ones. It gets half of each bound."""
        stock = stock if isinstance(stock, tuple) else (stock,)
        return all(
            bool(
                ours.isfinite().all()
                and (rounding.gap(ours, stock[i]) <= self._bounds[i] / 2).all()
            )
            for i, ours in self._results.items()
        )

    def exact(self, operands: Operands) -> tuple[Tensor | None, ...]:
        """As `run_stock`, in float64."""
        passes = self._passes_of(operands)
        indices = range(len(self._call.results))
        return tuple(passes[index].exact() if index in passes else None for index in indices)

    def bounded(self, exact: Operands) -> Operands:
        """With NaN where no bound holds."""
        return tuple(
            None if values is None else values.where(self._bounds[index].isfinite(), math.nan)
            for index, values in enumerate(exact)
        )

    def out_of_bounds(self, exact: Operands) -> Iterator[tuple[str, Strays]]:
        for index, right in enumerate(exact):
            if right is None:
                continue
            ours = self._results[index]
            bound = self._bounds[index].expand(ours.shape)
            gap = rounding.gap(ours, right)
            is_close = (gap <= bound + torch.finfo(torch.float32).tiny) | bound.isinf()
            is_wrong = torch.where(right.isfinite(), ~is_close, ours.isfinite())
            if is_wrong.any():
                place = _worst(is_wrong, gap)
                margin = f" ± {float(bound[place]):.2g}" if right[place].isfinite() else ""
                example = (
                    f"{list(place)} is {float(ours[place]):.7g}, "
                    f"but its field gives {float(right[place]):.7g}{margin}"
                )
                yield self._call.results[index], Strays(int(is_wrong.sum()), example)

    def moved_from_outside(self) -> Iterator[tuple[str, Strays]]:
        """A leak may be as small as rounding, and show only when the outside changes."""
        correlation = self._passes.get(0)
        if not isinstance(correlation, Correlation):
            return
        source, ours = self._operands[0], self._results[0]
        assert source is not None
        for cause, values in _changes(source, correlation):
            changed = _in_layout_of(source, values)
            again = self._call.run((changed, *self._operands[1:]))
            again = again[0] if isinstance(again, tuple) else again
            is_changed = (changed != source).any(1, keepdim=True)
            is_reached = correlation.largest_in_field(is_changed)
            is_wrong = (again != ours) & ours.isfinite() & ~is_reached
            if is_wrong.any():
                place = _worst(is_wrong, (again - ours).abs())
                example = f"{list(place)} changes with {cause}"
                yield self._call.results[0], Strays(int(is_wrong.sum()), example)

    def _passes_of(self, operands: Any) -> dict[int, Pass]:
        geometry, results = self._call.geometry, self._results
        if self._call.direction == "forward":
            return {0: Correlation(geometry, operands, results[0].shape, not geometry.transposed)}
        grad, x, weight = operands
        wide, narrow = (grad, x) if geometry.transposed else (x, grad)
        passes: tuple[Pass, ...] = (
            Correlation(geometry, (grad, weight, None), x.shape, geometry.transposed),
            WeightGradient(geometry, wide, narrow, weight.shape),
            BiasGradient(grad),
        )
        return {index: passes[index] for index in results}


def _changes(source: Tensor, correlation: Correlation) -> Iterator[tuple[str, Tensor]]:
    """Other values for the source, each with what they alter."""
    if correlation.has_dead_taps:
        # So few pixels that most fields have none of them under a live tap.
        share = 1 / (2 * correlation.live_taps + 2)
        draws = source.new_empty((len(source), 1, *source.shape[2:]))
        is_chosen = draws.uniform_(generator=torch.Generator().manual_seed(0)) < share
        yield "the values under taps that are zero", torch.where(is_chosen, 1 - source / 2, source)
    is_spoilt = ~source.isfinite().flatten(1).all(1)
    if is_spoilt.any() and not is_spoilt.all():
        healed = source.clone()
        healed[is_spoilt] = 1 - healed[is_spoilt].nan_to_num(0, 0, 0) / 2
        yield "a NaN or Inf in another sample", healed


def _in_layout_of(model: Tensor, values: Tensor) -> Tensor:
    """The call was planned for these strides. An expanded axis takes its first values."""
    copy = model.new_empty_strided(model.shape, model.stride())
    distinct = tuple(slice(None if stride else 1) for stride in model.stride())
    copy[distinct] = values[distinct]
    return copy


def _worst(is_wrong: Tensor, gap: Tensor) -> tuple[int, ...]:
    flat = torch.where(is_wrong, gap.nan_to_num(math.inf), -1).argmax()
    return tuple(map(int, np.unravel_index(int(flat), is_wrong.shape)))
