"""Puts our lowering of a convolution in the place of JAX's. It imports JAX only to do so."""

import threading
from typing import Any

from cliffless import _native

_lock = threading.RLock()
_stock: Any = None  # JAX's own rule, while ours is in its place.


def enable() -> None:
    """Every convolution that JAX compiles for the CPU from now on runs on cliffless.

    Functions that were compiled before are compiled again. Where this JAX cannot take our kernels,
    it gives one warning and changes nothing.
    """
    global _stock
    try:
        import jax
    except ModuleNotFoundError as error:
        if error.name != "jax":
            raise
        raise ModuleNotFoundError("this needs JAX: pip install jax") from None
    from cliffless.jax import _obstacles

    _native.instruction_set()  # Reports a bad CLIFFLESS_* variable here, not inside a model.
    with _lock:
        if _stock is not None:
            return
        try:
            from cliffless.jax import _lowering

            _stock = _lowering.install()
        except _obstacles.MOVED as error:
            _obstacles.warn(error)
            return
        jax.clear_caches()


def disable() -> None:
    """Undoes `enable`."""
    global _stock
    with _lock:
        if _stock is not None:
            import jax

            from cliffless.jax import _lowering

            _lowering.uninstall(_stock)
            _stock = None
            jax.clear_caches()


def is_on() -> bool:
    return _stock is not None
