"""Turns Keras's jax backend over to cliffless: convolutions through JAX, and the time loops."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import keras

from cliffless._declined import Declined
from cliffless.jax import _obstacles, _switch
from cliffless.keras._cells import is_convolutional, kind_of, operator_of

Function = Callable[..., Any]

_OWNERS = "LSTM", "GRU", "RNN"
_stock: dict[str, Function] = {}
_turned_jax_on = False


def install() -> None:
    global _turned_jax_on
    if not _switch.is_on():
        _switch.enable()
        _turned_jax_on = _switch.is_on()
    if _stock or not _switch.is_on():
        return
    try:
        from cliffless.keras import _jax_check, _jax_rnn  # noqa: F401

        _stock.update(
            {owner: vars(getattr(keras.layers, owner))["inner_loop"] for owner in _OWNERS}
        )
    except _obstacles.MOVED as error:
        _warn_once("inner_loop", f"{type(error).__name__}: {error}")
    for owner, stock in _stock.items():
        getattr(keras.layers, owner).inner_loop = _with_fallback(owner, stock)
    jax.clear_caches()


def uninstall() -> None:
    global _turned_jax_on
    if _stock:
        jax.clear_caches()
    while _stock:
        owner, stock = _stock.popitem()
        getattr(keras.layers, owner).inner_loop = stock
    if _turned_jax_on:
        _switch.disable()
    _turned_jax_on = False


def _with_fallback(owner: str, stock: Function) -> Function:
    from cliffless.keras import _jax_rnn

    @functools.wraps(stock)
    def inner_loop(self: Any, *arguments: Any, **keywords: Any) -> Any:
        # An LSTM or a GRU comes to RNN's loop only with what we have declined. A ConvLSTM's
        # convolutions reach us through JAX.
        is_elsewhere = owner == "RNN" and isinstance(self, keras.layers.LSTM | keras.layers.GRU)
        if _switch.is_on() and not is_elsewhere and not is_convolutional(self.cell):
            try:
                kind_of(self.cell)
                if _fits(owner, stock):
                    return _jax_rnn.inner_loop(self, *arguments, **keywords)
            except Declined as declined:
                if declined.reason != "symbolic shapes":  # Keras is only inferring them.
                    _obstacles.decline(operator_of(self.cell), declined.reason)
        return stock(self, *arguments, **keywords)

    return inner_loop


def _fits(owner: str, stock: Function) -> bool:
    """Asked at a layer's first call, since a trial starts JAX's backend."""
    from cliffless.jax import _lowering
    from cliffless.keras import _jax_check

    if (backend := jax.default_backend()) != "cpu":
        raise Declined(f"device is {backend}")
    if not _lowering.is_usable():
        return False
    if reason := _jax_check.misfit(owner, stock):
        _warn_once(f"{owner}.inner_loop", reason)
    return reason is None


@functools.cache
def _warn_once(part: str, reason: str) -> None:
    message = f"cliffless leaves these parts of Keras as they are:\n  {part}: {reason}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
