"""The flags of `cliffless doctor`, and what it prints."""

import argparse
import dataclasses
from collections.abc import Iterator

from cliffless._tools.doctor.cpu_checks import describe_cpus
from cliffless._tools.doctor.facts import Card, Facts, Python
from cliffless._tools.doctor.gather import gather
from cliffless._tools.doctor.judge import judge, verdict
from cliffless._tools.report import Table, count, set_action, terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Checks the processor, container, allocator, PyTorch build and GPU driver for what will "
        "make runs slow. Run it in the shell or container that runs your job. It changes nothing."
    )
    set_action(parser, _execute, with_report=False)


def _execute(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    with terminal.console(stderr=True).status("Asking PyTorch and the GPU driver"):
        facts = gather()
    findings = judge(facts)
    if options.json:
        terminal.print_json(
            {"verdict": verdict(findings), "findings": findings, "facts": dataclasses.asdict(facts)}
        )
    else:
        terminal.print_verdict_and_findings(verdict(findings), findings)
        terminal.print_table(Table("This machine", ("checked", "found"), list(_rows(facts))))
    return 0


def _rows(facts: Facts) -> Iterator[tuple[str, str]]:
    host, library, nvidia = facts.host, facts.library, facts.nvidia
    yield "system", f"Linux {host.kernel}" + (f", WSL {host.wsl}" if host.wsl else "")
    yield "processor", ", ".join(filter(None, (host.processor, host.instruction_set))) or "unknown"
    yield "CPUs", describe_cpus(host)
    yield "cliffless", library.instruction_set or "refuses to run"
    yield "PyTorch", _pytorch(facts.python)
    yield "OpenMP", ", ".join(facts.python.openmp_runtimes) or "none loaded"
    left = library.allocator_left
    yield "allocator", f"not tuned by `cliffless run`: {left}" if left else "glibc's"
    yield "huge pages", host.huge_pages or "unknown"
    cards = nvidia.cards or (facts.python.pytorch.cards if facts.python.pytorch else ())
    yield "NVIDIA driver", nvidia.driver or nvidia.error or "no nvidia-smi"
    for index, card in enumerate(cards):
        yield f"GPU {index}", _card(card)


def _pytorch(python: Python) -> str:
    pytorch = python.pytorch
    if pytorch is None:
        return "fails to import" if python.error else "not installed, so not checked"
    build = f"CUDA {pytorch.cuda}" if pytorch.cuda else "ROCm" if pytorch.rocm else "CPU only"
    threads = count(pytorch.threads, "thread")
    return f"{pytorch.version}, {build}, {pytorch.instruction_set.lower()}, {threads}"


def _card(card: Card) -> str:
    capability = card.capability and "capability {}.{}".format(*card.capability)
    return ", ".join(filter(None, (card.name, capability, card.driver_model)))
