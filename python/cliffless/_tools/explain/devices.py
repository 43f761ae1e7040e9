"""What the makers publish about GPUs and TPUs. Rates are dense, not sparse, and at boost clock."""

import difflib
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Cpu:
    """This machine, running cliffless's own kernels."""

    name: str = "cpu"


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    sms: int
    fp32_tflops: float
    tf32_tflops: float | None  # These two are the tensor cores', where the card has them.
    fp16_tflops: float | None
    bandwidth_gb_s: float
    memory_gb: float


@dataclass(frozen=True)
class Tpu:
    """The figures are those of a whole chip."""

    name: str
    bf16_tflops: float
    bandwidth_gb_s: float
    cores: int
    matrix_unit: int  # The side of the square.
    memory_gb: float


Device = Cpu | Gpu | Tpu

GPUS = (
    Gpu("gtx-1080-ti", (6, 1), 28, 11.3, None, None, 484, 11),
    Gpu("titan-xp", (6, 1), 30, 12.1, None, None, 548, 12),
    Gpu("titan-v", (7, 0), 80, 14.9, None, 110, 652, 12),
    Gpu("v100", (7, 0), 80, 15.7, None, 125, 900, 16),
    Gpu("t4", (7, 5), 40, 8.1, None, 65, 320, 16),
    Gpu("a100", (8, 0), 108, 19.5, 156, 312, 1555, 40),
    Gpu("rtx-4090", (8, 9), 128, 82.6, 82.6, 165.2, 1008, 24),
    Gpu("h100", (9, 0), 132, 66.9, 494.7, 989.4, 3350, 80),
)
TPUS = (
    Tpu("tpu-v3", 123, 900, 2, 128, 32),
    Tpu("tpu-v4", 275, 1200, 2, 128, 32),
    Tpu("tpu-v5e", 197, 819, 1, 128, 16),
    Tpu("tpu-v6e", 918, 1638, 1, 256, 32),
)
_ALL: tuple[Device, ...] = (Cpu(), *GPUS, *TPUS)
DEVICES = {device.name: device for device in _ALL}

_BRANDS = ("nvidia", "geforce", "tesla", "google", "cloud")
_OTHER_CHIPS = {"laptop", "mobile", "d"}  # As in "RTX 4090 Laptop GPU".


def find_device(name: str) -> Device:
    """Ignores case, punctuation and brands. Raises ValueError with the nearest names."""
    keys = {_key(known): known for known in DEVICES}
    key = _key(name)
    if key in keys:
        return DEVICES[keys[key]]
    related = [known for known in keys if key and (key in known or known in key)]
    nearest = dict.fromkeys(related + difflib.get_close_matches(key, keys, cutoff=0.5))
    hint = f"did you mean {' or '.join(keys[known] for known in nearest)}?" if nearest else ""
    raise ValueError(
        f"unknown device {name!r}; {hint or 'choose from ' + ', '.join(DEVICES) + '.'} "
        "A TOML file can describe any other."
    )


def find_gpu(marketing_name: str) -> Gpu | None:
    """By the name that a driver reports, such as "NVIDIA A100-SXM4-40GB".

    Editions of one chip count as the same card, though their clocks and memory differ.
    """
    words = _words(marketing_name)
    if _OTHER_CHIPS.intersection(words):
        return None
    return next((gpu for gpu in GPUS if set(_words(gpu.name)) <= set(words)), None)


def _words(name: str) -> list[str]:
    return [word for word in re.findall(r"[a-z0-9]+", name.lower()) if word not in _BRANDS]


def _key(name: str) -> str:
    return "".join(_words(name))
