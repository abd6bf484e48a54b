"""Write a tensor in pieces from several processes or threads, and then join their checksums.

A piece may begin and end anywhere in a block. So each writer gives back the CRC of each fragment
of a block that it wrote, and those combine into the blocks' checksums with no second read.
"""

import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tensorpack._base.checksum import crc32, crc32_combine
from tensorpack._tensor.chunks import CHUNK_BYTES, canonical_chunks
from tensorpack._tensor.core import Tensor
from tensorpack._tpk.layout.header import BLOCK_SIZE


class Fragment(NamedTuple):
    """A run of bytes that lies within one block."""

    checksum: int
    length: int


def write_piece(path: str, tensor_offset: int, start: int, piece: Tensor) -> list[Fragment]:
    """Write `piece` from byte `start` of the tensor that lies at `tensor_offset` of a file.

    Writing the same piece twice does no harm. The piece is on the disk when this returns, because
    the machine that wrote it may go down as soon as it has reported.
    """
    fragments = []
    with open(path, "r+b") as file:
        file.seek(tensor_offset + start)
        for chunk in canonical_chunks(piece, np.empty(CHUNK_BYTES, np.uint8)):
            file.write(chunk.data)
            fragments += fragments_of(chunk.data, start)
            start += len(chunk)
        file.flush()
        os.fsync(file.fileno())
    return fragments


def fragments_of(data: memoryview, start: int, block_size: int = BLOCK_SIZE) -> list[Fragment]:
    """Cut bytes that begin at byte `start` of a tensor at the edges of the tensor's blocks."""
    fragments = []
    done = 0
    while done < len(data):
        room_in_block = block_size - (start + done) % block_size
        part = data[done : done + room_in_block]
        fragments.append(Fragment(crc32(part), len(part)))
        done += len(part)
    return fragments


def checksums_from(fragments: Iterable[Fragment], block_size: int = BLOCK_SIZE) -> list[int]:
    """The checksums of a tensor's blocks, from all its fragments in order."""
    checksums: list[int] = []
    start = 0
    for checksum, length in fragments:
        starts_a_block = start % block_size == 0
        if starts_a_block:
            checksums.append(checksum)
        else:
            checksums[-1] = crc32_combine(checksums[-1], checksum, length)
        start += length
    return checksums
