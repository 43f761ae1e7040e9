"""A script: imports NumPy and PyTorch, and reports each stage as it passes, lest the next crash."""

import contextlib
import importlib.util
import json
import os
import re
import runpy
import sys
import warnings
from pathlib import Path

MARK = "cliffless-probe:"  # Sets our lines apart from whatever an import prints.


def _say(**facts: object) -> None:
    print(f"\n{MARK}{json.dumps(facts)}", flush=True)


def openmp_runtimes(maps: str) -> list[str]:
    """From the text of /proc/self/maps. A wheel's own copy has a hash in its name."""
    return sorted(set(re.findall(r"(?m) (/.*/lib(?:gomp|iomp5|omp)(?:-\w+)?\.so[\d.]*)$", maps)))


def _import_and_list_runtimes(name: str) -> None:
    importlib.import_module(name)
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
        _say(openmp_runtimes=openmp_runtimes(maps.read()))


def _describe_pytorch() -> None:
    import torch

    _say(
        version=str(torch.__version__),
        threads=torch.get_num_threads(),
        instruction_set=torch.backends.cpu.get_cpu_capability(),
        cuda=torch.version.cuda,
        rocm=torch.version.hip,
    )
    if torch.version.cuda is None:
        return
    # By its path, since importing the package would load our extension.
    internals = runpy.run_path(str(Path(__file__).parents[2] / "_torch_internals.py"))
    _say(architectures=internals["cuda_architectures"]() or torch.cuda.get_arch_list())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            _say(cuda_error=str(caught[0].message) if caught else "PyTorch finds no CUDA device")
            return
        cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        _say(cards=[(card.name, card.major, card.minor) for card in cards])


def _main() -> None:
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]  # Our modules must not shadow anybody's.
    try:
        _import_and_list_runtimes("numpy")
        spec = importlib.util.find_spec("torch")
        if spec is not None and spec.origin is not None:  # An uninstall can leave a bare folder.
            _import_and_list_runtimes("torch")
            _describe_pytorch()
    except Exception as error:
        _say(error=f"{type(error).__name__}: {error}")
    _say(is_complete=True)


if __name__ == "__main__":
    _main()
    os._exit(0)  # Unloading PyTorch takes a while, and tells us nothing.
