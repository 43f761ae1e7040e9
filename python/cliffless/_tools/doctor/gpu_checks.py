"""Judges whether the NVIDIA cards, their driver and PyTorch's build suit each other."""

import re
from collections.abc import Iterator, Sequence

from cliffless._tools.doctor.facts import Card, Facts, PyTorch
from cliffless._tools.report import Finding

_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}  # By CUDA's major version.
_INSTALL_PAGE = "pytorch.org/get-started/locally"


def _are_hidden(facts: Facts) -> bool:
    """Whether the user has asked for a run without GPUs."""
    return facts.environment.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def _names(cards: Sequence[Card]) -> str:
    return " and ".join(dict.fromkeys(card.name for card in cards))


def driver(facts: Facts) -> Iterator[Finding]:
    nvidia, pytorch, devices = facts.nvidia, facts.python.pytorch, facts.host.nvidia_pci_devices
    if _are_hidden(facts):
        return
    # Images ship nvidia-smi to machines that have no card, where it fails at once and harmlessly.
    has_card = devices or nvidia.cards or facts.host.wsl == 2 or (pytorch and pytorch.cards)
    if nvidia.error and (has_card or re.search("did not answer|mismatch", nvidia.error)):
        yield Finding(
            "gpu_driver",
            "nvidia-smi",
            summary="The NVIDIA driver does not answer properly, so runs may fall back to the CPU.",
            evidence=nvidia.error,
            remedy="update the driver in Windows, install none inside WSL, and run `wsl --shutdown`"
            if facts.host.wsl
            else "reboot, as a driver update requires; if that fails, look for Xid errors in dmesg "
            "and reinstall the driver",
        )
    elif devices and not nvidia.cards and not (pytorch and pytorch.cards):
        yield Finding(
            "gpu_driver",
            "driver",
            summary="The machine has an NVIDIA card, but no driver for it is within reach.",
            evidence=f"PCI device {devices[0]} is an NVIDIA GPU, and there is no nvidia-smi",
            remedy="install NVIDIA's driver, or give the container the card (docker --gpus all)",
        )


def build(facts: Facts) -> Iterator[Finding]:
    nvidia, pytorch = facts.nvidia, facts.python.pytorch
    if pytorch is None or _are_hidden(facts):
        return
    if pytorch.cuda is None:
        if nvidia.cards and pytorch.rocm is None:
            yield Finding(
                "cpu_only_pytorch",
                "PyTorch",
                summary="PyTorch is a CPU-only build, so the GPU stays idle.",
                evidence=f"PyTorch {pytorch.version} has no CUDA; nvidia-smi lists "
                f"{_names(nvidia.cards)}",
                remedy=f"uninstall torch, then install a CUDA build from {_INSTALL_PAGE}",
            )
        return
    # PyTorch's list leaves out the cards that CUDA_VISIBLE_DEVICES hides.
    cards = {card.name: card for card in pytorch.cards or nvidia.cards}.values()
    causes = [*_old_driver(nvidia.driver, pytorch)]
    causes += [finding for card in cards for finding in _missing_code(card, pytorch)]
    yield from causes
    if nvidia.cards and pytorch.cuda_error and not causes:
        visible = facts.environment.get("CUDA_VISIBLE_DEVICES")
        yield Finding(
            "cuda_unavailable",
            "PyTorch",
            summary="PyTorch cannot start CUDA, so scripts that ask for it fall back to the CPU.",
            evidence=f"nvidia-smi lists {_names(nvidia.cards)}, but: {pytorch.cuda_error}",
            remedy=f"check that CUDA_VISIBLE_DEVICES={visible} names a card"
            if visible
            else "check that LD_LIBRARY_PATH holds no stub or stale libcuda.so, then reboot",
        )


def _old_driver(version: str | None, pytorch: PyTorch) -> Iterator[Finding]:
    if version is None or pytorch.cuda is None or pytorch.cards:  # cuda-compat can bridge the gap.
        return
    have, cuda = int(version.partition(".")[0]), int(pytorch.cuda.partition(".")[0])
    if have < (need := _OLDEST_DRIVER.get(cuda, 0)):
        usable = [major for major, oldest in _OLDEST_DRIVER.items() if oldest <= have]
        otherwise = f", or install a PyTorch built for CUDA {max(usable)}" if usable else ""
        yield Finding(
            "driver_too_old",
            "driver",
            summary="The NVIDIA driver is too old for this PyTorch, which cannot use the GPU.",
            evidence=f"the driver is {version}; PyTorch {pytorch.version} was built for "
            f"CUDA {pytorch.cuda}, which needs {need} or later",
            remedy=f"update the driver to {need} or later{otherwise}",
        )


def _missing_code(card: Card, pytorch: PyTorch) -> Iterator[Finding]:
    """Binary code runs on later cards of its major version, and PTX compiles for any later card."""
    targets = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", " ".join(pytorch.architectures))
    if card.capability is None or not targets:
        return
    forms = set()
    for form, major, minor, suffix in targets:
        target = int(major), int(minor)
        is_bound_to_major = form == "sm" or suffix == "f"
        if target == card.capability or (
            target < card.capability
            and suffix != "a"
            and (target[0] == card.capability[0] or not is_bound_to_major)
        ):
            forms.add(form)
    if "sm" in forms:
        return
    is_too_old = all(card.capability < (int(major), int(minor)) for _, major, minor, _ in targets)
    yield Finding(
        "ptx_compilation" if forms else "unsupported_gpu",
        card.name,
        summary=f"PyTorch must compile its kernels for the {card.name} at their first use."
        if forms
        else f"This PyTorch has no code that the {card.name} can run.",
        evidence="the card's capability is {}.{}; ".format(*card.capability)
        + f"PyTorch {pytorch.version} was built for {' '.join(pytorch.architectures)}",
        remedy=f"install a build for {'an older' if is_too_old else 'a newer'} CUDA than "
        f"{pytorch.cuda} from {_INSTALL_PAGE}",
    )


def throttling(facts: Facts) -> Iterator[Finding]:
    for index, card in enumerate(facts.nvidia.cards):
        if card.slowdowns:
            yield Finding(
                "gpu_throttling",
                f"GPU {index}",
                summary=f"GPU {index} ({card.name}) has lowered its clock to protect itself.",
                evidence=f"nvidia-smi reports {', '.join(card.slowdowns)}",
                remedy="check the card's cooling and its power supply",
                code=f"nvidia-smi -i {index} -q -d TEMPERATURE,POWER,PERFORMANCE",
            )


def wddm(facts: Facts) -> Iterator[Finding]:
    """WSL 2 has no other way to a card, though its nvidia-smi does not always say so."""
    models = ("WDDM", None) if facts.host.wsl == 2 else ("WDDM",)
    cards = [card for card in facts.nvidia.cards if card.driver_model in models]
    if cards and not _are_hidden(facts):
        yield Finding(
            "wddm",
            _names(cards),
            summary="Kernel launches pass through Windows, which slows runs of many small kernels.",
            evidence=f"Windows drives the {_names(cards)} with its display driver model, WDDM "
            f"(kernel {facts.host.kernel})",
            remedy="turn on hardware-accelerated GPU scheduling in Windows's graphics settings; if "
            "`cliffless diagnose` finds a run launch-bound, use larger batches, CUDA graphs or "
            "native Linux",
        )
