"""The device that a benchmark runs on."""

import contextlib
import re
from collections.abc import Iterator

import torch

from cliffless import _native
from cliffless._tools.bench import memory
from cliffless._tools.report import count


def find(name: str) -> torch.device:
    """Takes cpu, cuda or cuda:N. Raises ValueError, with the cause, if PyTorch cannot use it."""
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        is_built = torch.backends.cuda.is_built()
        cause = (
            "finds no GPU; `cliffless doctor` may say why" if is_built else "has no CUDA support"
        )
        raise ValueError(
            f"cannot use --device {name}: PyTorch {torch.__version__} {cause}. "
            "`cliffless explain --device NAME` estimates a GPU without one"
        )
    index, present = int(re.sub(r"\D", "", name) or 0), torch.cuda.device_count()
    if index >= present:
        raise ValueError(f"cannot use --device {name}: PyTorch sees {count(present, 'GPU')}")
    return torch.device("cuda", index)


def describe(device: torch.device, dtype: str = "float32") -> str:
    software = f"PyTorch {torch.__version__}, {dtype}"
    if device.type == "cpu":
        threads = count(torch.get_num_threads(), "thread")
        return f"this CPU ({_native.instruction_set()}, {threads}), {software}"
    precision = torch.backends.cudnn.conv.fp32_precision  # type: ignore[attr-defined]
    allowed = " with TF32 allowed in cuDNN" if precision == "tf32" and dtype == "float32" else ""
    return f"{torch.cuda.get_device_name(device)}, {software}{allowed}, cudnn.benchmark on"


def free_bytes(device: torch.device) -> float:
    return memory.host_bytes() if device.type == "cpu" else torch.cuda.mem_get_info(device)[0]


@contextlib.contextmanager
def selected(device: torch.device) -> Iterator[None]:
    """On a GPU, lets cuDNN try its algorithms in a layer's first call, as training scripts do."""
    if device.type == "cpu":
        yield
        return
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        with torch.cuda.device(device):
            yield
    finally:
        torch.backends.cudnn.benchmark = before
