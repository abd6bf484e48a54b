"""Read a tensor a slab at a time, to fill memory of any layout without a second copy."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorpack._base.dtypes import STRING, Array
from tensorpack._tensor.allocation import allocate
from tensorpack._tensor.core import Shape, Tensor, read_elements, to_array

SLAB_BYTES = 16 << 20


def slabs(tensor: Tensor) -> Iterator[tuple[Any, Array]]:
    """Each slab's index in the whole array, and its values. They come in the stored order."""
    if tensor.nbytes <= SLAB_BYTES or tensor.dtype is STRING:
        yield ..., to_array(tensor)
        return
    is_reversed = tensor.order == "F"
    shape = tensor.shape[::-1] if is_reversed else tensor.shape
    most_elements = SLAB_BYTES // tensor.dtype.numpy.itemsize
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most_elements)
    row_shape = shape[axis + 1 :]
    row_size = math.prod(row_shape)
    step = most_elements // row_size
    done = 0
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            count = min(step, shape[axis] - start)
            slab = read_elements(tensor, done, done + count * row_size).reshape(count, *row_shape)
            done += slab.size
            index = (*outer, slice(start, start + count), ...)
            yield (index[::-1], slab.T) if is_reversed else (index, slab)


def in_memory_order(tensor: Tensor, axes: Shape) -> Array:
    """The whole tensor, with these axes from the slowest in memory to the fastest."""
    shape = tuple(tensor.shape[axis] for axis in axes)
    array = allocate(shape, tensor.dtype.numpy).transpose(np.argsort(axes))
    for index, slab in slabs(tensor):
        array[index] = slab
    return array
