"""Names the module that a call on our kernels comes from, without a hook in any module."""

import sys
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from cliffless import _torch_internals as internals

_MOST_NODES = 1 << 16  # Calls that await their backward pass. Older ones lose their names.


class ModuleNames:
    def __init__(self) -> None:
        # By id, since a module may define its own equality.
        self._names: dict[int, tuple[weakref.ref[Any], str]] = {}
        self._of_nodes: OrderedDict[tuple[int | None, str], str] = OrderedDict()
        self._latest: dict[str, str] = {}

    def find(self, layer: str, direction: str) -> str:
        """Empty outside any module."""
        module = innermost_module(sys._getframe())
        if direction == "backward" or (module is None and internals.running_node_number()):
            node = internals.running_node_number(), layer
            return self._of_nodes.get(node, self._latest.get(layer, ""))
        name = self._latest[layer] = "" if module is None else self._name_of(module)
        self._of_nodes.setdefault((internals.latest_node_number(), layer), name)
        if len(self._of_nodes) > _MOST_NODES:
            self._of_nodes.popitem(last=False)
        return name

    def _name_of(self, module: torch.nn.Module) -> str:
        if isinstance(module, getattr(sys.modules.get("keras"), "Layer", ())):
            return str(module.path or module.name)
        known, name = self._names.get(id(module), (None, ""))
        if known is not None and known() is module:
            return name
        # From the outermost, which may have been entered by another method than `forward`.
        for owner in reversed([*_modules_on_stack(sys._getframe())]):
            parts = dict(owner.named_modules())
            if any(part is module for part in parts.values()):
                for path, part in parts.items():
                    is_telling = path[:1].isalpha()
                    name = path if is_telling else f"{type(owner).__name__}.{path}".rstrip(".")
                    self._names[id(part)] = weakref.ref(part), name
                break
        return self._names[id(module)][1]


def innermost_module(frame: FrameType | None) -> torch.nn.Module | None:
    code = internals.module_call_code()
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return None if frame is None else frame.f_locals["self"]


def _modules_on_stack(frame: FrameType | None) -> Iterator[torch.nn.Module]:
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            owner = frame.f_locals.get("self")
            if isinstance(owner, torch.nn.Module) and "_modules" in vars(owner):  # It is set up.
                yield owner
        frame = frame.f_back
