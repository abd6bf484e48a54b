"""Assemble a .tpk: write tensors at their places, add the index, and commit the file."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple, get_args

import numpy as np

from tensorpack._base.checksum import crc32, crc32_combine
from tensorpack._base.dtypes import BOOL, BY_NAME, Array
from tensorpack._base.errors import file_error, refusal, system_calls
from tensorpack._io.input import MIB
from tensorpack._io.locate import open_input
from tensorpack._io.output import Output
from tensorpack._io.threads import cores, run_jobs
from tensorpack._tensor.arrays import InMemory
from tensorpack._tensor.chunks import CHUNK_BYTES, canonical_chunks
from tensorpack._tensor.core import ByteOrder, Order, Tensor, stored
from tensorpack._tensor.transforms.names import ties
from tensorpack._tpk.layout.header import ALIGNMENT, BLOCK_SIZE
from tensorpack._tpk.layout.plan import (
    EncodedRange,
    EncodedRanges,
    Plan,
    build_header_and_index,
    plan_file,
)
from tensorpack._tpk.writing.compress import Compressor

Progress = Callable[[int, int], object]  # takes the bytes written so far, and the bytes to write

_PIECE_SIZE = MIB // 2  # this much stays in the cache between its checksums and its write
_MOST_WRITERS = 2
_WIDEST_WRITTEN_GAP = 4096  # seeking over a narrower gap costs more than writing zeros to it


def check_orders(file: str, order: object, byteorder: object) -> None:
    """Refuse a caller's `order` or `byteorder` option that is not one of its two values."""
    options = (("order", order, get_args(Order)), ("byteorder", byteorder, get_args(ByteOrder)))
    for option, given, allowed in options:
        if given not in allowed:
            choices = " or ".join(map(repr, allowed))
            raise refusal("bad_argument", file, f"{option} cannot be {given!r}", f"Use {choices}.")


def write_tensors(
    output: Output,
    tensors: Mapping[str, Tensor],
    metadata: Mapping[str, Any],
    *,
    align: int = ALIGNMENT,
    block_size: int = BLOCK_SIZE,
    compress: bool = False,
    progress: Progress | None = None,
) -> int:
    """Write a whole file, commit it, and return its size. Each tensor keeps the orders it has."""
    plan = plan_file(output.name, tensors, metadata, align, block_size)
    on_written = None
    if progress is not None:
        total = sum(tensors[name].nbytes for name in plan.offsets)
        on_written = _running_total(progress, total)
    if compress:
        ranges = compress_all(output, plan, tensors, on_written)
        return copy_into_place(output, tensors, ranges, metadata, align, block_size)
    return _write_planned(output, plan, tensors, on_written)


def _write_planned(
    output: Output,
    plan: Plan,
    tensors: Mapping[str, Tensor],
    on_written: Callable[[int], object] | None = None,
) -> int:
    with system_calls(output.name, "write"):
        output.reserve(plan.header.file_size)
    Assembler(output, plan.header.block_size, on_written=on_written).finish(plan, tensors)
    return plan.header.file_size


def compress_all(
    temporary: Output,
    raw_plan: Plan,
    tensors: Mapping[str, Tensor],
    on_read: Callable[[int], object] | None,
) -> dict[str, EncodedRange]:
    """Write the tensors that shrink to `temporary`, and say where each lies."""
    compressor = Compressor(Assembler(temporary).write_bytes, raw_plan.header.alignment, on_read)
    ranges = {}
    end = 0
    for name in raw_plan.offsets:
        encoded = compressor.compress(tensors[name], end)
        if encoded is not None:
            ranges[name] = encoded
            end += encoded.length
    return ranges | {
        name: ranges[first] for name, first in ties(tensors).items() if first in ranges
    }


def copy_into_place(
    temporary: Output,
    tensors: Mapping[str, Tensor],
    ranges: EncodedRanges,
    metadata: Mapping[str, Any],
    align: int,
    block_size: int = BLOCK_SIZE,
) -> int:
    """As `write_tensors`, to the target of an output that has served as a temporary file.

    The bytes of `ranges` are read back from `temporary`, which is then closed.
    """
    with temporary, read_back(temporary, ranges) as stored_bytes, Output(temporary.target) as final:
        plan = plan_file(final.name, tensors, metadata, align, block_size, ranges)
        return _write_planned(final, plan, {**tensors, **stored_bytes})


@contextmanager
def read_back(temporary: Output, ranges: EncodedRanges) -> Iterator[dict[str, Tensor]]:
    """The bytes that each range has in `temporary`, as a lazy uint8 vector."""
    with system_calls(temporary.name, "write"):
        temporary.file.flush()
    with open_input(temporary.file) as written:
        written.name = temporary.name
        yield {
            name: stored(written.read_into, encoded.offset, BY_NAME["uint8"], (encoded.length,))
            for name, encoded in ranges.items()
        }


def _running_total(progress: Progress, total: int) -> Callable[[int], None]:
    """A function that adds up the counts of bytes that it is given, and tells `progress`."""
    done = 0

    def add(count: int) -> None:
        nonlocal done
        done += count
        progress(done, total)

    return add


class Assembler:
    """Writes tensors to an output in any order, through one reused buffer, and then the index."""

    def __init__(
        self,
        output: Output,
        block_size: int = BLOCK_SIZE,
        *,
        untouched_from: int = 0,
        on_written: Callable[[int], object] | None = None,
    ) -> None:
        """Other processes may write to the output, but only before the offset `untouched_from`.

        `on_written` is called with the length of each part of a tensor that has been written.
        """
        self._output = output
        self._block_size = block_size
        self._on_written = on_written
        self._buffer = np.empty(max(CHUNK_BYTES, block_size), np.uint8)
        self._position: int | None = 0  # the output's file position, where that is known
        self._untouched_from = untouched_from

    def write_tensor(self, tensor: Tensor, offset: int) -> list[int]:
        """Write a tensor's stored bytes at `offset`, and return the checksums of its blocks."""
        read_into = tensor.read_into
        is_one_block = tensor.nbytes <= self._block_size
        # A bool array may hold bytes other than 0 and 1, which `canonical_chunks` must correct.
        if type(read_into) is InMemory and is_one_block and tensor.dtype is not BOOL:
            data = read_into.array.tobytes()  # for many small tensors, this is far less work
            self.write_bytes(data, offset)
            if self._on_written:
                self._on_written(len(data))
            return [crc32(data)]

        checksums: list[int] = []
        for chunk in canonical_chunks(tensor, self._buffer, borrow=True):
            checksums += self._write_chunk(chunk, offset, type(read_into) is InMemory)
            offset += len(chunk)
            if self._on_written:
                self._on_written(len(chunk))
        return checksums

    def finish(
        self,
        plan: Plan,
        tensors: Mapping[str, Tensor],
        already_written: Mapping[str, list[int]] | None = None,
    ) -> None:
        """Write the planned tensors, then the header and the index, and commit the file.

        `already_written` has the block checksums of each tensor that is at its planned offset.
        """
        already_written = already_written or {}
        checksums: list[int] = []
        for name, offset in plan.offsets.items():
            if name in already_written:
                checksums += already_written[name]
            else:
                checksums += self.write_tensor(tensors[name], offset)
        self.write_bytes(build_header_and_index(plan, checksums), 0)
        self._output.commit()

    def _write_chunk(self, chunk: Array, offset: int, is_borrowed: bool) -> list[int]:
        """Write bytes that begin at the start of a block, and return their blocks' checksums.

        Another thread may change borrowed bytes, so those are copied, and the copy is both
        checksummed and written. A piece's copy never leaves the cache.
        """
        if len(chunk) <= _PIECE_SIZE or not hasattr(os, "pwrite"):
            return self._write_by_blocks(chunk.data, offset)

        # A file takes one write at a time, so a second thread can only prepare a piece meanwhile.
        workers = min(cores(), _MOST_WRITERS)
        spare_buffers = list(self._buffer[: workers * _PIECE_SIZE].reshape(workers, -1))
        fragments_by_start: dict[int, list[Fragment]] = {}

        def write_piece(start: int, stop: int) -> None:
            piece = chunk[start:stop]
            buffer = spare_buffers.pop()
            try:
                if is_borrowed:
                    np.copyto(buffer[: len(piece)], piece)
                    piece = buffer[: len(piece)]
                fragments_by_start[start] = _fragments_of(piece.data, start, self._block_size)
                self._output.write_at(offset + start, piece.data)
            finally:
                spare_buffers.append(buffer)

        # Pieces meet at round offsets of the file, so that the kernel can cache it in large pages.
        first_cut = _PIECE_SIZE - offset % _PIECE_SIZE
        cuts = [0, *range(first_cut, len(chunk), _PIECE_SIZE), len(chunk)]
        self._position = None
        with system_calls(self._output.name, "write"):
            self._output.file.flush()
            run_jobs([partial(write_piece, *piece) for piece in pairwise(cuts)], workers)
            self._position = self._output.file.seek(offset + len(chunk))
        self._untouched_from = max(self._untouched_from, self._position)
        in_order = chain.from_iterable(fragments_by_start[start] for start in cuts[:-1])
        return checksums_from(in_order, self._block_size)

    def _write_by_blocks(self, chunk: memoryview, offset: int) -> list[int]:
        checksums = []
        for start in range(0, len(chunk), self._block_size):
            block = bytes(chunk[start : start + self._block_size])
            checksums.append(crc32(block))
            self.write_bytes(block, offset + start)
        return checksums

    def write_bytes(self, data: memoryview | bytes, offset: int) -> None:
        """Write at `offset`, and keep no checksum."""
        file = self._output.file
        position = self._position
        self._position = None  # it stays unknown if the write fails
        try:
            if position == self._untouched_from and 0 < offset - position <= _WIDEST_WRITTEN_GAP:
                file.write(bytes(offset - position))  # a seek would flush the file's buffer
            elif position != offset:
                file.seek(offset)
            file.write(data)
        except OSError as error:
            raise file_error(self._output.name, "write", error) from error
        end = offset + len(data)
        self._position = end
        if end > self._untouched_from:
            self._untouched_from = end


# Write a tensor in pieces from several processes or threads, and then join their checksums.
#
# A piece may begin and end anywhere in a block. So each writer gives back the CRC of each fragment
# of a block that it wrote, and those combine into the blocks' checksums with no second read.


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
            fragments += _fragments_of(chunk.data, start)
            start += len(chunk)
        file.flush()
        os.fsync(file.fileno())
    return fragments


def _fragments_of(data: memoryview, start: int, block_size: int = BLOCK_SIZE) -> list[Fragment]:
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
