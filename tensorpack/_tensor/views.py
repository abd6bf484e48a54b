"""Strided views of a lazy tensor, such as the views of a storage that PyTorch's files hold.

Offsets and strides count elements, and none is negative.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorpack._base.dtypes import STRING, Array
from tensorpack._io.threads import run_jobs
from tensorpack._tensor.allocation import allocate
from tensorpack._tensor.boxes import boxes
from tensorpack._tensor.core import (
    Order,
    ReadInto,
    Shape,
    Tensor,
    from_elements,
    frozen_by_mypy,
    read_elements,
    stored,
    to_array,
)
from tensorpack._tensor.tiles import contiguous, copy_into

SMALL_GAP = 256 << 10  # reading across a gap of fewer bytes beats making two reads
_LARGEST_READ = 8 << 20  # bytes that are held for one read of a view


def elements_reached(shape: Shape, strides: Sequence[int]) -> int:
    """How many elements of its storage a view reaches across."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def axis_order(shape: Shape, strides: Shape, unit: int) -> tuple[int, ...] | None:
    """The axes from the slowest in memory to the fastest, if they are a transposition of C order.

    `unit` is the stride of neighbouring elements. An array with gaps or overlaps gives None.
    """

    def has_no_gaps(axes: Shape) -> bool:
        expected = unit
        for axis in reversed(axes):
            if shape[axis] > 1 and strides[axis] != expected:
                return False
            expected *= shape[axis]
        return True

    in_c_order = tuple(range(len(shape)))
    if 0 in shape or has_no_gaps(in_c_order):
        return None
    by_stride = tuple(sorted(in_c_order, key=lambda axis: -strides[axis]))
    return by_stride if has_no_gaps(by_stride) else None


def dense_strides(shape: Shape, order: Order) -> Shape:
    """The strides of an array whose elements lie in `order`, with no gaps."""
    if order == "C":
        return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return tuple(math.prod(shape[:axis]) for axis in range(len(shape)))


def is_dense(shape: Shape, strides: Sequence[int], order: Order) -> bool:
    """Whether a view's elements lie in `order` with no gaps. An axis of size 1 has no say."""
    axes = zip(shape, strides, dense_strides(shape, order), strict=True)
    return 0 in shape or all(size == 1 or given == dense for size, given, dense in axes)


@frozen_by_mypy
class Gathered:
    """The `ReadInto` of a view that is not one run of bytes, which shows where the view lies."""

    read_into: ReadInto
    storage: Tensor
    offset: int
    strides: Shape

    def __call__(self, start: int, buffer: memoryview) -> None:
        self.read_into(start, buffer)


def strided(storage: Tensor, offset: int, shape: Shape, strides: Sequence[int]) -> Tensor:
    """A view of a storage, whose elements are whole bytes.

    The caller has checked that the view lies within the storage. Equal views of a storage that
    has a tie key are tied.
    """
    dtype = storage.dtype
    start = dtype.nbytes(offset)
    if is_dense(shape, strides, "C"):
        view = stored(storage.read_into, start, dtype, shape, storage.byteorder, "C")
    elif is_dense(shape, strides, "F"):
        view = stored(storage.read_into, start, dtype, shape, storage.byteorder, "F")
    else:
        view = from_elements(dtype, shape, partial(gather_range, storage, offset, shape, strides))
        view = replace(view, read_into=Gathered(view.read_into, storage, offset, tuple(strides)))
    if storage.tie is None:
        return view
    used_strides = tuple(stride for size, stride in zip(shape, strides, strict=True) if size != 1)
    return replace(view, tie=(storage.tie, dtype.code, offset, shape, used_strides))


def gather_range(
    storage: Tensor, offset: int, shape: Shape, strides: Sequence[int], start: int, stop: int
) -> Array:
    """A row-major range of a view's elements."""
    parts = []
    for box in boxes(shape, start, stop):
        corner = sum(cut.start * stride for cut, stride in zip(box, strides, strict=False))
        box_shape = tuple(cut.stop - cut.start for cut in box) + shape[len(box) :]
        parts.append(_gather_box(storage, offset + corner, box_shape, strides).reshape(-1))
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _gather_box(storage: Tensor, offset: int, shape: Shape, strides: Sequence[int]) -> Array:
    """With over two axes, a read fills thin slivers, so the values are gathered in stored order."""
    if sum(size > 1 for size in shape) <= 2:
        return gather(storage, offset, shape, strides)
    axes = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    as_stored = gather(storage, offset, tuple(shape[a] for a in axes), [strides[a] for a in axes])
    return contiguous(as_stored.transpose(np.argsort(axes)))


def gather(
    storage: Tensor,
    offset: int,
    shape: Shape,
    strides: Sequence[int],
    gap: int = SMALL_GAP,
    workers: int = 1,
) -> Array:
    """Read a view into a new array. No read crosses `gap` or more bytes that are not needed."""
    if is_dense(shape, strides, "C"):
        count = math.prod(shape)
        start = offset if count else 0  # an empty view may point anywhere
        return read_elements(storage, start, start + count).reshape(shape)

    def fill(part: Array, start: int) -> None:
        flat = read_elements(storage, start, start + elements_reached(part.shape, strides))
        # An axis of size 1 may have a stride that is too large for NumPy.
        byte_strides = [
            stride * flat.itemsize if size > 1 else 0
            for size, stride in zip(part.shape, strides, strict=True)
        ]
        copy_into(
            part, np.ndarray(part.shape, flat.dtype, flat.view(np.uint8), strides=byte_strides)
        )

    result = allocate(shape, storage.dtype.numpy)
    gap_elements = 8 * gap // storage.dtype.bits
    max_elements = 8 * _LARGEST_READ // storage.dtype.bits
    parts = _split_into_reads(result, offset, strides, gap_elements, max_elements)
    run_jobs([partial(fill, part, start) for part, start in parts], workers)
    return result


def _split_into_reads(
    result: Array, offset: int, strides: Sequence[int], gap: int, max_elements: int
) -> Iterator[tuple[Array, int]]:
    """Halve a view along its widest stride until each part is worth one read.

    This gives each part of `result`, and the offset at which that part starts in the storage.
    """
    long_axes = [axis for axis, size in enumerate(result.shape) if size > 1]
    long_axes.sort(key=lambda axis: strides[axis])
    reach = 1
    widest_gap = 0
    for axis in long_axes:
        widest_gap = max(widest_gap, strides[axis] - reach)
        reach += (result.shape[axis] - 1) * strides[axis]
    if reach <= max_elements and widest_gap < gap:
        yield result, offset
        return
    axis = long_axes[-1]
    half = result.shape[axis] // 2
    earlier_axes = (slice(None),) * axis
    first_half = result[(*earlier_axes, slice(half))]
    second_half = result[(*earlier_axes, slice(half, None))]
    second_offset = offset + half * strides[axis]
    yield from _split_into_reads(first_half, offset, strides, gap, max_elements)
    yield from _split_into_reads(second_half, second_offset, strides, gap, max_elements)


# NumPy's basic indexing of a lazy tensor, which reads only what the index picks.


def _basic_index(index: Any) -> tuple[Any, ...]:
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
    items = _basic_index(index)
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
