"""Runs clang-tidy in parallel, once on each of our source files: tidy.py CLANG_TIDY BUILD JOBS."""

import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = ("src", "python", "tests", "bench", "examples")
# Clang refuses these. Without the precompiled header it also finds any include that is missing.
GCC_ONLY_FLAG = re.compile(r" -f(no-)?tree-\S+| -include \S+cmake_pch\S+")


def our_commands(build: Path) -> dict[str, dict[str, str]]:
    """The last command for each file: kernels are compiled once per instruction set."""
    commands = json.loads((build / "compile_commands.json").read_text())
    return {
        command["file"]: {**command, "command": GCC_ONLY_FLAG.sub("", command["command"])}
        for command in commands
        if any(Path(command["file"]).resolve().is_relative_to(ROOT / name) for name in FOLDERS)
    }


def main(clang_tidy: str, build: str, jobs: str) -> int:
    commands = our_commands(Path(build))
    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(int(jobs)) as pool:
        Path(database, "compile_commands.json").write_text(json.dumps(list(commands.values())))

        def passes(file: str) -> bool:
            command = [clang_tidy, "--quiet", "-p", database, file]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                print(result.stdout + result.stderr, flush=True)
            return result.returncode == 0

        failures = list(pool.map(passes, commands)).count(False)
    print(f"clang-tidy: findings in {failures} of {len(commands)} files")
    return 1 if failures or not commands else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
