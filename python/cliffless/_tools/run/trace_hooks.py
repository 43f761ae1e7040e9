"""Watches what an unchanged script does with PyTorch and Keras."""

import contextlib
import functools
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from cliffless._tools.run.trace_profiler import is_in_backward, torch_internals
from cliffless._tools.run.trace_ticker import is_main_thread


class Listener(Protocol):
    def work_begins(self, may_train: bool = False) -> None: ...
    def module_called(self) -> None: ...
    def module_returned(self, owner: int, is_model: bool) -> None: ...
    def optimiser_returned(self, owner: int) -> None: ...
    def give_way(self) -> None: ...
    def note(self, text: str) -> None: ...


class Hooks:
    """Tells a listener of batches, module calls, optimiser steps and other profilers."""

    def __init__(self, listener: Listener) -> None:
        import torch
        from torch.nn.modules import module

        self._listener = listener
        self._torch = torch
        self._internals = torch_internals()
        self._is_on = True
        self._is_paused = False
        self._outermost: Any = None
        self._is_updating = False
        self._knows_keras = False
        self._handles = (
            module.register_module_forward_pre_hook(self._before_module),
            module.register_module_forward_hook(self._after_module, always_call=True),
        )
        warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global")
        self._run_before(torch.utils.data.DataLoader, "__iter__", self._before_batches)
        for name in self._internals.PROFILER_STARTERS:
            self._run_before(torch.autograd.profiler, name, self._before_profiler)
        # The public hook runs inside the optimiser's own range, which a step's end would then cut.
        optimiser: Any = torch.optim.Optimizer
        annotate = optimiser.profile_hook_step
        optimiser.profile_hook_step = staticmethod(lambda step: self._watching(annotate(step)))

    def remove(self) -> None:
        """The wrappers stay, idle: the script may have wrapped them in turn."""
        self._is_on = False
        for handle in self._handles:
            handle.remove()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self._is_paused = self._is_paused, True
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        finally:
            self._is_paused = was_paused

    def _is_listening(self) -> bool:
        if self._torch.compiler.is_compiling() or not self._is_on:
            return False
        if not is_main_thread():
            return False
        return not (self._is_paused or is_in_backward() or self._internals.is_tracing())

    def _run_before(self, owner: object, name: str, callback: Callable[[], None]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            if self._is_listening():
                callback()
            return original(*arguments, **keywords)

        setattr(owner, name, wrapper)

    def _before_batches(self) -> None:
        self._listener.work_begins()

    def _before_profiler(self) -> None:
        self._listener.give_way()

    def _before_module(self, module: Any, _inputs: object) -> None:
        if not self._is_listening():
            if not self._torch.compiler.is_compiling() and not is_main_thread():
                self._listener.note("modules ran outside the main thread, which alone is recorded")
            return
        if self._outermost is None and not self._is_keras_building():
            self._outermost = module
            self._listener.work_begins(
                may_train=self._torch.is_grad_enabled() and _is_model(module)
            )
        self._listener.module_called()

    def _after_module(self, module: Any, _inputs: object, _output: object) -> None:
        if self._is_listening() and module is self._outermost:
            self._outermost = None
            self._listener.module_returned(id(module), _is_model(module))

    def _watching(self, step: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(step)
        def wrapper(optimiser: Any, *arguments: Any, **keywords: Any) -> Any:
            if not self._is_listening() or self._is_updating:  # Optimisers may wrap others.
                return step(optimiser, *arguments, **keywords)
            self._listener.work_begins(may_train=True)
            self._is_updating = True
            try:
                result = step(optimiser, *arguments, **keywords)
            finally:
                self._is_updating = False
            self._listener.optimiser_returned(_owner(optimiser))
            return result

        return wrapper

    def _is_keras_building(self) -> bool:
        """Keras calls layers on placeholders to learn their shapes, and has its own optimisers."""
        scopes = sys.modules.get("keras.src.backend.common.symbolic_scope")
        optimisers = sys.modules.get("keras.src.optimizers.base_optimizer")
        if optimisers is not None and not self._knows_keras:
            self._knows_keras = True
            optimisers.BaseOptimizer.apply = self._watching(optimisers.BaseOptimizer.apply)
        return scopes is not None and bool(scopes.in_symbolic_scope())


def _owner(optimiser: Any) -> int:
    """Its first parameter, where it lists them, so that one made anew each step stays the same."""
    groups = getattr(optimiser, "param_groups", ())
    return id(next((parameter for group in groups for parameter in group["params"]), optimiser))


def _is_model(module: Any) -> bool:
    """A frozen TorchScript module has no parameters, but is no transform or loss."""
    import torch

    return isinstance(module, torch.jit.ScriptModule) or next(module.parameters(), None) is not None
