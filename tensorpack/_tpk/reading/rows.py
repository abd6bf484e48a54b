"""The rows of one tensor, read in any order, with each block verified only once."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any, Protocol

import numpy as np

from tensorpack._base.arithmetic import align_down, ceil_div
from tensorpack._base.dtypes import STRING, Array, DType
from tensorpack._io.input import MIB
from tensorpack._tensor import codec
from tensorpack._tensor.core import Tensor, read_bytes, to_array
from tensorpack._tensor.views import take
from tensorpack._tpk.layout.index import Entry
from tensorpack._tpk.reading.mapped import MappedFile

_CACHE_SIZE = 64 * MIB
_MOST_BLOCKS_IN_CACHED_READ = 2  # a longer read gains little from the cache, and would flush it


class Rows(Protocol):
    """Verified, writable copies of a tensor's rows. The caller keeps each number in range."""

    def row(self, number: int) -> Any:
        """What `array[number]` would give."""

    def rows(self, numbers: Array) -> Iterable[Any]:
        """The row for each of `numbers`."""


class MappedRows:
    """Rows of a raw, mapped tensor whose elements are each one or more whole bytes."""

    def __init__(self, mapped: MappedFile, entry: Entry, dtype: DType, block_size: int) -> None:
        self._mapped = mapped
        self._entry = entry
        self._dtype = dtype
        self._block_size = block_size
        elements = mapped.unverified_bytes(entry).view(dtype.numpy)
        self._view = elements.reshape(entry.shape, order=entry.order)
        self._needs_byte_swap = dtype.word > 1 and entry.byteorder != sys.byteorder
        self._row_size = entry.stored_length // max(entry.shape[0], 1)
        # A block leaves this set only once it has passed, so racing threads at worst both check it.
        self._unverified_blocks = set(range(ceil_div(entry.stored_length, block_size)))

    def row(self, number: int) -> Any:
        if self._needs_byte_swap:
            return self.rows(np.array([number]))[0]
        if self._unverified_blocks:
            self._verify(self._blocks_of_row(number))
        return self._view[number].copy()

    def rows(self, numbers: Array) -> Array:
        if self._unverified_blocks:
            block_ranges = set(map(self._blocks_of_row, numbers.tolist()))
            self._verify(chain.from_iterable(block_ranges))
        batch = np.ascontiguousarray(self._view[numbers])
        if self._needs_byte_swap:  # the batch is writable, so this swaps its bytes in place
            codec.decode(codec.as_bytes(batch), self._dtype, batch.size, self._entry.byteorder)
        return batch

    def _blocks_of_row(self, number: int) -> range:
        """The numbers of the blocks that a row touches."""
        if self._entry.order == "F":  # a row has an element in every part of the tensor
            first_byte = 0
            last_byte = self._entry.stored_length - 1
        else:
            first_byte = number * self._row_size
            last_byte = first_byte + self._row_size - 1
        return range(first_byte // self._block_size, last_byte // self._block_size + 1)

    def _verify(self, block_numbers: Iterable[int]) -> None:
        due = self._unverified_blocks.intersection(block_numbers)
        if due:
            self._mapped.verify_blocks(self._entry, sorted(due))
            self._unverified_blocks.difference_update(due)


class CachedRows:
    """Rows of any tensor in any file, through a cache of verified blocks or decoded frames."""

    def __init__(self, tensor: Tensor, block_size: int) -> None:
        self._tensor = _with_block_cache(tensor, block_size)
        # A row of these cannot be found, or cannot be gathered, without reading the whole tensor.
        self._needs_whole_array = tensor.dtype is STRING or tensor.order == "F"
        self._whole_array: Array | None = None

    def row(self, number: int) -> Any:
        if not self._needs_whole_array:
            return take(self._tensor, number)
        if self._whole_array is None:
            self._whole_array = to_array(self._tensor)
        row = self._whole_array[number]
        return row.copy() if isinstance(row, np.ndarray) else row

    def rows(self, numbers: Array) -> list[Any]:
        return [self.row(number) for number in numbers.tolist()]


def _with_block_cache(tensor: Tensor, block_size: int) -> Tensor:
    """The same tensor, whose short reads are served from the blocks that were used most lately."""

    @lru_cache(max(_CACHE_SIZE // block_size, _MOST_BLOCKS_IN_CACHED_READ))
    def block_at(block_start: int) -> Array:
        return read_bytes(tensor, block_start, min(block_start + block_size, tensor.nbytes))

    def read_into(start: int, buffer: memoryview) -> None:
        if len(buffer) > _MOST_BLOCKS_IN_CACHED_READ * block_size:
            tensor.read_into(start, buffer)
            return
        stop = start + len(buffer)
        done = 0
        for block_start in range(align_down(start, block_size), stop, block_size):
            part = block_at(block_start)[start + done - block_start : stop - block_start]
            buffer[done : done + len(part)] = part.data
            done += len(part)

    return replace(tensor, read_into=read_into)
