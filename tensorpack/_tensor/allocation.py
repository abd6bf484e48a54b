"""New arrays, with our own error where they do not fit in memory."""

import math
import sys
from typing import Any

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import refusal

_HUGE_PAGE = 2 << 20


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
