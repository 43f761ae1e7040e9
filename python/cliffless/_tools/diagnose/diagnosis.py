"""All that `diagnose` has to say about a job."""

from collections.abc import Sequence
from typing import Any

from cliffless._tools.diagnose import convolutions, top
from cliffless._tools.diagnose.blind_spots import blind_spots
from cliffless._tools.diagnose.cause import host_activity, in_sentence, microseconds, time
from cliffless._tools.diagnose.job import Job
from cliffless._tools.diagnose.roofs import Roof, recorded_roof
from cliffless._tools.diagnose.run import Run
from cliffless._tools.diagnose.traces import Breakdown, Category, Device, Trace
from cliffless._tools.report import Finding, percent

_MUCH_OUTSIDE = 0.3  # Of a step on a CPU.


class Diagnosis:
    def __init__(self, traces: Sequence[Trace], roof: Roof | None = None) -> None:
        self.job = Job(traces)
        self.findings = self.job.findings()
        self.blind_spots = blind_spots(self.job)
        self.run = self.job.pace_setter  # The one whose layers and lesser losses are listed.
        self.top = top.costliest(self.run)
        self.categories = top.by_category(self.run)
        self.convolutions = convolutions.measure(self.run)
        self.roof = roof or (recorded_roof(self.run) if self.convolutions else None)
        if self.convolutions and self.roof is None:
            self.blind_spots.append(
                f"The roofline of this {self.run.device_name} is not known, so convolutions have "
                "no share of it: pass --device with a card's name or TOML file, or with cpu for "
                "this machine."
            )

    @property
    def verdict(self) -> str:
        if not self.findings:
            return _all_clear(self.job)
        first, *others = self.findings
        # A cold start is paid once, so a loss that lasts belongs in the verdict too.
        if first.kind == "cold_start" and others:
            lasting = in_sentence(others[0].headline)
            return f"{first.headline.removesuffix('.')}; once warm, {lasting}"
        return first.headline

    @property
    def minor(self) -> list[Finding]:
        """Losses that were measured, and are too small or too brief to be findings."""
        reported = {finding.kind for finding in self.findings}
        causes = [*self.job.causes[self.run], *self.job.shared_causes]
        causes = [cause for cause in causes if not cause.is_doubtful]
        causes.sort(key=lambda cause: -cause.lost_us)
        return [cause.finding for cause in causes if cause.finding.kind not in reported]

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "runs": [self._run_json(run) for run in self.job.runs],
            "findings": self.findings,
            "minor": [
                {"kind": f.kind, "subject": f.subject, "evidence": f.evidence, "lost_us": f.lost_us}
                for f in self.minor
            ],
            "top": [entry.to_json() for entry in self.top],
            "categories": [entry.to_json() for entry in self.categories],
            "convolutions": [layer.to_json(self.roof) for layer in self.convolutions],
            "roofline": self.roof and self.roof.source,
            "cannot_show": self.blind_spots,
        }

    def _run_json(self, run: Run) -> dict[str, Any]:
        (span, busy, idle), rank = break_down(run), self.job.exchanges.get(run)
        loading = run.trace.intervals(run.loads)
        data = {
            "rank": run.trace.rank,
            "span_us": span,
            "busy_us": busy,
            "idle_us": idle,
            "file": str(run.trace.path),
            "format": run.trace.format,
            "device": run.device_name,
            "devices": [
                {"name": device.name, "id": device.id, **figures._asdict()}
                for device, figures in devices_of(run)
            ],
            "steps": len(run.step_times),
            "warm_up_steps": run.warming,
            "step_us": microseconds(run.step_time),
            "loading_us": microseconds(loading.length),
        }
        if rank:
            data["collective_us"] = microseconds(run.trace.intervals(run.collectives).length)
            data["waiting_us"] = microseconds(rank.waiting().length)
            data["transfer_us"] = microseconds(rank.moving().length)
        return data


def break_down(run: Run) -> Breakdown:
    """Of the device's work, or without a device the operators, or without those every event."""
    if run.on_gpu:
        return run.trace.break_down(run.trace.on_any_device)
    operators = run.trace.of(Category.OPERATOR)
    return run.trace.break_down(operators if operators.any() else ~operators)


def devices_of(run: Run) -> list[tuple[Device, Breakdown]]:
    """In the order of their numbers."""
    trace = run.trace
    if not run.on_gpu:
        return [(Device("", "CPU", "CPU"), break_down(run))]
    devices = sorted(trace.devices, key=lambda device: (len(device.id), device.id))
    return [(device, trace.break_down(trace.on(device))) for device in devices]


def _all_clear(job: Job) -> str:
    run = job.pace_setter
    if not run.work.any():
        return "No cause can be told, because the trace holds no operators and no kernels."
    what = "the run" if run.steps.source == "whole" else "a step"
    busy = f"the {run.unit} computes" if run.on_gpu else "operators run"
    rest = ""
    if not run.on_gpu and run.share(run.idle) >= _MUCH_OUTSIDE:
        doing = host_activity(run, run.idle)
        rest = f"; the rest is outside them{f', mostly in {doing}' if doing else ''}"
    return (
        f"No cause of slowness was found: {what} takes {time(job.step_time)}, "
        f"and {busy} for {percent(run.share(run.computing | run.unseen))} of it{rest}."
    )
