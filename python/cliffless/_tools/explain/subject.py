"""A layer on a target, and the changes to it that a finding may suggest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from cliffless._conv_problem import Shape
from cliffless._tools.explain.estimate import Cost, Estimate
from cliffless._tools.explain.target import GIB, Target
from cliffless._tools.layers import ConvLayer, Layer
from cliffless._tools.report import Finding, duration, figure

LEAST_GAIN = 1.05  # Anything less is called no change.
_AS_FAST = 0.999  # Allows for rounding alone.
_MOST_SHOWN = 3
_NOTABLE_MEMORY_SHARE = 0.1  # Of the device's. Below this, a remedy does not mention memory.

_Layer = TypeVar("_Layer", bound=Layer, covariant=True)


class Remedy(NamedTuple):
    change: str  # An order, such as "use batch 16".
    changes_model: bool
    seconds: float  # Of a step, after the change.
    gain: float  # For each sample, so that batches compare.
    memory_bytes: int
    fits: bool
    is_rebatched: bool = False
    code: str = ""

    def to_json(self) -> dict[str, Any]:
        return {
            "change": self.change,
            "changes_model": self.changes_model,
            "gain": self.gain,
            "step_ms": self.seconds * 1e3,
            "memory_bytes": self.memory_bytes,
            "fits_in_memory": self.fits,
        }


@dataclass(frozen=True)
class Subject(Generic[_Layer]):
    layer: _Layer
    target: Target
    estimate: Estimate

    @cached_property
    def step(self) -> Cost:
        return self.estimate.total(self._passes)

    def vary(self, change: str, changes_model: bool, **fields: Any) -> Remedy | None:
        """None if the fields make no valid layer."""
        try:
            layer = replace(self.layer, **fields)
            return self.remedy(change, changes_model, [layer])
        except ValueError:
            return None

    def remedy(
        self,
        change: str,
        changes_model: bool,
        layers: Sequence[Layer],
        estimate: Estimate | None = None,
    ) -> Remedy:
        """`layers` take this one's place. `estimate` is the first's, if it runs another way."""
        first, *others = layers
        seconds = (estimate or self.target.estimate(first)).total(self._passes).seconds
        memory = self.target.step_bytes(first)
        for layer in others:
            memory += self.target.step_bytes(layer, with_input=False)
            seconds += self.target.estimate(layer).total(self.target.passes(layer)).seconds
        gain = self.step.seconds / seconds * first.batch / self.layer.batch
        fits, is_rebatched = memory <= self.target.memory_bytes, first.batch != self.layer.batch
        return Remedy(change, changes_model, seconds, gain, memory, fits, is_rebatched)

    def finding(
        self,
        kind: str,
        summary: str,
        evidence: str,
        remedies: Iterable[Remedy | None],
        advice: str = "",
        code: str = "",
    ) -> Finding:
        """The remedies are ranked. The time lost is what the best one that fits would save."""
        offered = [
            remedy
            for remedy in remedies
            if remedy and (remedy.gain >= _AS_FAST or (self._is_too_large and remedy.fits))
        ]
        ranked = sorted(offered, key=lambda remedy: (not remedy.fits, -remedy.gain))
        gain = max([1, *(remedy.gain for remedy in ranked if remedy.fits)])
        shown = ranked[: _MOST_SHOWN - bool(advice)]
        lines = [*map(self._sentence, shown), *filter(None, [advice])]
        lines = lines or ["No nearby change is estimated to be faster."]
        return Finding(
            kind,
            subject="",
            evidence=evidence,
            remedy=" ".join(lines),
            remedy_lines=lines,
            lost_us=self.step.seconds * (1 - 1 / gain) * 1e6,
            summary=summary,
            code=code or next((remedy.code for remedy in shown if remedy.code), ""),
            details={"remedies": [remedy.to_json() for remedy in ranked]},
        )

    @property
    def _passes(self) -> tuple[str, ...]:
        return self.target.passes(self.layer)

    @property
    def _is_too_large(self) -> bool:
        return self.target.step_bytes(self.layer) > self.target.memory_bytes

    def _sentence(self, remedy: Remedy) -> str:
        if remedy.gain >= LEAST_GAIN:
            effect = f"{remedy.gain:.2f}× faster"
        elif self._is_too_large:
            effect = "it then runs"
        else:
            effect = "about as fast"
        effect += " for each sample" * (remedy.is_rebatched and not self._is_too_large)
        limit = self.target.memory_bytes
        memory = ""
        if remedy.memory_bytes > limit * _NOTABLE_MEMORY_SHARE:
            verdict = "fits" if remedy.fits else "does not fit"
            memory = f"; {gibibytes(remedy.memory_bytes)} {verdict} in {gibibytes(limit)}"
        model = "changes the model" if remedy.changes_model else "keeps the model"
        order = remedy.change[0].upper() + remedy.change[1:]
        time = f"an estimated {duration(remedy.seconds)} {self.target.step_name}"
        return f"{order}: {effect}, at {time} ({model}{memory})."


def gaining(remedies: Iterable[Remedy | None], least: float = LEAST_GAIN) -> list[Remedy]:
    return [remedy for remedy in remedies if remedy and remedy.gain >= least]


def with_kernel(layer: ConvLayer, kernel: Shape) -> ConvLayer:
    """The padding changes with it, so that the output keeps its size where it can."""
    axes = zip(kernel, layer.kernel, layer.dilation, layer.pad_begin, layer.pad_end, strict=True)
    totals = [max(begin + end + (new - old) * gap, 0) for new, old, gap, begin, end in axes]
    begin, end = zip(*((total // 2, total - total // 2) for total in totals), strict=True)
    return replace(layer, kernel=kernel, pad_begin=begin, pad_end=end)


def gibibytes(size: float) -> str:
    return f"{figure(size / GIB)} GiB"


def assignments(sizes: dict[str, int]) -> str:
    return " and ".join(f"{name}={size}" for name, size in sizes.items())
