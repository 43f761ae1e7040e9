"""nn.LSTM and nn.GRU with dropout that is fixed over time.

Pickled models record the name of this module, so it cannot move.
"""

import numbers
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from cliffless._declined import Declined
from cliffless._torch_internals import current_weights
from cliffless.torch._core import stats
from cliffless.torch._core.dispatch import hidden_from_dynamo, require_plain
from cliffless.torch._core.number_types import common_type
from cliffless.torch._core.registry import is_on
from cliffless.torch._rnn.autograd import recur
from cliffless.torch._rnn.dropout import draw, draw_between_layers
from cliffless.torch._rnn.operators import group_weights
from cliffless.torch._rnn.problem import Cell, Dropout, Inputs, Settings


class _WithDropout(nn.RNNBase):
    """Comes before nn.LSTM or nn.GRU among the bases, and passes their arguments on."""

    _cell: Cell

    def __init__(
        self,
        *arguments: Any,
        recurrent_dropout: float = 0.0,
        input_dropout: float = 0.0,
        **keywords: Any,
    ) -> None:
        super().__init__(*arguments, **keywords)
        self.recurrent_dropout = _probability("recurrent_dropout", recurrent_dropout)
        self.input_dropout = _probability("input_dropout", input_dropout)

    def extra_repr(self) -> str:
        rates = {name: getattr(self, name) for name in ("recurrent_dropout", "input_dropout")}
        return super().extra_repr() + "".join(f", {k}={rate}" for k, rate in rates.items() if rate)

    def __prepare_scriptable__(self) -> NoReturn:
        name = self.mode
        raise RuntimeError(
            f"TorchScript cannot script cliffless.torch.{name}: "
            f"trace it, or load its state_dict into nn.{name}"
        )

    @hidden_from_dynamo
    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        weights = current_weights(self)
        is_lstm = self._cell == "lstm"
        states = self._states_of(hx)
        sequence = input.data if isinstance(input, PackedSequence) else input
        if not isinstance(sequence, Tensor):
            kind = type(input).__name__
            raise TypeError(f"{self.mode}: input is a {kind}, not a tensor or a PackedSequence")
        drops = self.training and (self.recurrent_dropout or self.input_dropout)
        if not drops and self._is_for_pytorch((sequence, *states, *weights)):
            return super().forward(input, hx)  # type: ignore[no-any-return]

        output: Tensor | PackedSequence
        if isinstance(input, PackedSequence):
            rows, states = self._run(sequence, states, input)
            output = input._replace(data=rows)
        elif input.dim() == 3:
            self._require_rank(states, 3, "batched")
            output, states = self._run(input, states, None)
        elif input.dim() == 2:
            self._require_rank(states, 2, "unbatched")
            axis = 0 if self.batch_first else 1
            output, states = self._run(
                input.unsqueeze(axis), [s.unsqueeze(1) for s in states], None
            )
            output, states = output.squeeze(axis), [state.squeeze(1) for state in states]
        else:
            raise ValueError(
                f"{self.mode}: Expected input to be 2D or 3D, got {input.dim()}D instead"
            )
        return output, tuple(states) if is_lstm else states[0]

    def _states_of(self, hx: Any) -> list[Tensor]:
        if hx is None:
            return []
        is_lstm = self._cell == "lstm"
        states = list(hx) if is_lstm and isinstance(hx, tuple | list) else [hx]
        if not all(isinstance(state, Tensor) for state in states):
            expected = "a pair of tensors" if is_lstm else "one tensor"
            kinds = ", ".join(type(state).__name__ for state in states)
            raise TypeError(f"{self.mode}: hx must be {expected}, not {kinds}")
        if is_lstm and len(states) != 2:
            raise RuntimeError(f"lstm expects two hidden states, not {len(states)}")
        return states

    def _is_for_pytorch(self, tensors: tuple[Tensor, ...]) -> bool:
        """Without our masks, PyTorch's own operator beats a loop wherever our kernels cannot go."""
        if torch.compiler.is_dynamo_compiling():
            return True
        try:
            require_plain(tensors, knows_autocast=True)
            common_type(tensors[0], has_float64=not self.proj_size)
        except Declined as declined:
            if not (tensors[0].is_cpu and is_on("recurrent")):  # Or it counts there.
                stats.decline(self._cell, declined.reason)
            return True
        return False

    def _require_rank(self, states: list[Tensor], rank: int, kind: str) -> None:
        for state in states:
            if state.dim() != rank:
                raise RuntimeError(
                    f"For {kind} {rank}-D input, hx should also be {rank}-D "
                    f"but got a {state.dim()}-D tensor"
                )

    def _run(
        self, sequence: Tensor, states: list[Tensor], packed: PackedSequence | None
    ) -> tuple[Tensor, list[Tensor]]:
        _, batch_sizes, order, inverse = packed or (None,) * 4
        if states:
            self.check_forward_args(sequence, _as_hx(states), batch_sizes)
        else:
            self.check_input(sequence, batch_sizes)
        direction: Any = "both" if self.bidirectional else "forward"
        settings = Settings(self._cell, self.num_layers, direction, self.batch_first and not packed)
        hidden, cell = (*(_permute(state, order) for state in states), None, None)[:2]
        weights = group_weights(settings, current_weights(self), self.bias)
        inputs = Inputs(sequence, weights, hidden, cell, batch_sizes)
        if self.training:
            inputs = self._with_masks(settings, inputs, order)
        output, *finals = recur(settings, inputs)
        return output, [_permute(state, inverse) for state in finals if state is not None]

    def _with_masks(self, settings: Settings, inputs: Inputs, order: Tensor | None) -> Inputs:
        sequence, state_size = inputs.sequence, self.proj_size or self.hidden_size
        if inputs.batch_sizes is None:
            batch = sequence.shape[0 if settings.batch_first else 1]
        else:
            batch = int(inputs.batch_sizes[0])

        def masks(pseudo_layers: int, width: int, probability: float) -> list[Tensor | None]:
            if not (probability and pseudo_layers):
                return [None] * pseudo_layers
            # Drawn in the caller's order of samples, so that packing changes nothing.
            return [
                *_permute(draw(sequence, (pseudo_layers, batch, width), probability), order).split(
                    1
                )
            ]

        sides, pseudo_layers = settings.directions, settings.pseudo_layers
        on_inputs = masks(sides, self.input_size, self.input_dropout)
        on_inputs += masks(pseudo_layers - sides, sides * state_size, self.input_dropout)
        on_states = masks(pseudo_layers, state_size, self.recurrent_dropout)
        between = []
        if self.dropout:
            between = draw_between_layers(settings, sequence, state_size, self.dropout)
        return inputs._replace(dropout=[*map(Dropout, on_inputs, on_states)], layer_dropout=between)


class LSTM(_WithDropout, nn.LSTM):
    """nn.LSTM, with its arguments and state_dict, and two more keyword arguments.

    In training, `input_dropout` drops features of each layer's input, and `recurrent_dropout` drops
    features of the hidden state where it enters the recurrent product. A call draws one mask for
    each sample, layer and direction, which all steps and gates share.

    On a CPU it runs on cliffless's kernels, with or without `enable()`.
    """

    _cell = "lstm"


class GRU(_WithDropout, nn.GRU):
    """nn.GRU, with `recurrent_dropout` and `input_dropout` as in cliffless.torch.LSTM."""

    _cell = "gru"


def _probability(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} is {value!r}, but must be a probability from 0 to 1")
    return float(value)


def _as_hx(states: list[Tensor]) -> Any:
    return states[0] if len(states) == 1 else tuple(states)


def _permute(tensor: Tensor, samples: Tensor | None) -> Tensor:
    return tensor if samples is None else tensor.index_select(1, samples)
