"""Decides, as a program is compiled for the CPU, between our kernels and XLA's."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax._src.interpreters.mlir import _platform_specific_lowerings
from jax.extend import source_info_util
from jax.interpreters import mlir

import cliffless
from cliffless._declined import Declined
from cliffless.jax import _conv, _job, _obstacles

Rule = Callable[..., Any]

_thread = threading.local()

# An exported module names the source line of each operation, which must be the user's.
source_info_util.register_exclusion(os.path.dirname(cliffless.__file__))


def install() -> Rule:
    """Returns the rule that it replaces."""
    stock: Rule = _platform_specific_lowerings["cpu"][jax.lax.conv_general_dilated_p].rule
    _register(jax.lax.conv_general_dilated_p, either("convolution", _lower_conv, stock))
    return stock


def uninstall(stock: Rule) -> None:
    _register(jax.lax.conv_general_dilated_p, stock)


@contextlib.contextmanager
def stock_convolutions() -> Iterator[None]:
    """What this thread compiles in the block is XLA's own."""
    _thread.is_stock = True
    try:
        yield
    finally:
        _thread.is_stock = False


def define(
    primitive: Any, operator: str, ours: Callable[..., Any], plain: Callable[..., Any]
) -> None:
    """For a primitive of ours. Both compute it with JAX's functions, and `ours` takes a `name`."""

    def lower_ours(context: Any, *operands: Any, **parameters: Any) -> Any:
        return mlir.lower_fun(ours)(context, *operands, **parameters, name=_name(context))

    mlir.register_lowering(primitive, mlir.lower_fun(plain))
    _register(primitive, either(operator, lower_ours, mlir.lower_fun(plain)))


def either(operator: str, ours: Rule, stock: Rule) -> Rule:
    def lower(context: Any, *operands: Any, **parameters: Any) -> Any:
        try:
            is_export = context.module_context.lowering_parameters.for_export
            if not is_export and not getattr(_thread, "is_stock", False) and is_usable():
                _require_one_device(context.module_context.axis_context)
                return ours(context, *operands, **parameters)
        except Declined as declined:
            _obstacles.decline(operator, declined.reason)
        except _obstacles.MOVED as error:
            _obstacles.warn(error)
        return stock(context, *operands, **parameters)

    return lower


def is_usable() -> bool:
    if _obstacles.misfit is None:
        try:
            _job.register()
        except (*_obstacles.MOVED, RuntimeError) as error:
            _obstacles.warn(error)
    return _obstacles.misfit is None


def _register(primitive: Any, rule: Rule) -> None:
    # A cached lowering would serve every layer of one shape, and know none of their names.
    mlir.register_lowering(primitive, rule, platform="cpu", cacheable=False)


def _require_one_device(axes: Any) -> None:
    """XLA cannot split a custom call, and would run all of it on each device."""
    if isinstance(axes, mlir.SPMDAxisContext):
        is_split = any(n > 1 for axis, n in axes.mesh.shape.items() if axis not in axes.manual_axes)
    else:
        is_split = axes.num_devices > 1
    if is_split:
        raise Declined("sharded over devices")


def _lower_conv(context: Any, lhs: Any, rhs: Any, **parameters: Any) -> Any:
    conv = _conv.describe(*context.avals_in, *context.avals_out, **parameters)
    compute = functools.partial(_conv.compute, conv, _name(context))
    return mlir.lower_fun(compute, multiple_results=False)(context, lhs, rhs)


def _name(context: Any) -> str:
    return str(context.name_stack)
