"""Takes nodes out of Dynamo's graph, and puts one call in their place."""

from collections.abc import Sequence

import torch
from torch.fx import Graph, GraphModule, Node


def operands_of(members: Sequence[Node]) -> list[Node]:
    """What they take from other nodes."""
    inside = set(members)
    taken = (operand for member in members for operand in member.all_input_nodes)
    return [operand for operand in dict.fromkeys(taken) if operand not in inside]


def extract(
    members: Sequence[Node], inputs: Sequence[Node], outputs: Sequence[Node]
) -> GraphModule:
    """The same calls as a function of their own, for inputs that our kernels do not take."""
    graph = Graph()
    names = {node: graph.placeholder(f"input_{index}") for index, node in enumerate(inputs)}
    for member in members:
        names[member] = graph.node_copy(member, names.__getitem__)
    graph.output(tuple(names[node] for node in outputs))
    return GraphModule(torch.nn.Module(), graph)


def erase(members: Sequence[Node]) -> None:
    for member in reversed(members):
        member.graph.erase_node(member)
