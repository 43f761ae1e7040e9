"""Runs the convolutions of unchanged JAX programs on cliffless's kernels, on a CPU."""

from cliffless.jax._switch import disable, enable

__all__ = ["disable", "enable"]
