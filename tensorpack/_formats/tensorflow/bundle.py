"""The tensor that an entry of the index stands for. TensorFlow calls index and shards a bundle."""

import math
import os
from itertools import islice
from urllib.parse import urlsplit

import numpy as np

from tensorpack._base.dtypes import BY_NAME, STRING, Array, DType
from tensorpack._base.errors import TensorPackError
from tensorpack._base.signatures import OLD_CHECKPOINT_ADVICE
from tensorpack._formats._shared.protobuf.framing import SIZED, WireReader
from tensorpack._formats._shared.protobuf.message import Message
from tensorpack._formats._shared.protobuf.repeated import LazyBytes, concatenated, literal
from tensorpack._formats.tensorflow.table import CheckedRange, crc32c, crc_matches
from tensorpack._io.input import Input
from tensorpack._source.source import Source
from tensorpack._tensor.core import (
    ByteOrder,
    ReadInto,
    Shape,
    Tensor,
    from_elements,
    read_bytes,
    stored,
)
from tensorpack._tpk.layout.header import MAX_RANK

# The fields of BundleHeaderProto, and of the VersionDef in it.
_SHARD_COUNT = 1
_IS_BIG_ENDIAN = 2
_VERSION = 3
_OLDEST_READER = 2
_THIS_READER = 1
# The fields of BundleEntryProto, and of the TensorShapeProto in it.
_DTYPE = 1
_SHAPE = 2
_SHARD = 3
_OFFSET = 4
_SIZE = 5
_CRC = 6
_DIMENSIONS = 2
_DIMENSION_SIZE = 1

_CRC_SIZE = 4
_STRING_END = np.dtype("<u8")

# TensorFlow's DataType. Codes 11 to 13, 15 and 16 are its quantized integers, which have no scale.
_TYPE_NAMES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    7: "string",
    8: "complex64",
    9: "int64",
    10: "bool",
    11: "int8",
    12: "uint8",
    13: "int32",
    14: "bfloat16",
    15: "int16",
    16: "uint16",
    17: "uint16",
    18: "complex128",
    19: "float16",
    22: "uint32",
    23: "uint64",
    24: "float8_e5m2",
    25: "float8_e4m3fn",
    26: "float8_e4m3fnuz",
    28: "float8_e5m2fnuz",
    29: "int4",
    30: "uint4",
    31: "int2",
    32: "uint2",
    33: "float4_e2m1fn",
}


def element_type(entry: Message) -> DType | None:
    return BY_NAME.get(_TYPE_NAMES.get(entry.integer(_DTYPE), ""))


class Bundle:
    """A checkpoint's shards. `header` is the first value of its index."""

    def __init__(self, source: Source, header: Message | None) -> None:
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
        self._prefix = _prefix_of(source.file)

    def type_and_shape(self, name: str, entry: Message) -> tuple[DType, Shape]:
        dtype = element_type(entry)
        if dtype is None:
            raise self.damage(name, "has an unknown type")
        # One dimension past the limit is enough to be refused.
        dimensions = islice(entry.message(_SHAPE).messages(_DIMENSIONS), MAX_RANK + 1)
        shape = tuple(dimension.integer(_DIMENSION_SIZE) for dimension in dimensions)
        self.source.check_shape(name, shape)
        return dtype, shape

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
            return _from_whole_bytes(read_into, dtype, shape)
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


def _from_whole_bytes(read_into: ReadInto, dtype: DType, shape: Shape) -> Tensor:
    """TensorFlow gives a whole byte to each element that has fewer than 8 bits."""
    whole_bytes = stored(read_into, 0, BY_NAME["uint8"], shape)

    def elements(start: int, stop: int) -> Array:
        return read_bytes(whole_bytes, start, stop).view(dtype.numpy)

    return from_elements(dtype, shape, elements)
