"""New arrays, with our own error where they do not fit in memory."""

import math
import sys
from typing import Any

import numpy as np

from tensorpack._base.arithmetic import align_up
from tensorpack._base.dtypes import Array
from tensorpack._base.errors import refusal

_HUGE_PAGE = 2 << 20
_CACHE_LINE = 64
_FIRST_SHARED_SIZE = 2 * _HUGE_PAGE
_LARGEST_SHARED_SIZE = 16 * _HUGE_PAGE


def allocate(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """`np.empty`, with the error `limit` where the array cannot fit in memory."""
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError) as error:
        count = math.prod(shape) if isinstance(shape, tuple) else shape
        gigabytes = count * np.dtype(dtype).itemsize / 1e9
        raise refusal(
            "limit",
            None,
            f"an array of about {gigabytes:,.1f} GB does not fit in memory",
            "Pack the file, and read the tensor in parts with slice().",
        ) from error


def allocate_bytes(size: int) -> Array:
    """A new uint8 array that is quick to fill once.

    On Linux, NumPy asks for huge pages for an array of 4 MiB or more, but does not start the array
    on a huge page. Its ends then take hundreds of page faults, which cost a fifth of a load.
    """
    if size < 2 * _HUGE_PAGE or sys.platform != "linux":
        return allocate(size, np.uint8)
    spacious = allocate(size + _HUGE_PAGE, np.uint8)
    bytes_to_boundary = -spacious.ctypes.data % _HUGE_PAGE
    return spacious[bytes_to_boundary : bytes_to_boundary + size]


class SharedPages:
    """Memory for arrays that are too small for huge pages of their own, and are made together.

    Small pages take as long to fault in as their bytes take to inflate. The price is that an array
    keeps its neighbours' memory, up to 32 MiB, until all are freed.
    """

    def __init__(self) -> None:
        self._free = np.empty(0, np.uint8)
        self._next_size = _FIRST_SHARED_SIZE

    def allocate_bytes(self, size: int) -> Array:
        if size >= 2 * _HUGE_PAGE:
            return allocate_bytes(size)
        if size > len(self._free):
            self._free = allocate_bytes(self._next_size)
            self._next_size = min(2 * self._next_size, _LARGEST_SHARED_SIZE)
        array = self._free[:size]
        self._free = self._free[align_up(size, _CACHE_LINE) :]
        return array
