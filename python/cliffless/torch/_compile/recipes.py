"""PyTorch's functions and methods in the graph engine's terms.

Each reader has the signature of what it reads, after the node itself. It gets nodes in the place of
tensors, and raises Unsupported for any form that the engine lacks.
"""

import inspect
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.fx import Node

from cliffless import _torch_internals as internals
from cliffless._native import Activation, Arithmetic, Interpolation, PadMode, PoolKind
from cliffless.torch._compile.values import Unsupported, integers, real, require, tensor
from cliffless.torch._upsampling import is_ambiguous


class Recipe(NamedTuple):
    operation: str  # A method of the native Graph.
    operands: tuple[Any, ...]  # Nodes, recipes, numbers, and None for an absent tensor.
    fields: tuple[Any, ...] = ()


# Only training has this operation. Its fields are the epsilon and the momentum.
BATCH_STATISTICS = "batch_statistics"
_REST = -1


def _spatial_rank(x: Node) -> int:
    require(tensor(x).dim() >= 3)
    return tensor(x).dim() - 2


def _conv(
    rank: int,
    _: Node,
    input: Node,
    weight: Node,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Recipe:
    require(_spatial_rank(input) == rank)
    dilation = integers(dilation, rank)
    if padding == "same":
        taps = zip(integers(tensor(weight).shape[2:]), dilation, strict=True)
        spans = [(size - 1) * step for size, step in taps]
        pads = tuple(span // 2 for span in spans), tuple(span - span // 2 for span in spans)
    else:
        pads = (integers(0 if padding == "valid" else padding, rank),) * 2
    fields = integers(stride, rank), dilation, *pads, *integers(groups), False, (0,) * rank
    return Recipe("conv", (input, weight, bias), fields)


def _conv_transpose(
    rank: int,
    _: Node,
    input: Node,
    weight: Node,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> Recipe:
    require(_spatial_rank(input) == rank)
    axes = (integers(each, rank) for each in (stride, dilation, padding, padding))
    fields = *axes, *integers(groups), True, integers(output_padding, rank)
    return Recipe("conv", (input, weight, bias), fields)


def _linear(_: Node, input: Node, weight: Node, bias: Any = None) -> Recipe:
    require(tensor(weight).dim() == 2 and (bias is None or tensor(bias).dim() == 1))
    return Recipe("linear", (input, weight, bias))


def _activate(function: Activation, x: Any, alpha: Any = 0, beta: Any = 0) -> Recipe:
    return Recipe("activate", (x,), (function, real(alpha), real(beta)))


def _plain(function: Activation, *parameters: float) -> Callable[..., Recipe]:
    return lambda _, input, inplace=False: _activate(function, input, *parameters)


def _hardtanh(
    _: Node, input: Node, min_val: Any = -1.0, max_val: Any = 1.0, inplace: bool = False
) -> Recipe:
    return _activate(Activation.clamp, input, min_val, max_val)


def _clamp(_: Node, input: Node, min: Any = None, max: Any = None) -> Recipe:
    low, high = -math.inf if min is None else min, math.inf if max is None else max
    return _activate(Activation.clamp, input, low, high)


def _leaky_relu(_: Node, input: Node, negative_slope: Any = 0.01, inplace: bool = False) -> Recipe:
    return _activate(Activation.leaky_relu, input, negative_slope)


def _elu(_: Node, input: Node, alpha: Any = 1.0, inplace: bool = False) -> Recipe:
    return _activate(Activation.elu, input, alpha)


def _gelu(_: Node, input: Node, approximate: str = "none") -> Recipe:
    return _activate(Activation.gelu_tanh if approximate == "tanh" else Activation.gelu, input)


def _prelu(_: Node, input: Node, weight: Node) -> Recipe:
    rank = tensor(input).dim()
    shape = (_REST, *[1] * (rank - 2)) if rank > 0 else ()
    return Recipe("combine", (input, Recipe("reshape", (weight,), (shape,))), (Arithmetic.prelu,))


def _combine(function: Arithmetic, _: Node, input: Any, other: Any) -> Recipe:
    operands = tuple(each if isinstance(each, Node) else real(each) for each in (input, other))
    return Recipe("combine", operands, (function,))


def _batch_norm(
    _: Node,
    input: Node,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: Any = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Recipe:
    operands = input, weight, bias, running_mean, running_var
    require(type(training) is bool)
    if training:
        return Recipe(BATCH_STATISTICS, operands, (real(eps), real(momentum)))
    return Recipe("batch_norm", operands, (real(eps),))


def _group_norm(
    _: Node, input: Node, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Recipe:
    return Recipe("group_norm", (input, weight, bias), (*integers(num_groups), real(eps)))


def _instance_norm(
    _: Node,
    input: Node,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: Any = True,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Recipe:
    if use_input_stats is False:
        return Recipe("batch_norm", (input, weight, bias, running_mean, running_var), (real(eps),))
    require(use_input_stats is True and running_mean is None and running_var is None)
    return Recipe("group_norm", (input, weight, bias), (0, real(eps)))


def _layer_norm(
    _: Node,
    input: Node,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: Any = 1e-5,
) -> Recipe:
    return Recipe("layer_norm", (input, weight, bias), (len(integers(normalized_shape)), real(eps)))


def _weight_norm(_: Node, v: Node, g: Node, dim: Any = 0) -> Recipe:
    require(integers(dim)[0] >= 0 and tensor(g).dim() == tensor(v).dim())
    integers(tensor(v).shape)
    return Recipe("weight_norm", (v, g), (dim,))


def _window(rank: int, x: Node, kernel: Any, stride: Any, *rest: Any) -> list[tuple[int, ...]]:
    require(_spatial_rank(x) == rank)
    return [integers(each, rank) for each in (kernel, stride or kernel, *rest)]


def _max_pool(
    rank: int,
    _: Node,
    input: Node,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
    return_indices: Any = False,
) -> Recipe:
    window = _window(rank, input, kernel_size, stride, dilation, padding)
    return Recipe("pool", (input,), (PoolKind.max, *window, bool(real(ceil_mode)), True, ()))


def _avg_pool(
    rank: int,
    _: Node,
    input: Node,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
    divisor_override: Any = None,
) -> Recipe:
    require(divisor_override is None)
    flags = bool(real(ceil_mode)), bool(real(count_include_pad))
    window = _window(rank, input, kernel_size, stride, 1, padding)
    return Recipe("pool", (input,), (PoolKind.average, *window, *flags, ()))


def _adaptive_pool(
    kind: PoolKind, rank: int, _: Node, input: Node, output_size: Any, return_indices: Any = False
) -> Recipe:
    size = integers(output_size, rank)
    require(_spatial_rank(input) == rank and min(size) > 0)
    return Recipe("pool", (input,), (kind, (), (), (), (), False, True, size))


def _mean(_: Node, input: Node, dim: Any, keepdim: Any = False) -> Recipe:
    require(1 <= len(integers(dim)) <= 3)
    return Recipe("mean", (input,), (integers(dim), bool(real(keepdim))))


def _interpolate(
    _: Node,
    input: Node,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: Any = None,
    recompute_scale_factor: Any = None,
    antialias: Any = False,
) -> Recipe:
    methods = dict.fromkeys(("linear", "bilinear", "trilinear"), Interpolation.linear)
    methods |= {"nearest": Interpolation.nearest, "bicubic": Interpolation.cubic}
    require(mode in methods and not antialias)
    rank, method, aligns = _spatial_rank(input), methods[mode], bool(real(align_corners or 0))
    if size is not None:
        return Recipe("resample", (input,), (method, integers(size, rank), (), aligns))
    given = scale_factor if isinstance(scale_factor, list | tuple) else [scale_factor] * rank
    scales = tuple(map(real, given))
    if not all(scale.is_integer() for scale in scales):
        require(not recompute_scale_factor)
        for before, scale in zip(integers(tensor(input).shape[2:]), scales, strict=True):
            require(not is_ambiguous(method, before, math.floor(before * scale), scale))
    return Recipe("resample", (input,), (method, (), scales, aligns))


def _pad(_: Node, input: Node, pad: Any, mode: str = "constant", value: Any = None) -> Recipe:
    pads = integers(pad)
    require(pads and min(pads) >= 0)
    return Recipe("pad", (input,), (PadMode[mode], pads[-2::-2], pads[::-2], real(value or 0)))


def _permute(_: Node, input: Node, *order: Any, dims: Any = None) -> Recipe:
    return Recipe("permute", (input,), (integers(order if len(order) > 1 else dims or order[0]),))


def _transpose(_: Node, input: Node, dim0: Any, dim1: Any) -> Recipe:
    order, (first, second) = list(range(tensor(input).dim())), integers((dim0, dim1))
    require(order)
    order[first], order[second] = order[second], order[first]
    return Recipe("permute", (input,), (order,))


def _reshape(node: Node, input: Node, *_sizes: Any, **_keywords: Any) -> Recipe:
    """Goes by the result's shape, and so serves squeeze and flatten too."""
    known = {str(size): -2 - axis for axis, size in enumerate(tensor(input).shape)}
    shape = [n if type(n) is int else known.get(str(n), _REST) for n in tensor(node).shape]
    require(shape.count(_REST) <= 1)
    return Recipe("reshape", (input,), (shape,))


def _same(_: Node, input: Node, *, memory_format: Any = None) -> Recipe:
    return Recipe("permute", (input,), (range(tensor(input).dim()),))


def _dropout(
    node: Node, input: Node, p: Any = 0.5, training: Any = True, inplace: Any = False
) -> Recipe:
    require(training is False or real(p) == 0)
    return _same(node, input)


def _narrow(_: Node, input: Node, dim: Any, start: Any, length: Any) -> Recipe:
    require(min(integers((start, length))) >= 0)
    return Recipe("slice", (input,), (*integers(dim), start, start + length, 1))


def _index(node: Node, input: Node, index: Any) -> Recipe:
    """Slices, and perhaps new axes."""
    items = [item for item in (index if isinstance(index, tuple) else (index,)) if item is not None]
    require(all(item is Ellipsis or isinstance(item, slice) for item in items))
    sliced: Any = _same(node, input)
    for place, item in enumerate(items):
        if item is not Ellipsis and item != slice(None):
            axis = place - len(items) if Ellipsis in items[:place] else place
            stop = 2**62 if item.stop is None else item.stop
            sliced = Recipe(
                "slice", (sliced,), integers((axis, item.start or 0, stop, item.step or 1))
            )
    if tensor(node).dim() == tensor(input).dim():
        return sliced  # type: ignore[no-any-return]
    require(len(items) == sum(item in (Ellipsis, slice(None)) for item in items))
    return _reshape(node, input)


def _cat(node: Node, tensors: Any, dim: Any = 0) -> Recipe:
    require(isinstance(tensors, list | tuple))
    require(all(tensor(part).dim() == tensor(node).dim() for part in tensors))
    return Recipe("concat", tuple(tensors), integers(dim))


def _readers() -> dict[Any, Callable[..., Recipe]]:
    """By a node's target: a function, or the name of a method."""
    by_name: dict[str, Callable[..., Recipe]] = {
        "linear": _linear,
        "relu": _plain(Activation.clamp, 0, math.inf),
        "relu6": _plain(Activation.clamp, 0, 6),
        "hardsigmoid": _plain(Activation.hard_sigmoid, 1 / 6, 0.5),
        "hardswish": _plain(Activation.hard_swish),
        **{n: _plain(Activation[n]) for n in ("silu", "mish", "sigmoid", "tanh", "erf", "sqrt")},
        **{"hardtanh": _hardtanh, "clamp": _clamp, "clip": _clamp, "leaky_relu": _leaky_relu},
        **{"elu": _elu, "gelu": _gelu, "prelu": _prelu, "mean": _mean, "pad": _pad},
        **{"interpolate": _interpolate, "permute": _permute, "transpose": _transpose},
        **dict.fromkeys(("view", "reshape", "flatten", "squeeze", "unsqueeze"), _reshape),
        **{"contiguous": _same, "narrow": _narrow, "cat": _cat, "concat": _cat},
        "add": partial(_combine, Arithmetic.add),
        "sub": partial(_combine, Arithmetic.subtract),
        "mul": partial(_combine, Arithmetic.multiply),
        "div": partial(_combine, Arithmetic.divide),
    }
    # torch.batch_norm and its like take their arguments in another order.
    in_functional: dict[str, Callable[..., Recipe]] = {
        **{"batch_norm": _batch_norm, "group_norm": _group_norm},
        **{"instance_norm": _instance_norm, "layer_norm": _layer_norm},
        **dict.fromkeys(("dropout", "dropout1d", "dropout2d", "dropout3d"), _dropout),
    }
    for rank in (1, 2, 3):
        by_name[f"conv{rank}d"] = partial(_conv, rank)
        by_name[f"conv_transpose{rank}d"] = partial(_conv_transpose, rank)
        by_name[f"max_pool{rank}d"] = partial(_max_pool, rank)
        by_name[f"avg_pool{rank}d"] = partial(_avg_pool, rank)
        by_name[f"adaptive_avg_pool{rank}d"] = partial(_adaptive_pool, PoolKind.average, rank)
        by_name[f"adaptive_max_pool{rank}d"] = partial(_adaptive_pool, PoolKind.max, rank)
    readers: dict[Any, Callable[..., Recipe]] = {getattr(F, n): r for n, r in in_functional.items()}
    for name, reader in by_name.items():
        for spelling in (name, f"{name}_"):
            readers[spelling] = reader
            readers |= {getattr(m, spelling): reader for m in (torch, F) if hasattr(m, spelling)}
    for name, ours in {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div"}.items():
        readers[getattr(operator, name)] = readers[getattr(operator, f"i{name}")] = by_name[ours]
    readers[operator.getitem] = _index
    readers[internals.weight_norm_function()] = _weight_norm
    readers[internals.pad_function()] = _pad
    return readers


_READERS = _readers()


def read(node: Node) -> Recipe | None:
    reader = _READERS.get(node.target) if node.op in ("call_function", "call_method") else None
    if reader is None:
        return None
    try:
        inspect.signature(reader).bind(node, *node.args, **node.kwargs)
    except TypeError:  # Such as `out=` or `alpha=`.
        return None
    try:
        recipe = reader(node, *node.args, **node.kwargs)
        for each in (node, *leaves(recipe)):
            tensor(each)
    except Unsupported:
        return None
    return recipe


def leaves(recipe: Recipe) -> list[Node]:
    """The nodes that it takes."""
    nested = (leaves(each) if isinstance(each, Recipe) else [each] for each in recipe.operands)
    return [leaf for group in nested for leaf in group if isinstance(leaf, Node)]
