"""A tensor that is stored in pieces, each of which fills a box of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tensorpack._base.dtypes import STRING, Array, DType
from tensorpack._tensor.boxes import boxes
from tensorpack._tensor.core import (
    Shape,
    Tensor,
    from_elements,
    from_strings,
    to_array,
)
from tensorpack._tensor.views import dense_strides, gather


@dataclass(frozen=True)
class Pieces:
    """The pieces of one tensor. `starts` and `sizes` have a row for each piece."""

    starts: Array
    sizes: Array
    tensor: Callable[[int], Tensor]  # takes a row's number, and is called only to read values
    overlap_error: Callable[[], Exception]


def misfit(shape: Shape, starts: Array, sizes: Array) -> str | None:
    """How some boxes fail to fill a shape, if their bounds or their total size shows it."""
    whole = np.array(shape, np.int64)
    if ((starts < 0) | (sizes < 0) | (starts > whole) | (sizes > whole - starts)).any():
        return "lie outside its shape"
    if sum(sizes.prod(axis=1).tolist()) != math.prod(shape):
        return "do not add up to its shape"
    return None


def overlap(starts: Array, sizes: Array) -> bool:
    """Whether any two boxes share an element. None of them is empty."""
    if starts.shape[1] == 0:
        return len(starts) > 1
    # In the order of the axis with the most cuts, a box can meet only its next few neighbours.
    axis = max(range(starts.shape[1]), key=lambda axis: len(np.unique(starts[:, axis])))
    order = np.argsort(starts[:, axis])
    stops = (starts + sizes)[order]
    starts = starts[order]
    first_beyond = np.searchsorted(starts[:, axis], stops[:, axis])
    for number in np.flatnonzero(first_beyond > np.arange(len(starts)) + 1).tolist():
        near = slice(number + 1, first_beyond[number])
        meets = (starts[near] < stops[number]) & (stops[near] > starts[number])
        if meets.all(axis=1).any():
            return True
    return False


def from_pieces(dtype: DType, shape: Shape, pieces: Pieces) -> Tensor:
    """The whole tensor, of pieces that have passed `misfit`. Only strings are joined at once."""

    def read(cuts: tuple[slice, ...]) -> Array:
        inner_shape = shape[len(cuts) :]
        start = [cut.start for cut in cuts] + [0] * len(inner_shape)
        stop = [cut.stop for cut in cuts] + list(inner_shape)
        return _join_box(dtype, pieces, np.array(start, np.int64), np.array(stop, np.int64))

    def elements(start: int, stop: int) -> Array:
        parts = [read(cuts).reshape(-1) for cuts in boxes(shape, start, stop)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    if dtype is STRING:
        return from_strings(read(()))
    return from_elements(dtype, shape, elements)


def _join_box(dtype: DType, pieces: Pieces, start: Array, stop: Array) -> Array:
    """The values of a box of the whole tensor, from each piece that reaches into the box."""
    box_shape = tuple((stop - start).tolist())
    common_starts = np.maximum(pieces.starts, start)
    common_sizes = np.minimum(pieces.starts + pieces.sizes, stop) - common_starts
    numbers = np.flatnonzero((common_sizes > 0).all(axis=1)).tolist()
    if sum(common_sizes[numbers].prod(axis=1).tolist()) != math.prod(box_shape):
        raise pieces.overlap_error()

    def read_common(number: int) -> Array:
        start_in_piece = common_starts[number] - pieces.starts[number]
        sizes = tuple(common_sizes[number].tolist())
        return read_box(pieces.tensor(number), start_in_piece.tolist(), sizes)

    if len(numbers) == 1:
        return read_common(numbers[0])
    values = np.empty(box_shape, dtype.numpy)
    is_filled = np.zeros(box_shape, bool)
    for number in numbers:
        place = _index(common_starts[number] - start, common_sizes[number])
        values[place] = read_common(number)
        is_filled[place] = True
    if not is_filled.all():
        raise pieces.overlap_error()
    return values


def read_box(tensor: Tensor, start: Sequence[int], sizes: Shape) -> Array:
    """A new array of the box of a tensor that begins at `start`."""
    if tensor.dtype is STRING:
        return np.asarray(to_array(tensor)[_index(start, sizes)], object)
    strides = dense_strides(tensor.shape, tensor.order)
    return gather(tensor, _offset(start, strides), sizes, strides)


def _offset(start: Sequence[int], strides: Shape) -> int:
    return sum(at * stride for at, stride in zip(start, strides, strict=True))


def _index(start: Sequence[int] | Array, sizes: Sequence[int] | Array) -> tuple[slice, ...]:
    return tuple(slice(at, at + size) for at, size in zip(start, sizes, strict=True))
