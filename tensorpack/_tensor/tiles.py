"""Copy between arrays whose axes lie in different orders, a tile at a time.

NumPy reads such a source one element to a cache line. Where its strides are powers of two, as a
layer's often are, those lines also push one another out of the cache. Tiles are then four times
as fast.
"""

from functools import partial

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._io.threads import cores, run_jobs

_TILE_HEIGHT = 144  # along the source's fastest axis; no power of two, for the same reason
_TILE_WIDTH = 512  # elements along all the other axes
_SHORTEST_SIDE = 32  # An array with a shorter side uses its cache lines well as it is.
_SMALLEST_TILED = 2 * _TILE_HEIGHT * _TILE_WIDTH
_SMALLEST_SHARED = 1 << 21  # elements that are worth a second thread


def contiguous(array: Array) -> Array:
    """The array in row-major order, which is a copy unless it is so already."""
    if array.flags.c_contiguous:
        return array
    result = np.empty(array.shape, array.dtype)
    copy_into(result, array)
    return result


def copy_into(target: Array, source: Array) -> None:
    """`target[...] = source`, for a target whose last axes are its fastest."""
    long_axes = [axis for axis, size in enumerate(source.shape) if size > 1]
    if source.size < _SMALLEST_TILED or source.dtype.hasobject:
        target[...] = source
        return
    fastest = min(long_axes, key=lambda axis: abs(source.strides[axis]))
    height = source.shape[fastest]
    if fastest == long_axes[-1] or min(height, source.size // height) < _SHORTEST_SIDE:
        target[...] = source
        return

    target = np.moveaxis(target, fastest, 0)
    source = np.moveaxis(source, fastest, 0)
    jobs = [partial(_copy_strip, target[index], source[index]) for index in _strips(source.shape)]
    run_jobs(jobs, cores() if source.size >= _SMALLEST_SHARED else 1)


def _strips(shape: tuple[int, ...]) -> list[tuple[slice | int, ...]]:
    """Indices that take all of the first axis, and about a tile's width of the others."""
    axis = len(shape) - 1
    inner_size = 1
    while axis > 1 and inner_size * shape[axis] <= _TILE_WIDTH:
        inner_size *= shape[axis]
        axis -= 1
    step = _TILE_WIDTH // inner_size
    return [
        (slice(None), *outer, slice(start, start + step))
        for outer in np.ndindex(shape[1:axis])
        for start in range(0, shape[axis], step)
    ]


def _copy_strip(target: Array, source: Array) -> None:
    for start in range(0, len(source), _TILE_HEIGHT):
        rows = slice(start, start + _TILE_HEIGHT)
        target[rows] = source[rows].copy(order="K")
