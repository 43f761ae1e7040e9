"""What `torch.compile(model, backend="cliffless")` calls, for each graph that Dynamo captures."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from cliffless import _torch_internals as internals
from cliffless.torch._compile import aliasing, inference, recipes, training
from cliffless.torch._compile.values import example, name_of, storages, tensor
from cliffless.torch._core import stats


def compile_graph(
    module: GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Inductor's modes mean nothing here."""
    if unknown := set(options or {}) - {"freezing"}:
        names = ", ".join(sorted(map(repr, unknown)))
        raise ValueError(f"cliffless has no option {names}: its only one is 'freezing'")
    graph = module.graph
    if not aliasing.can_be_read(graph):
        stats.decline("graph", "traced or transformed")
        return module.forward
    aliasing.split_into_slices(graph)
    _drop_idle_dropout(graph)
    writes = aliasing.find_unobserved_writes(graph)
    recorded, inferred = [], {}
    for node in graph.nodes:
        recipe = recipes.read(node)
        if recipe is not None and (node in writes or not aliasing.may_write_in_place(node)):
            if tensor(node).requires_grad:
                if all(tensor(n).dtype is torch.float32 for n in (node, *recipes.leaves(recipe))):
                    recorded.append(node)
                else:
                    stats.decline(name_of(node), "compiled training is in float32 alone")
                continue
            if recipe.operation != recipes.BATCH_STATISTICS:
                inferred[node] = recipe
                continue
        if node.op.startswith("call") and isinstance(example(node), Tensor | tuple):
            stats.decline(name_of(node), "not in the graph engine")
    weights = _weights(module, examples) if (options or {}).get("freezing") else set()
    inference.use_engine(graph, inferred, writes, weights)
    # Some of their operands are now other nodes.
    training.use_our_kernels(graph, {n: r for n in recorded if (r := recipes.read(n))})
    module.recompile()
    return module.forward


def _drop_idle_dropout(graph: Graph) -> None:
    """It returns its input itself, although Dynamo's example value is a copy."""
    for node in list(graph.nodes):
        recipe = recipes.read(node) if "dropout" in name_of(node) else None
        if recipe is None:
            continue
        sharers = [other for other in graph.nodes if storages(other) & storages(node)]
        if all(example(other) is example(node) for other in sharers):
            for other in sharers:
                other.meta["example_value"] = example(recipe.operands[0])
            node.replace_all_uses_with(recipe.operands[0])
            graph.erase_node(node)


def _weights(module: GraphModule, examples: Sequence[Any]) -> set[Node]:
    """The parameters and buffers among the graph's inputs."""
    inputs = zip(module.graph.find_nodes(op="placeholder"), examples, strict=True)
    return {node for node, value in inputs if internals.is_weight(node, value)}
