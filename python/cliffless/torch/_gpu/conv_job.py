"""One pass of a convolution on a GPU: its candidates, and their trial."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cliffless._conv_problem import Shape, dense_strides, spell
from cliffless._native import ConvPass, ConvStrides, cuda
from cliffless._tools.layers import ConvLayer, forms
from cliffless.torch._core.number_types import NUMBER_TYPES, name_of
from cliffless.torch._gpu import device, trial
from cliffless.torch._gpu.kernels import Allocate, Launcher, allocator

# Takes the input, the weight, and the bias or else the output's gradient.
Pass = Callable[[Tensor, Tensor, Any], Tensor]

KERNEL = "depthwise kernel"
_FEWEST_TAPS = 7  # Along an axis. Below that stock is good, but for the weight's gradient.


class ConvJob(NamedTuple):
    layer: ConvLayer
    conv_pass: str
    dtype: torch.dtype
    strides: tuple[Shape, ...]  # Of the three operands. An absent bias has none.

    def kind(self) -> str:
        layer = self.layer
        sizes = " × ".join(map(trial.size_class, (layer.batch, *layer.input)))
        words = [f"{layer.in_channels}→{layer.out_channels} kernel {spell(layer.kernel)}"]
        for name, usual in (("stride", 1), ("dilation", 1), ("pad_begin", 0)):
            if set(values := getattr(layer, name)) != {usual}:
                words.append(f"{name.removesuffix('_begin')} {spell(values)}")
        words += [f"groups {layer.groups}"] * (layer.groups > 1)
        orders = "/".join(map(_order, filter(None, self.strides)))
        return (
            f"{self.conv_pass} of {' '.join(words)}, on {sizes}, "
            f"{name_of(self.dtype)}, axes in order {orders}"
        )

    def candidates(self) -> list[str]:
        return [KERNEL] * self._suits_kernel() + [*self._rewrites()]

    def prepare(self, name: str, index: int, channels_last: bool, allocate: Allocate) -> Pass:
        """The result has the layout that is asked for. Raises RuntimeError."""
        layer = self.layer
        shape = {"forward": layer.output_shape, "grad_input": layer.input_shape}.get(
            self.conv_pass, layer.weight_shape
        )
        strides = dense_strides(shape, channels_last)
        if name == KERNEL:
            return self._kernel(index, (shape, strides, self.dtype), allocate)
        if name not in (rewrites := self._rewrites()):
            raise RuntimeError(f"{name} does not apply")
        compute = rewrites[name].compile(self.conv_pass)

        def run(*operands: Any) -> Tensor:
            result: Tensor = compute(*operands)
            if result.stride() == strides:
                return result
            return allocate(shape, strides, self.dtype).copy_(result)

        return run

    def stock(self, x: Tensor, weight: Tensor, other: Any) -> Tensor:
        layer, aten = self.layer, torch.ops.aten
        geometry = layer.stride, layer.pad_begin, layer.dilation, False, layer.output_padding
        if self.conv_pass == "forward":
            return torch.convolution(x, weight, other, *geometry, layer.groups)
        wanted = [self.conv_pass == "grad_input", self.conv_pass == "grad_weight", False]
        grads = aten.convolution_backward(other, x, weight, None, *geometry, layer.groups, wanted)
        return grads[wanted.index(True)]  # type: ignore[no-any-return]

    def examine(self, index: int) -> trial.Verdict:
        memory = trial.GuardedMemory(index)
        integers = self._operands(memory, lambda block: block.random_(-2, 3))
        reals = self._operands(memory, lambda block: block.normal_(0, 0.25))
        stock = self.stock(*reals)
        layouts = [dense_strides(stock.shape, last) == stock.stride() for last in (False, True)]
        if not any(layouts):
            return trial.Verdict(note="PyTorch's result has unusual strides")
        channels_last = layouts.index(True) == 1
        works, note = {}, ""
        for name in self.candidates():
            checked = self.prepare(name, index, channels_last, memory.allocate)
            if not trial.is_as_accurate(checked(*reals), stock, self._exact(reals)) or (
                name == KERNEL
                and not checked(*integers).equal(self._exact(integers).round().to(self.dtype))
            ):
                note = f"the {name} gave another result"
                continue
            if not memory.is_intact():
                return trial.Verdict(note=f"the {name} wrote outside its tensors")
            run = self.prepare(name, index, channels_last, allocator(index))
            works[name] = functools.partial(run, *reals)
        if not works:
            return trial.Verdict(note=note)
        verdict = trial.race(index, lambda: self.stock(*reals), works)
        return verdict._replace(channels_last=channels_last)

    def _shapes(self) -> tuple[Shape, Shape, Shape]:
        layer = self.layer
        other = (layer.out_channels,) if self.conv_pass == "forward" else layer.output_shape
        return layer.input_shape, layer.weight_shape, other

    def _operands(self, memory: trial.GuardedMemory, fill: Callable[[Tensor], Any]) -> list[Any]:
        return [
            memory.filled(shape, strides, self.dtype, fill) if strides else None
            for shape, strides in zip(self._shapes(), self.strides, strict=True)
        ]

    def _exact(self, operands: list[Any]) -> Tensor:
        x, weight, other = operands
        return self.stock(x.double(), weight.double(), None if other is None else other.double())

    def _suits_kernel(self) -> bool:
        layer = self.layer
        if not 1 < layer.groups == layer.in_channels == layer.out_channels:
            return False
        is_last_1d = len(layer.input) == 1 and self.strides[0][1] == 1
        return (
            self.conv_pass == "grad_weight"
            or max(layer.kernel) >= _FEWEST_TAPS
            or len(layer.input) == 3
            or is_last_1d
        )

    def _rewrites(self) -> dict[str, forms.Form]:
        return {
            form.name: form for form in forms.restructurings(self.layer) if form.has(self.conv_pass)
        }

    def _kernel(
        self, index: int, result: tuple[Shape, Shape, torch.dtype], allocate: Allocate
    ) -> Pass:
        layer, problem = self.layer, self.layer.problem()
        conv_pass = ConvPass[self.conv_pass]
        on_input, _, on_output = self.strides
        if conv_pass is ConvPass.forward:
            source, on_output = on_input, result[1]
        elif conv_pass is ConvPass.grad_input:
            source, on_input = on_output, result[1]
        filters = dense_strides(layer.weight_shape, False)
        if conv_pass is ConvPass.grad_weight:
            filters = result[1]
        elif cuda.has_channel_lanes(problem, source):
            filters = (1, *(stride * layer.groups for stride in filters[1:]))
        plan = cuda.plan_depthwise(
            problem,
            conv_pass,
            ConvStrides(on_input, filters, on_output),
            NUMBER_TYPES[self.dtype],
            device.multiprocessors(index),
        )
        if plan is None:
            raise RuntimeError("the layer is too large for the kernel")
        launcher = Launcher(plan, index)

        def correlate(x: Tensor, weight: Tensor, other: Any) -> Tensor:
            if weight.stride() != filters:
                weight = allocate(layer.weight_shape, filters, self.dtype).copy_(weight)
            output = allocate(*result)
            if conv_pass is ConvPass.grad_input:
                x, other = other, None
            bias = None if other is None else other.contiguous()
            launcher.bind((x, weight, output, bias))(0)
            return output

        def weight_gradient(x: Tensor, _weight: Tensor, grad: Tensor) -> Tensor:
            parts = allocate((plan.splits, layer.weights), (layer.weights, 1), torch.float32)
            launcher.bind((x, parts, grad, None))(0)
            total = parts.sum(0) if plan.splits > 1 else parts
            return total.to(self.dtype).as_strided(*result[:2])

        return weight_gradient if conv_pass is ConvPass.grad_weight else correlate


def _order(strides: Shape) -> str:
    """The axes from the slowest to the fastest. This decides the layout of PyTorch's result."""
    axes = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    return "".join(map(str, axes))
