"""Arrays with the alignment and layout that kernels need."""

import math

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
