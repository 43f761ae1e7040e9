"""The number types of a recurrent layer's operands and results."""

import torch

from cliffless._declined import Declined
from cliffless.torch._core.calls import Operands
from cliffless.torch._core.dispatch import require_plain
from cliffless.torch._core.number_types import (
    common_type,
    faster_in_stock,
    has_matrix_unit,
    name_of,
)
from cliffless.torch._rnn.problem import FIRST_WEIGHT, Settings

_RECURRENT, _PROJECTION = FIRST_WEIGHT + 1, FIRST_WEIGHT + 4
# From here on an LSTM's time goes into its products, which a matrix unit does faster.
_LARGE_HIDDEN = 256


def admit(settings: Settings, operands: Operands) -> Settings:
    """Declines what is not plain. Under autocast it adds the types that PyTorch would return."""
    require_plain(operands, knows_autocast=True)
    if not torch.is_autocast_enabled("cpu") or _dtype(operands, 0) is torch.float64:
        return settings
    short = torch.get_autocast_dtype("cpu")
    if _is_for_onednn(settings, operands):
        if _dtype(operands, 0) is not torch.float32 and _dtype(operands, 2) is not short:
            raise Declined("tensors of several types")  # The result's type depends on the CPU.
        return settings._replace(autocast=(name_of(short),) * 3)
    # Products are short, and a gate's arithmetic with the state promotes them.
    carried = _dtype(operands, 2 if settings.cell == "lstm" else 1)
    promoted = short if settings.cell.startswith("rnn") else torch.promote_types(short, carried)
    output = promoted if operands[_PROJECTION] is None else short
    return settings._replace(autocast=(name_of(output), name_of(promoted), name_of(short)))


def check_types(settings: Settings, operands: Operands) -> None:
    """Declines those that the fused kernels do not take."""
    tensors = [tensor for tensor in operands[: settings.differentiable] if tensor is not None]
    for tensor in tensors:
        common_type(tensor, None if settings.autocast else tensors[0])
    dtype = getattr(torch, settings.autocast[0]) if settings.autocast else tensors[0].dtype
    recurrent = operands[_RECURRENT]
    is_large = recurrent is not None and recurrent.numel() >= 4 * _LARGE_HIDDEN**2
    if (
        is_large
        and _is_for_onednn(settings, operands)
        and has_matrix_unit(dtype)
        and dtype is torch.bfloat16
    ):
        raise faster_in_stock(dtype)


def _dtype(operands: Operands, slot: int) -> torch.dtype:
    """An absent state has the sequence's."""
    tensor = operands[slot]
    return _dtype(operands, 0) if tensor is None else tensor.dtype


def _is_for_onednn(settings: Settings, operands: Operands) -> bool:
    """Whether PyTorch would run the layer in one call of oneDNN."""
    is_plain_lstm = (
        settings.cell == "lstm" and operands[_PROJECTION] is None and not settings.is_one_step
    )
    end = settings.differentiable
    has_masks = any(
        mask is not None for mask in operands[end : end + 3 + 2 * settings.pseudo_layers]
    )
    return is_plain_lstm and not has_masks and bool(torch.backends.mkldnn.enabled)
