"""What kept our kernels from a JAX program: the installed JAX, or single layers."""

import warnings
from collections import Counter

# What a release of JAX raises once a name, a signature or a table has moved.
MOVED = AttributeError, ImportError, KeyError, TypeError

# By "operator: reason". A layer is counted each time that it is compiled, and not when it runs.
declined: Counter[str] = Counter()
misfit: str | None = None  # Why this JAX cannot take our kernels.


def decline(operator: str, reason: str) -> None:
    declined[f"{operator}: {reason}"] += 1


def warn(error: Exception) -> None:
    """Once in a process."""
    global misfit
    if misfit is None:
        import jax

        cause = " ".join(str(error).split())
        misfit = f"JAX {jax.__version__} does not fit ({type(error).__name__}: {cause})"
        warnings.warn(f"cliffless leaves JAX as it is: {misfit}", RuntimeWarning, stacklevel=3)
