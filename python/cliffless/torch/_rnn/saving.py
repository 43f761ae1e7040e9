"""Which operands of a recurrent layer to copy before autograd keeps them.

We keep them all, where PyTorch keeps only those that its products need. Any other may come from
inference_mode, or be overwritten before the backward pass, as in `x += rnn(x)[0]`.
"""

from typing import Any

from torch import Tensor

from cliffless._torch_internals import any_requires_grad
from cliffless.torch._core.calls import Operands
from cliffless.torch._rnn.problem import FIRST_WEIGHT, Settings, Weights

_PER_PSEUDO_LAYER = len(Weights._fields)


def safe_to_save(settings: Settings, operands: Operands) -> list[Tensor | None]:
    """Copies all but the large operands that PyTorch is sure to keep too."""
    kept = _kept_by_pytorch(settings, operands)
    return [
        operand
        if operand is None or (slot in kept and not operand.is_inference())
        else operand.clone()
        for slot, operand in enumerate(operands)
    ]


def _kept_by_pytorch(settings: Settings, operands: Any) -> set[int]:
    """A product keeps each factor for the gradient of the other."""
    sequence, end = operands[0], settings.differentiable
    first_dropout = end + 3  # After batch_sizes, lengths and mask.
    kept = {*range(first_dropout, len(operands))}  # These masks are ours alone.
    enters_as_it_is = operands[first_dropout] is None and _lies_step_after_step(settings, sequence)
    if enters_as_it_is and operands[FIRST_WEIGHT].requires_grad:
        kept.add(0)

    has_steps = _has_several_steps(settings, sequence, operands[end])
    hidden_varies, input_varies = any_requires_grad(operands[1]), sequence.requires_grad
    for layer in range(FIRST_WEIGHT, end, _PER_PSEUDO_LAYER * settings.directions):
        output_varies = False
        for pseudo_layer in range(
            layer, layer + _PER_PSEUDO_LAYER * settings.directions, _PER_PSEUDO_LAYER
        ):
            on_input, on_state, _, _, projection = range(
                pseudo_layer, pseudo_layer + _PER_PSEUDO_LAYER
            )
            gates_vary = (
                input_varies
                or hidden_varies
                or any_requires_grad(*operands[pseudo_layer:projection])
            )
            if input_varies:
                kept.add(on_input)
            if hidden_varies or (gates_vary and has_steps):
                kept.add(on_state)
            if gates_vary:
                kept.add(projection)
                output_varies = True
        input_varies = output_varies
    return kept


def _lies_step_after_step(settings: Settings, sequence: Tensor) -> bool:
    is_transposed = settings.batch_first and sequence.dim() == 3 and min(sequence.shape[:2]) > 1
    return not is_transposed and sequence.is_contiguous()


def _has_several_steps(settings: Settings, sequence: Tensor, batch_sizes: Tensor | None) -> bool:
    if batch_sizes is not None:
        return batch_sizes.numel() > 1
    return sequence.dim() == 3 and sequence.shape[settings.batch_first] > 1
