"""Warns when dropout goes back to PyTorch between a reentrant checkpoint's two runs.

The second run would draw PyTorch's masks where the first drew ours, and nothing compares them.
"""

import warnings

import torch

_awaits_second_run = False


def note_draw() -> None:
    global _awaits_second_run
    if torch._C._current_graph_task_id() != -1:
        _awaits_second_run = False
    elif not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()):
        _awaits_second_run = True  # Only an autograd.Function's forward turns this mode off.


def warn_if_unfinished() -> None:
    global _awaits_second_run
    was_awaited, _awaits_second_run = _awaits_second_run, False
    if was_awaited:
        warnings.warn(
            "cliffless was turned off between a checkpointed dropout and its backward pass, which "
            "would draw other masks and give wrong gradients: call backward() while cliffless is "
            'on, or pass exclude=["dropout"]',
            RuntimeWarning,
            stacklevel=2,
        )
