"""Convolution and recurrent kernels for CPUs without performance cliffs."""

from cliffless._conv import conv, conv_grad_input, conv_grad_weight, conv_transpose
from cliffless._profile import load_ipython_extension, profile, unload_ipython_extension

__all__ = [
    "conv",
    "conv_grad_input",
    "conv_grad_weight",
    "conv_transpose",
    "load_ipython_extension",
    "profile",
    "unload_ipython_extension",
]
