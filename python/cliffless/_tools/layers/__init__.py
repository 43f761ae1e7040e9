"""Descriptions of layers, and the LAYERS argument that `bench` and `explain` share."""

from cliffless._tools.layers.arguments import add_arguments, load, repeat
from cliffless._tools.layers.layer import PASSES, ConvLayer, Layer, Network, RnnLayer

__all__ = ["PASSES", "ConvLayer", "Layer", "Network", "RnnLayer", "add_arguments", "load", "repeat"]
