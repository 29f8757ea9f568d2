"""Arrays with the alignment and layout that kernels need."""

import math
from typing import get_type_hints

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line, so that a vector or a short row does not straddle two.

    They share no line with other arrays, which other threads may be writing.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 2 * _CACHE_LINE, dtype=np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def plain(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Contiguous and writable: any other kind of array would be compiled for afresh."""
    array = np.ascontiguousarray(array, dtype=dtype)
    return array if array.flags.writeable else array.copy()


def record_dtype(fields: type) -> np.dtype:
    """The dtype of a record whose `int` and `float` fields a class declares. Each takes 64 bits.

    Kernels read a record's fields as attributes, so the class also serves as its type annotation.
    """
    formats = {int: np.int64, float: np.float64}
    return np.dtype([(name, formats[kind]) for name, kind in get_type_hints(fields).items()], align=True)
