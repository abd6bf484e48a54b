"""Copy a tensor's bytes a chunk at a time, so that memory stays flat whatever its size."""

from collections.abc import Iterator
from typing import IO

import numpy as np

from tensorpack._base.dtypes import BOOL, BY_NAME, Array
from tensorpack._tensor.arrays import InMemory
from tensorpack._tensor.codec import as_bytes
from tensorpack._tensor.core import Order, ReadInto, Tensor, stored
from tensorpack._tensor.orders import arranged

CHUNK_BYTES = 2 << 20
# An array in memory needs no buffer, and fewer writes are faster.
_BUFFERS_PER_CHUNK_IN_MEMORY = 4


def write_values(file: IO[bytes], tensor: Tensor, order: Order = "C") -> None:
    """Write a tensor's values as other formats keep them: little-endian, and in `order`."""
    if tensor.nbytes == 0:
        return
    buffer = np.empty(min(tensor.nbytes, CHUNK_BYTES), np.uint8)
    for chunk in canonical_chunks(arranged(tensor, order, "little"), buffer):
        file.write(chunk.data)


def copy_bytes(file: IO[bytes], read_into: ReadInto, size: int) -> None:
    """Write the first `size` bytes that `read_into` gives."""
    write_values(file, stored(read_into, 0, BY_NAME["uint8"], (size,)))


def are_tied_or_identical(first: Tensor, second: Tensor) -> bool:
    """As `are_identical`, but tied tensors are not read.

    Both tensors must be from one source, since two sources may use the same tie key.
    """
    is_tied = first.tie is not None and first.tie == second.tie
    return is_tied or are_identical(first, second)


def are_identical(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors have the same type and shape, and the same bits in every element."""
    if (first.dtype, first.shape, first.nbytes) != (second.dtype, second.shape, second.nbytes):
        return False
    size = max(min(first.nbytes, CHUNK_BYTES), 1)
    chunks = (
        canonical_chunks(arranged(tensor), np.empty(size, np.uint8)) for tensor in (first, second)
    )
    return all(map(np.array_equal, *chunks))


def canonical_chunks(tensor: Tensor, buffer: Array, *, borrow: bool = False) -> Iterator[Array]:
    """The stored bytes, with each bool 0 or 1, and with the bits after the last element 0.

    Each chunk but the last is a whole multiple of the uint8 `buffer` in length. A chunk is valid
    only until the next chunk is asked for. With `borrow`, a chunk may be a view of the caller's
    own array, which another thread may change between two looks at it.
    """
    dtype = tensor.dtype
    done = 0
    for chunk in _stored_chunks(tensor, buffer, borrow):
        done += len(chunk)
        if dtype is BOOL:
            chunk = np.minimum(chunk, 1)
        elif dtype.packed and done == tensor.nbytes:
            spare_bits = 8 * tensor.nbytes - tensor.size * dtype.bits
            chunk[-1] &= 0xFF >> spare_bits
        yield chunk


def _stored_chunks(tensor: Tensor, buffer: Array, borrow: bool) -> Iterator[Array]:
    read_into = tensor.read_into
    if borrow and isinstance(read_into, InMemory):
        step = _BUFFERS_PER_CHUNK_IN_MEMORY * len(buffer)
        for start in range(0, tensor.nbytes, step):
            yield as_bytes(read_into.array)[start : start + step]
        return
    for start in range(0, tensor.nbytes, len(buffer)):
        chunk = buffer[: tensor.nbytes - start]
        read_into(start, chunk.data)
        yield chunk
