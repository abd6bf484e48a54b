"""Sparse tensors as dense tensors, which are made a range at a time.

`dense` takes each entry's position as one row-major number. `flat_positions` makes those numbers
from an index on each axis, and `expand_pointers` makes such indices from compressed rows.

Indices and values are lazy tensors, so entries that are stored in order stream. Other entries are
sorted in memory. Indices are checked on the first read, before any value is returned.
"""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from tensorpack._base.arithmetic import ceil_div
from tensorpack._base.dtypes import BY_NAME, STRING, Array, DType
from tensorpack._base.errors import TensorPackError
from tensorpack._base.notes import Topic
from tensorpack._source.source import Source
from tensorpack._tensor.core import (
    ReadElements,
    Shape,
    Tensor,
    computed,
    from_elements,
    from_strings,
    read_elements,
    to_array,
)
from tensorpack._tensor.orders import arranged

_INT64 = BY_NAME["int64"]
_POINTER_SIZE = 8
_BLOCK = 1 << 16  # How many elements of the values are read together.

_MADE_DENSE = Topic("converted", "Made 1 sparse tensor dense", "Made {count} sparse tensors dense")


def dense(
    source: Source, name: str, shape: Shape, positions: Tensor, values: Tensor, dense_axes: int = 0
) -> Tensor:
    """The tensor of `shape` that is zero except for `values`. The source gets a note of it.

    Each position is the row-major number of an element or, with `dense_axes`, of a whole row of
    that many trailing axes. Values at the same position add up.
    """
    source.check_shape(name, shape)
    sparse_axes = len(shape) - dense_axes
    row_count = math.prod(shape[:sparse_axes])
    row_length = math.prod(shape[sparse_axes:])
    if not 0 <= sparse_axes <= len(shape) or values.size != positions.size * row_length:
        raise _damaged(source, name, "its indices and its values differ in number")
    entries = _Entries(
        positions.size,
        row_length,
        _index_reader(source, name, positions, row_count),
        partial(read_elements, arranged(values)),
    )
    source.report(_MADE_DENSE, name)
    if values.dtype is STRING:
        source.check_expansion(_POINTER_SIZE * row_count * row_length)
        return from_strings(_dense_strings(entries, row_count).reshape(shape))
    return from_elements(values.dtype, shape, _DenseReader(entries, values.dtype).elements)


def checked_indices(source: Source, name: str, indices: Tensor, limit: int) -> Tensor:
    """The same indices as int64. Reading one that is negative or not below `limit` fails."""
    return from_elements(_INT64, indices.shape, _index_reader(source, name, indices, limit))


def stacked(axes: Sequence[Tensor]) -> Tensor:
    """The `indices` of the format `coo`, from a vector of indices for each axis."""
    shape = (len(axes), axes[0].size)
    return computed(axes[0].dtype, shape, lambda: np.stack([to_array(axis) for axis in axes]))


def flat_positions(source: Source, name: str, shape: Shape, axes: Sequence[Tensor]) -> Tensor:
    """Positions for `dense`, from a tensor of indices for each axis of `shape` (at least one)."""
    source.check_shape(name, shape)
    index_counts = {indices.size for indices in axes}
    if len(axes) != len(shape) or len(index_counts) != 1:
        raise _damaged(source, name, "its indices do not fit its rank")
    readers = [
        _index_reader(source, name, indices, length)
        for indices, length in zip(axes, shape, strict=True)
    ]

    def elements(start: int, stop: int) -> Array:
        positions = np.zeros(stop - start, np.int64)
        for read_indices, length in zip(readers, shape, strict=True):
            positions = positions * length + read_indices(start, stop)
        return positions

    return from_elements(_INT64, (axes[0].size,), elements)


def expand_pointers(source: Source, name: str, pointers: Tensor, count: int) -> Tensor:
    """The row of each of `count` entries, from CSR's pointers to where each row starts."""

    @cache
    def row_starts() -> Array:
        starts = _index_reader(source, name, pointers, count + 1)(0, pointers.size)
        covers_all_entries = len(starts) > 0 and starts[0] == 0 and starts[-1] == count
        if not covers_all_entries or not _is_sorted(starts):
            raise _damaged(source, name, "its row pointers are out of order")
        return starts

    def elements(start: int, stop: int) -> Array:
        rows_begun = np.searchsorted(row_starts(), np.arange(start, stop), "right")
        return rows_begun.astype(np.int64) - 1

    return from_elements(_INT64, (count,), elements)


def _index_reader(source: Source, name: str, indices: Tensor, limit: int) -> ReadElements:
    """Reads `indices` as int64, and refuses an index that is negative or not below `limit`."""
    if indices.dtype.kind not in ("int", "uint"):
        raise _damaged(source, name, f"its indices are of type {indices.dtype.name}")
    source.check_expansion(_INT64.nbytes(indices.size))  # The indices may be a broadcast view.
    row_major = arranged(indices)

    def read(start: int, stop: int) -> Array:
        found = read_elements(row_major, start, stop).astype(np.int64, copy=False)
        if len(found) > 0 and (int(found.min()) < 0 or int(found.max()) >= limit):
            raise _damaged(source, name, "it has an index outside its shape")
        return found

    return read


def _damaged(source: Source, name: str, cause: str) -> TensorPackError:
    return source.error(f"the sparse tensor {name!r:.200} is damaged ({cause})")


def _is_sorted(numbers: Array) -> bool:
    return bool(np.all(numbers[:-1] <= numbers[1:]))


@dataclass(frozen=True)
class _Entries:
    """What a sparse tensor stores: `count` entries, each a position and a row of values."""

    count: int
    row_length: int
    read_positions: ReadElements
    read_values: ReadElements  # It counts values, and not rows.

    def all_rows(self) -> Array:
        values = self.read_values(0, self.count * self.row_length)
        return values.reshape(self.count, self.row_length)


def _dense_strings(entries: _Entries, row_count: int) -> Array:
    strings = np.full((row_count, entries.row_length), "", object)
    strings[entries.read_positions(0, entries.count)] = entries.all_rows()
    return strings


def _sorted_in_memory(entries: _Entries) -> _Entries:
    positions = entries.read_positions(0, entries.count)
    # A stable sort lets values at the same position add up in the order in which they are stored.
    order = np.argsort(positions, kind="stable")
    sorted_positions = positions[order]
    sorted_values = entries.all_rows()[order].ravel()
    return _Entries(
        entries.count,
        entries.row_length,
        lambda start, stop: sorted_positions[start:stop],
        lambda start, stop: sorted_values[start:stop],
    )


class _DenseReader:
    """Makes any range of a dense tensor, from only those blocks of entries that can lie in it."""

    def __init__(self, entries: _Entries, dtype: DType) -> None:
        self._entries = entries
        self._dtype = dtype
        self._entries_per_block = max(_BLOCK // max(entries.row_length, 1), 1)
        self._first_positions: Array | None = None  # The position at which each block starts.
        self._lock = threading.Lock()

    def elements(self, start: int, stop: int) -> Array:
        result = np.zeros(stop - start, self._dtype.numpy)
        previous_position = -1
        for block in self._blocks_within(start, stop):
            positions = self._block_positions(block)
            is_repeat = positions == np.append(previous_position, positions[:-1])
            self._fill(result, start, block, positions, is_repeat)
            previous_position = positions[-1]
        return result

    def _blocks_within(self, start: int, stop: int) -> range:
        """The blocks that can have a value in a range of the dense tensor's elements."""
        with self._lock:
            if self._first_positions is None:
                self._first_positions = self._index_blocks()
        first_row = start // self._entries.row_length
        last_row = (stop - 1) // self._entries.row_length
        # The last block that starts before the range may reach into the range.
        first_block = max(int(np.searchsorted(self._first_positions, first_row)) - 1, 0)
        stop_block = int(np.searchsorted(self._first_positions, last_row, "right"))
        return range(first_block, stop_block)

    def _index_blocks(self) -> Array:
        """The first position of each block. Entries that are out of order are sorted first."""
        first_positions = []
        previous_position = 0
        for block in range(ceil_div(self._entries.count, self._entries_per_block)):
            positions = self._block_positions(block)
            if positions[0] < previous_position or not _is_sorted(positions):
                self._entries = _sorted_in_memory(self._entries)
                return self._index_blocks()
            first_positions.append(positions[0])
            previous_position = positions[-1]
        return np.array(first_positions, np.int64)

    def _block_positions(self, block: int) -> Array:
        first_entry = block * self._entries_per_block
        stop_entry = min(first_entry + self._entries_per_block, self._entries.count)
        return self._entries.read_positions(first_entry, stop_entry)

    def _fill(
        self, result: Array, start: int, block: int, positions: Array, is_repeat: Array
    ) -> None:
        """Put a block's values into `result`, which holds the elements from `start` on."""
        row_length = self._entries.row_length
        first_column = 0
        stop_column = row_length
        if len(positions) == 1:
            # A single row may be far longer than the range, so only its part in the range is read.
            row_start = int(positions[0]) * row_length
            first_column = max(start - row_start, 0)
            stop_column = min(start + len(result) - row_start, row_length)
            if first_column >= stop_column:
                return
        first_entry = block * self._entries_per_block
        last_entry = first_entry + len(positions) - 1
        values = self._entries.read_values(
            first_entry * row_length + first_column, last_entry * row_length + stop_column
        )
        columns = np.arange(first_column, stop_column)
        places = (positions[:, None] * row_length + (columns - start)).ravel()
        in_range = (places >= 0) & (places < len(result))
        repeats = np.repeat(is_repeat, len(columns))
        # The first value at a position is assigned. Adding it to 0 would change -0 and some NaNs.
        assigned = in_range & ~repeats
        result[places[assigned]] = values[assigned]
        added = in_range & repeats
        with np.errstate(all="ignore"):
            np.add.at(result, places[added], values[added])
