"""`--check`: how far our results lie from PyTorch's on the same operands."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cliffless._tools.run import apart, rounding
from cliffless._tools.run.check_conv import ConvCall, ConvCheck
from cliffless._tools.run.summary import NEGLIGIBLE, TOLERANCE, Verdict
from cliffless.torch._core.calls import Call, Operands

# A hang costs a whole time limit, so PyTorch gets no second try at these.
_failed_on_pytorch: weakref.WeakSet[Call] = weakref.WeakSet()


def examine(call: Call, operands: Operands, results: Any, seconds: float) -> Verdict:
    """Raises `apart.Failed` if no reference could be computed. `seconds` is the call's time."""
    with torch.autocast("cpu", enabled=False):
        return _examine(call, operands, results, seconds)


def _examine(call: Call, operands: Operands, results: Any, seconds: float) -> Verdict:
    if not isinstance(call, ConvCall) or any(t is not None and not t.numel() for t in operands):
        return Verdict(apart.run(lambda: errors(call, operands, results), seconds), {})
    # PyTorch's convolution is quick, but it may crash or be the inexact one, so it only acquits.
    if call not in _failed_on_pytorch:
        try:
            if verdict := apart.run(lambda: _acquit(call, operands, results), seconds):
                return verdict
        except apart.Failed:
            _failed_on_pytorch.add(call)
    return apart.run(lambda: _judge(call, operands, results), seconds)


def errors(call: Call, operands: Operands, results: Any) -> dict[str, float]:
    """The relative L2 error of each result that was computed."""
    with torch.no_grad():
        operands = rounding.widened(operands)
        return _errors(call, operands, results, call.run_stock(operands), call.run_stock)


@torch.no_grad()
def _acquit(call: ConvCall, operands: Operands, results: Any) -> Verdict | None:
    check, operands = ConvCheck(call, operands, results), rounding.widened(operands)
    stock = call.run_stock(operands)
    if not check.is_confirmed_by(stock):
        return None
    found = _errors(call, operands, results, stock, call.run_stock)
    verdict = Verdict(found, dict(check.moved_from_outside()))
    return None if verdict.strays or any(e > TOLERANCE for e in found.values()) else verdict


@torch.no_grad()
def _judge(call: ConvCall, operands: Operands, results: Any) -> Verdict:
    check, operands = ConvCheck(call, operands, results), rounding.widened(operands)
    exact = check.exact(operands)
    found = _errors(call, operands, results, check.bounded(exact), check.exact)
    return Verdict(found, dict((*check.moved_from_outside(), *check.out_of_bounds(exact))))


def _errors(
    call: Call,
    operands: Operands,
    results: Any,
    expected: Any,
    reference: Callable[[Operands], Any],
) -> dict[str, float]:
    """`expected` is what `reference` gives for the operands."""
    found = {}
    for index, (ours, stock) in enumerate(
        zip(_as_tuple(results), _as_tuple(expected), strict=True)
    ):
        if ours is None:
            continue
        gap = _distance(ours, stock)
        scale = max(_distance(torch.zeros_like(stock), stock), NEGLIGIBLE)
        if gap > TOLERANCE * scale:
            # A sum whose terms cancel, such as a bias gradient under batch norm, is all
            # rounding. Measure it by how far it moves when the operands move a little.
            moved = _as_tuple(reference(tuple(map(_jitter, operands))))[index]
            movement = _distance(moved, stock)
            if math.isfinite(movement):
                scale = max(scale, movement / TOLERANCE)
        found[call.results[index]] = gap / scale
    return found


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _distance(ours: Tensor, stock: Tensor) -> float:
    """Leaves out where PyTorch's result is not finite: it multiplies Inf by padding, we do not."""
    difference = torch.where(stock.isfinite(), rounding.gap(ours, stock), 0)
    distance = float(torch.linalg.vector_norm(difference, dtype=torch.float64))
    return math.inf if math.isnan(distance) else distance


def _jitter(operand: Tensor | None) -> Tensor | None:
    if operand is None or not operand.is_floating_point():
        return operand
    generator = torch.Generator().manual_seed(operand.numel())  # Spares the script's own stream.
    return operand * operand.new_empty(operand.shape).normal_(1, TOLERANCE, generator=generator)
