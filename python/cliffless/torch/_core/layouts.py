"""The strides that PyTorch gives fresh tensors."""

from collections.abc import Sequence

from cliffless._conv_problem import Shape, dense_strides


def contiguous_strides(shape: Shape) -> Shape:
    return strides_in_order(shape, range(len(shape))[::-1])


def elementwise_strides(shape: Shape, inputs: Sequence[Shape], broadcasts: bool = False) -> Shape:
    """Of a result whose inputs have these strides, once they are expanded to its shape."""
    if not broadcasts:
        usual = [contiguous_strides(shape)]
        if len(shape) == 4:
            usual.append(dense_strides(shape, channels_last=True))
        for layout in usual:
            if 0 in shape or all(_agree(shape, strides, layout) for strides in inputs):
                return layout
        first = inputs[0]
        dense = strides_in_order(shape, sorted(range(len(shape)), key=first.__getitem__))
        if _agree(shape, first, dense) and all(strides == first for strides in inputs):
            return first
    order = list(range(len(shape)))[::-1]
    for start in range(1, len(order)):  # An insertion sort that skips over undecided pairs.
        moving = start
        for other in reversed(range(start)):
            verdict = _compare(shape, inputs, order[other], order[moving])
            if verdict < 0:
                break
            if verdict > 0:
                order[other], order[moving] = order[moving], order[other]
                moving = other
    return strides_in_order(shape, order)


def _compare(shape: Shape, inputs: Sequence[Shape], a: int, b: int) -> int:
    """Positive if axis `a` lies outside axis `b`. The first input that knows decides."""
    for strides in inputs:
        if strides[a] and strides[b]:
            if strides[a] != strides[b]:
                return strides[a] - strides[b]
            if shape[a] > shape[b]:
                return 1
    return 0


def _agree(shape: Shape, strides: Shape, others: Shape) -> bool:
    return all(size == 1 or a == b for size, a, b in zip(shape, strides, others, strict=True))


def strides_in_order(shape: Shape, innermost_first: Sequence[int]) -> Shape:
    strides, step = [0] * len(shape), 1
    for axis in innermost_first:
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)
