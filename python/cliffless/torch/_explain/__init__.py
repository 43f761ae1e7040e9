"""`cliffless explain` for a PyTorch model."""

import contextlib
import io
import os
from typing import Any

import torch
from torch import nn


class Explanation(dict[str, Any]):
    """The data that `cliffless explain --json` prints. As a string, it is that command's text."""

    def __init__(self, data: dict[str, Any], text: str) -> None:
        super().__init__(data)
        self._text = text

    def __repr__(self) -> str:
        return self._text


def explain(
    model: nn.Module,
    *example_inputs: Any,
    device: str | os.PathLike[str] = "cpu",
    dtype: str | torch.dtype | None = None,
) -> Explanation:
    """Estimates the convolutions and recurrent layers of `model(*example_inputs)` on `device`.

    `device` is a name, such as "a100" or "tpu-v3", or a TOML file. `dtype` defaults to float32, or
    to bfloat16 on a TPU. A copy of the model runs on the meta device, so nothing is computed and
    the model is left as it is; it and the inputs may be on the meta device already.

    Print the result, or read it as a dict. Raises ValueError for an unknown device or dtype, and
    for a model that cannot run without values.
    """
    # Imported here, so that `import cliffless.torch` stays quick.
    from cliffless._tools.explain import present
    from cliffless._tools.explain.analysis import analyse
    from cliffless._tools.explain.device_file import choose_device
    from cliffless._tools.explain.dtypes import choose_dtype
    from cliffless._tools.explain.target import Target
    from cliffless.torch._explain.trace import trace

    if not isinstance(model, nn.Module):
        raise TypeError(f"explain: the model is a {type(model).__name__}, not an nn.Module")
    chosen = choose_device(str(device))
    target = Target(chosen, choose_dtype(None if dtype is None else str(dtype), chosen))
    network = trace(model, example_inputs)
    network.frameworks = ("pytorch",)
    analysis = analyse(network, target)
    with contextlib.redirect_stdout(io.StringIO()) as text:
        present.show(analysis)
    return Explanation(present.to_json(analysis), text.getvalue().strip())
