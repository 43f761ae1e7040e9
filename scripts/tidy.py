"""Runs clang-tidy in parallel, once on each of our source files: tidy.py CLANG_TIDY BUILD JOBS."""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = ("src", "python", "tests", "bench", "examples")
# Clang refuses these. Without the build's precompiled header it also finds a missing include.
GCC_ONLY_FLAG = re.compile(r" -f(no-)?tree-\S+| -include \S+cmake_pch\S+")
# Parsing these takes half of the time, so files that include the same ones share that work.
HEAVY_HEADERS = (
    *("algorithm", "cmath", "functional", "memory", "sstream", "string", "vector"),
    *("gtest/gtest.h", "nanobind/nanobind.h"),
)
FEWEST_SHARERS = 3

Words = tuple[str, ...]


def our_flags(build: Path) -> dict[str, Words]:
    """From the last command for each file: kernels are compiled once per instruction set."""
    commands = json.loads((build / "compile_commands.json").read_text())
    return {
        # A command starts with the compiler, and ends with -o OBJECT -c FILE.
        command["file"]: tuple(shlex.split(GCC_ONLY_FLAG.sub("", command["command"]))[1:-4])
        for command in commands
        if any(Path(command["file"]).resolve().is_relative_to(ROOT / name) for name in FOLDERS)
    }


def run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False)


def precompile(
    clang: str, flags: dict[str, Words], folder: str, pool: Executor
) -> dict[str, Words]:
    """Further flags for some files. None gets a header that it would not have included anyway."""

    def heavy_headers(file: str) -> Words:
        included = run(clang, *flags[file], "-M", file).stdout.split()
        return tuple(h for h in HEAVY_HEADERS if any(p.endswith(f"/{h}") for p in included))

    sharers = defaultdict(list)
    for file, headers in zip(flags, pool.map(heavy_headers, flags), strict=True):
        sharers[flags[file], headers].append(file)
    groups = [(key, files) for key, files in sharers.items() if len(files) >= FEWEST_SHARERS]

    def compile_for(index: int) -> dict[str, Words]:
        (shared_flags, headers), files = groups[index]
        header, compiled = Path(folder, f"{index}.hpp"), f"{folder}/{index}.pch"
        header.write_text("".join(f"#include <{name}>\n" for name in headers))
        command = [
            clang,
            *shared_flags,
            "-w",
            "-fpch-instantiate-templates",
            header,
            "-o",
            compiled,
        ]
        subprocess.run(command, check=True)
        return dict.fromkeys(files, ("-include-pch", compiled))

    made = pool.map(compile_for, range(len(groups)))
    return {file: more for each in made for file, more in each.items()}


def main(clang_tidy: str, build: str, jobs: str) -> int:
    flags = our_flags(Path(build))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(int(jobs)) as pool:
        more = precompile(clang_tidy.replace("clang-tidy", "clang++"), flags, folder, pool)

        def passes(file: str) -> bool:
            result = run(clang_tidy, "--quiet", file, "--", *flags[file], *more.get(file, ()))
            if result.returncode != 0:
                print(result.stdout + result.stderr, flush=True)
            return result.returncode == 0

        failures = list(pool.map(passes, flags)).count(False)
    print(f"clang-tidy: findings in {failures} of {len(flags)} files")
    return 1 if failures or not flags else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
