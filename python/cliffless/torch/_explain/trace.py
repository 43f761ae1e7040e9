"""Finds a model's layers by running a copy of it on the meta device."""

import copy
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from cliffless import _torch_internals as internals
from cliffless._tools.layers import Layer, Network, RnnLayer
from cliffless._tools.layers.layer import INPUT_DROPOUT
from cliffless._tools.layers.subnormals import subnormal_share
from cliffless.torch._explain import layers
from cliffless.torch._rnn_modules import GRU, LSTM

# These read the values of their lengths, which must stay where they are.
_PACKING = ("_pack_padded_sequence", "_pad_packed_sequence")
# They compute nothing, so they are not among the operators that are left uncosted.
_BOOKKEEPING = ("empty", "zeros", "ones", "full", "arange", "scalar_tensor", "profiler.")


def trace(model: nn.Module, inputs: Sequence[Any]) -> Network:
    """Raises ValueError, naming the module, if the model fails."""
    model = getattr(model, internals.COMPILED_CHILD, model)
    recorder = _Recorder(type(model).__name__)
    clone = _clone(model, recorder.originals)
    for name, module in clone.named_modules():
        recorder.watch(name.replace(f".{internals.COMPILED_CHILD}", ""), module)
    inputs = internals.map_leaves(Tensor, _without_values, tuple(inputs))
    try:
        # In inference mode, operators such as lstm arrive whole, not as the steps they consist of.
        with torch.random.fork_rng(devices=[]), torch.inference_mode(), recorder:
            clone(*inputs)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"explain: {recorder.place} fails on the meta device, where tensors have shapes "
            f"but no values: {cause}"
        ) from error
    return recorder.network


def _without_values(tensor: Tensor) -> Tensor:
    """Integers and masks keep theirs, since lengths and the like decide shapes."""
    if not (tensor.is_floating_point() or tensor.is_complex() or tensor.is_meta):
        return tensor.detach().to("cpu", copy=True)
    return _on_meta(tensor)


def _on_meta(tensor: Tensor) -> Tensor:
    if tensor.layout != torch.strided:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _clone(model: nn.Module, originals: dict[int, Tensor]) -> nn.Module:
    """Also notes, by the id of each tensor of the clone, the one that it stands for."""
    stand_ins: dict[int, Any] = {}
    for tensor in _tensors(model):
        if id(tensor) not in stand_ins and not nn.parameter.is_lazy(tensor):
            stand_in = _without_values(tensor)
            if isinstance(tensor, nn.Parameter):
                stand_in = nn.Parameter(stand_in, tensor.requires_grad)
            stand_ins[id(tensor)], originals[id(stand_in)] = stand_in, tensor
    try:
        return copy.deepcopy(model, stand_ins)
    except Exception as error:
        raise ValueError(f"explain: the model cannot be copied: {error}") from error


def _tensors(model: nn.Module) -> Iterator[Tensor]:
    for module in model.modules():
        yield from (leaf for leaf in internals.leaves(vars(module)) if isinstance(leaf, Tensor))


class _Recorder(internals.dispatch_mode_class()):  # type: ignore[misc]
    def __init__(self, model_name: str) -> None:
        super().__init__()
        self.network = Network()
        self.originals: dict[int, Tensor] = {}
        self._model_name = model_name
        self._modules: list[tuple[str, dict[str, Any]]] = []  # Those running, with their fields.
        self._calls: Counter[str] = Counter()
        self._cells: dict[tuple[str, int], int] = {}  # By place and weight, an index of a layer.

    @property
    def place(self) -> str:
        return self._modules[-1][0] if self._modules else self._model_name

    def watch(self, name: str, module: nn.Module) -> None:
        if isinstance(module, torch.jit.ScriptModule):  # It takes no hooks.
            return
        fields: dict[str, Any] = {}
        if isinstance(module, LSTM | GRU):
            if module.training:
                fields["recurrent_dropout"] = module.recurrent_dropout
                fields["unfused_by"] = INPUT_DROPOUT if module.input_dropout else ""
            # It then calls PyTorch's operator, and counts no declined call.
            vars(module).update(
                recurrent_dropout=0.0, input_dropout=0.0, _is_for_pytorch=lambda *_: True
            )
        module.register_forward_pre_hook(
            functools.partial(self._enter, name or self._model_name, fields), prepend=True
        )
        module.register_forward_hook(self._leave)

    def _enter(self, name: str, fields: dict[str, Any], *_: Any) -> None:
        self._modules.append((name, fields))

    def _leave(self, *_: Any) -> None:
        self._modules.pop()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        operator = f"{func.namespace}.{func.overloadpacket.__name__}".removeprefix("aten.")
        kwargs = kwargs or {}
        tensors = [leaf for leaf in internals.leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        is_layer = operator in (*layers.CONVOLUTIONS, *layers.RECURRENT, *layers.CELLS)
        if operator not in _PACKING and (is_layer or any(tensor.is_meta for tensor in tensors)):
            args, kwargs = internals.map_leaves(Tensor, _meta, (args, kwargs))
            args, kwargs = internals.map_leaves(
                torch.device, lambda _: torch.device("meta"), (args, kwargs)
            )
        if not is_layer:
            result = func(*args, **kwargs)
            if not (func.is_view or operator.removeprefix("new_").startswith(_BOOKKEEPING)):
                self.network.other_operators[operator.strip("_")] += 1
            return result

        arguments = internals.default_arguments(func)
        arguments |= dict(zip(arguments, args, strict=False)) | kwargs
        if operator in layers.RECURRENT:
            layer = layers.rnn_layer(self._name(), operator, arguments)
            fields = self._modules[-1][1] if self._modules else {}
            self._add(replace(layer, **fields), arguments["params"])
            return layers.rnn_results(layer, arguments)
        result = func(*args, **kwargs)
        if operator in layers.CELLS:
            self._add_step(operator, arguments)
            return result
        conv = layers.conv_layer(self._name(), operator, arguments)
        self._add(conv, [arguments["weight"]])
        if conv.channels_last and result.dim() == len(conv.input_shape):  # As on a real device.
            return result.movedim(1, -1).contiguous().movedim(-1, 1)
        return result

    def _name(self) -> str:
        self._calls[self.place] += 1
        calls = self._calls[self.place]
        return self.place if calls == 1 else f"{self.place} #{calls}"

    def _add(self, layer: Layer, weights: Sequence[Tensor]) -> None:
        originals = (self.originals.get(id(weight)) for weight in weights)
        share = subnormal_share(
            weight.detach().cpu().numpy()
            for weight in originals
            if weight is not None and weight.dtype == torch.float32 and not weight.is_meta
        )
        self.network.layers.append(replace(layer, subnormal_share=share))

    def _add_step(self, operator: str, arguments: layers.Arguments) -> None:
        """All the calls of one cell make one layer."""
        found = self.network.layers
        index = self._cells.setdefault((self.place, id(arguments["w_hh"])), len(found))
        if index == len(found):
            weights = arguments["w_ih"], arguments["w_hh"]
            self._add(layers.cell_layer(self._name(), operator, arguments), weights)
        elif isinstance(layer := found[index], RnnLayer):
            found[index] = layers.with_another_step(layer)


def _meta(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_meta else _on_meta(tensor)
