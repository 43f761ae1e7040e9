"""Estimates and findings for all the layers of a network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from cliffless._tools.explain.dtypes import BYTES
from cliffless._tools.explain.estimate import Cost, Estimate
from cliffless._tools.explain.findings import findings
from cliffless._tools.explain.subject import Subject
from cliffless._tools.explain.target import Target
from cliffless._tools.layers import Layer, Network
from cliffless._tools.report import Finding, count


class Row(NamedTuple):
    layer: Layer
    bytes: int  # Of one pass, without padding.
    estimate: Estimate
    step: Cost  # The passes that training runs.
    findings: Sequence[Finding]

    def to_json(self) -> dict[str, Any]:
        passes = self.estimate.passes
        return {
            "name": self.layer.name,
            "problem": str(self.layer),
            "flops": self.layer.flops,
            "bytes": self.bytes,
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
    not_costed: dict[str, int]


def analyse(network: Network, target: Target) -> Analysis:
    """Raises ValueError if a layer is beyond the planner."""
    twins: dict[Layer, list[str]] = {}
    for layer in network.layers:
        twins.setdefault(replace(layer, name=""), []).append(layer.name)
    distinct, shared = {}, []
    for layer, names in twins.items():
        try:
            subject = Subject(layer, target, target.estimate(layer))
            found = _largest_first(list(findings(subject)))
        except ValueError as error:
            raise ValueError(f"cannot estimate {names[0]}: {error}") from None
        size = layer.elements * BYTES[target.dtype]
        distinct[layer] = Row(layer, size, subject.estimate, subject.step, found)
        shared += [_about(finding, names) for finding in found]

    rows = []
    for layer in network.layers:
        row = distinct[replace(layer, name="")]
        own = [_about(finding, [layer.name]) for finding in row.findings]
        rows.append(row._replace(layer=layer, findings=own))
    not_costed = dict(network.other_operators.most_common())
    return Analysis(target, rows, _largest_first(shared), not_costed)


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
