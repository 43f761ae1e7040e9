"""Estimates and findings for all the layers of a network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from cliffless._tools.explain.dtypes import BYTES
from cliffless._tools.explain.estimate import Cost, Estimate
from cliffless._tools.explain.findings import findings
from cliffless._tools.explain.subject import Subject
from cliffless._tools.explain.sweeps import Swept, sweep_all
from cliffless._tools.explain.target import Target
from cliffless._tools.layers import Layer, Network
from cliffless._tools.layers.sweep import Sweep
from cliffless._tools.report import Finding, count


class Row(NamedTuple):
    layer: Layer
    bytes: int  # Of one pass, without padding.
    estimate: Estimate
    step: Cost  # The passes that are run.
    findings: Sequence[Finding]
    calls: int = 1

    def to_json(self) -> dict[str, Any]:
        passes = self.estimate.passes
        return {
            "name": self.layer.name,
            "problem": str(self.layer),
            "flops": self.layer.flops,
            "bytes": self.bytes,
            "calls": self.calls,
            "quantised": self.layer.is_quantised,
            "bound": passes["forward"].bound,
            "method": self.estimate.method,
            "padding_factor": self.estimate.padding_factor,
            "estimate_ms": {name: cost.seconds * 1e3 for name, cost in passes.items()},
            "step_ms": self.step.seconds * 1e3,
            "findings": [finding.to_json() for finding in self.findings],
        }


@dataclass(frozen=True)
class Analysis:
    target: Target
    rows: Sequence[Row]
    findings: Sequence[Finding]  # Layers of one geometry share theirs. Largest first.
    network: Network
    sweeps: Sequence[Swept] = ()
    bench_command: str = ""  # The one that measures these layers, if there is one.


def analyse(network: Network, target: Target, sweep: Sweep | None = None) -> Analysis:
    """Raises ValueError if a layer is beyond the planner."""
    target = replace(target, frameworks=network.frameworks)
    twins: dict[Layer, list[str]] = {}
    for layer in network.layers:
        twins.setdefault(replace(layer, name=""), []).append(layer.name)
    distinct, shared = {}, []
    for layer, names in twins.items():
        try:
            subject = Subject(layer, own := target.of(layer), own.estimate(layer))
            found = _largest_first(list(findings(subject)))
        except ValueError as error:
            raise ValueError(f"cannot estimate {names[0]}: {error}") from None
        size = layer.elements * BYTES[own.dtype]
        distinct[layer] = Row(layer, size, subject.estimate, subject.step, found)
        shared += [_about(finding, names) for finding in found]

    rows = []
    for layer in network.layers:
        row = distinct[replace(layer, name="")]
        found = [_about(finding, [layer.name]) for finding in row.findings]
        rows.append(
            row._replace(layer=layer, findings=found, calls=network.calls.get(layer.name, 1))
        )
    named = [replace(layer, name=names[0]) for layer, names in twins.items()]
    sweeps = sweep_all(sweep, named, target) if sweep else ()
    return Analysis(target, rows, _largest_first(shared), network, sweeps)


def _about(finding: Finding, names: Sequence[str]) -> Finding:
    others = f" and {count(len(names) - 1, 'layer')} like it" * (len(names) > 1)
    return replace(
        finding,
        subject=names[0],
        summary=f"{names[0]}{others}: {finding.summary}.",
        lost_us=(finding.lost_us or 0) * len(names),
    )


def _largest_first(found: list[Finding]) -> list[Finding]:
    return sorted(found, key=lambda finding: -(finding.lost_us or 0))
