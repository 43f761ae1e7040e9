"""Runs the convolutions and recurrent layers of unchanged PyTorch models on cliffless's kernels."""

try:
    import torch as _torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("this needs PyTorch: pip install torch") from None

if _torch.__version__ < "2.10.0.dev0":  # PyTorch's version string compares as a version.
    raise ImportError(f"cliffless.torch needs PyTorch 2.10 or later, not {_torch.__version__}")

from cliffless.torch._core.stats import stats
from cliffless.torch._explain import explain
from cliffless.torch._rnn_modules import GRU, LSTM
from cliffless.torch._switch import disable, enable, enabled

__all__ = ["GRU", "LSTM", "disable", "enable", "enabled", "explain", "stats"]
