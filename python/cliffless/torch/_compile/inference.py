"""Gives the graph engine each run of neighbouring nodes that it can compute.

Nodes keep their order, so whatever PyTorch does between two parts finds what it would have found.
"""

import operator
from collections.abc import Iterator, Mapping, Set

import torch
from torch.fx import Graph, Node

from cliffless.torch._compile import surgery
from cliffless.torch._compile.part import Part
from cliffless.torch._compile.recipes import Recipe, leaves
from cliffless.torch._compile.values import example, is_view, name_of

# A part of these alone must be long to repay its call.
_LIGHT = {"activate", "combine", "concat", "permute", "reshape", "slice"}
_FEWEST_LIGHT_NODES = 2


def use_engine(
    graph: Graph, recipes: Mapping[Node, Recipe], writes: Set[Node], weights: Set[Node]
) -> None:
    """`writes` are in-place calls that may make new tensors. `weights` are to be frozen."""
    renamed: dict[Node, Node] = {}
    _drop_sizes_of_reshapes(recipes)
    for run in list(_runs(graph, recipes)):
        own = {node: _with_names(recipes[node], renamed) for node in run}
        views = {node for node in run if node not in writes and is_view(node)}
        is_heavy = any(recipe.operation not in _LIGHT for recipe in own.values())
        if is_heavy or len(run) - len(views) >= _FEWEST_LIGHT_NODES:
            renamed |= _replace(own, views, weights)


def _is_arithmetic_on_sizes(node: Node) -> bool:
    is_pure = node.target == "size" or getattr(operator, name_of(node), None) is node.target
    return is_pure and isinstance(example(node), torch.SymInt | torch.Size | int)


def _drop_sizes_of_reshapes(recipes: Mapping[Node, Recipe]) -> None:
    """A reshape that is told `x.size(0)` would otherwise cut a part in two."""
    for node, recipe in recipes.items():
        sizes = [each for each in node.all_input_nodes if each not in leaves(recipe)]
        if recipe.operation == "reshape" and sizes:
            node.op, node.target = "call_function", _reshape
            node.args, node.kwargs = (recipe.operands[0], tuple(recipe.fields[0])), {}
        while sizes:
            size = sizes.pop()
            if not size.users and _is_arithmetic_on_sizes(size):
                sizes += [each for each in size.all_input_nodes if each not in sizes]
                size.graph.erase_node(size)


def _reshape(x: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """As the engine's."""
    return x.reshape([x.shape[-2 - size] if size < -1 else size for size in shape])


def _runs(graph: Graph, recipes: Mapping[Node, Recipe]) -> Iterator[list[Node]]:
    run: list[Node] = []
    for node in graph.nodes:
        is_bystander = node.op in ("placeholder", "get_attr") or _is_arithmetic_on_sizes(node)
        if node in recipes:
            run.append(node)
        elif run and not (is_bystander and set(node.all_input_nodes).isdisjoint(run)):
            yield run
            run = []


def _with_names(operand: object, renamed: Mapping[Node, Node]) -> Recipe:
    if isinstance(operand, Recipe):
        return operand._replace(operands=tuple(_with_names(o, renamed) for o in operand.operands))
    return renamed.get(operand, operand)  # type: ignore[call-overload, no-any-return]


def _replace(recipes: dict[Node, Recipe], views: set[Node], weights: Set[Node]) -> dict[Node, Node]:
    """Returns what now stands for each node that is used later. PyTorch makes the views again."""
    members = list(recipes)
    graph = members[0].graph
    needed = {node for node in members if any(user not in recipes for user in node.users)}
    for node in reversed(members):
        if node in needed and node in views:
            needed.update(each for each in node.all_input_nodes if each in recipes)
    outputs = [node for node in members if node in needed - views]
    operands = surgery.operands_of(members)
    tensors = {leaf for recipe in recipes.values() for leaf in leaves(recipe)}
    changing = [node for node in operands if node in tensors and node not in weights]
    frozen = [node for node in operands if node in tensors and node in weights]
    inputs = *changing, *frozen, *(node for node in operands if node not in tensors)
    part = Part(recipes, (changing, frozen), outputs, surgery.extract(members, inputs, outputs))

    names: dict[Node, Node] = {}
    with graph.inserting_before(members[-1].next):
        call = graph.call_function(part, inputs)
        for node in [node for node in members if node in needed]:
            if node in views:
                names[node] = graph.node_copy(node, lambda each: names.get(each, each))
            else:
                names[node] = graph.call_function(operator.getitem, (call, outputs.index(node)))
                names[node].meta = node.meta
    for node, name in names.items():
        node.replace_all_uses_with(name, lambda user: user not in recipes)
    surgery.erase(members)
    return names
