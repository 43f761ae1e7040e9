"""Layers that run on a reference or unfused kernel, and the condition that sent them there.

cliffless's own kernels show no backend operator below the layer's, so they match nothing here.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cliffless._tools.diagnose.cause import Cause, microseconds, portion, short, time
from cliffless._tools.diagnose.columns import by_kind, each_kind, holders, inside, outermost
from cliffless._tools.diagnose.convolutions import CONVOLUTION, Geometry, geometry
from cliffless._tools.diagnose.costs import spell_shapes
from cliffless._tools.diagnose.run import Run
from cliffless._tools.diagnose.traces import Intervals, Mask, Times
from cliffless._tools.report import Finding, count

_NOTABLE = 0.1
_NOTABLE_FOR_GEMM = 0.25  # oneDNN's GEMM is not far behind its direct kernels on many shapes.
_SLOW_CONVOLUTION = (
    r"^aten::(thnn_conv\w+|_?slow_conv\w+|conv_depthwise3d\w*|_nnpack_spatial_convolution)$|"
    r"vol2col_kernel|im2col_kernel|conv_depthwise3d_cuda|naive_conv"
)
_FAST_LIBRARY = r"^aten::(mkldnn|cudnn|miopen)_(convolution|rnn)|^aten::_cudnn_rnn"
_SMALL_INPUT = 20480  # Elements, up to which PyTorch prefers its own kernel for a single image.
_SMALL_BATCH = 16  # Below this, it does so for a 1×1 layer on one thread.
_NEVER = 2.0  # A share that makes no finding.
_SMALL_CALL_NS = 200_000  # The same choice, judged by time where shapes are missing.
_RECURRENT = r"^aten::(lstm|gru|rnn_tanh|rnn_relu)$"
_CELL = r"^aten::(lstm|gru|rnn_tanh|rnn_relu)_cell$"
_TIME_STEP = r"^aten::(_thnn_fused_(lstm|gru)_cell|tanh_?|relu_?)$"
_LEAST_TIME_STEPS = 8  # Over fewer, fusing gains little.
_OUR_KERNELS = "`cliffless run` has a fast kernel for every such layer on a CPU"


class _Fallback(NamedTuple):
    layer: str  # Such as "convolution".
    condition: str
    remedy: str
    least_share: float = _NOTABLE


_ATTENTION_ON_GPU = _Fallback(
    "attention layer",
    "no fused attention kernel accepted its number type, mask or head size",
    "use float16 or bfloat16, and is_causal=True in place of a mask where that fits",
)
_ATTENTION_ON_CPU = _Fallback(
    "attention layer",
    "the CPU's fused attention kernel takes no dropout, and only 4D inputs",
    "set the attention's dropout to 0, if the model allows it",
    least_share=0.5,  # PyTorch's defaults lead here, and on short sequences fusing gains little.
)


class _Calls(NamedTuple):
    """Calls of one shape."""

    fallback: _Fallback
    kernel: str
    shape: str
    events: Times


def find(run: Run, idle: Intervals) -> Iterator[Cause]:
    trace = run.trace
    groups: defaultdict[_Fallback, list[_Calls]] = defaultdict(list)
    for search in (_pytorch_convolutions, _unfused_layers, _onednn_primitives, _graph_loops):
        for calls in search(run):
            groups[calls.fallback].append(calls)
    for fallback, members in groups.items():
        chosen = np.zeros(len(trace), np.bool_)
        chosen[np.concatenate([calls.events for calls in members])] = True
        # A GPU also loses the time between the many small launches of such a layer.
        lost = run.taken_by(chosen) | (trace.intervals(chosen) & idle)
        worst = max(members, key=lambda calls: trace.duration[calls.events].sum())
        layer = f"{fallback.layer} ({worst.shape})" if worst.shape else fallback.layer
        others = len({calls.shape for calls in members}) - 1
        besides = f", with {count(others, 'other shape')}" if others else ""
        finding = Finding(
            "slow_fallback",
            layer,
            f"{count(int(chosen.sum()), 'call')} took {time(lost.length)}{besides}, mostly in "
            f"{worst.kernel}; {fallback.condition}",
            fallback.remedy,
            microseconds(lost.length),
            summary=f"The {layer} runs on a slow kernel: {portion(run, lost.length)}.",
            details={
                "layer": fallback.layer,
                "condition": fallback.condition,
                "kernel": worst.kernel,
            },
        )
        notable = run.lasting_share(lost) >= fallback.least_share
        events = inside(trace, chosen) | holders(trace, chosen)
        yield Cause(finding, notable, run, lost, events, fallback.least_share == _NEVER)


def _pytorch_convolutions(run: Run) -> Iterator[_Calls]:
    trace = run.trace
    slow = trace.named(_SLOW_CONVOLUTION) & run.counted
    if not slow.any():
        return
    owner = trace.enclosing(trace.named(CONVOLUTION) | (slow & run.operators), outermost=True)
    inner = np.flatnonzero(slow & (owner >= 0))
    layers, firsts, parts = np.unique(owner[inner], return_index=True, return_counts=True)
    has_library = bool(trace.named(_FAST_LIBRARY).any())
    # Some reference kernels leave no mark in the backward pass, which goes the forward one's way.
    unmarked = outermost(trace, owner >= 0) & run.counted
    unmarked[layers] = False
    is_backward = trace.named("backward")
    followers: defaultdict[object, list[Times]] = defaultdict(list)
    for events in each_kind(trace, np.flatnonzero(unmarked & is_backward)):
        followers[_layer_of(geometry(trace, events[0]))].append(events)
    if run.on_gpu or (unmarked & ~is_backward).any():
        followers.pop(None, None)  # Without shapes, there is no telling whose they are.
    for events in each_kind(trace, layers):
        first = np.searchsorted(layers, events[0])
        kernel = short(trace.name_of(inner[firsts[first]]))
        shape = geometry(trace, events[0])
        if shape is None and not run.on_gpu:
            # With oneDNN at hand, one ungrouped call is most likely PyTorch's own choice.
            per_group = parts[np.searchsorted(layers, events)] > 2
            is_large = trace.duration[events] >= _SMALL_CALL_NS
            events = events[per_group if has_library else per_group | is_large]
        if len(events) and (run.on_gpu or not _is_deliberate(shape)):
            fallback = _why_convolution(run, shape, kernel, has_library, parts[first] > 2)
            events = np.concatenate([events, *followers.pop(_layer_of(shape), [])])
            yield _Calls(fallback, kernel, str(shape or ""), events)


def _layer_of(shape: Geometry | None) -> object:
    return shape and (shape.input, shape.weight, shape.stride, shape.dilation, shape.dtype)


def _is_deliberate(shape: Geometry | None) -> bool:
    """A plain matrix product, or an input too small to repay oneDNN's set-up."""
    if shape is None or shape.groups > 1:
        return False
    is_small = shape.input[0] == 1 and math.prod(shape.input[:4]) <= _SMALL_INPUT
    return _is_pointwise(shape) or is_small


def _is_pointwise(shape: Geometry) -> bool:
    """As PyTorch judges it, by the last two axes."""
    return max((*shape.weight[2:][-2:], *shape.stride, *shape.dilation)) == 1


def _library(run: Run) -> str:
    return ("MIOpen" if run.is_on_amd else "cuDNN") if run.on_gpu else "oneDNN"


def _why_convolution(
    run: Run, shape: Geometry | None, kernel: str, has_library: bool, is_grouped: bool
) -> _Fallback:
    dtype = shape.dtype if shape else ""
    library, switch = _library(run), "cudnn" if run.on_gpu else "mkldnn"
    if "naive_conv" in kernel:
        condition = "MIOpen found no tuned kernel for the shape, layout and number type"
        remedy = "set torch.backends.cudnn.benchmark = True, or try the other memory format"
    elif "depthwise3d" in kernel:
        condition = "PyTorch gives a 3D depthwise layer to its own loops, not to cuDNN"
        remedy = "try channels_last_3d with float16, or split the filter into a 2D and a 1D one"
    elif not run.on_gpu and dtype not in ("", "float"):
        condition = f"oneDNN has no {dtype} convolution on this CPU"
        remedy = "convert the model and its inputs to float32"
    elif not run.on_gpu and shape and _is_pointwise(shape) and shape.input[0] < _SMALL_BATCH:
        condition = "on one thread, PyTorch runs a 1×1 layer on its own kernel, group by group"
        remedy = f"use more threads, or a batch of {_SMALL_BATCH}"
    elif not run.on_gpu and shape is None:
        condition = (
            "either oneDNN is switched off, or PyTorch prefers its own kernel, as it does for "
            "small inputs at batch 1 and for 1×1 layers on one thread"
        )
        remedy = "record with record_shapes=True, which tells the two apart"
        return _Fallback("convolution", condition, remedy, _NOTABLE if is_grouped else _NEVER)
    elif not has_library:
        condition = f"no layer uses {library}, so it is switched off or missing from this build"
        remedy = f"check that torch.backends.{switch}.enabled is True and is_available() too"
    else:
        condition = f"{library} runs other layers, but declined this one or was switched off for it"
        remedy = f"look for torch.backends.{switch}.flags around it, and for extreme sizes"
    remedy += "" if run.on_gpu else f"; {_OUR_KERNELS}"
    return _Fallback("convolution", condition, remedy)


def _unfused_layers(run: Run) -> Iterator[_Calls]:
    trace = run.trace
    operators = run.operators & run.counted
    fused = f"use nn.LSTM or nn.GRU, without projections, with {_library(run)} enabled"
    remedy = fused if run.on_gpu else f"{_OUR_KERNELS}, with recurrent dropout too"
    recurrent = trace.named(_RECURRENT) & operators
    within = inside(trace, recurrent)
    owners = trace.enclosing(recurrent)[trace.named(_TIME_STEP) & within]
    layers, rounds = np.unique(owners, return_counts=True)
    for events in each_kind(trace, layers[rounds >= _LEAST_TIME_STEPS]):
        name = trace.name_of(events[0])
        condition = (
            f"{_library(run)} is switched off, or declined the layer"
            if run.on_gpu
            else "PyTorch fuses only a float32 LSTM without projections or packing on a CPU, "
            "and only with oneDNN"
        )
        fallback = _Fallback("recurrent layer", f"it runs step by step: {condition}", remedy)
        yield _Calls(fallback, name, spell_shapes(trace.details(events[0])), events)

    cells = trace.named(f"{_CELL}|^aten::_thnn_fused_(lstm|gru)_cell$") & operators & ~within
    cells = outermost(trace, cells)
    if cells.sum() >= _LEAST_TIME_STEPS * len(run.step_times):
        advice = fused if run.on_gpu else f"use nn.LSTM or nn.GRU; {_OUR_KERNELS}"
        loop = _Fallback("recurrent layer", "a loop calls a cell for each time step", advice)
        yield from _each_shape(run, cells, loop)

    attention = _ATTENTION_ON_GPU if run.on_gpu else _ATTENTION_ON_CPU
    unfused = trace.named("^aten::_scaled_dot_product_attention_math$") & operators
    yield from _each_shape(run, unfused, attention)


def _each_shape(run: Run, chosen: Mask, fallback: _Fallback) -> Iterator[_Calls]:
    for events in each_kind(run.trace, np.flatnonzero(chosen)):
        shapes = spell_shapes(run.trace.details(events[0]))
        yield _Calls(fallback, run.trace.name_of(events[0]), shapes, events)


def _onednn_primitives(run: Run) -> Iterator[_Calls]:
    trace = run.trace
    if trace.format != "onednn":
        return
    # An ordinary LSTM is listed as "ref" too, so recurrent primitives are left out.
    heavy = trace.named("^((de)?convolution|matmul|inner_product|pooling|batch_normalization)")
    for events in each_kind(run.trace, np.flatnonzero(heavy & run.operators & run.counted)):
        name, details = trace.name_of(events[0]), trace.details(events[0])
        is_reference = re.search(r"(^|[:+])ref(_\w+)?(:|$)", details.implementation)
        is_gemm = "convolution" in name and re.search(r"(^|[:+])gemm", details.implementation)
        if is_reference or is_gemm:
            shape = geometry(trace, events[0]) if "convolution" in name else None
            condition, remedy = _why_onednn(shape, details.layouts)
            least = _NOTABLE if is_reference else _NOTABLE_FOR_GEMM
            fallback = _Fallback(name, condition, remedy, least)
            yield _Calls(fallback, details.implementation, str(shape or details.problem), events)


def _why_onednn(shape: Geometry | None, layouts: str) -> tuple[str, str]:
    """The log gives no reason, so this names what is unusual about the problem."""
    if shape:
        pads = zip(shape.padding, shape.end_padding, shape.stride, strict=False)
        # A stride leaves some of the end's padding unused, which is no asymmetry.
        if any(end > begin or begin - max(end, 0) >= stride for begin, end, stride in pads):
            sides = f"{list(shape.padding)} before, {list(shape.end_padding)} after"
            return (
                f"the likely cause is asymmetric padding ({sides})",
                f"pad the input in a separate step, or use an odd kernel; {_OUR_KERNELS}",
            )
        if max(shape.dilation) > 1:
            return "the likely cause is its dilation", f"try channels-last; {_OUR_KERNELS}"
        if shape.groups > 1 and (shape.weight[1] % 8 or shape.weight[0] // shape.groups % 8):
            return (
                "the likely cause is groups whose channels do not fill a vector",
                f"use a multiple of 16 channels a group, or channels-last; {_OUR_KERNELS}",
            )
    if re.search(r"src\S*:(abc|abcd|abcde|nchw|ncdhw):", layouts):
        return "the likely cause is its channels-first layout", "use channels-last"
    return (
        "no optimised kernel accepted its shape, layout and number type",
        "run with ONEDNN_VERBOSE=dispatch, which prints why each kernel declined",
    )


def _graph_loops(run: Run) -> Iterator[_Calls]:
    trace = run.trace
    if trace.framework != "tensorflow":
        return
    examples, kinds = by_kind(trace, np.arange(len(trace), dtype=np.int32))
    layers = [
        re.match(r"(?i)(.*?(lstm|gru|rnn).*?)/while/", trace.details(e).node) for e in examples
    ]
    names = np.array([found[1] if found else "" for found in layers])
    fallback = _Fallback(
        "recurrent layer",
        "it runs as a while loop: Keras fuses it only on a GPU, with tanh and sigmoid, a bias, "
        "right-padded masks, no unrolling and no recurrent dropout",
        "meet those conditions, most often by setting recurrent_dropout=0",
    )
    if not run.on_gpu:
        fallback = fallback._replace(
            condition="it runs as a while loop, since TensorFlow fuses it only on a GPU",
            remedy=f"switch to Keras's torch or jax backend, where {_OUR_KERNELS}",
        )
    for name in filter(None, np.unique(names).tolist()):
        events = np.flatnonzero((names == name)[kinds] & run.counted)
        if len(events):
            yield _Calls(fallback, "a while loop", name, events)
