"""Turns the patches on and off. It imports PyTorch or JAX only once Keras is known to use it."""

import functools
import threading
import warnings
from collections.abc import Callable

_lock = threading.Lock()
_is_on = False
# It outlasts `disable`, which may have to leave some patches for the next one.
_uninstall: Callable[[], None] | None = None


def enable() -> None:
    """Runs every Keras model in the process on cliffless, and warns once of what it cannot."""
    global _is_on, _uninstall
    if obstacle := find_obstacle():
        _warn_once(f"cliffless leaves Keras as it is: {obstacle}")
        return
    if _backend() == "jax":
        from cliffless.keras import _jax_patch

        with _lock:
            _is_on, _uninstall = True, _jax_patch.uninstall
            _jax_patch.install()
        return
    from cliffless.keras import _check, _conv, _conv_lstm, _norm, _patch, _rnn, _rnn_bidirectional

    patches = (
        *_conv.PATCHES,
        *_norm.PATCHES,
        *_rnn.PATCHES,
        *_rnn_bidirectional.PATCHES,
        *_conv_lstm.PATCHES,
    )
    with _lock:
        _is_on, _uninstall = True, _patch.uninstall
        _patch.turn_on_torch()
        missing = [patch for patch in patches if not _patch.is_installed(patch)]
        misfits = _check.find_misfits(missing)
        _patch.install([patch for patch in missing if patch not in misfits])
    if misfits:
        reasons = "".join(f"\n  {patch}: {reason}" for patch, reason in misfits.items())
        _warn_once(f"cliffless leaves these parts of Keras as they are:{reasons}")


def disable() -> None:
    """Undoes `enable`."""
    global _is_on
    with _lock:
        if _uninstall is not None:
            _uninstall()
        _is_on = False


def is_on() -> bool:
    return _is_on


def find_obstacle() -> str | None:
    if (backend := _backend()) in ("torch", "jax"):
        return None
    return (
        f"the backend is {backend}; set KERAS_BACKEND=torch or KERAS_BACKEND=jax "
        "before importing Keras"
    )


def _backend() -> str:
    try:
        import keras
    except ModuleNotFoundError as error:
        if error.name != "keras":
            raise
        raise ModuleNotFoundError("this needs Keras: pip install keras") from None
    return str(keras.backend.backend())


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=3)
