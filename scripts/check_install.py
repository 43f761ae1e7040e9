"""Builds the packages, and tries each as a new user would, in environments outside the checkout."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TORCH_RELEASES = ("2.13.0", "2.10.0")  # The one that we develop on, and the oldest that we serve.
TORCH_TESTS = ("torch_*", "rnn_*", "norm", "pool_*", "threads", "run_trace")
TEST_TOOLS = ("pytest", "hypothesis", "expecttest")
# Words from the licence of each library that is compiled into the extension.
LICENCES = {
    "highway": "Apache License",
    "nanobind": "Redistribution and use",
    "rapidjson": "Permission is hereby granted",
    "robin_map": "Permission is hereby granted",
}
OWN_LIBRARIES = ["cliffless/_native", "cliffless/_onnxruntime_provider"]
LAYER = shlex.split("--batch 2 --in-channels 8 --out-channels 8 --input 16x16 --kernel 3")

ARRAYS = """
import importlib.util, sys
import cliffless, numpy

assert cliffless.__file__.startswith(sys.prefix), cliffless.__file__
assert not any(map(importlib.util.find_spec, ("torch", "onnx", "keras")))
x, weight = numpy.ones((1, 2, 4, 4), "f"), numpy.ones((3, 2, 3, 3), "f")
print("sum", cliffless.conv(x, weight).sum())
"""

TRAINING = """
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 1, 3))
x, optimiser, losses = torch.randn(8, 3, 12, 12), torch.optim.SGD(net.parameters(), 0.05), []
for _ in range(20):
    optimiser.zero_grad()
    losses.append((net(x) - 1).square().mean())
    losses[-1].backward()
    optimiser.step()
assert losses[-1] < losses[0] / 4, losses
"""

# Under --strict, mypy fails on an untyped package, and on an ignore that is not needed.
TYPED_USE = """
import cliffless, numpy

x = numpy.ones((1, 1, 3), numpy.float32)
cliffless.conv(x, x, groups="two")  # type: ignore[arg-type]
"""


def run(*command: object, status: int = 0, says: str = "") -> None:
    """Ends the check unless the command exits with `status` and its output holds `says`."""
    words = list(map(str, command))
    print("+", shlex.join(words), flush=True)
    result = subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    if result.returncode != status or says not in result.stdout:
        expected = f"status {status}" + f" and {says!r}" * bool(says)
        sys.exit(f"{result.stdout}\nFAILED with status {result.returncode}; expected {expected}")
    print(" ", result.stdout.strip().rpartition("\n")[2][:200], flush=True)


class Environment:
    def __init__(self, name: str, *requirements: object) -> None:
        run(sys.executable, "-m", "venv", name)
        self.bin = Path(name, "bin").resolve()
        self.python, self.cliffless = self.bin / "python", self.bin / "cliffless"
        self.packages = next(self.bin.parent.glob("lib/python*/site-packages"))
        self.install(*requirements)

    def install(self, *requirements: object) -> None:
        run(self.python, "-m", "pip", "install", "--no-compile", *requirements)

    def borrow_from(self, other: "Environment") -> None:
        """PyTorch can take gigabytes. This environment's own packages still come first."""
        (self.packages / "borrowed.pth").write_text(f"{other.packages}\n")


def build_packages(tools: Environment) -> tuple[Path, Path]:
    """The wheel is built from the sdist, and then tagged for the systems that it can run on."""
    run(tools.python, "-m", "build", "--outdir", "built", ROOT)
    [sdist], [plain] = Path("built").glob("*.tar.gz"), Path("built").glob("*.whl")
    os.environ["PATH"] += os.pathsep + str(tools.bin)  # For patchelf.
    run(tools.bin / "auditwheel", "repair", "--wheel-dir", "tagged", plain)
    [wheel] = Path("tagged").glob("*manylinux*.whl")
    with zipfile.ZipFile(wheel) as archive:
        libraries = [name for name in archive.namelist() if ".so" in Path(name).suffixes]
    # auditwheel copies in whatever manylinux does not allow.
    if sorted(name.partition(".")[0] for name in libraries) != OWN_LIBRARIES:
        sys.exit(f"FAILED: the wheel should hold {OWN_LIBRARIES} alone, but has {libraries}")
    return sdist, wheel


def check_licences(user: Environment) -> None:
    for name, words in LICENCES.items():
        file = user.packages / "cliffless/third-party-licences" / f"{name}.txt"
        if not (file.exists() and words in file.read_text()):
            sys.exit(f"FAILED: {file} should hold the licence of {name}")


def check_base(user: Environment) -> None:
    check_licences(user)
    run(user.cliffless, "run", "arrays.py", says="sum 216.0")
    run(user.cliffless, "explain", *LAYER, "--device", "a100", "--report", "page.html")
    run(user.cliffless, "doctor", says="not installed")
    run(user.cliffless, "bench", *LAYER, status=2, says="pip install torch")
    run(user.cliffless, "explain", "net.onnx", "--device", "cpu", status=2, says="pip install onnx")
    run(user.python, "-c", "import cliffless.torch", status=1, says="pip install torch")
    enable_keras = "import cliffless.keras; cliffless.keras.enable()"
    run(user.python, "-c", enable_keras, status=1, says="pip install keras")


def check_training(user: Environment) -> None:
    traces = user.bin.parent / "traces"
    run(user.cliffless, "run", "--check", "--trace", traces, "train.py", says="Check passed")
    run(user.cliffless, "diagnose", traces, "--json", says="busy_us")


def check(releases: list[str]) -> None:
    files = {"arrays.py": ARRAYS, "train.py": TRAINING, "typed.py": TYPED_USE, "net.onnx": ""}
    for name, text in files.items():
        Path(name).write_text(text)
    tools = Environment("tools", "auditwheel", "build", "mypy", "patchelf")
    sdist, wheel = build_packages(tools)

    with_torch = []
    for release in releases:
        user = Environment(f"wheel-{release}", wheel)
        check_base(user)
        run(tools.bin / "mypy", "--strict", "--python-executable", user.python, "typed.py")
        user.install(f"{wheel}[torch,onnx]", f"torch=={release}", *TEST_TOOLS)
        check_training(user)
        with_torch.append(user)

    for name, source in (("sdist", sdist), ("git", f"git+{ROOT.as_uri()}")):
        user = Environment(name, source)
        check_base(user)
        user.borrow_from(with_torch[0])
        check_training(user)

    tests = [path for name in TORCH_TESTS for path in ROOT.glob(f"tests/python/test_{name}.py")]
    for user in with_torch:
        run(user.python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *sorted(tests))
    (ROOT / "dist").mkdir(exist_ok=True)
    for package in (sdist, wheel):
        print("passed:", shutil.copy(package, ROOT / "dist"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", default=TORCH_RELEASES, help="of PyTorch")
    releases = parser.parse_args().releases
    with tempfile.TemporaryDirectory(prefix="cliffless-install-") as work:
        os.chdir(work)
        os.environ.pop("PYTHONPATH", None)
        if shutil.which("ccache"):  # With relative paths, the three builds share their objects.
            os.environ.update(
                CMAKE_CXX_COMPILER_LAUNCHER="ccache",
                CCACHE_BASEDIR=work,
                CCACHE_NOHASHDIR="1",
                SKBUILD_BUILD_DIR="build",
                TMPDIR=work,
            )
        check(releases)


if __name__ == "__main__":
    main()
