"""GGUF, the format of llama.cpp and ggml, whole or split into parts.

The block-quantized types are in `_tensor.transforms.gguf_blocks`.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorpack._base.arithmetic import align_up
from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._base.notes import Topic
from tensorpack._formats.table import Abilities
from tensorpack._io.input import Input
from tensorpack._source.source import Source
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.axes import whole_numbers
from tensorpack._tensor.core import (
    AttrValue,
    ByteOrder,
    Shape,
    Tensor,
    from_strings,
    stored,
    unreadable,
)
from tensorpack._tensor.transforms.gguf_blocks import BLOCK_TYPES, value_shape
from tensorpack._tpk.layout.attributes import as_value
from tensorpack._tpk.layout.header import MAX_RANK

# The layout of one GGUF file.
#
# It has a magic, a version, the numbers of tensors and of metadata entries, the entries, and a
# record for each tensor. The tensors' data follows, from the next multiple of the file's alignment.
# Every number has the file's byte order, which only the version shows.

_MAGIC = b"GGUF"
_KNOWN_VERSIONS = (1, 2, 3)
_LARGEST_VERSION = 0xFFFF  # A larger number is a version in the other byte order.
_DEFAULT_ALIGNMENT = 32
_DEEPEST_ARRAY = 32

# The types of metadata.
_BOOL = 7
_STRING = 8
_ARRAY = 9
_NUMBER_TYPES = {
    0: "u1",
    1: "i1",
    2: "u2",
    3: "i2",
    4: "u4",
    5: "i4",
    6: "f4",
    _BOOL: "u1",
    10: "u8",
    11: "i8",
    12: "f8",
}

# The types of tensors.
_PLAIN_TYPES = {
    0: "float32",
    1: "float16",
    24: "int8",
    25: "int16",
    26: "int32",
    27: "int64",
    28: "float64",
    30: "bfloat16",
}
_BLOCK_TYPES = {row.code: row for row in BLOCK_TYPES}


@dataclass(frozen=True)
class _FilePart:
    """What a file holds. A value is a text, a list of texts, or NumPy's number or vector."""

    metadata: dict[str, Any]
    tensors: list[tuple[str, Tensor]]

    def integer(self, key: str) -> int | None:
        value = self.metadata.get(key)
        return int(value) if isinstance(value, np.integer) else None


@dataclass(frozen=True)
class _Record:
    name: str
    shape: Shape
    type_code: int
    offset: int  # from the start of the data


class _Cursor:
    """Reads the header's fields in turn. A size is checked against the file before it is used."""

    def __init__(self, file: Input) -> None:
        self.file = file
        self.position = 0
        self.byteorder: ByteOrder = "little"
        self.count_size = 8  # of each count, length and dimension
        self._stream = file.stream()

    def take(self, size: int) -> bytes:
        self.file.check_range(self.position, size)
        self.position += size
        return self._stream.read(size)

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), self.byteorder)

    def count(self) -> int:
        """The number of things that follow, each of which takes at least a byte."""
        count = self.integer(self.count_size)
        self.file.check_range(self.position, count)
        return count

    def text(self) -> str:
        return self.take(self.integer(self.count_size)).decode(errors="surrogateescape")

    def numbers(self, value_type: int, count: int) -> Array:
        if value_type not in _NUMBER_TYPES:
            raise self.damaged(f"GGUF has no type of metadata numbered {value_type}")
        native = np.dtype(_NUMBER_TYPES[value_type])
        as_stored = native.newbyteorder("<" if self.byteorder == "little" else ">")
        numbers = np.frombuffer(self.take(count * native.itemsize), as_stored)
        return numbers.astype(bool if value_type == _BOOL else native)

    def damaged(self, cause: str) -> TensorPackError:
        statement = f"the file is damaged ({cause})"
        return refusal("bad_source", self.file.name, statement, "Copy the file again.")


def _read_contents(source: Source, file: Input) -> _FilePart:
    cursor = _Cursor(file)
    _read_version(cursor)
    tensor_count = cursor.count()
    entry_count = cursor.count()
    contents = _FilePart({}, [])
    for _ in range(entry_count):
        key = cursor.text()
        for full_key, value in _read_value(cursor, key, value_type=cursor.integer(4), depth=0):
            if full_key in contents.metadata:
                raise cursor.damaged(f"it has the key {full_key!r:.200} twice")
            source.count_output(len(full_key))  # Nested arrays repeat their key.
            contents.metadata[full_key] = value
    records = [_read_record(cursor) for _ in range(tensor_count)]

    data_start = align_up(cursor.position, _alignment(cursor, contents))
    for record in records:
        tensor = _tensor(cursor, record, data_start + record.offset)
        contents.tensors.append((record.name, tensor))
    _check_no_overlap(cursor, records, [tensor for _name, tensor in contents.tensors])
    return contents


def _read_version(cursor: _Cursor) -> None:
    """Read the file's start, and set the cursor up for what it shows."""
    name = cursor.file.name
    if cursor.take(len(_MAGIC)) != _MAGIC:
        advice = "Check the file, or name its --format."
        raise refusal("wrong_format", name, "this is not a GGUF file", advice)
    stored_version = cursor.take(4)
    if int.from_bytes(stored_version, "little") > _LARGEST_VERSION:
        cursor.byteorder = "big"
    version = int.from_bytes(stored_version, cursor.byteorder)
    if version not in _KNOWN_VERSIONS:
        cause = f"it says that it is of GGUF version {version}, and tensorpack reads 1 to 3"
        raise refusal("unsupported", name, cause, "Upgrade tensorpack, or copy the file again.")
    if version == 1:
        cursor.count_size = 4


def _read_value(
    cursor: _Cursor, key: str, value_type: int, depth: int
) -> Iterator[tuple[str, Any]]:
    """A value under its key. An array of arrays gives each of them, as KEY.0, KEY.1 and so on."""
    if value_type == _STRING:
        yield key, cursor.text()
        return
    if value_type != _ARRAY:
        yield key, cursor.numbers(value_type, 1)[0]
        return
    item_type = cursor.integer(4)
    count = cursor.count()
    if item_type == _STRING:
        yield key, [cursor.text() for _ in range(count)]
    elif item_type != _ARRAY:
        yield key, cursor.numbers(item_type, count)
    elif count == 0:
        yield key, []
    elif depth == _DEEPEST_ARRAY:
        raise cursor.damaged(f"its arrays are nested more than {_DEEPEST_ARRAY} deep")
    else:
        for place in range(count):
            yield from _read_value(cursor, f"{key}.{place}", _ARRAY, depth + 1)


def _read_record(cursor: _Cursor) -> _Record:
    name = cursor.text()
    rank = cursor.integer(4)
    if rank > MAX_RANK:
        raise cursor.damaged(f"tensor {name!r:.200} claims {rank:,} dimensions")
    # ggml lists the axis that varies fastest first, and NumPy lists it last.
    shape = tuple(reversed([cursor.integer(cursor.count_size) for _ in range(rank)]))
    type_code = cursor.integer(4)
    return _Record(name, shape, type_code, offset=cursor.integer(8))


def _alignment(cursor: _Cursor, contents: _FilePart) -> int:
    if "general.alignment" not in contents.metadata:
        return _DEFAULT_ALIGNMENT
    alignment = contents.integer("general.alignment")
    if alignment is None or alignment <= 0:
        raise cursor.damaged("its alignment is not a positive integer")
    return alignment


def _tensor(cursor: _Cursor, record: _Record, start: int) -> Tensor:
    if record.type_code in _PLAIN_TYPES:
        dtype = BY_NAME[_PLAIN_TYPES[record.type_code]]
        return _stored(cursor, start, dtype, record.shape)

    block = _BLOCK_TYPES.get(record.type_code)
    if block is None:
        cause = f"tensor {record.name!r:.200} has type {record.type_code}, which is not known here"
        advice = "Leave it out with --exclude, or convert it to F16 with the program that made it."
        return unreadable(0, refusal("unsupported", cursor.file.name, cause, advice))
    if not record.shape or record.shape[-1] % block.values:
        raise cursor.damaged(f"the rows of {record.name!r:.200} are not whole {block.name} blocks")
    *leading_axes, row_length = record.shape
    shape = (*leading_axes, row_length // block.values * block.nbytes)
    attrs: dict[str, AttrValue] = {"quant_scheme": block.name}
    if cursor.byteorder == "big":
        attrs["quant_byteorder"] = "big"
    return _stored(cursor, start, BY_NAME["uint8"], shape).with_attrs(**attrs)


def _stored(cursor: _Cursor, start: int, dtype: DType, shape: Shape) -> Tensor:
    if 0 not in shape:  # A file may end before the padding that an empty tensor lies after.
        cursor.file.check_range(start, dtype.nbytes(math.prod(shape)))
    return stored(cursor.file.read_into, start, dtype, shape, cursor.byteorder)


def _check_no_overlap(cursor: _Cursor, records: list[_Record], tensors: list[Tensor]) -> None:
    """With no checksum, an overlap is the only sign of a wrong type, size or offset."""
    pairs = zip(records, tensors, strict=True)
    ranges = {(record.offset, tensor.nbytes) for record, tensor in pairs if tensor.nbytes}
    end = 0
    for offset, size in sorted(ranges):
        if offset < end:
            raise cursor.damaged(f"two tensors overlap, {offset:,} bytes into its data")
        end = offset + size


# Join the parts of a model, and add them to a source.

_PART_NUMBER = "split.no"  # It counts from 0, and the number in a part's name from 1.
_PART_COUNT = "split.count"
_TENSOR_COUNT = "split.tensors.count"
_TRUE_SHAPE = "comfy.gguf.orig_shape."  # and a tensor's name
_FIRST_PART = re.compile(r"(?P<prefix>[^/\\]*)-00001-of-(?P<count>\d{5})\.gguf(\?.*)?\Z")

_ONE_PART = Topic(
    "left_out",
    "Left out the other parts of a split model (give the first, under its own name, to read all)",
    "Left out the other parts of {count} split models",
)
_AS_TENSOR = Topic(
    "converted",
    "Kept 1 value that metadata cannot hold as a tensor",
    "Kept {count} values that metadata cannot hold as tensors",
)


def read(source: Source) -> None:
    first = _read_contents(source, source.file)
    parts = [first, *_later_parts(source, first)]
    for part in parts:
        for name, tensor in part.tensors:
            source.add(name, _in_true_shape(tensor, first.metadata.get(_TRUE_SHAPE + name)))

    metadata = dict(first.metadata)
    for part in parts[1:]:
        metadata = part.metadata | metadata
    if len(parts) > 1:
        for key in (_PART_NUMBER, _PART_COUNT, _TENSOR_COUNT):
            metadata.pop(key, None)
    for key, value in metadata.items():
        _add_metadata(source, key, value)


def _in_true_shape(tensor: Tensor, stated: Any) -> Tensor:
    """ComfyUI's converter cuts a tensor into rows of whole blocks, and records its true shape."""
    shape = whole_numbers(stated.tolist() if isinstance(stated, np.ndarray) else None)
    if not shape or math.prod(shape) != math.prod(value_shape(tensor.shape, tensor.attrs)):
        return tensor
    if "quant_scheme" in tensor.attrs:
        return tensor.with_attrs(quant_shape=list(shape))
    return replace(tensor, shape=shape)


def _later_parts(source: Source, first: _FilePart) -> list[_FilePart]:
    """The other parts of a split model, if the source is its first part."""
    count = first.integer(_PART_COUNT) or 1
    if count == 1:
        return []
    named = _FIRST_PART.search(source.name)
    if named is None or int(named["count"]) != count or first.integer(_PART_NUMBER) != 0:
        source.report(_ONE_PART, source.stem)
        return []

    parts = []
    for number in range(1, count):
        name = f"{named['prefix']}-{number + 1:05}-of-{count:05}.gguf"
        part = _read_contents(source, source.open_beside(name))
        is_in_place = part.integer(_PART_NUMBER) == number and part.integer(_PART_COUNT) == count
        if not is_in_place:
            raise source.error(f"{name!r} is not part {number + 1} of this model")
        parts.append(part)
    found = sum(len(part.tensors) for part in (first, *parts))
    stated = first.integer(_TENSOR_COUNT)
    if stated is not None and stated != found:
        raise source.error(f"its parts have {found:,} tensors, and should have {stated:,}")
    return parts


def _add_metadata(source: Source, key: str, value: Any) -> None:
    """A vocabulary that is not all UTF-8, or a uint64 past int64's range, becomes a tensor."""
    if isinstance(value, str) or _fits_metadata(value):
        source.add_metadata(key, value)
        return
    if isinstance(value, list):
        tensor = from_strings(np.array([_bytes_of(text) for text in value], object))
    else:
        tensor = from_array(np.asarray(value))
    source.report(_AS_TENSOR, source.add(key, tensor))


def _fits_metadata(value: Any) -> bool:
    try:
        as_value(value)
    except ValueError:
        return False
    return True


def _bytes_of(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


ABILITIES = Abilities(read=read)
