"""One thing that a command found, with its evidence and what to do about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Finding:
    kind: str  # A lasting name for programs to match, in snake case.
    subject: str  # What it is about: a layer, a kernel, an operator.
    evidence: str
    remedy: str
    lost_us: float | None = None
    rank: int | None = None
    summary: str = ""  # The sentence that heads it. Without one, the subject does.
    code: str = ""  # Lines to copy, shown as they are.
    details: Mapping[str, Any] = field(default_factory=dict)  # Further JSON keys.
    remedy_lines: Sequence[str] = ()  # `remedy` in parts, to be shown one to a line.

    @property
    def headline(self) -> str:
        return self.summary or self.subject

    def to_json(self) -> dict[str, Any]:
        optional = {
            "lost_us": self.lost_us,
            "rank": self.rank,
            "summary": self.summary or None,
            "code": self.code or None,
        }
        return {
            "kind": self.kind,
            "subject": self.subject,
            "evidence": self.evidence,
            "remedy": self.remedy,
            **{key: value for key, value in optional.items() if value is not None},
            **self.details,
        }
