"""Puts our functions in the place of Keras's, and hands back what they decline."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cliffless.keras._internals import find
from cliffless.torch import _switch
from cliffless.torch._core import checkpoint, stats

Function = Callable[..., Any]


class Patch(NamedTuple):
    """`run` has the signature of Keras's function, and returns NotImplemented to have it run."""

    owner: str  # A class or a module, as `find` knows it.
    name: str
    run: Function
    family: str  # As in `exclude`. The patch rests while its family is off.
    # Gives tiny problems to `run` or to Keras's function, and yields all that comes of them.
    trial: Callable[[Function], Iterable[Tensor]]

    def __str__(self) -> str:
        return f"{self.owner}.{self.name}"


_stock: dict[Patch, Function] = {}
_is_on = False
_families_turned_on: frozenset[str] = frozenset()


def turn_on_torch() -> None:
    """Unless the caller has already chosen its families."""
    global _families_turned_on
    if not _switch._active:
        # This family is empty. Leaving it out tells our choice from a later one of the caller's.
        _switch.enable(exclude=["dropout"])
        _families_turned_on = _switch._active


def install(patches: Sequence[Patch]) -> None:
    global _is_on
    _is_on = True
    for patch in patches:
        owner = find(patch.owner)
        _stock[patch] = vars(owner)[patch.name]
        setattr(owner, patch.name, _with_fallback(patch, _stock[patch]))


def uninstall() -> None:
    """A patch that a checkpoint's recomputation will need stays, and passes other calls through."""
    global _families_turned_on, _is_on
    _is_on = False
    awaited = checkpoint.awaited()
    for patch in [patch for patch in _stock if str(patch) not in awaited]:
        setattr(find(patch.owner), patch.name, _stock.pop(patch))
    if _families_turned_on == _switch._active:
        _switch.disable()
    _families_turned_on = frozenset()


def is_installed(patch: Patch) -> bool:
    return patch in _stock


class Refusal(NamedTuple):
    """As NotImplemented, and counted."""

    operator: str
    reason: str


def decline(operator: str, reason: str, x: object) -> Any:
    """A call is not counted where Keras is only inferring shapes."""
    return Refusal(operator, reason) if isinstance(x, Tensor) and not x.is_meta else NotImplemented


def _with_fallback(patch: Patch, stock: Function) -> Function:
    name = str(patch)

    @functools.wraps(stock)  # Keras reads the signature of `call`.
    def patched(*arguments: Any, **keywords: Any) -> Any:
        if not torch.compiler.is_compiling() and checkpoint.as_in_forward_pass(
            name, _is_on and patch.family in _switch._active
        ):
            result = patch.run(*arguments, **keywords)
            if isinstance(result, Refusal):
                return stats.hand_back(*result, lambda: stock(*arguments, **keywords))
            if result is not NotImplemented:
                return result
        return stock(*arguments, **keywords)

    return patched
