"""What the makers publish about GPUs and TPUs. Rates are dense, not sparse, and at boost clock."""

import difflib
import re
from dataclasses import dataclass, replace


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
    Gpu("gtx-970", (5, 2), 13, 3.9, None, None, 224, 4),
    Gpu("a100-80gb", (8, 0), 108, 19.5, 156, 312, 2039, 80),
    Gpu("a100-80gb-pcie", (8, 0), 108, 19.5, 156, 312, 1935, 80),
    Gpu("l4", (8, 9), 58, 30.3, 60, 121, 300, 24),
    Gpu("h100-pcie", (9, 0), 114, 51.2, 378, 756, 2000, 80),
    Gpu("h100-nvl", (9, 0), 132, 60, 417.5, 835.5, 3900, 94),
    Gpu("h200", (9, 0), 132, 66.9, 494.7, 989.4, 4800, 141),
    Gpu("jetson-agx-orin", (8, 7), 16, 5.3, 21.3, 42.6, 204.8, 64),
    Gpu("jetson-orin-nx", (8, 7), 8, 1.9, 7.5, 15, 102.4, 16),
    Gpu("jetson-orin-nano", (8, 7), 8, 1.3, 5.1, 10.2, 68, 8),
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
# Words that leave a card's rates nearly as they are, unless a card is listed with them.
_EDITION = re.compile(r"sxm\d?|pcie|hbm\de?|\d+gb|dgxs|ls|fhhl")
_SLICE = re.compile(r"(?i)[ -]*mig[ -]*(?:\dc\.)?([1-7])g\.(\d{1,3})gb\S*")
_MEMORY_SLICES = 8


def find_device(name: str) -> Device:
    """Ignores case, punctuation and brands. Raises ValueError with the nearest names."""
    keys = {_key(known): known for known in DEVICES}
    key = _key(name)
    if key in keys:
        return DEVICES[keys[key]]
    if gpu := find_gpu(name):
        return gpu
    related = [known for known in keys if key and (key in known or known in key)]
    nearest = [*dict.fromkeys(related + difflib.get_close_matches(key, keys, cutoff=0.5))][:4]
    hint = f"did you mean {' or '.join(keys[known] for known in nearest)}?" if nearest else ""
    raise ValueError(
        f"unknown device {name!r}; {hint or 'choose from ' + ', '.join(DEVICES) + '.'} "
        "A TOML file can describe any other."
    )


def find_gpu(marketing_name: str, sms: int = 0) -> Gpu | None:
    """By the name that a driver reports, such as "NVIDIA A100-SXM4-40GB MIG 3g.20gb".

    `sms` is their number, if that is known. A card with another number is another card.
    """
    words = set(_words(_SLICE.sub("", marketing_name)))
    # Every Orin module reports this name. The two small ones cannot be told apart.
    if words == {"orin"} and sms:
        words = set(_words("jetson-agx-orin"))
    matches = [
        gpu
        for gpu in GPUS
        if (own := set(_words(gpu.name))) <= words and all(map(_EDITION.fullmatch, words - own))
    ]
    gpu = max(matches, key=lambda gpu: len(_words(gpu.name)), default=None)
    if gpu and (part := _SLICE.search(marketing_name)):
        return _slice_of(gpu, int(part[1]), int(part[2]), sms)
    return gpu if gpu and sms in (0, gpu.sms) else None


def _slice_of(gpu: Gpu, slices: int, memory_gb: int, sms: int) -> Gpu | None:
    """MIG parts the SMs in sevenths, of which a few are left over, and the memory in eighths."""
    if gpu.capability < (8, 0) or not 0 < memory_gb <= gpu.memory_gb:
        return None
    sms = sms or (14 if gpu.sms < 120 else 16) * slices
    eighths = max(round(_MEMORY_SLICES * memory_gb / gpu.memory_gb), 1)
    share = sms / gpu.sms
    return replace(
        gpu,
        name=f"{gpu.name}-mig-{slices}g.{memory_gb}gb",
        sms=sms,
        fp32_tflops=gpu.fp32_tflops * share,
        tf32_tflops=gpu.tf32_tflops and gpu.tf32_tflops * share,
        fp16_tflops=gpu.fp16_tflops and gpu.fp16_tflops * share,
        bandwidth_gb_s=gpu.bandwidth_gb_s * eighths / _MEMORY_SLICES,
        memory_gb=memory_gb,
    )


def _words(name: str) -> list[str]:
    return [word for word in re.findall(r"[a-z0-9]+", name.lower()) if word not in _BRANDS]


def _key(name: str) -> str:
    return "".join(_words(name))
