"""The strides that PyTorch gives the results of its norms."""

import torch
from torch import Tensor

from cliffless._conv_problem import Shape, dense_strides
from cliffless._torch_internals import looks_channels_last

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def batch_norm_output(x: Tensor, *vectors: Tensor | None) -> Shape:
    all_dense = _is_dense(x) and all(v is None or v.is_contiguous() for v in vectors)
    return dense_strides(x.shape, not x.is_contiguous() if all_dense else looks_channels_last(x))


def batch_norm_grad_input(grad: Tensor, x: Tensor) -> Shape:
    channels_last = looks_channels_last(x)
    if _is_dense(x) and _is_dense(grad) and looks_channels_last(grad) == channels_last:
        channels_last = not x.is_contiguous()
    return dense_strides(x.shape, channels_last)


def group_norm_result(x: Tensor, is_instance: bool) -> Shape:
    return dense_strides(x.shape, not is_instance and looks_channels_last(x))


def _is_dense(x: Tensor) -> bool:
    layout = _CHANNELS_LAST.get(x.dim(), torch.contiguous_format)
    return x.is_contiguous() or x.is_contiguous(memory_format=layout)
