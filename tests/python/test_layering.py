"""Includes and imports point one way."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "python" / "cliffless"
OPERATIONS = "conv", "dropout", "map", "norm", "pad", "pool", "resample", "rnn"
CPU_BASICS = "cpu/runtime", "cpu/kernels", "cpu/cost", "cpu/slabs"

# What each folder may include besides itself. `cliffless` is the public headers.
INCLUDES = {
    "include/cliffless": set(),
    "src/base": {"cliffless"},
    "src/problem": {"cliffless", "base"},
    "src/cpu/runtime": {"cliffless", "base"},
    "src/cpu/kernels": {"cliffless", "base", "problem", "hwy"},
    "src/cpu/cost": {"cliffless", "base", "cpu/runtime", "cpu/kernels"},
    "src/cpu/slabs": {"cliffless", "base", *CPU_BASICS},
    **{f"src/cpu/{name}": {"cliffless", "base", "problem", *CPU_BASICS} for name in OPERATIONS},
    "src/graph": {"cliffless", "base", "problem", *CPU_BASICS, *(f"cpu/{n}" for n in OPERATIONS)},
    "src/onnxruntime": {"cliffless", "graph"},
    "src/cuda": {"cliffless", "base"},
    "src/trace": {"protozero", "rapidjson"},
    "python/binding": {"cliffless", "base", "cuda", "trace", "nanobind", "torch", "jax", "xla"}
    | {f"cpu/{name}" for name in ("runtime", *OPERATIONS)},
}
TUNED_SIZES = "cpu/cost/blocking.h"  # Constants alone, which the kernels may read too.
SYSTEM_FOLDERS = {"linux", "sys"}

# A part of the package may import only from the layers before its own.
LAYERS = [
    {"_native", "_tools.report", "_tools.allocator", "_tools.__init__", "_torch_internals"},
    {"_conv_problem", "_declined", "onnxruntime"},
    {"_arrays", "_tools.layers"},
    {"_conv", "_tools.explain", "_tools.doctor"},
    {"torch", "jax", "_tools.diagnose"},
    {"keras", "_tools.bench"},
    {"_tools.run"},
    {"_cli", "_profile"},
    {"__init__", "__main__"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


def test_every_source_folder_has_a_rule():
    folders = [*ROOT.glob("src/*"), *ROOT.glob("src/cpu/*")]
    assert {str(folder.relative_to(ROOT)) for folder in folders} <= {"src/cpu", *INCLUDES}


@pytest.mark.parametrize("folder", INCLUDES)
def test_includes(folder):
    files = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".cc", ".h")]
    assert files
    allowed = INCLUDES[folder] | SYSTEM_FOLDERS | {folder.split("/", 1)[1]}
    for path in files:
        source = path.read_text().replace(TUNED_SIZES, "")
        included = set(re.findall(r'^#include ["<]((?:cpu/)?\w+)/', source, re.MULTILINE))
        assert included <= allowed, path
        assert "hwy" not in included or path.parent.name == "simd", path


def part_of(names):
    """Each tool is a part of its own."""
    return ".".join(names[: 2 if names[0] == "_tools" else 1]).removesuffix(".py")


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (part_of(name[1:]) for name in names if name[0] == "cliffless" and name[1:])


def test_imports():
    upward = []
    for path in PACKAGE.rglob("*.py"):
        own = part_of(path.relative_to(PACKAGE).parts)
        others = set(imported_parts(path)) - {own}
        upward += [f"{path} imports {part}" for part in others if DEPTH[part] >= DEPTH[own]]
    assert upward == []
