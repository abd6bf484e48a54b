"""A checkpoint's index, which is a table in the format of LevelDB.

The file is a run of blocks, and then a footer. The footer points to a block whose values point to
the other blocks. A block holds records, and each record's key borrows its start from the key before
it. In a checkpoint every value in those other blocks is a protobuf message.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from tensorpack._base.errors import TensorPackError, import_extra
from tensorpack._formats._shared.protobuf.framing import WireReader
from tensorpack._formats._shared.protobuf.message import Message
from tensorpack._formats.tensorflow import crc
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


def read_table(source: Source) -> Iterator[tuple[bytes, Message]]:
    """Each key and its value, in the order of the keys."""
    file = source.file
    if file.size < _FOOTER_SIZE or file.read(file.size - len(_MAGIC), len(_MAGIC)) != _MAGIC:
        cause = "the file is cut short, or is not the index of a TensorFlow checkpoint"
        raise source.error(cause, advice="Copy the checkpoint's .index file again.")
    footer = WireReader(file)
    _, _, second_pointer = _pointer(footer, file.size - _FOOTER_SIZE)
    start, size, _ = _pointer(footer, second_pointer)
    block_list = _read_block(source, start, size)

    blocks_stop = 0
    previous_key = None
    for listed in _records(source, block_list):
        start, size, _ = _pointer(block_list, listed.value_start)
        if start < blocks_stop:
            raise _damage(source, "its blocks overlap")
        blocks_stop = start + size
        block = _read_block(source, start, size)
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


def _read_block(source: Source, start: int, size: int) -> WireReader:
    stored = bytes(source.file.read(start, size + _BLOCK_TRAILER.size))
    method, stored_crc = _BLOCK_TRAILER.unpack_from(stored, size)
    content_and_method = stored[: size + 1]
    if not crc.matches(crc.crc32c(content_and_method), stored_crc):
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
