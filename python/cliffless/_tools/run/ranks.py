"""This process's place in a job of several."""

import os
from typing import NamedTuple


class Rank(NamedTuple):
    number: int = 0
    total: int = 1


def current() -> Rank:
    """As torchrun states it, like any launcher for PyTorch's env:// initialisation."""
    try:
        rank = Rank(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    except (KeyError, ValueError):
        return Rank()
    return rank if 0 <= rank.number < rank.total else Rank()
