"""This process's place in a job of several."""

import os
from typing import NamedTuple


class Rank(NamedTuple):
    number: int = 0
    total: int = 1


def current() -> Rank:
    """As torchrun states it, like any launcher for PyTorch's env:// initialisation."""
    # Lightning states only a process's place on its machine.
    is_local = "RANK" not in os.environ and os.environ.get("NODE_RANK", "0") == "0"
    try:
        rank = Rank(
            int(os.environ["LOCAL_RANK" if is_local else "RANK"]), int(os.environ["WORLD_SIZE"])
        )
    except (KeyError, ValueError):
        return Rank()
    return rank if 0 <= rank.number < rank.total else Rank()
