"""Borrows the memory of the caller's arrays, and allocates results.

NumPy is imported on first use. `cliffless run` imports this package before the user's script,
which may still have to set the variables that NumPy's BLAS reads when it loads.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from cliffless._conv_problem import Shape
from cliffless._native import NumberType, bfloat16_bits

if TYPE_CHECKING:
    from numpy.typing import NDArray

    FloatArray = NDArray[Any]

_DLPACK_CPU_DEVICES = (1, 3)  # Ordinary and CUDA-pinned host memory.


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...
    def __dlpack_device__(self) -> Any: ...


class View(NamedTuple):
    array: FloatArray  # Keeps the memory alive.
    shape: Shape
    strides: Shape  # In elements.
    address: int

    @property
    def number_type(self) -> NumberType:
        return NumberType[self.array.dtype.name]

    @property
    def is_channels_last(self) -> bool:
        """Whether channels vary fastest. A tensor that fits both layouts is channels-first."""
        axes = zip(self.shape[2:], self.strides[2:], strict=True)
        spatial = [abs(stride) for size, stride in axes if size > 1]
        return self.shape[1] > 1 and 0 < abs(self.strides[1]) < min(spatial, default=0)


def borrow(name: str, source: SupportsDLPack, like: View | None = None) -> View:
    """It must have the type of `like`."""
    import numpy as np

    array = source if isinstance(source, np.ndarray) else _from_dlpack(name, source)
    if array.dtype.name not in NumberType.__members__ or not array.dtype.isnative:
        raise TypeError(
            f"{name} is {array.dtype}, but must be float32, float64, float16 or bfloat16"
        )
    if like is not None and array.dtype != like.array.dtype:
        raise TypeError(f"{name} is {array.dtype}, but the first operand is {like.array.dtype}")
    if not array.flags.aligned:
        raise ValueError(
            f"{name} has elements that are not aligned to {array.itemsize} bytes; pass a copy"
        )
    return _view(array)


def allocate(shape: Shape, like: View) -> View:
    import numpy as np

    if not like.is_channels_last:
        return _view(np.empty(shape, like.array.dtype))
    return _view(np.moveaxis(np.empty((shape[0], *shape[2:], shape[1]), like.array.dtype), -1, 1))


def _view(array: FloatArray) -> View:
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return View(array, array.shape, strides, array.ctypes.data)


def _from_dlpack(name: str, source: Any) -> NDArray[Any]:
    import numpy as np

    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"{name} is a {type(source).__name__}, not an array that speaks DLPack")
    device = source.__dlpack_device__()[0]
    if device not in _DLPACK_CPU_DEVICES:
        raise ValueError(f"{name} is on DLPack device {device!r}, but must be on the CPU")
    if hasattr(source, "is_neg") and source.is_neg():  # PyTorch would export it unnegated.
        raise ValueError(f"{name} is a lazily negated tensor; pass {name}.resolve_neg()")
    try:
        return np.from_dlpack(source)
    except (BufferError, RuntimeError) as error:
        if (
            not getattr(source, "requires_grad", False)
            and (bits := bfloat16_bits(source)) is not None
        ):
            import ml_dtypes

            return bits.view(ml_dtypes.bfloat16)  # type: ignore[no-any-return]
        raise TypeError(f"{name} cannot be read through DLPack: {error}") from error
