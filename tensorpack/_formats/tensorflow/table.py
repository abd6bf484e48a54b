"""A checkpoint's index, which is a table in the format of LevelDB.

The file is a run of blocks, and then a footer. The footer points to a block whose values point to
the other blocks. A block holds records, and each record's key borrows its start from the key before
it. In a checkpoint every value in those other blocks is a protobuf message.
"""

import struct
import sys
import threading
from collections.abc import Iterator
from typing import NamedTuple

from tensorpack._base.errors import TensorPackError, import_extra, refusal
from tensorpack._formats._shared.protobuf.framing import WireReader
from tensorpack._formats._shared.protobuf.message import Message
from tensorpack._io.input import Input
from tensorpack._source.source import Source

_FOOTER_SIZE = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")  # the end of the footer
_BLOCK_TRAILER = struct.Struct("<BI")  # the method of compression, and a checksum
_NOT_COMPRESSED = 0
_SNAPPY = 1
_MOST_SNAPPY_EXPANSION = 22  # Three bytes can stand for 64.
# A block ends with a list of offsets for a binary search, and then that list's length.
_OFFSET_SIZE = 4


class _Record(NamedTuple):
    key: bytes
    value_start: int
    value_stop: int


def read_table(source: Source, file: Input) -> Iterator[tuple[bytes, Message]]:
    """Each key and its value, in the order of the keys."""
    if file.size < _FOOTER_SIZE or file.read(file.size - len(_MAGIC), len(_MAGIC)) != _MAGIC:
        cause = "the file is cut short, or is not the index of a TensorFlow checkpoint"
        raise source.error(cause, advice="Copy the checkpoint's .index file again.")
    footer = WireReader(file)
    _, _, second_pointer = _pointer(footer, file.size - _FOOTER_SIZE)
    start, size, _ = _pointer(footer, second_pointer)
    block_list = _read_block(source, file, start, size)

    blocks_stop = 0
    previous_key = None
    for listed in _records(source, block_list):
        start, size, _ = _pointer(block_list, listed.value_start)
        if start < blocks_stop:
            raise _damage(source, "its blocks overlap")
        blocks_stop = start + size
        block = _read_block(source, file, start, size)
        for key, value_start, value_stop in _records(source, block):
            if previous_key is not None and key <= previous_key:
                raise _damage(source, "its keys are out of order")
            previous_key = key
            yield key, Message(block, value_start, value_stop)


def _pointer(reader: WireReader, position: int) -> tuple[int, int, int]:
    """The start and the size of the block that a pointer leads to, and the offset after it."""
    start, position = reader.varint(position)
    size, position = reader.varint(position)
    return start, size, position


def _read_block(source: Source, file: Input, start: int, size: int) -> WireReader:
    stored = bytes(file.read(start, size + _BLOCK_TRAILER.size))
    method, stored_crc = _BLOCK_TRAILER.unpack_from(stored, size)
    content_and_method = stored[: size + 1]
    if not crc_matches(crc32c(content_and_method), stored_crc):
        raise _damage(source, f"the block at byte {start:,} fails its CRC-32C")
    content = stored[:size]
    if method == _SNAPPY:
        content = _decompressed(source, content)
    elif method != _NOT_COMPRESSED:
        raise _damage(source, f"the block at byte {start:,} is compressed by an unknown method")
    reader = WireReader.of_bytes(content)
    reader.file.name = source.name
    return reader


def _decompressed(source: Source, content: bytes) -> bytes:
    purpose = "reading a compressed TensorFlow index"
    snappy = import_extra("cramjam", "tensorflow", purpose, source.name).snappy
    with source.parsing("the index"):
        if snappy.decompress_raw_len(content) > _MOST_SNAPPY_EXPANSION * len(content):
            raise _damage(source, "a compressed block gives an impossible size")
        return bytes(snappy.decompress_raw(content))


def _records(source: Source, block: WireReader) -> Iterator[_Record]:
    size = block.file.size
    if size < _OFFSET_SIZE:
        raise _damage(source, "a block is too short")
    offset_count = int.from_bytes(block.read(size - _OFFSET_SIZE, size), "little")
    records_stop = size - _OFFSET_SIZE * (offset_count + 1)
    if records_stop < 0:
        raise _damage(source, "a block is too short")

    key = b""
    position = 0
    while position < records_stop:
        borrowed_size, position = block.varint(position)
        own_size, position = block.varint(position)
        value_size, position = block.varint(position)
        value_start = position + own_size
        value_stop = value_start + value_size
        if borrowed_size > len(key) or value_stop > records_stop:
            raise _damage(source, "a record does not fit in its block")
        key = key[:borrowed_size] + block.read(position, value_start)
        source.count_output(borrowed_size)  # A few bytes can borrow a long key.
        yield _Record(key, value_start, value_stop)
        position = value_stop


def _damage(source: Source, problem: str) -> TensorPackError:
    return source.error(f"the index is damaged ({problem})")


# The CRC-32C of TensorFlow's files, and a range of a file that is checked as it is read.

_MASK_ROTATION = 15
_MASK_OFFSET = 0xA282EAD8
_UINT32 = 0xFFFFFFFF


def crc32c(data: bytes | memoryview, crc_before: int = 0) -> int:
    import google_crc32c

    return int(google_crc32c.extend(crc_before, data))


def crc_matches(crc: int, stored: int) -> bool:
    """Whether a file's checksum is right. TensorFlow stores a CRC rotated, plus a constant."""
    rotated = (crc >> _MASK_ROTATION) | (crc << (32 - _MASK_ROTATION))
    return (rotated + _MASK_OFFSET) & _UINT32 == stored


class CheckedRange:
    """The bytes of one tensor in a shard. `crc_before` covers any bytes that come before them.

    Reads in order add to a running CRC, and the read that reaches the end raises if the CRC is
    wrong. Any other read checks the whole range first.
    """

    def __init__(
        self, file: Input, name: str, start: int, size: int, stored_crc: int, crc_before: int = 0
    ) -> None:
        file.check_range(start, size)
        self._file = file
        self._name = name
        self._start = start
        self._size = size
        self._stored_crc = stored_crc
        self._lock = threading.Lock()
        self._position = 0
        self._running_crc = crc_before
        if size == 0:  # No read will come.
            self._check_rest()

    def read_into(self, offset: int, buffer: memoryview) -> None:
        with self._lock:
            if offset == self._position:
                self._read_next(buffer)
                return
            self._check_rest()
        self._file.read_into(self._start + offset, buffer)

    def check_if_half_read(self) -> None:
        """A caller that took only the start of a tensor must still hear that it is damaged."""
        if 0 < self._position < self._size and sys.exception() is None:
            self._check_rest()

    def _check_rest(self) -> None:
        scratch = memoryview(bytearray(min(self._size - self._position, self._file.step)))
        while self._position < self._size:
            self._read_next(scratch[: self._size - self._position])
        self._check_crc()

    def _read_next(self, buffer: memoryview) -> None:
        self._file.read_into(self._start + self._position, buffer)
        self._running_crc = crc32c(buffer, self._running_crc)
        self._position += len(buffer)
        if self._position == self._size:
            self._check_crc()

    def _check_crc(self) -> None:
        if not crc_matches(self._running_crc, self._stored_crc):
            cause = f"tensor {self._name!r:.200} is damaged (it fails its CRC-32C)"
            advice = "Copy the index and its data files again, all from the same checkpoint."
            raise refusal("bad_source", self._file.name, cause, advice)
