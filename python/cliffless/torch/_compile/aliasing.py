"""Prepares Dynamo's graph, in which calls may write in place, for an engine in which none does."""

import operator
from collections import defaultdict

import torch
from torch import Tensor
from torch.fx import Graph, Node

from cliffless.torch._compile.values import example, is_view, name_of, storages

_IN_PLACE_OPERATORS = operator.iadd, operator.isub, operator.imul, operator.itruediv
# After these, Dynamo's example values no longer show what earlier nodes made.
_METADATA_CHANGES = {"squeeze_", "unsqueeze_", "t_", "transpose_", "swapdims_", "swapaxes_"}
_METADATA_CHANGES |= {"resize_", "resize_as_", "as_strided_", "set_", "requires_grad_", "detach_"}
_ALIASES = {"permute", "transpose", "view", "reshape", "flatten", "squeeze", "unsqueeze", "narrow"}
_ALIASES |= {"getitem", "contiguous", "dropout", "dropout1d", "dropout2d", "dropout3d"}


def can_be_read(graph: Graph) -> bool:
    """Not if it changes tensors' shapes in place, or enters a transform such as vmap."""
    for node in graph.nodes:
        owner = getattr(node.target, "__module__", None) or ""
        if name_of(node) in _METADATA_CHANGES or "functorch" in owner or "forward_ad" in owner:
            return False
    return True


def may_write_in_place(node: Node) -> bool:
    """Of a node that has a recipe."""
    return is_view(node) and name_of(node) not in _ALIASES


def find_unobserved_writes(graph: Graph) -> set[Node]:
    """The in-place calls that might as well make a new tensor, since theirs has no other name.

    Later users of that tensor are made to use the call's result, which is the same object.
    """
    families: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for storage in storages(node):
            families[storage].append(node)
    position = {node: index for index, node in enumerate(graph.nodes)}
    unobserved = set()
    for first, *rest in families.values():
        chain = [first, *rest]
        if first.op in ("placeholder", "get_attr") or not isinstance(example(first), Tensor):
            continue
        # What follows the last write may be views of its result.
        while rest and not _is_write(rest[-1]):
            rest.pop()
        if not all(_returns_its_first_argument(node, chain) for node in rest):
            continue
        for older, newer in zip(chain, rest, strict=False):
            for user in [user for user in older.users if position[user] > position[newer]]:
                user.replace_input_with(older, newer)
        unobserved.update(rest)
    return unobserved


def _is_write(node: Node) -> bool:
    return node.target in _IN_PLACE_OPERATORS or name_of(node) not in _ALIASES


def _returns_its_first_argument(node: Node, family: list[Node]) -> bool:
    return bool(node.args) and node.args[0] in family and example(node) is example(node.args[0])  # type: ignore[arg-type]


def split_into_slices(graph: Graph) -> None:
    """Turns each piece that is taken of a `chunk` or a `split` into a `narrow`."""
    for node in list(graph.nodes):
        pieces = example(node)
        if node.target not in ("chunk", "split", torch.chunk, torch.split) or not node.args:
            continue
        whole, axis = (
            node.args[0],
            node.args[2] if len(node.args) > 2 else node.kwargs.get("dim", 0),
        )
        if type(axis) is not int or not pieces or pieces[0].requires_grad:
            continue
        sizes = [piece.shape[axis] for piece in pieces]
        is_taken_apart = all(
            u.target is operator.getitem and type(u.args[1]) is int for u in node.users
        )
        if is_taken_apart and all(type(size) is int for size in sizes):
            for user in list(node.users):
                index = user.args[1]
                user.target, user.args = (
                    torch.narrow,
                    (whole, axis, sum(sizes[:index]), sizes[index]),
                )
            graph.erase_node(node)
