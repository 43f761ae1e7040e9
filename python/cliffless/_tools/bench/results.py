"""What a benchmark measured."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cliffless._tools.bench.roofline import Roof, Work
from cliffless._tools.bench.timing import Timing
from cliffless._tools.layers import PASSES, Layer, RnnLayer
from cliffless._tools.layers.forms import Form

STOCK, OURS = "PyTorch", "cliffless"  # The other contestants have the names of their rewrites.
BYTES = {"float32": 4, "bfloat16": 2, "float16": 2, "float64": 8}

# The relative L2 error above which a rewrite is discarded. It admits Winograd in TF32.
TOLERANCE = 1e-3


def work_by_pass(layer: Layer, dtype: str = "float32") -> dict[str, Work]:
    once = Work(layer.flops, layer.elements * BYTES[dtype])
    if isinstance(layer, RnnLayer):  # Its two gradients share one walk back through time.
        return {"forward": once, "backward": Work(2 * once.flops, 2 * once.bytes)}
    return dict.fromkeys(PASSES, once)


class Checked(NamedTuple):
    form: Form
    error: float  # The largest over the passes, against the usual form.

    @property
    def is_equivalent(self) -> bool:
        return self.error <= TOLERANCE


@dataclass
class Measurement:
    layer: Layer
    value: int | None = None  # Of the swept field.
    timings: dict[str, dict[str, Timing]] = field(default_factory=dict)  # By contestant and pass.
    rewrites: list[Checked] = field(default_factory=list)
    dtype: str = "float32"
    inference: bool = False

    @property
    def works(self) -> dict[str, Work]:
        works = work_by_pass(self.layer, self.dtype)
        return {"forward": works["forward"]} if self.inference else works

    @property
    def scope(self) -> str:
        return "inference" if self.inference else "all passes"

    @property
    def libraries(self) -> list[str]:
        return [name for name in (STOCK, OURS) if name in self.timings]

    def total(self, contestant: str) -> Timing:
        return Timing.total(self.timings[contestant].values())


class Case(NamedTuple):
    """One distinct layer of the input, alone or among its neighbours."""

    names: list[str]  # Of every layer with this geometry.
    measurements: list[Measurement]
    own: Measurement

    @property
    def name(self) -> str:
        others = len(self.names) - 1
        return f"{self.names[0]} and {others} more" if others else self.names[0]


@dataclass
class Results:
    device: str
    swept: str | None
    setup: str = ""  # The hardware and software, in words.
    roof: Roof = field(default_factory=Roof)
    cases: list[Case] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)  # Names and reasons.
    other_operators: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    interrupted: bool = False
    dtype: str = "float32"

    def labelled(self) -> list[tuple[str, Measurement]]:
        return [(self.label(case, each), each) for case in self.cases for each in case.measurements]

    def label(self, case: Case, measurement: Measurement) -> str:
        return f"{case.name}, {self.swept} {measurement.value}" if self.swept else case.name

    def floor(self, measurement: Measurement) -> float:
        """The roofline's seconds for all passes."""
        return sum(map(self.roof.seconds, measurement.works.values()))

    def share(self, measurement: Measurement, contestant: str) -> float:
        return self.floor(measurement) / measurement.total(contestant).median

    def to_json(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "dtype": self.dtype,
            "setup": self.setup,
            "sweep": self.swept,
            "roofline": self.roof.to_json(),
            "layers": [self._layer(c, each) for c in self.cases for each in c.measurements],
            "skipped": [{"name": name, "reason": reason} for name, reason in self.skipped],
            "other_operators": self.other_operators,
            "notes": self.notes,
            "interrupted": self.interrupted,
        }

    def _layer(self, case: Case, measurement: Measurement) -> dict[str, Any]:
        return {
            "name": case.names[0],
            "same_as": case.names[1:],
            "problem": str(measurement.layer),
            "sweep_value": measurement.value,
            "passes": {name: self._pass(measurement, name) for name in measurement.works},
            "rewrites": [
                {
                    "name": checked.form.name,
                    "equivalent": checked.is_equivalent,
                    "relative_error": checked.error,
                    "code": checked.form.code,
                }
                for checked in measurement.rewrites
            ],
        }

    def _pass(self, measurement: Measurement, name: str) -> dict[str, Any]:
        work = measurement.works[name]
        timings = {who: passes[name] for who, passes in measurement.timings.items()}
        return {
            **work._asdict(),
            "bound": self.roof.bound(work),
            "roofline_ms": self.roof.seconds(work) * 1e3,
            "times": {
                who.lower(): {
                    "first_call_ms": timing.first * 1e3,
                    "median_ms": timing.median * 1e3,
                    "quartiles_ms": [timing.low * 1e3, timing.high * 1e3],
                    "turns": timing.turns,
                    "roofline_share": self.roof.seconds(work) / timing.median,
                }
                for who, timing in timings.items()
            },
        }
