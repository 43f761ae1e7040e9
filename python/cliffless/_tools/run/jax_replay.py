"""`--check` and `--compare` for JAX: one call again on random data, on our kernels and on XLA's."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cliffless._tools.run.summary import NEGLIGIBLE, Comparison, Verdict
from cliffless.jax import _conv, _job, _lowering, _rnn

_TURNS = 3
_SECONDS_PER_TURN = 0.008

Function = Callable[..., list[Any]]


@contextlib.contextmanager
def default_settings() -> Iterator[None]:
    """The program may have made JAX stricter than a replay expects."""
    with (
        jax.disable_jit(False),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.transfer_guard("allow"),
    ):
        yield


class Replay:
    def __init__(self, label: _job.Label) -> None:
        kind, fields = _as_tuples(label.recipe)
        # A recurrent layer's backward pass can only be timed with its forward pass.
        self._before: tuple[Function, Function] | None = None
        if kind == _job.CONV:
            self._set_conv(_conv.Conv(*fields))
        else:
            self._set_rnn(_rnn.Layer(*fields), label.direction == "backward")

    def check(self) -> Verdict:
        with jax.enable_x64(self._is_wide):
            operands = self._operands()
            ours = _compiled(self._ours, operands)()
            wide = [x.astype(jnp.promote_types(x.dtype, "float32")) for x in operands]
            right = _compiled(self._reference, wide)()
        return Verdict(dict(zip(self._results, map(_error, ours, right), strict=True)), {})

    def race(self) -> Comparison:
        with jax.enable_x64(self._is_wide):
            operands = self._operands()
            sides = [self._ours, self._stock, *(self._before or ())]
            programs = [_compiled(side, operands) for side in sides]
            turns = [[_best_seconds(program) for program in programs] for _ in range(_TURNS)]
        ours, stock, *forward = map(min, zip(*turns, strict=True))
        if forward:  # Noise must not take all of a pass's time away.
            return Comparison(max(ours - forward[0], ours / 4), max(stock - forward[1], stock / 4))
        return Comparison(ours, stock)

    def _set_conv(self, conv: _conv.Conv) -> None:
        self._shapes = [jax.ShapeDtypeStruct(shape, conv.operand_type) for shape in conv.shapes[:2]]
        self._is_wide = "float64" in (conv.operand_type, conv.result_type)
        self._results = ["output"]
        self._ours: Function = lambda *x: [_conv.compute(conv, _job.UNLISTED, *x)]
        self._stock: Function = lambda *x: [conv.stock(*x)]
        self._reference: Function = lambda *x: [conv.spelt_out(*x)]

    def _set_rnn(self, layer: _rnn.Layer, is_backward: bool) -> None:
        shapes = layer.operands()
        fields = [field for field, shape in shapes._asdict().items() if shape is not None]
        places = tuple(
            i for i, each in enumerate(shapes[: _rnn.DIFFERENTIABLE]) if each is not None
        )
        self._shapes, self._is_wide = [getattr(shapes, field) for field in fields], False

        def operands(values: Any) -> _rnn.Operands:
            given = shapes._replace(**dict(zip(fields, values, strict=True)))
            # Weights of the usual size keep the recurrence from magnifying rounding.
            scaled = {f: getattr(given, f) for f in ("kernel", "recurrent_kernel")}
            given = given._replace(**{f: w / math.sqrt(len(w)) for f, w in scaled.items()})
            return given if given.mask is None else given._replace(mask=given.mask > 0)

        def our_forward(*values: Any) -> list[Any]:
            return _rnn.forward(layer, operands(values), is_backward, _job.UNLISTED)

        def stock_forward(*values: Any) -> list[Any]:
            return _rnn.plain(layer, operands(values))

        def our_backward(*values: Any) -> list[Any]:
            *outputs, saved = our_forward(*values)
            return _rnn.backward(layer, operands(values), saved, outputs, places, _job.UNLISTED)

        def stock_backward(*values: Any) -> list[Any]:
            outputs, pull_back = jax.vjp(functools.partial(_rnn.plain, layer), operands(values))
            (gradients,) = pull_back(outputs)
            return [gradients[place] for place in places]

        if is_backward:
            self._results = [f"grad_{shapes._fields[place]}" for place in places]
            self._ours, self._stock = our_backward, stock_backward
            self._before = our_forward, stock_forward
        else:
            names = ["output"] * layer.gives_sequence + ["hidden", "cell"]
            self._results = names[: len(layer.outputs())]
            self._ours, self._stock = our_forward, stock_forward
        self._reference = self._stock

    def _operands(self) -> list[Any]:
        random, cpu = np.random.default_rng(0), jax.local_devices(backend="cpu")[0]
        arrays = (random.uniform(-1, 1, each.shape).astype(each.dtype) for each in self._shapes)
        return [jax.device_put(array, cpu) for array in arrays]


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _compiled(function: Function, operands: list[Any]) -> Callable[[], Any]:
    with _lowering.stock_convolutions():
        program = jax.jit(function).lower(*operands).compile()
    return lambda: jax.block_until_ready(program(*operands))


def _best_seconds(program: Callable[[], Any]) -> float:
    best, deadline = math.inf, time.perf_counter() + _SECONDS_PER_TURN
    while (start := time.perf_counter()) < deadline or best == math.inf:
        program()
        best = min(best, time.perf_counter() - start)
    return best


def _error(ours: Any, right: Any) -> float:
    """In relative L2 norm, beyond what rounding to a short type explains."""
    allowed = 2 * float(jnp.finfo(ours.dtype).eps) if ours.dtype.itemsize == 2 else 0
    ours, right = np.asarray(ours, np.float64), np.asarray(right, np.float64)
    error = float(np.linalg.norm(ours - right)) / max(float(np.linalg.norm(right)), NEGLIGIBLE)
    return math.inf if math.isnan(error) else max(error - allowed, 0)
