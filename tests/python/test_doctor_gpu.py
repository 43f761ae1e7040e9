"""The GPU checks of `cliffless doctor`, on a stand-in that prints what nvidia-smi documents."""

import dataclasses
import os

import pytest
import torch

from cliffless._tools.doctor.facts import Card, Facts, Host, Nvidia, Python, PyTorch
from cliffless._tools.doctor.gather import gather
from cliffless._tools.doctor.judge import judge, verdict
from cliffless._tools.doctor.nvidia_smi import read_nvidia

A100 = Card("NVIDIA A100-SXM4-40GB", (8, 0))
A100_ROW = "570.148.08, 8.0, [N/A], 0x0000000000000001, NVIDIA A100-SXM4-40GB"
BUILD = ("sm_70", "sm_75", "sm_80", "sm_86", "sm_90")
WORKING = PyTorch("2.10.0+cu128", 1, "AVX2", cuda="12.8", architectures=BUILD, cards=(A100,))
STALLED = dataclasses.replace(WORKING, cards=(), cuda_error="CUDA initialization failed")
CPU_ONLY = PyTorch("2.10.0+cpu", 1, "AVX2")
WSL2 = Host(kernel="5.15.167.4-microsoft-standard-WSL2", wsl=2)
WITH_CARD = Host(nvidia_pci_devices=("0000:01:00.0",))
NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."

# Like a driver from before `compute_cap`, and before throttle reasons were renamed.
OLD_DRIVER = """
for field in compute_cap clocks_event_reasons.active; do
  case $1 in *$field*) echo "Field \\"$field\\" is not a valid field to query."; exit 2;; esac
done
test "$1" = --query-gpu=driver_version,driver_model.current,clocks_throttle_reasons.active,name &&
  echo "470.57.02, [N/A], 0x0000000000000048, Tesla V100-PCIE-16GB"
"""


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def answer(script, **options):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        return read_nvidia(**options)

    return answer


def findings_of(nvidia, pytorch=WORKING, host=None, **environment):
    return judge(
        Facts(host or Host(), python=Python(pytorch), nvidia=nvidia, environment=environment)
    )


def kinds(*arguments, **keywords):
    return [finding.kind for finding in findings_of(*arguments, **keywords)]


def test_healthy_cards_get_no_finding(nvidia_smi):
    """The second is at its power cap, as a busy card is."""
    nvidia = nvidia_smi(f"echo '{A100_ROW}'; echo '{A100_ROW.replace('0001,', '0004,')}'")
    assert nvidia == Nvidia("570.148.08", (A100, A100))
    assert kinds(nvidia) == kinds(nvidia, None) == []


def test_windows_line_ends_odd_names_and_unsupported_values_are_read(nvidia_smi):
    row = r"566.36, [Not Supported], WDDM, [Unknown Error], Card, Max-Q\r\n"
    nvidia = nvidia_smi(f"echo 'WARNING: infoROM is corrupted'; printf '{row}'")
    assert nvidia == Nvidia("566.36", (Card("Card, Max-Q", driver_model="WDDM"),))


def test_an_old_driver_is_asked_in_its_own_words(nvidia_smi):
    too_old, throttled = findings = findings_of(nvidia_smi(OLD_DRIVER), STALLED)
    assert (too_old.kind, throttled.kind) == ("driver_too_old", "gpu_throttling")
    assert too_old.remedy.endswith("525 or later, or install a PyTorch built for CUDA 11")
    assert throttled.evidence.endswith("hardware slowdown, hardware thermal slowdown")
    assert verdict(findings).endswith("cannot use the GPU (and 1 lesser problem).")


def test_a_failing_nvidia_smi_matters_only_beside_a_card(nvidia_smi):
    nvidia = nvidia_smi(f'echo "{NO_DRIVER}"; exit 9')
    assert kinds(nvidia, STALLED) == []
    [finding] = findings_of(nvidia, STALLED, WITH_CARD)
    assert finding.evidence == f"nvidia-smi exited with status 9: {NO_DRIVER}"
    assert "inside WSL" in findings_of(nvidia, STALLED, WSL2)[0].remedy


def test_a_half_updated_driver_is_found(nvidia_smi):
    nvidia = nvidia_smi(
        "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18"
    )
    assert kinds(nvidia, STALLED) == ["gpu_driver"]


def test_a_hanging_nvidia_smi_is_given_up(nvidia_smi):
    [finding] = findings_of(nvidia_smi("sleep 600", seconds=0.05), STALLED)
    assert finding.evidence == "nvidia-smi did not answer within 0.05 s"


def test_a_cpu_only_pytorch_is_found_unless_the_cards_are_hidden():
    nvidia = Nvidia("570.148.08", (A100,))
    assert kinds(nvidia, CPU_ONLY) == ["cpu_only_pytorch"]
    assert kinds(nvidia, CPU_ONLY, CUDA_VISIBLE_DEVICES="") == kinds(Nvidia(), CPU_ONLY) == []


@pytest.mark.parametrize(
    ("driver", "cuda", "kind"),
    [
        ("520.61.05", "12.8", "driver_too_old"),
        ("525.60.13", "12.8", "cuda_unavailable"),
        ("575.57.08", "13.0", "driver_too_old"),
        ("580.65.06", "13.0", "cuda_unavailable"),
    ],
)
def test_the_driver_is_held_against_cudas_major_version(driver, cuda, kind):
    assert kinds(Nvidia(driver, (A100,)), dataclasses.replace(STALLED, cuda=cuda)) == [kind]


def test_an_old_driver_is_no_finding_where_cuda_starts():
    assert kinds(Nvidia("470.57.02", (A100,))) == []


@pytest.mark.parametrize(
    ("capability", "architectures", "expected"),
    [
        ((8, 9), BUILD, []),
        ((12, 0), ("sm_90", "sm_120"), []),
        ((10, 3), ("sm_100f",), []),
        ((10, 3), ("sm_100a",), [("unsupported_gpu", "a newer")]),
        ((12, 0), BUILD, [("unsupported_gpu", "a newer")]),
        ((6, 1), (*BUILD, "compute_90"), [("unsupported_gpu", "an older")]),
        ((12, 0), (*BUILD, "compute_90"), [("ptx_compilation", "a newer")]),
    ],
)
def test_the_card_is_held_against_the_build(capability, architectures, expected):
    cards = (Card("Card", capability),) * 2
    pytorch = dataclasses.replace(WORKING, architectures=architectures, cards=cards)
    findings = findings_of(Nvidia("570.148.08", cards), pytorch)
    assert [(found.kind, " ".join(found.remedy.split()[4:6])) for found in findings] == expected


@pytest.mark.parametrize(
    ("model", "host", "expected"),
    [("WDDM", WSL2, ["wddm"]), ("[N/A]", WSL2, ["wddm"]), ("TCC", WSL2, []), ("[N/A]", None, [])],
)
def test_wsl_2_reaches_its_card_through_wddm(nvidia_smi, model, host, expected):
    assert kinds(nvidia_smi(f"echo '{A100_ROW.replace('[N/A]', model)}'"), host=host) == expected


@pytest.mark.parametrize("name", ["CUDA_LAUNCH_BLOCKING", "PYTORCH_NO_CUDA_MEMORY_CACHING"])
def test_a_debugging_switch_matters_only_beside_a_card(name):
    nvidia = Nvidia("570.148.08", (A100,))
    assert kinds(nvidia, **{name: "1"}) == ["debug_setting"]
    assert kinds(nvidia, **{name: "0"}) == kinds(Nvidia(), CPU_ONLY, **{name: "1"}) == []


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_a_real_card_is_seen_by_both_the_driver_and_pytorch():
    facts = gather()
    capability = torch.cuda.get_device_capability()
    assert facts.nvidia.error is None
    assert capability in [card.capability for card in facts.nvidia.cards]
    assert facts.python.pytorch.cards[0].capability == capability
