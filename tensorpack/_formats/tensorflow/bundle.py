"""The tensor that an entry of the index stands for. TensorFlow calls index and shards a bundle."""

import math
import os
from urllib.parse import urlsplit

import numpy as np

from tensorpack._base.dtypes import STRING, DType
from tensorpack._base.errors import TensorPackError
from tensorpack._base.signatures import OLD_CHECKPOINT_ADVICE
from tensorpack._formats._shared.byte_runs import LazyBytes, concatenated, from_whole_bytes, literal
from tensorpack._formats._shared.protobuf.framing import SIZED, WireReader
from tensorpack._formats._shared.protobuf.message import Message
from tensorpack._formats.tensorflow.table import CheckedRange, crc32c, crc_matches
from tensorpack._formats.tensorflow.types import element_type, shape_of
from tensorpack._io.input import Input
from tensorpack._source.source import Source
from tensorpack._tensor.core import (
    ByteOrder,
    ReadInto,
    Shape,
    Tensor,
    stored,
)

# The fields of BundleHeaderProto, and of the VersionDef in it.
_SHARD_COUNT = 1
_IS_BIG_ENDIAN = 2
_VERSION = 3
_OLDEST_READER = 2
_THIS_READER = 1
# The fields of BundleEntryProto.
_SHARD = 3
_OFFSET = 4
_SIZE = 5
_CRC = 6

_CRC_SIZE = 4
_STRING_END = np.dtype("<u8")


class Bundle:
    """A checkpoint's shards, which lie in `folder`. `header` is the first value of its index."""

    def __init__(self, source: Source, index: Input, folder: str, header: Message | None) -> None:
        self.source = source
        if header is not None and header.has(_SHARD_COUNT, SIZED):  # a list of tensors
            raise source.error(
                "this is a TensorFlow checkpoint of the older, single-file kind, "
                "which tensorpack does not read",
                "wrong_format",
                OLD_CHECKPOINT_ADVICE,
            )
        if header is None or _VERSION not in header:
            cause = "this is a table of keys, but not the index of a TensorFlow checkpoint"
            raise source.error(cause, "wrong_format", "Give the checkpoint's .index file.")
        if header.message(_VERSION).integer(_OLDEST_READER) > _THIS_READER:
            cause = "the checkpoint is of a newer version than tensorpack reads"
            raise source.error(cause, "unsupported", "Upgrade tensorpack.")
        self._shard_count = header.integer(_SHARD_COUNT)
        self._byteorder: ByteOrder = "big" if header.integer(_IS_BIG_ENDIAN) else "little"
        self._prefix = folder + _prefix_of(index)

    def type_and_shape(self, name: str, entry: Message) -> tuple[DType, Shape]:
        dtype = element_type(entry)
        if dtype is None:
            raise self.damage(name, "has an unknown type")
        return dtype, shape_of(self.source, name, entry)

    def tensor(self, name: str, entry: Message) -> Tensor:
        """The tensor of an entry that is not sliced."""
        dtype, shape = self.type_and_shape(name, entry)
        shard = self._shard(name, entry.integer(_SHARD))
        start = entry.integer(_OFFSET)
        size = entry.integer(_SIZE)
        shard.check_range(start, size)
        if dtype is STRING:
            return self._strings(name, entry, shard, shape)
        if size != math.prod(shape) * dtype.numpy.itemsize:
            raise self.damage(name, "has a size that does not fit its shape")
        read_into = self._checked(name, entry, shard, start, size)
        if dtype.packed:
            return from_whole_bytes(read_into, 0, dtype, shape)
        return stored(read_into, 0, dtype, shape, self._byteorder)

    def damage(self, name: str, problem: str) -> TensorPackError:
        return self.source.error(f"the checkpoint is damaged (tensor {name!r:.200} {problem})")

    def _shard(self, name: str, number: int) -> Input:
        if not 0 <= number < self._shard_count:
            raise self.damage(name, f"is in shard {number}, of {self._shard_count}")
        return self.source.open_beside(f"{self._prefix}.data-{number:05}-of-{self._shard_count:05}")

    def _checked(
        self, name: str, entry: Message, shard: Input, start: int, size: int, crc_before: int = 0
    ) -> ReadInto:
        checked = CheckedRange(shard, name, start, size, entry.fixed32(_CRC), crc_before)
        self.source.resources.callback(checked.check_if_half_read)
        return checked.read_into

    def _strings(self, name: str, entry: Message, shard: Input, shape: Shape) -> Tensor:
        """Strings are stored as their lengths in varints, a checksum of those, and their text."""
        count = math.prod(shape)
        position = entry.integer(_OFFSET)
        stop = position + entry.integer(_SIZE)
        if count == 0:
            return Tensor(STRING, shape, 0, literal(b"").read_into)
        if count + _CRC_SIZE > stop - position:
            raise self.damage(name, "has more strings than bytes")

        reader = WireReader(shard)
        ends = np.empty(count, _STRING_END)
        text_size = 0
        lengths_crc = 0
        for index in range(count):
            length, position = reader.varint(position)
            text_size += length
            if position + _CRC_SIZE + text_size > stop:
                raise self.damage(name, "has more text than bytes")
            ends[index] = text_size
            width = 4 if length < 1 << 32 else 8  # The checksum is of the lengths as integers.
            lengths_crc = crc32c(length.to_bytes(width, self._byteorder), lengths_crc)

        text_start = position + _CRC_SIZE
        stored_crc = reader.read(position, text_start)
        is_intact = crc_matches(lengths_crc, int.from_bytes(stored_crc, self._byteorder))
        if not is_intact or text_start + text_size != stop:
            raise self.damage(name, "has string lengths that fail their CRC-32C")
        crc_before = crc32c(stored_crc, lengths_crc)
        read_text = self._checked(name, entry, shard, text_start, text_size, crc_before)
        content = concatenated([literal(ends.tobytes()), LazyBytes(text_size, read_text)])
        return Tensor(STRING, shape, content.size, content.read_into)


def _prefix_of(index: Input) -> str:
    """The index's name, without its folder and its extension."""
    is_url = index.path is None and index.location is not None
    path = urlsplit(index.location or "").path if is_url else index.name
    return os.path.basename(path).removesuffix(".index")
