"""Flax's checkpoints: nested dicts in MessagePack, with an extension type for arrays.

The msgpack library gives each array as one object in memory, so this module reads the encoding
itself and leaves the arrays in the file. The rest becomes the same inert values as a pickle's.
"""

import math
import struct
from typing import Any

from tensorpack._base.dtypes import BY_NAME, STRING
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.byte_runs import LazyBytes, concatenated, from_whole_bytes
from tensorpack._formats._shared.unpickling.records import DICT, Global, Record, fields_of, integers
from tensorpack._formats.pytorch.describe import add_value
from tensorpack._formats.table import Abilities
from tensorpack._source.graph import Omitted, TensorLeaf
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor, stored, to_array
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import MAX_DEPTH

# The first byte of a value. Each range has a number or a size in its low bits.
_SMALL_INTEGERS = range(0x80)
_SHORT_MAPS = range(0x80, 0x90)
_SHORT_LISTS = range(0x90, 0xA0)
_SHORT_TEXTS = range(0xA0, 0xC0)
_NEGATIVE_INTEGERS = range(0xE0, 0x100)
_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
# These give the `struct` format of the number, or of the size, that follows.
_NUMBERS = dict(zip(range(0xCA, 0xD4), "fdBHIQbhiq", strict=True))
_BYTES = {0xC4: "B", 0xC5: "H", 0xC6: "I"}
_EXTENSIONS = {0xC7: "B", 0xC8: "H", 0xC9: "I"}
_TEXTS = {0xD9: "B", 0xDA: "H", 0xDB: "I"}
_LISTS = {0xDC: "H", 0xDD: "I"}
_MAPS = {0xDE: "H", 0xDF: "I"}
_SIZES_OF_EXTENSIONS = {0xD4: 1, 0xD5: 2, 0xD6: 4, 0xD7: 8, 0xD8: 16}

# Flax's extension types.
_ARRAY = 1
_COMPLEX = 2
_SCALAR = 3
_THREE_ITEMS = 0x93  # An array is a list of its shape, its type's name and its bytes.
_CHUNKED = "__msgpack_chunked_array__"
_PLACEHOLDER = "PLACEHOLDER://"

_OTHER_TYPE = Topic(
    "left_out",
    "Left out 1 value of a type that a .tpk cannot hold",
    "Left out {count} values of types that a .tpk cannot hold",
)
_ELSEWHERE = Topic(
    "left_out",
    "Left out 1 array that Orbax keeps outside this file",
    "Left out {count} arrays that Orbax keeps outside this file",
)


def read(source: Source) -> None:
    parser = _Parser(source)
    with source.parsing("its MessagePack"):
        root = parser.value(depth=0)
        if parser.position < source.file.size:
            raise ValueError(f"other bytes follow it, from byte {parser.position:,}")
    add_value(source, "", root)


ABILITIES = Abilities(read=read)


class _Parser:
    def __init__(self, source: Source) -> None:
        self.position = 0
        self._source = source
        self._stream = source.file.stream()

    def value(self, depth: int) -> Any:
        if depth > MAX_DEPTH:
            cause = f"its content is nested more than {MAX_DEPTH} deep"
            raise self._source.error(cause, "limit", "Save it with less nesting.")
        first = self._number("B")
        if first in _SMALL_INTEGERS:
            return first
        if first in _NEGATIVE_INTEGERS:
            return first - _NEGATIVE_INTEGERS.stop
        if first in _CONSTANTS:
            return _CONSTANTS[first]
        if first in _NUMBERS:
            return self._number(_NUMBERS[first])
        if first in _BYTES:
            return self._take(self._number(_BYTES[first]))
        if first in _SHORT_TEXTS or first in _TEXTS:
            text = self._take(self._size(first, _SHORT_TEXTS, _TEXTS)).decode()
            return Omitted(_ELSEWHERE) if text.startswith(_PLACEHOLDER) else text
        if first in _SHORT_LISTS or first in _LISTS:
            return [self.value(depth + 1) for _ in range(self._size(first, _SHORT_LISTS, _LISTS))]
        if first in _SHORT_MAPS or first in _MAPS:
            return self._map(self._size(first, _SHORT_MAPS, _MAPS), depth + 1)
        if first in _EXTENSIONS:
            return self._extension(self._number(_EXTENSIONS[first]), depth + 1)
        if first in _SIZES_OF_EXTENSIONS:
            return self._extension(_SIZES_OF_EXTENSIONS[first], depth + 1)
        raise ValueError(f"no value starts at byte {self.position - 1:,}")

    def _take(self, size: int) -> bytes:
        self._source.file.check_range(self.position, size)
        self.position += size
        return self._stream.read(size)

    def _skip(self, size: int) -> None:
        self._source.file.check_range(self.position, size)
        self.position = self._stream.seek(self.position + size)

    def _number(self, code: str) -> Any:
        return struct.unpack(f">{code}", self._take(struct.calcsize(f">{code}")))[0]

    def _size(self, first: int, short: range, long: dict[int, str]) -> int:
        return first - short.start if first in short else int(self._number(long[first]))

    def _map(self, count: int, depth: int) -> Any:
        pairs = [(self.value(depth), self.value(depth)) for _ in range(count)]
        mapping = Record(DICT, pairs=pairs)
        fields = fields_of(mapping)
        if _CHUNKED in fields:
            return _joined(fields)
        # A tuple is saved as a dict of its positions, which are sorted as text.
        if len(fields) == count and fields.keys() == set(map(str, range(count))):
            pairs.sort(key=lambda pair: int(pair[0]))
        return mapping

    def _extension(self, size: int, depth: int) -> Any:
        kind = self._number("b")
        stop = self.position + size
        value: Any = Omitted(_OTHER_TYPE)
        if kind in (_ARRAY, _SCALAR):
            value = self._array(depth, is_scalar=kind == _SCALAR)
        elif kind == _COMPLEX:
            value = Record(Global("builtins.complex"), tuple(self.value(depth)))
        else:
            self._skip(size)
        if self.position != stop:
            raise ValueError(
                f"the value that ends at byte {stop:,} has another size than it states"
            )
        return value

    def _array(self, depth: int, is_scalar: bool) -> TensorLeaf | Omitted:
        if self._number("B") != _THREE_ITEMS:
            raise ValueError("an array does not have a shape, a type and bytes")
        shape = integers(self.value(depth))
        self._source.check_shape("an array", shape)
        type_name = self.value(depth)
        size = self._number(_BYTES[self._number("B")])
        start = self.position
        self._skip(size)

        dtype = BY_NAME.get(type_name)
        if dtype is None or dtype is STRING:
            return Omitted(_OTHER_TYPE)
        if size != math.prod(shape) * dtype.numpy.itemsize:
            raise ValueError(f"the array at byte {start:,} does not fill its shape")
        tensor = from_whole_bytes(self._source.file.read_into, start, dtype, shape)
        if is_scalar and not shape:
            return TensorLeaf(tensor, form=lambda _: labels.numpy_scalar(to_array(tensor)[()]))
        return TensorLeaf(tensor)


def _joined(fields: dict[str, Any]) -> TensorLeaf | Omitted:
    """An array of over 1 GiB is saved as a dict of its shape and its flat chunks."""
    shape = integers([size for _, size in fields["shape"].pairs])
    leaves = [leaf for _, leaf in fields["chunks"].pairs]
    if any(isinstance(leaf, Omitted) for leaf in leaves):
        return Omitted(_OTHER_TYPE)
    chunks: list[Tensor] = [leaf.tensor for leaf in leaves]
    (dtype,) = {chunk.dtype for chunk in chunks}
    content = concatenated([LazyBytes(chunk.nbytes, chunk.read_into) for chunk in chunks])
    if content.size != dtype.nbytes(math.prod(shape)) or min(shape, default=0) < 0:
        raise ValueError("the chunks of an array do not fill its shape")
    return TensorLeaf(stored(content.read_into, 0, dtype, shape))
