"""Checks and times every CUDA path in under eight minutes, and writes one JSON file."""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
KIT = ROOT / "build" / "gpu-kit"
TOTAL_SECONDS = 465
TAIL = 6000  # Characters of a command's output.

PYTEST = sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"
CLIFFLESS = sys.executable, "-m", "cliffless"
KERNEL_TESTS = "tests/cuda/test_kernels.py"
OLDER_TESTS = "bench_command", "doctor_gpu", "rnn_modules", "run_trace"
LAYERS = "bench/gpu.csv"
PROBE = "import torch, cliffless.torch; print(torch.cuda.get_device_name())"

Result = dict[str, Any]


class Checker:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.deadline = time.monotonic() + TOTAL_SECONDS
        paths = [str(ROOT / "bench"), *filter(None, [os.environ.get("PYTHONPATH")])]
        for wheel in KIT.glob(f"cliffless-*-cp3{sys.version_info.minor}-*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(scratch / "site")
            paths.insert(0, str(scratch / "site"))
        self.environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(paths),
            "PYTHONUNBUFFERED": "1",
            "XDG_CACHE_HOME": str(scratch),  # No earlier verdict counts.
        }

    def run(self, command: Sequence[str | Path], seconds: float, **variables: str) -> Result:
        start = time.monotonic()
        with subprocess.Popen(
            command,
            cwd=ROOT,
            env={**self.environment, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,  # So that its children can be ended with it.
        ) as process:
            try:
                output, _ = process.communicate(timeout=min(seconds, self.deadline - start))
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                output = process.communicate()[0] + "\nout of time"
            except KeyboardInterrupt:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        seconds = round(time.monotonic() - start, 1)
        return {"passed": process.returncode == 0, "seconds": seconds, "output": output[-TAIL:]}

    def with_data(self, command: Sequence[str], flag: str, seconds: float) -> Result:
        file = self.scratch / "data.json"
        file.unlink(missing_ok=True)
        result = self.run([*command, flag, file], seconds)
        with contextlib.suppress(OSError, ValueError):
            result["data"] = json.loads(file.read_text())
        return result

    def accuracy(self) -> Result:
        return self.run([*PYTEST, KERNEL_TESTS], 80)

    def sanitizer(self, tool: str, chosen: str) -> Result:
        if not (program := shutil.which("compute-sanitizer")):
            return {"passed": False, "output": "compute-sanitizer is not on the PATH"}
        flags = f"--tool={tool}", "--error-exitcode=1", "--kernel-name=kns=cliffless"
        command = program, *flags, *PYTEST, KERNEL_TESTS, "-k", chosen
        return self.run(command, 50, PYTORCH_NO_CUDA_MEMORY_CACHING="1")

    def race(self) -> Result:
        return self.with_data([sys.executable, "-m", "race.gpu"], "--json", 150)

    def older_paths(self) -> Result:
        files = (f"tests/python/test_{name}.py" for name in OLDER_TESTS)
        return self.run([*PYTEST, "-m", "gpu", *files], 50)

    def estimates(self, gpu: str) -> Result:
        bench = *CLIFFLESS, "bench", LAYERS, "--device", "cuda", "--seconds", "0.03"
        measured = self.with_data(bench, "--report", 35)
        estimated = self.with_data([*CLIFFLESS, "explain", LAYERS, "--device", gpu], "--report", 10)
        for result in measured, estimated:
            if not result["passed"]:
                return result
        return {"passed": True, "data": side_by_side(measured["data"], estimated["data"])}

    def scaling(self) -> Result:
        programs = KIT / "scaling", ROOT / "build" / "dev" / "bench" / "scaling"
        if not (program := next(filter(Path.exists, programs), None)):
            return {"passed": False, "output": "there is no such program; run `make gpu-kit`"}
        return self.run([program, "bench/speed.csv", "--rounds", "1"], 90)


def side_by_side(measured: Any, estimated: Any) -> Result:
    estimates = {layer["name"]: layer["estimate_ms"] for layer in estimated["layers"]}
    return {
        layer["name"]: {
            "measured_ms": {
                name: each["times"]["pytorch"]["median_ms"]
                for name, each in layer["passes"].items()
            },
            "estimated_ms": estimates[layer["name"]],
        }
        for layer in measured["layers"]
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/check-gpu", description=__doc__)
    parser.add_argument("file", nargs="?", default="build/check-gpu.json", type=Path)
    parser.add_argument("--only", nargs="+", metavar="PART", help="such as accuracy or race")
    options = parser.parse_args()
    options.file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        checker = Checker(Path(scratch))
        probe = checker.run([sys.executable, "-c", PROBE], 60)
        gpu = probe["output"].strip().rpartition("\n")[2]
        if not probe["passed"]:
            parser.error(f"this needs cliffless, and a GPU that PyTorch can use: {gpu}")
        parts: dict[str, Callable[[], Result]] = {
            "accuracy": checker.accuracy,
            "memcheck": lambda: checker.sanitizer("memcheck", "not rewrites"),
            "racecheck": lambda: checker.sanitizer(
                "racecheck", "recurrent_layers or large_filters"
            ),
            "race": checker.race,
            "older_paths": checker.older_paths,
            "estimates": lambda: checker.estimates(gpu),
            "scaling": checker.scaling,
        }
        if unknown := set(options.only or ()) - parts.keys():
            parser.error(f"there is no part {min(unknown)}; the parts are {', '.join(parts)}")
        results: dict[str, Result] = {}
        for name in options.only or parts:
            results[name] = parts[name]()
            print(f"{name}: {'passed' if results[name]['passed'] else 'FAILED'}", flush=True)
            options.file.write_text(json.dumps({"gpu": gpu, **results}, indent=1))
    print(f"wrote {options.file}")
    return 0 if all(result["passed"] for result in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
