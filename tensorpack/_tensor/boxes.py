"""Cut a row-major range of an array's elements into a few rectangular boxes."""

import math
from collections.abc import Iterator

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._tensor.tiles import contiguous


def boxes(shape: tuple[int, ...], start: int, stop: int) -> Iterator[tuple[slice, ...]]:
    """The boxes that hold elements `start` to `stop`, in order, as slices of the leading axes.

    >>> [[(cut.start, cut.stop) for cut in box] for box in boxes((3, 4), 2, 12)]
    [[(0, 1), (2, 4)], [(1, 3)]]
    """
    if start >= stop:
        return
    if not shape:
        yield ()
        return
    row_size = math.prod(shape[1:])
    while start < stop:
        row, start_in_row = divmod(start, row_size)
        whole_rows = (stop - start) // row_size
        if start_in_row == 0 and whole_rows:
            yield (slice(row, row + whole_rows),)
            start += whole_rows * row_size
        else:
            stop_in_row = min(stop - row * row_size, row_size)
            for inner in boxes(shape[1:], start_in_row, stop_in_row):
                yield (slice(row, row + 1), *inner)
            start = row * row_size + stop_in_row


def flat_range(array: Array, start: int, stop: int) -> Array:
    """`array.ravel()[start:stop]`, without copying the rest of a strided array."""
    if array.flags.c_contiguous:
        return array.reshape(-1)[start:stop]
    parts = [contiguous(array[box]).reshape(-1) for box in boxes(array.shape, start, stop)]
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts, dtype=array.dtype)
