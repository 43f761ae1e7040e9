"""Runs clang-tidy in parallel, once on each of our source files: tidy.py CLANG_TIDY BUILD JOBS."""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = ("src", "python", "tests", "bench", "examples")
# Clang refuses these. Without the build's precompiled header it also finds a missing include.
GCC_ONLY_FLAG = re.compile(r" -f(no-)?tree-\S+| -include \S+cmake_pch\S+")
# Parsing these takes half of the time, so files that include the same ones share that work.
HEAVY_HEADERS = (
    *("algorithm", "cmath", "functional", "memory", "sstream", "string", "vector"),
    "gtest/gtest.h",
)
HARMLESS_FLAGS = "-I", "-W"  # To those headers.
FEWEST_SHARERS = 4

Words = tuple[str, ...]


class Needs(NamedTuple):
    flags: Words
    headers: frozenset[str]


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

    def needs_of(file: str) -> Needs:
        included = run(clang, *flags[file], "-M", file).stdout.split()
        headers = (h for h in HEAVY_HEADERS if any(path.endswith(f"/{h}") for path in included))
        return Needs(
            tuple(flag for flag in flags[file] if not flag.startswith(HARMLESS_FLAGS)),
            frozenset(headers),
        )

    needs = dict(zip(flags, pool.map(needs_of, flags), strict=True))
    common = [each for each, files in Counter(needs.values()).items() if files >= FEWEST_SHARERS]

    def compile_for(index: int) -> Words:
        header, compiled = Path(folder, f"{index}.hpp"), f"{folder}/{index}.pch"
        header.write_text("".join(f"#include <{h}>\n" for h in sorted(common[index].headers)))
        options = *common[index].flags, "-fpch-instantiate-templates"
        subprocess.run([clang, *options, header, "-o", compiled], check=True)
        return "-include-pch", compiled

    made = dict(zip(common, pool.map(compile_for, range(len(common))), strict=True))
    more = {}
    for file, own in needs.items():
        if fitting := [e for e in common if e.flags == own.flags and e.headers <= own.headers]:
            more[file] = made[max(fitting, key=lambda each: len(each.headers))]
    return more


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
