"""NumPy's basic indexing of a lazy tensor, which reads only what the index picks."""

import operator
from typing import Any

import numpy as np

from tensorpack._base.dtypes import STRING
from tensorpack._tensor.core import Shape, Tensor, to_array
from tensorpack._tensor.views import SMALL_GAP, dense_strides, gather


def basic_index(index: Any) -> tuple[Any, ...]:
    """`index` as a tuple, or an IndexError if it is more than NumPy's basic indexing."""
    items = index if isinstance(index, tuple) else (index,)
    for item in items:
        is_integer = isinstance(item, int | np.integer) and not isinstance(item, bool)
        if not (is_integer or item is None or item is Ellipsis or isinstance(item, slice)):
            raise IndexError(
                f"a slice takes integers, slices, ... and None, not {type(item).__name__}. "
                "Read a range, and index the array that it gives."
            )
    return items


def take(tensor: Tensor, index: Any, gap: int = SMALL_GAP, workers: int = 1) -> Any:
    """What `to_array(tensor)[index]` gives. A tensor of strings is read whole.

    `gap` and `workers` are as for `views.gather`.
    """
    items = basic_index(index)
    # NumPy checks the index, and gives the result's shape, on an array that takes no memory.
    model = np.broadcast_to(np.zeros((), bool), tensor.shape)[items]
    if tensor.dtype is STRING:
        strings = to_array(tensor)[items]
        return strings.copy() if isinstance(strings, np.ndarray) else strings
    box = _read_box(tensor, _picked_positions(items, tensor.shape), gap, workers)
    result = np.asarray(box, order="C").reshape(model.shape)
    return result if isinstance(model, np.ndarray) else result[()]


def _picked_positions(items: tuple[Any, ...], shape: Shape) -> list[range]:
    """The positions that a valid index picks along each axis."""
    cuts = [item for item in items if item is not None]
    if Ellipsis not in cuts:
        cuts.append(Ellipsis)
    at = cuts.index(Ellipsis)
    named_axes = len(cuts) - 1
    cuts[at : at + 1] = [slice(None)] * (len(shape) - named_axes)

    picked = []
    for cut, size in zip(cuts, shape, strict=True):
        if isinstance(cut, slice):
            picked.append(range(size)[cut])
        else:
            position = range(size)[operator.index(cut)]
            picked.append(range(position, position + 1))
    return picked


def _read_box(tensor: Tensor, picked: list[range], gap: int, workers: int) -> Any:
    """The picked elements. They are read in rising order, and reversed where a step is negative."""
    offset = 0
    strides = []
    reversals = []
    for positions, stride in zip(picked, dense_strides(tensor.shape, tensor.order), strict=True):
        if positions:
            offset += min(positions[0], positions[-1]) * stride
        strides.append(abs(positions.step) * stride)
        reversals.append(slice(None, None, 1 if positions.step > 0 else -1))
    shape = tuple(map(len, picked))
    index: Any = (*reversals, ...)
    return gather(tensor, offset, shape, strides, gap, workers)[index]
