"""Measures the roofline for a run's layers, once the run is over."""

import contextlib

from cliffless._tools.bench.roofline import Roof
from cliffless._tools.run.summary import Run


def measure(run: Run) -> Roof | None:
    """None without PyTorch, or if the script left no memory or a mode that cannot be timed."""
    if not any(row.framework == "PyTorch" for row in run.rows):
        return None
    with contextlib.suppress(ImportError, RuntimeError):
        import torch

        from cliffless._tools.bench import clocks, probes

        roof, threads = Roof(), torch.get_num_threads()
        torch.set_num_threads(run.threads)  # They may have been another process's.
        try:
            probes.measure_roof(roof, clocks.Clock(torch.device("cpu")), [r.work for r in run.rows])
        finally:
            torch.set_num_threads(threads)
        return roof
    return None
