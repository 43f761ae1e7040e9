"""What Dynamo knows of a node's value."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from cliffless import _torch_internals as internals
from cliffless.torch._core.number_types import SHORT, has_matrix_unit

MAX_RANK = 5


class Unsupported(Exception):
    """Leaves a node to PyTorch."""


def require(holds: object) -> None:
    if not holds:
        raise Unsupported


def example(node: Node) -> Any:
    return node.meta.get("example_value")


def tensor(node: object) -> Tensor:
    """The fake value of a node, if it is one that our kernels can take."""
    value = example(node) if isinstance(node, Node) else None
    if not isinstance(value, Tensor):
        raise Unsupported
    require(
        internals.is_plain_fake(value)
        and value.is_cpu
        and (value.dtype is torch.float32 or _is_ours(value.dtype))
    )
    require(value.dim() <= MAX_RANK and None not in map(internals.size_hint, value.shape))
    return value


def _is_ours(dtype: torch.dtype) -> bool:
    return dtype in SHORT and not has_matrix_unit(dtype)


def integers(values: object, count: int | None = None) -> tuple[int, ...]:
    """Numbers that are fixed at compile time. A single one may stand for `count` of them."""
    items = tuple(values) if isinstance(values, Sequence) else (values,)
    require(all(type(item) is int for item in items))
    return items * count if count is not None and len(items) == 1 else items


def real(value: object) -> float:
    if not isinstance(value, int | float) or value != value:
        raise Unsupported
    return float(value)


def storages(node: Node) -> set[int]:
    leaves = internals.leaves(example(node))
    return {internals.storage_key(t) for t in leaves if isinstance(t, Tensor)}


def is_view(node: Node) -> bool:
    """Or in any other way shares memory with an operand."""
    return any(storages(node) & storages(operand) for operand in node.all_input_nodes)


def memory_order(node: Node) -> tuple[int, ...]:
    """The axes of its value, innermost first."""
    value = tensor(node)
    steps = [internals.size_hint(step) or 0 for step in value.stride()]
    sizes = [internals.size_hint(size) for size in value.shape]
    return tuple(
        sorted(range(value.dim()), key=lambda axis: (steps[axis], sizes[axis] != 1, -axis))
    )


def name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))
