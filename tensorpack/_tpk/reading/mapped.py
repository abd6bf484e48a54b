"""Tensors as views of a memory-mapped .tpk, verified on first use."""

from collections.abc import Iterable

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import TensorPackError
from tensorpack._io.input import MIB
from tensorpack._tpk.layout.header import HEADER_SIZE
from tensorpack._tpk.layout.index import Entry
from tensorpack._tpk.reading import decode
from tensorpack._tpk.reading.stored import StoredBytes

_MOST_BYTES_AHEAD = 64 * MIB
_MOST_TENSORS_AHEAD = 255


class MappedFile:
    """One mapping of a whole file. It is unmapped when this and every view of it are gone."""

    def __init__(self, stored: StoredBytes, *, private: bool = False) -> None:
        self._stored = stored
        self._bytes = stored.file.map(private=private)
        self._mapping = np.frombuffer(self._bytes, np.uint8)
        self._header = self._bytes[:HEADER_SIZE]
        self._verified_offsets: set[int] = set()
        # These two only guide how far ahead to verify, so threads may race on them.
        self._expected_position = 0
        self._bytes_in_sequence = 0

    def array(self, entry: Entry) -> Array:
        """A raw tensor as a verified, read-only array, which is a view wherever NumPy allows."""
        raw = self.unverified_bytes(entry)
        if self._stored.verify and entry.offset not in self._verified_offsets:
            try:
                self._verify_tensors([entry, *self._tensors_ahead(entry)])
            except TensorPackError:
                # The damage may be in a tensor ahead, which will raise when it is asked for.
                self._verify_tensors([entry])
        array = decode.as_array(self._stored, entry, raw)
        array.flags.writeable = False
        return array

    def views(self, entries: Iterable[Entry]) -> dict[int, Array]:
        """Raw tensors by their offsets, verified together. They are writable if the mapping is."""
        distinct = {entry.offset: entry for entry in entries}
        self.check_unchanged()
        self._verify_tensors(list(distinct.values()))
        return {
            offset: decode.as_array(self._stored, entry, self.unverified_bytes(entry))
            for offset, entry in distinct.items()
        }

    def unverified_bytes(self, entry: Entry) -> Array:
        """A view of a tensor's stored bytes. Call `verify_blocks` before using any of them."""
        self.check_unchanged()
        return self._mapping[entry.offset : entry.offset + entry.stored_length]

    def verify_blocks(self, entry: Entry, block_numbers: list[int]) -> None:
        """Check some blocks of a raw tensor of fixed-size elements, and the values in them."""
        raw = self.unverified_bytes(entry).data
        block_size = self._stored.block_size
        starts = [number * block_size for number in block_numbers]
        ranges = [(entry, start, min(start + block_size, len(raw))) for start in starts]
        self._stored.check_mapped(self._mapping, ranges)
        for start in starts:
            decode.check_values(self._stored, entry, start, raw[start : start + block_size])

    def check_unchanged(self) -> None:
        """Refuse a file that has changed: touching a page that was cut off ends the process."""
        file = self._stored.file
        if file.changed():
            raise file.changed_error()

    def check_same_content(self) -> None:
        """Refuse a file that another has been copied over, whatever its size and its time.

        The header's checksums cover every value. Call `check_unchanged` first.
        """
        if self._bytes[:HEADER_SIZE] != self._header:
            raise self._stored.file.changed_error()

    def _verify_tensors(self, entries: list[Entry]) -> None:
        ranges = [(entry, 0, entry.stored_length) for entry in entries]
        self._stored.check_mapped(self._mapping, ranges)
        for entry in entries:
            self._verified_offsets.add(entry.offset)
            self._bytes_in_sequence += entry.stored_length

    def _tensors_ahead(self, entry: Entry) -> list[Entry]:
        """The tensors after `entry`, if the caller is going through the file in order.

        One tensor is too little work to keep the threads busy. Like a kernel's read-ahead, this
        takes no more bytes than the caller has used in sequence so far.
        """
        index = self._stored.index
        if entry.position != self._expected_position:
            self._bytes_in_sequence = 0
        budget = min(self._bytes_in_sequence, _MOST_BYTES_AHEAD)
        first = entry.position + 1

        ahead = []
        for position in range(first, min(first + _MOST_TENSORS_AHEAD, len(index))):
            following = index.entry(position)
            budget -= following.stored_length
            if budget < 0:
                break
            ahead.append(following)
        self._expected_position = first + len(ahead)
        return ahead
