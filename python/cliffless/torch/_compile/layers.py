"""Single layers in training, on our kernels whether or not they are enabled."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cliffless._declined import Declined
from cliffless._native import Activation, Interpolation, PadMode, PoolKind
from cliffless._torch_internals import quick_apply
from cliffless.torch._compile.recipes import Recipe
from cliffless.torch._core import stats
from cliffless.torch._core.dispatch import are_plain, hidden_from_dynamo
from cliffless.torch._core.overrides import Primitive
from cliffless.torch._switch import all_overrides

_PRIMITIVES = {each.operator: each for each in all_overrides() if isinstance(each, Primitive)}
_Run = Callable[..., Any]  # Takes an operator's name and its arguments.


def _on_our_kernels(operator: str, *arguments: Any, **keywords: Any) -> Any:
    try:
        return _PRIMITIVES[operator].run(*arguments, *keywords.values())
    except Declined as declined:
        stats.decline(operator, declined.reason)
    return _through_the_dispatcher(operator, *arguments, **keywords)


def _through_the_dispatcher(operator: str, *arguments: Any, **keywords: Any) -> Any:
    return getattr(torch.ops.aten, operator).default(*arguments, **keywords)


class Layer(NamedTuple):
    """Each pass is some operators."""

    forward: Callable[..., tuple[Tensor, Any, Any]]  # Gives the output, what to save, and a note.
    backward: Callable[..., Any]  # Takes the gradient, the note and what was saved.

    def run(self, *tensors: Tensor | None) -> Any:
        return _apply(self, *tensors)


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layer: Layer, *tensors: Any) -> Any:
        output, saved, context.note = layer.forward(_on_our_kernels, *tensors)
        context.layer = layer
        context.save_for_backward(*saved)
        return output

    @staticmethod
    @hidden_from_dynamo
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        is_direct = not torch.is_grad_enabled() and are_plain(grad)
        run = _on_our_kernels if is_direct else _through_the_dispatcher
        found = context.layer.backward(run, grad, context.note, *context.saved_tensors)
        return None, *((found,) if isinstance(found, Tensor) else found)


_apply = quick_apply(_Layer)


def _saving_its_input(operator: str, *arguments: Any, **keywords: Any) -> Layer:
    return Layer(
        lambda run, x: (run(operator, x, *arguments, **keywords), (x,), None),
        lambda run, grad, _, x: run(f"{operator}_backward", grad, x, *arguments, **keywords),
    )


def _activation(function: Activation, *_parameters: float) -> Layer | None:
    if function in (Activation.gelu, Activation.gelu_tanh):
        return _saving_its_input(
            "gelu", approximate="none" if function is Activation.gelu else "tanh"
        )
    return (
        _saving_its_input(function.name) if function in (Activation.silu, Activation.mish) else None
    )


def _pool(kind: PoolKind, *fields: Any) -> Layer | None:
    kernel, stride, dilation, padding, ceil_mode, count_include_pad, _ = fields
    if len(kernel) < 2:
        return None
    if kind is PoolKind.average:
        window = kernel, stride, padding, ceil_mode, count_include_pad, None
        return _saving_its_input(f"avg_pool{len(kernel)}d", *window)
    name, arguments = (
        f"max_pool{len(kernel)}d_with_indices",
        (kernel, stride, padding, dilation, ceil_mode),
    )

    def forward(run: _Run, x: Tensor) -> tuple[Tensor, Any, Any]:
        output, indices = run(name, x, *arguments)
        return output, (x, indices), None

    return Layer(
        forward, lambda run, grad, _, x, at: run(f"{name}_backward", grad, x, *arguments, at)
    )


def _pad(mode: PadMode, before: Any, after: Any, _value: float) -> Layer | None:
    name = {PadMode.reflect: "reflection", PadMode.replicate: "replication"}.get(mode)
    pads = [pad for pair in zip(before[::-1], after[::-1], strict=True) for pad in pair]
    return None if name is None else _saving_its_input(f"{name}_pad{len(before)}d", pads)


def _resample(method: Interpolation, size: Any, scales: Any, aligns: bool) -> Layer:
    rank = len(size or scales)
    mode = {
        Interpolation.nearest: "nearest",
        Interpolation.linear: ("linear", "bilinear", "trilinear")[rank - 1],
        Interpolation.cubic: "bicubic",
    }[method]
    name = f"upsample_{mode}{rank}d"
    rest = *([] if method is Interpolation.nearest else [aligns]), *(scales or [None] * rank)

    def forward(run: _Run, x: Tensor) -> tuple[Tensor, Any, Any]:
        target = size or [int(n * scale) for n, scale in zip(x.shape[2:], scales, strict=True)]
        return run(name, x, target, *rest), (), (target, tuple(x.shape))

    return Layer(forward, lambda run, grad, sizes: run(f"{name}_backward", grad, *sizes, *rest))


def _layer_norm(axes: int, epsilon: float) -> Layer:
    def forward(run: _Run, x: Tensor, *affine: Any) -> tuple[Tensor, Any, Any]:
        output, *statistics = run("native_layer_norm", x, x.shape[-axes:], *affine, epsilon)
        return output, (x, *statistics, *affine), [True, *(each is not None for each in affine)]

    def backward(run: _Run, grad: Tensor, wanted: list[bool], x: Tensor, *rest: Any) -> Any:
        return run("native_layer_norm_backward", grad, x, x.shape[-axes:], *rest, wanted)

    return Layer(forward, backward)


def _prelu_backward(run: _Run, grad: Tensor, _: None, x: Tensor, weight: Tensor) -> Any:
    slopes = weight.reshape(-1, *[1] * (x.dim() - 2)) if x.dim() else weight.reshape(())
    grad_input, terms = run("_prelu_kernel_backward", grad, x, slopes)
    return grad_input, terms.sum_to_size(slopes.shape).reshape(weight.shape)


PRELU = Layer(lambda _, x, weight: (x.prelu(weight), (x, weight), None), _prelu_backward)

_MAKERS: dict[str, Callable[..., Layer | None]] = {
    "activate": _activation,
    "pool": _pool,
    "pad": _pad,
    "resample": _resample,
    "layer_norm": _layer_norm,
}


def layer_for(recipe: Recipe) -> Layer | None:
    """None where PyTorch's own kernels are as fast."""
    maker = _MAKERS.get(recipe.operation)
    return None if maker is None else maker(*recipe.fields)
