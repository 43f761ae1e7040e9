"""Runs unchanged Keras 3 models on cliffless's kernels, on its torch and jax backends."""

from cliffless.keras._switch import disable, enable

__all__ = ["disable", "enable"]
