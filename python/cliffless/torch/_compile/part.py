"""A run of nodes that the graph engine computes as one."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.fx import Node

from cliffless import _torch_internals as internals
from cliffless._conv_problem import Shape
from cliffless._native import Graph, GraphRunner, NumberType
from cliffless.torch._compile.recipes import Recipe
from cliffless.torch._compile.values import example, memory_order
from cliffless.torch._conv.calls import current_algorithm
from cliffless.torch._core import stats
from cliffless.torch._core.calls import EXECUTOR, empty
from cliffless.torch._core.layouts import strides_in_order
from cliffless.torch._core.number_types import NUMBER_TYPES

# Instances of one model share a compiled function, and each has its own packed weights.
_MOST_INSTANCES = 16
# Weights that have changed before this many calls in a row are no longer frozen.
_MOST_REPACKS = 3


def _addressed(tensor: Tensor) -> tuple[int, Sequence[int], Sequence[int], NumberType]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), NUMBER_TYPES[tensor.dtype]


class _Frozen(NamedTuple):
    runner: GraphRunner
    marks: list[Any]  # Any change of the weights that is cheap to notice changes these.
    aliases: list[Tensor]  # They keep the memory from being used again at the same address.
    watchers: list[Any]


class _Step(NamedTuple):
    operation: str
    operands: tuple[Any, ...]  # Numbers, steps, None, and as text the names of values.
    fields: tuple[Any, ...]


def _without_nodes(operand: Any) -> Any:
    if isinstance(operand, Recipe):
        return _Step(
            operand.operation, tuple(map(_without_nodes, operand.operands)), operand.fields
        )
    return operand.name if isinstance(operand, Node) else operand


class Part:
    """Takes the tensors that change, then the frozen weights, then what only `stock` needs."""

    __name__ = "graph_part"

    def __init__(
        self,
        recipes: Mapping[Node, Recipe],
        inputs: tuple[Sequence[Node], Sequence[Node]],
        outputs: Sequence[Node],
        stock: Callable[..., Any],
    ) -> None:
        changing, frozen = inputs
        self._steps = {node.name: _without_nodes(recipe) for node, recipe in recipes.items()}
        self._inputs = [node.name for node in (*changing, *frozen)]
        self._changing = len(changing)
        self._outputs = [node.name for node in outputs]
        self._orders = [memory_order(node) for node in outputs]
        self._dtypes = [example(node).dtype for node in outputs]
        self._stock = stock
        self._frozen: dict[tuple[int, ...], _Frozen] = {}
        self._repacks = 0
        self._unfrozen: GraphRunner | None = None
        self._algorithm = current_algorithm()
        self.latest_runner: GraphRunner | None = None

    def __call__(self, *arguments: Any) -> Any:
        if internals.is_in_mode_or_transform() or internals.is_in_forward_ad():
            return self._hand_back("traced or transformed", arguments)
        tensors = arguments[: len(self._inputs)]
        if self._changing < len(tensors) and self._repacks < _MOST_REPACKS:
            # The name keeps the weights alive, should another thread replace the entry.
            frozen = self._freeze(tensors[self._changing :])
            runner, tensors = frozen.runner, tensors[: self._changing]
        else:
            runner = self._unfrozen = self._unfrozen or self._make_runner(())
        results: list[Tensor] = []

        def allocate(index: int, shape: Shape) -> tuple[int, Shape, Shape, NumberType]:
            strides = strides_in_order(shape, self._orders[index])
            results.append(empty(shape, strides, self._dtypes[index]))
            return results[-1].data_ptr(), shape, strides, NUMBER_TYPES[self._dtypes[index]]

        try:
            runner.run([_addressed(tensor) for tensor in tensors], allocate, EXECUTOR)
        except ValueError:
            return self._hand_back("degenerate shapes or arguments", arguments)
        self.latest_runner = runner
        stats.ran["graph"].add(1)
        return results

    def _hand_back(self, reason: str, arguments: Sequence[Any]) -> Any:
        return stats.hand_back("graph", reason, self._stock, *arguments)

    def _freeze(self, weights: Sequence[Tensor]) -> _Frozen:
        key, marks = tuple(map(id, weights)), internals.write_marks(weights)
        known = self._frozen.get(key)
        if known is not None and known.marks == marks:
            self._repacks = 0
            return known
        self._repacks += known is not None
        if len(self._frozen) >= _MOST_INSTANCES or self._repacks >= _MOST_REPACKS:
            self._frozen.clear()
        entries = self._frozen
        watchers = [weakref.ref(weight, lambda _: entries.pop(key, None)) for weight in weights]
        aliases = [weight.detach() for weight in weights]
        entries[key] = frozen = _Frozen(self._make_runner(aliases), marks, aliases, watchers)
        return frozen

    def _make_runner(self, constants: Sequence[Tensor]) -> GraphRunner:
        graph, changing = Graph(), len(self._inputs) - len(constants)
        values = {name: graph.input() for name in self._inputs[:changing]}
        for name, constant in zip(self._inputs[changing:], constants, strict=True):
            values[name] = graph.constant(_addressed(constant))

        def add(operand: Any) -> int:
            if isinstance(operand, _Step):
                operands = [add(each) for each in operand.operands]
                return getattr(graph, operand.operation)(operands, *operand.fields)  # type: ignore[no-any-return]
            if isinstance(operand, float):
                return graph.number(operand)
            return -1 if operand is None else values[operand]

        for name, step in self._steps.items():
            values[name] = add(step)
        for name in self._outputs:
            graph.output(values[name])
        return GraphRunner(graph, self._algorithm)
