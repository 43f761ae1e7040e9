"""Puts our kernels in the place of the nodes that autograd records."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor
from torch.fx import Graph, Node

from cliffless._declined import Declined
from cliffless._native import Activation, Arithmetic, PadMode
from cliffless.torch._compile import linear, surgery
from cliffless.torch._compile.fused_norm import FusedNorm
from cliffless.torch._compile.layers import PRELU, layer_for
from cliffless.torch._compile.recipes import BATCH_STATISTICS, Recipe
from cliffless.torch._compile.values import memory_order, name_of, storages, tensor
from cliffless.torch._conv.autograd import convolve
from cliffless.torch._conv.calls import Geometry
from cliffless.torch._core import stats
from cliffless.torch._core.dispatch import are_plain

_Recipes = Mapping[Node, Recipe]
_FUSED_ACTIVATIONS = {"clamp", "leaky_relu", "hard_swish", "silu", "mish", "gelu", "gelu_tanh"}


class _Replacement:
    """Takes what `stock` takes, of which `ours` wants those at `places`."""

    __name__ = "training_layer"

    def __init__(
        self, ours: Callable[..., Any], places: Sequence[int | None], stock: Callable[..., Any]
    ) -> None:
        self._ours, self._places, self._stock = ours, places, stock

    def __call__(self, *arguments: Any) -> Any:
        operands = [None if place is None else arguments[place] for place in self._places]
        try:
            if not are_plain(*operands):
                raise Declined("traced or transformed")
            return self._ours(*operands)
        except Declined as declined:
            reason = declined.reason
        return stats.hand_back("compiled layer", reason, self._stock, *arguments)[0]


def use_our_kernels(graph: Graph, given: _Recipes) -> None:
    recipes = dict(given)
    for node in list(graph.nodes):
        recipe = recipes.get(node)
        if recipe is None:
            continue
        if recipe.operation == "conv":
            _replace(*_convolution(node, recipes), recipes)
        elif recipe.operation == "linear":
            if linear.is_worth_taking(*recipe.operands[:2]):
                _replace([node], linear.run, recipe.operands, recipes)
        elif recipe.operation in (BATCH_STATISTICS, "group_norm"):
            if memory_order(node) == memory_order(recipe.operands[0]):
                _replace(*_norm(node, recipes), recipes)
        elif recipe.fields == (Arithmetic.prelu,):
            x, weight = recipe.operands
            _replace([node], PRELU.run, (x, *weight.operands), recipes)
        elif layer := layer_for(recipe):
            _replace([node], layer.run, recipe.operands, recipes)


def _replace(
    members: list[Node],
    ours: Callable[..., Any],
    operands: Sequence[Any],
    recipes: dict[Node, Recipe],
) -> None:
    last, inputs = members[-1], surgery.operands_of(members)
    places = [None if each is None else inputs.index(each) for each in operands]
    replacement = _Replacement(ours, places, surgery.extract(members, inputs, [last]))
    # The last node becomes the call, so that the recipes of later ones still name it.
    last.op, last.target, last.args, last.kwargs = "call_function", replacement, tuple(inputs), {}
    surgery.erase(members[:-1])
    for member in members:
        recipes.pop(member, None)


def _convolve(geometry: Geometry, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return convolve(x, weight, bias, geometry, is_compiled=True)


def _convolution(
    node: Node, recipes: _Recipes
) -> tuple[list[Node], Callable[..., Any], Sequence[Any]]:
    """It takes in any zero padding just before it."""
    (x, *weights), fields = recipes[node].operands, recipes[node].fields
    stride, dilation, before, after, groups, transposed, output_padding = fields
    pads, members = list(zip(before, after, strict=True)), [node]
    pad = recipes.get(x)
    if pad and pad.operation == "pad" and x is node.prev and len(x.users) == 1 and not transposed:
        mode, more_before, more_after, value = pad.fields
        source = pad.operands[0]
        is_plain = mode is PadMode.constant and value == 0 and len(more_before) <= len(pads)
        if is_plain and memory_order(source) == memory_order(x) and _is_never_written(source):
            for axis in range(-len(more_before), 0):
                pads[axis] = pads[axis][0] + more_before[axis], pads[axis][1] + more_after[axis]
            x, members = source, [x, node]
    geometry = Geometry(stride, (), dilation, transposed, output_padding, groups).with_pads(pads)
    return members, partial(_convolve, geometry), (x, *weights)


def _is_never_written(node: Node) -> bool:
    """From now on. Only then may we save it, where PyTorch would have saved a copy."""
    own = storages(node)
    is_ours_alone = node.op not in ("placeholder", "get_attr")
    return is_ours_alone and not any(u.op == "output" or own & storages(u) for u in node.users)


def _norm(node: Node, recipes: _Recipes) -> tuple[list[Node], Callable[..., Any], Sequence[Any]]:
    recipe = recipes[node]
    x, weight, bias, *running = recipe.operands
    is_batch = recipe.operation == BATCH_STATISTICS
    norm = FusedNorm(None, *recipe.fields) if is_batch else FusedNorm(*recipe.fields)
    members, residual = [node], None

    def follower(operation: str) -> tuple[Node, Recipe] | None:
        """The norm will run in its place, so nothing in between may touch what the norm does."""
        user = next(iter(members[-1].users), node)
        if (
            len(members[-1].users) != 1
            or user not in recipes
            or recipes[user].operation != operation
        ):
            return None
        is_private = _is_never_written(x) and all(t is None or len(t.users) == 1 for t in running)
        return (user, recipes[user]) if is_private or user is members[-1].next else None

    if (found := follower("combine")) and found[1].fields == (Arithmetic.add,):
        others = [each for each in found[1].operands if each is not node]
        if len(others) == 1 and isinstance(others[0], Node) and _are_alike(node, others[0]):
            members, residual = [node, found[0]], others[0]
    # torch.clamp has a gradient at its bounds too, unlike the activations that clamp.
    if (found := follower("activate")) and not name_of(found[0]).startswith(("clamp", "clip")):
        function, alpha, beta = found[1].fields
        is_relu = (function, alpha, beta) == (Activation.clamp, 0, math.inf)
        if is_relu or (residual is None and function.name in _FUSED_ACTIVATIONS):
            members.append(found[0])
            norm = norm._replace(activation=function.name, alpha=alpha, beta=beta)
    return members, norm.run, (x, weight, bias, *(running or [None, None]), residual)


def _are_alike(a: Node, b: Node) -> bool:
    return str(tensor(a).shape) == str(tensor(b).shape) and memory_order(a) == memory_order(b)
