"""Makes a checkpoint's recomputation take the route that its forward pass took.

A non-reentrant checkpoint pairs the tensors that its two passes save, and our autograd functions
save others than PyTorch's. Yet between the passes a dispatch mode may come or go, or cliffless be
switched. So whatever decides a route is noted in the first pass, and read back in the second.
"""

import weakref

from cliffless._torch_internals import checkpoint_place

# For each checkpoint: whether a condition held, by its name and the number of tensors saved so far.
_notes: weakref.WeakKeyDictionary[object, dict[tuple[str, int], bool]] = weakref.WeakKeyDictionary()


def as_in_forward_pass(condition: str, holds_now: bool) -> bool:
    """`holds_now`, except in a recomputation. What was never asked there did not hold."""
    place = checkpoint_place()
    if place is None:
        return holds_now
    notes = _notes.setdefault(place.checkpoint, {})
    if place.is_recomputation:
        return notes.get((condition, place.saved), False)
    notes[condition, place.saved] = holds_now
    return holds_now


def awaited() -> set[str]:
    """The conditions that held in a checkpoint which may yet be recomputed."""
    # Copies, because other threads may be adding to both.
    checkpoints = [reference() for reference in _notes.keyrefs()]
    notes = [_notes[checkpoint].copy() for checkpoint in checkpoints if checkpoint is not None]
    return {condition for each in notes for (condition, _), held in each.items() if held}
