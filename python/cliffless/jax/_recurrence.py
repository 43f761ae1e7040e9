"""A recurrent layer as JAX primitives, so that every transformation applies to it.

`jax.custom_vjp` would forbid forward derivatives, and leave our calls in an exported module. Here
the derivative is a linear primitive whose transpose is our backward pass. Each primitive also has a
plain form, which serves wherever the kernels cannot. No plain form reads what a kernel saved.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax._src import checkify
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from cliffless._conv_problem import Shape
from cliffless.jax import _lowering, _rnn
from cliffless.jax._rnn import Layer, Operands

Function = Callable[..., Any]


def recur(layer: Layer, operands: Operands) -> list[Any]:
    """The sequence if the layer gives it, and the final states."""
    return list(_forward.bind(*_present(operands), layer=layer))


def _present(values: Sequence[Any]) -> list[Any]:
    return [value for value in values if value is not None]


def _split(layer: Layer, values: Sequence[Any]) -> tuple[Operands, list[Any]]:
    """The operands, with which every primitive's arguments begin, and the rest."""
    rest = iter(values)
    return Operands._make(shape and next(rest) for shape in layer.shapes), list(rest)


def _of_some(layer: Layer, operands: Operands, places: Shape) -> tuple[Function, list[Any]]:
    """The plain form as a function of some operands, and their values."""

    def function(*values: Any) -> list[Any]:
        fields = (Operands._fields[place] for place in places)
        return _rnn.plain(layer, operands._replace(**dict(zip(fields, values, strict=True))))

    return function, [operands[place] for place in places]


def _primitive(name: str, results: Function, plain: Function, ours: Function | None) -> Any:
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
    primitive.def_abstract_eval(
        lambda *_, **settings: [ShapedArray(r.shape, r.dtype) for r in results(**settings)]
    )

    def differentiate(primals: Any, tangents: Any, **settings: Any) -> Any:
        tangents = tuple(map(ad.instantiate_zeros, tangents))
        return jax.jvp(functools.partial(plain, **settings), tuple(primals), tangents)

    def batch(_: Any, values: Any, axes: Any, **settings: Any) -> Any:
        if all(axis is None for axis in axes):
            outputs = primitive.bind(*values, **settings)
            return outputs, [None] * len(outputs)
        outputs = jax.vmap(functools.partial(plain, **settings), tuple(axes))(*values)
        return outputs, [0] * len(outputs)

    ad.primitive_jvps[primitive] = differentiate
    batching.fancy_primitive_batchers[primitive] = batch
    checkify.error_checks[primitive] = functools.partial(checkify.nan_error_check, primitive)
    if ours is None:
        mlir.register_lowering(primitive, mlir.lower_fun(plain))
    else:
        _lowering.define(primitive, "recurrent", ours, plain)
    return primitive


def _plain_forward(*values: Any, layer: Layer) -> list[Any]:
    return _rnn.plain(layer, _split(layer, values)[0])


def _plain_saving(*values: Any, layer: Layer) -> list[Any]:
    return [*_plain_forward(*values, layer=layer), jnp.zeros_like(layer.saved())]


def _our_forward(saves: bool, *values: Any, layer: Layer, name: str) -> list[Any]:
    return _rnn.forward(layer, _split(layer, values)[0], saves, name)


def _plain_tangent(*values: Any, layer: Layer, places: Shape) -> Any:
    operands, (_, *tangents) = _split(layer, values)
    return jax.jvp(*_of_some(layer, operands, places), tangents)[1]


def _grads(values: Sequence[Any], given: Sequence[bool]) -> list[Any]:
    rest = iter(values)
    return [next(rest) if is_given else None for is_given in given]


def _plain_backward(*values: Any, layer: Layer, places: Shape, given: Sequence[bool]) -> list[Any]:
    operands, (_, *rest) = _split(layer, values)
    function, primals = _of_some(layer, operands, places)
    outputs, pull_back = jax.vjp(function, *primals)
    pairs = zip(_grads(rest, given), outputs, strict=True)
    return list(pull_back([jnp.zeros_like(y) if grad is None else grad for grad, y in pairs]))


def _our_backward(
    *values: Any, layer: Layer, places: Shape, given: Sequence[bool], name: str
) -> list[Any]:
    operands, (saved, *rest) = _split(layer, values)
    return _rnn.backward(layer, operands, saved, _grads(rest, given), places, name)


_forward = _primitive(
    "recurrence",
    lambda layer: layer.outputs(),
    _plain_forward,
    functools.partial(_our_forward, False),
)
_saving = _primitive(
    "recurrence_saving",
    lambda layer: [*layer.outputs(), layer.saved()],
    _plain_saving,
    functools.partial(_our_forward, True),
)
# After the operands come what was saved, and the tangents of the operands at `places`.
_tangent = _primitive(
    "recurrence_tangent", lambda layer, places: layer.outputs(), _plain_tangent, None
)
# After what was saved come the gradients of the outputs, as far as they are `given`.
_backward = _primitive(
    "recurrence_gradient",
    lambda layer, places, given: [layer.operands()[place] for place in places],
    _plain_backward,
    _our_backward,
)
_differentiate_plainly = ad.primitive_jvps[_forward]


def _differentiate(primals: Any, tangents: Any, *, layer: Layer) -> Any:
    moved = {
        place: tangent
        for place, tangent in enumerate(_split(layer, tangents)[0])
        if tangent is not None and not isinstance(tangent, ad.Zero)
    }
    if not moved or max(moved) >= _rnn.DIFFERENTIABLE:
        return _differentiate_plainly(primals, tangents, layer=layer)
    *outputs, saved = _saving.bind(*primals, layer=layer)
    arguments = *primals, saved, *moved.values()
    return outputs, _tangent.bind(*arguments, layer=layer, places=tuple(moved))


def _transpose(cotangents: Any, *values: Any, layer: Layer, places: Shape) -> list[Any]:
    known, tangents = values[: -len(places)], values[-len(places) :]
    wanted = tuple(p for p, t in zip(places, tangents, strict=True) if ad.is_undefined_primal(t))
    grads = [None if isinstance(each, ad.Zero) else each for each in cotangents]
    given = tuple(grad is not None for grad in grads)
    results = _backward.bind(*known, *_present(grads), layer=layer, places=wanted, given=given)
    by_place = dict(zip(wanted, results, strict=True))
    return [*[None] * len(known), *map(by_place.get, places)]


ad.primitive_jvps[_forward] = _differentiate
ad.primitive_transposes[_tangent] = _transpose
