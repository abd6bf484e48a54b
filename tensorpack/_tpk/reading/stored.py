"""The stored bytes of a .tpk's tensors: the one place that fetches blocks and checks them."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from tensorpack._base.arithmetic import align_down, align_up, ceil_div
from tensorpack._base.checksum import block_checksums, crc32, joined_checksum
from tensorpack._base.dtypes import Array
from tensorpack._base.errors import TensorPackError
from tensorpack._io.input import MIB, Input
from tensorpack._io.threads import Job, run_jobs
from tensorpack._tensor.allocation import allocate
from tensorpack._tpk.layout.header import damaged
from tensorpack._tpk.layout.index import Entry, Index

JOB_SIZE = 8 * MIB  # how much work a thread takes at a time
_SMALLEST_JOB = MIB  # less work than this is not worth handing to another thread
_FEWEST_AHEAD = 16  # tensors, for which it is worth reading ahead
_WIDEST_SHARED_GAP = 4096  # tensors with more padding than this between them are read separately


class StoredBytes:
    """Verified access to the stored bytes of an open file, whatever their type or encoding.

    A `start` counts from the start of a tensor's stored bytes, and an `offset` from the start of
    the file. With `verify=False` the blocks are fetched and not checked. This object has no file
    position, so threads and forked processes can share it.
    """

    def __init__(self, file: Input, index: Index, *, verify: bool = True) -> None:
        self.file = file
        self.index = index
        self.verify = verify
        self.block_size = index.header.block_size
        # Each read is checked before the next is made, while its bytes are still in the cache.
        self.read_size = align_up(file.step, self.block_size)
        # Without the checksums, only the file's own status can show that it has changed.
        file.watched = not verify
        # Each of these is replaced whole, so threads may race on them.
        self._sequence = (0, 0)  # the range of the file that has been read in order
        self._read_ahead = (0, bytearray())  # an offset, and the unchecked bytes from there on

    def read_into(self, entry: Entry, start: int, buffer: memoryview) -> None:
        """Fill `buffer` from any range of a tensor's stored bytes, on threads if it is large."""
        if len(buffer) <= _SMALLEST_JOB:
            self._read_range(entry, start, buffer)
            return
        jobs = self.read_jobs(entry, start, buffer, self.job_size_to_share(len(buffer)))
        run_jobs(jobs, self.file.workers)

    def read(self, entry: Entry, start: int, stop: int) -> memoryview:
        """Any range of a tensor's stored bytes, in new memory, read on the calling thread."""
        if not self.verify:
            return memoryview(self.file.read(entry.offset + start, stop - start))
        # Only whole blocks can be checked, so read those, and give the part that is wanted.
        blocks_start = align_down(start, self.block_size)
        blocks_stop = min(align_up(stop, self.block_size), entry.stored_length)
        blocks = allocate(blocks_stop - blocks_start, np.uint8).data
        self._read_blocks(entry, blocks_start, blocks)
        return blocks[start - blocks_start : stop - blocks_start]

    def read_single_block(self, entry: Entry) -> bytearray:
        """All the stored bytes of a tensor that has one block."""
        ahead_offset, ahead = self._read_ahead
        start = entry.offset - ahead_offset
        if start >= 0 and start + entry.stored_length <= len(ahead) and not self.file.closed:
            block = ahead[start : start + entry.stored_length]
        else:
            block = self._fetch_block(entry)
        if self.verify and crc32(block) != self.index.checksums.item(entry.first_checksum):
            raise self._damage_error(entry, 0)
        return block

    def _fetch_block(self, entry: Entry) -> bytearray:
        """For a caller who is going through small tensors in order, fetch the next ones too."""
        offset, length = entry.offset, entry.stored_length
        sequence_start, sequence_end = self._sequence
        if not -length <= offset - sequence_end <= self.index.header.alignment:
            sequence_start = offset
        size = min(offset - sequence_start, self.file.shared_read, self.file.size - offset)
        # Only its checksum shows that a block from an earlier read is still right.
        if size < _FEWEST_AHEAD * length or not self.verify:
            size = length
        fetched = self.file.read(offset, size)
        self._sequence = (sequence_start, offset + size)
        if size == length:
            return fetched
        self._read_ahead = (offset, fetched)
        return fetched[:length]

    def read_jobs(
        self, entry: Entry, start: int, buffer: memoryview, job_size: int = JOB_SIZE
    ) -> list[Job]:
        """Jobs that together do what `read_into` does, for a caller with more work to share out."""
        job_size = align_up(job_size, self.read_size)
        if len(buffer) <= job_size:
            return [partial(self._read_range, entry, start, buffer)]
        # The jobs meet at the edges of blocks, so that no block is fetched twice.
        first_cut = job_size - start % self.block_size
        cuts = [0, *range(first_cut, len(buffer), job_size), len(buffer)]
        return [
            partial(self._read_range, entry, start + cut, buffer[cut:next_cut])
            for cut, next_cut in pairwise(cuts)
        ]

    def job_size_to_share(self, length: int) -> int:
        """A job size in whole blocks that gives every thread a part of `length` bytes."""
        equal_share = ceil_div(length, self.file.workers)
        return align_up(min(max(equal_share, _SMALLEST_JOB), JOB_SIZE), self.block_size)

    def _read_range(self, entry: Entry, start: int, buffer: memoryview) -> None:
        if not self.verify:
            self.file.read_into(entry.offset + start, buffer)
            return
        stop = start + len(buffer)
        ends_a_block = stop % self.block_size == 0 or stop == entry.stored_length
        if start % self.block_size == 0 and ends_a_block:
            self._read_blocks(entry, start, buffer)
        else:
            buffer[:] = self.read(entry, start, stop)

    def _read_blocks(self, entry: Entry, start: int, buffer: memoryview) -> None:
        for done in range(0, len(buffer), self.read_size):
            part = buffer[done : done + self.read_size]
            self.file.read_into(entry.offset + start + done, part)
            self._check_blocks(entry, start + done, part)

    def neighbours(self, positions: Array) -> Iterator[Array]:
        """Split tensors into groups that lie close enough together to share one `read_span`.

        `positions` is as `Index.distinct_stored` gives it. A large tensor is a group by itself.
        """
        records = self.index.records[positions]
        offsets = records["offset"]
        ends = offsets + records["length"]
        # A gap as wide as the alignment is more than padding: it holds a tensor that is not wanted.
        gaps = offsets[1:] - ends[:-1]
        is_wide_gap = gaps >= min(self.index.header.alignment, _WIDEST_SHARED_GAP)
        run_stops = [*(np.flatnonzero(is_wide_gap) + 1).tolist(), len(positions)]
        # For each tensor, this is the first tensor that a read from its offset would not cover.
        first_out_of_reach = np.searchsorted(ends, offsets + self.file.shared_read, "right")

        group_start = 0
        for run_stop in run_stops:
            while group_start < run_stop:
                group_stop = min(int(first_out_of_reach[group_start]), run_stop)
                group_stop = max(group_stop, group_start + 1)
                yield positions[group_start:group_stop]
                group_start = group_stop

    def read_span(self, offset: int, end: int, positions: Array) -> Array:
        """A range of the file from one read, with the blocks of the tensors at `positions` checked.

        Each of those tensors has at least one block in the range, and the range cuts none of their
        blocks. Its other bytes are padding, which has no checksum.
        """
        span = allocate(end - offset, np.uint8)
        data = span.data
        self.file.read_into(offset, data)
        if not self.verify:
            return span
        records = self.index.records[positions]
        for position, tensor_offset, length, first_checksum in zip(
            positions.tolist(),
            records["offset"].tolist(),
            records["length"].tolist(),
            self.index.checksums[records["first_checksum"]].tolist(),
            strict=True,
        ):
            start = tensor_offset - offset  # negative if the span starts inside the tensor
            # There may be thousands of tensors, so a sound one of one block passes with no `Entry`.
            if length <= self.block_size and crc32(data[start : start + length]) == first_checksum:
                continue
            bytes_before_span = max(-start, 0)
            blocks = data[start + bytes_before_span : start + length]
            self._check_blocks(self.index.entry(position), bytes_before_span, blocks)
        return span

    def check_mapped(self, mapping: Array, ranges: Iterable[tuple[Entry, int, int]]) -> None:
        """Check blocks where they lie in a mapping of the whole file, on threads.

        Each range is a tensor, and the start and the stop of some whole blocks of that tensor.
        """
        if not self.verify:
            return
        ranges = list(ranges)
        job_size = self.job_size_to_share(sum(stop - start for _, start, stop in ranges))
        jobs = []
        for entry, start, stop in ranges:
            blocks = mapping.data[entry.offset + start : entry.offset + stop]
            for done in range(0, len(blocks), job_size):
                part = blocks[done : done + job_size]
                jobs.append(partial(self._check_blocks, entry, start + done, part))
        run_jobs(jobs, self.file.workers)

    def _check_blocks(self, entry: Entry, start: int, blocks: memoryview) -> None:
        """Check whole blocks, of which the first begins at `start` (rule 34).

        A thread waits for the interpreter after each CRC call, so one call covers all the blocks,
        and is compared with their checksums combined. One damaged block always changes the combined
        CRC. Damage to several blocks goes unseen once in 2^32, as it does within one block.
        """
        first_block = start // self.block_size
        first_checksum = entry.first_checksum + first_block
        block_count = ceil_div(len(blocks), self.block_size)
        expected = self.index.checksums[first_checksum : first_checksum + block_count].tolist()
        if crc32(blocks) == joined_checksum(expected, self.block_size, len(blocks)):
            return
        found = block_checksums(blocks, self.block_size)
        failing = [number for number in range(block_count) if found[number] != expected[number]]
        # No block fails on this second pass if a mapped file changed after the first pass.
        raise self._damage_error(entry, first_block + min(failing, default=0))

    def _damage_error(self, entry: Entry, block_number: int) -> TensorPackError:
        if self.file.changed():
            return self.file.changed_error()
        name = self.index.names.name_at(entry.position)
        block_count = ceil_div(entry.stored_length, self.block_size)
        cause = (
            f"tensor {name!r} is damaged "
            f"(block {block_number + 1} of {block_count} fails its checksum)"
        )
        return damaged("damaged_tensor", self.file.name, cause)
