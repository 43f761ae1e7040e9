"""A device and a number type, behind which the models of all devices look alike."""

import math
from dataclasses import dataclass, replace

from cliffless._tools.explain import cpu, gpu_conv, gpu_rnn, tpu
from cliffless._tools.explain.devices import Cpu, Device, Gpu, Tpu
from cliffless._tools.explain.dtypes import BYTES
from cliffless._tools.explain.estimate import Estimate, Roof
from cliffless._tools.explain.gpu_kernels import Card
from cliffless._tools.layers import PASSES, ConvLayer, Layer

GIB = 1 << 30  # What makers mean by a GB of memory.
DATA_CHANNELS = 4  # A dense convolution with no more inputs is taken to read the data.


@dataclass(frozen=True)
class Target:
    device: Device
    dtype: str
    inference: bool = False
    frameworks: tuple[str, ...] = ()  # As in Network.

    def __str__(self) -> str:
        is_split = isinstance(self.device, Tpu) and self.device.cores > 1
        return f"{'one core of ' * is_split}{self.device.name} in {self.dtype}"

    @property
    def step_name(self) -> str:
        return "a forward pass" if self.inference else "a training step"

    def of(self, layer: Layer) -> "Target":
        """A quantised layer has a type of its own, and is not trained."""
        return replace(self, dtype="int8", inference=True) if layer.is_quantised else self

    def passes(self, layer: Layer) -> tuple[str, ...]:
        """Data needs no gradient, and that of a stem would dwarf the passes that do run."""
        if self.of(layer).inference:
            return ("forward",)
        if not isinstance(layer, ConvLayer) or layer.groups > 1 or layer.transposed:
            return PASSES
        return ("forward", "grad_weight") if layer.in_channels <= DATA_CHANNELS else PASSES

    def estimate(self, layer: Layer) -> Estimate:
        if isinstance(self.device, Cpu) and self.dtype == "int8":
            return cpu.estimate_int8(layer)
        if isinstance(self.device, Gpu):
            card = Card(self.device, self.dtype)
            if isinstance(layer, ConvLayer):
                return gpu_conv.estimate(layer, card)
            return gpu_rnn.estimate(layer, card)
        model = cpu if isinstance(self.device, Cpu) else tpu.Core(self.device, self.dtype)
        if isinstance(layer, ConvLayer):
            return model.estimate_conv(layer)
        return model.estimate_rnn(layer)

    @property
    def roof(self) -> Roof:
        if isinstance(self.device, Gpu):
            tflops = Card(self.device, self.dtype).tensor_tflops or self.device.fp32_tflops
            return Roof(tflops * 1e12, self.device.bandwidth_gb_s * 1e9)
        if isinstance(self.device, Tpu):
            return tpu.Core(self.device, self.dtype).roof
        return cpu.roof()

    @property
    def memory_bytes(self) -> float:
        """Infinite where it is unknown."""
        if isinstance(self.device, Cpu):
            return math.inf
        cores = self.device.cores if isinstance(self.device, Tpu) else 1
        return self.device.memory_gb * GIB / cores

    def step_bytes(self, layer: Layer, with_input: bool = True) -> int:
        """The layer's own tensors and any gradients, as the device stores them."""
        if isinstance(self.device, Tpu):
            inputs, outputs = tpu.padded_elements(layer)
        elif isinstance(layer, ConvLayer):
            inputs, outputs = math.prod(layer.input_shape), math.prod(layer.output_shape)
        else:
            inputs = layer.steps * layer.batch * layer.input_size
            outputs = layer.elements - layer.weights - inputs
        inputs *= 2 if "grad_input" in self.passes(layer) else 1
        copies = 1 if self.inference else 2
        return (inputs * with_input + copies * (outputs + layer.weights)) * BYTES[self.dtype]
