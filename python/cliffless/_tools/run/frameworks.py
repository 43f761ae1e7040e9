"""Turns cliffless on for each framework, as the program imports it."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator

from cliffless._tools.run.import_hook import after_import

NAMES = {"torch": "PyTorch", "jax": "JAX", "keras": "Keras", "onnxruntime": "ONNX Runtime"}


class Frameworks:
    """Importing one here would ignore what a script sets first, such as OMP_NUM_THREADS."""

    def __init__(
        self,
        algorithm: str = "auto",
        gpu: bool = False,
        on_session: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_session` is called for each session of ONNX Runtime."""
        self._algorithm, self._gpu, self._on_session = algorithm, gpu, on_session
        self._undo = contextlib.ExitStack()
        for module in NAMES:
            self._undo.callback(after_import(module, getattr(self, f"_enable_{module}")))

    def restore(self) -> None:
        """What was on before stays on."""
        self._undo.close()

    def _enable_torch(self) -> None:
        from cliffless.torch import _switch

        _switch.gpu_by_default |= self._gpu
        if not _switch._active:
            _switch.enable(algorithm=self._algorithm, gpu=self._gpu)
            self._undo.callback(_switch.disable)

    def _enable_jax(self) -> None:
        from cliffless.jax import _switch

        if not _switch.is_on():
            _switch.enable()
            self._undo.callback(_switch.disable)

    def _enable_keras(self) -> None:
        from cliffless.keras import _switch

        if not _switch.is_on():
            _switch.enable()
            self._undo.callback(_switch.disable)

    def _enable_onnxruntime(self) -> None:
        # The script may be in the midst of importing our own package for it.
        import onnxruntime

        construct = onnxruntime.InferenceSession.__init__

        @functools.wraps(construct)
        def construct_first(*arguments: object, **keywords: object) -> None:
            from cliffless.onnxruntime._sessions import construct_with_provider

            self._on_session()
            construct_with_provider(construct, arguments, keywords)

        onnxruntime.InferenceSession.__init__ = construct_first
        self._undo.callback(setattr, onnxruntime.InferenceSession, "__init__", construct)


def imported() -> set[str]:
    return {name for module, name in NAMES.items() if sys.modules.get(module)}


def obstacles(has_run: bool) -> Iterator[str]:
    """Why we could not reach a program's layers. `has_run` is whether we reached any."""
    if (keras := sys.modules.get("cliffless.keras._switch")) and (cause := keras.find_obstacle()):
        yield f"Keras was left as it is: {cause}."
    elif "tensorflow" in sys.modules and not has_run:
        yield "TensorFlow's own layers are out of our reach; Keras 3's run with KERAS_BACKEND=jax."
    if (jax := sys.modules.get("cliffless.jax._obstacles")) and jax.misfit:
        yield f"JAX was left as it is: {jax.misfit}."
    if has_run or (switch := sys.modules.get("cliffless.torch._switch")) is None:
        return
    if not switch._active:
        yield "The program turned cliffless off."
    elif sys.modules["torch"].cuda.is_initialized() and not switch.gpu_by_default:
        yield "The program used a GPU: see `cliffless run --gpu`, and `--trace` for what is slow."
