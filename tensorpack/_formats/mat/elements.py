"""The elements of a MAT file of version 5 to 7, as MathWorks' "MAT-File Format" describes them.

An element is a tag, which gives its type and size, and then its data. After the header, the file
has one element for each variable: an array, or a zlib stream that holds an array.
"""

import struct
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, NamedTuple

from zlib_ng import zlib_ng

from tensorpack._base.arithmetic import align_up
from tensorpack._base.dtypes import BY_NAME
from tensorpack._base.errors import system_calls
from tensorpack._io.file_object import ObjectInput
from tensorpack._io.input import MIB, Input
from tensorpack._source.source import Source
from tensorpack._tensor.core import ByteOrder, Shape, Tensor, stored

HEADER_SIZE = 128
TAG_SIZE = 8
_ALIGNMENT = 8
_SMALL_DATA_SIZE = 4
_WINDOW_SIZE = 64 << 10
_MOST_INFLATED_IN_MEMORY = 32 * MIB

# The types of elements. MathWorks' names for them start with "mi".
INT8 = 1
UINT8 = 2
UINT16 = 4
INT32 = 5
UINT32 = 6
MATRIX = 14
COMPRESSED = 15
UTF8 = 16
UTF16 = 17
UTF32 = 18
NUMBER_TYPES = {
    INT8: BY_NAME["int8"],
    UINT8: BY_NAME["uint8"],
    3: BY_NAME["int16"],
    UINT16: BY_NAME["uint16"],
    INT32: BY_NAME["int32"],
    UINT32: BY_NAME["uint32"],
    7: BY_NAME["float32"],
    9: BY_NAME["float64"],
    12: BY_NAME["int64"],
    13: BY_NAME["uint64"],
}


class Element(NamedTuple):
    """An element's type, and where its data lies."""

    type: int
    start: int
    size: int


class Cursor:
    """Reads the elements in a range of a file in turn. It raises ValueError if they do not fit."""

    def __init__(self, file: Input, byteorder: ByteOrder) -> None:
        self.byteorder = byteorder
        self.position = 0
        self.stop = file.size
        self._file = file
        self._order_mark = "<" if byteorder == "little" else ">"
        self._tag_format = struct.Struct(f"{self._order_mark}2I")
        # A file may have millions of small elements, so they are read many at a time.
        self._window = b""
        self._window_start = 0

    def peek(self, start: int, size: int) -> bytes:
        """A range of the file, or as much of it as there is."""
        offset = start - self._window_start
        if offset < 0 or offset + size > len(self._window):
            wanted = max(min(max(size, _WINDOW_SIZE), self._file.size - start), 0)
            self._window = bytes(self._file.read(start, wanted)) if wanted else b""
            self._window_start = start
            offset = 0
        return self._window[offset : offset + size]

    def tag(self) -> Element:
        """The next element, which must have a full tag. The cursor stops before its data."""
        element_type, size = self._tag_words()
        return Element(element_type, self.position, size)

    def element(self) -> Element:
        """The next element. The cursor moves past its data and its padding."""
        first_word, size = self._tag_words()
        small_size, small_type = divmod(first_word, 1 << 16)
        if small_size > _SMALL_DATA_SIZE:
            raise ValueError(f"a small element claims {small_size:,} bytes")
        if small_size:
            # A small element has its size and type in one word, and its data in the other.
            return Element(small_type, self.position - _SMALL_DATA_SIZE, small_size)
        element = Element(first_word, self.position, size)
        self.skip(element)
        return element

    def skip(self, element: Element) -> None:
        """Move to the end of an element that has a full tag."""
        self.check_room(element.start, element.size)
        self.position = element.start + align_up(element.size, _ALIGNMENT)

    def check_room(self, start: int, size: int) -> None:
        if start + size > self.stop:
            raise ValueError(f"it lacks at least {start + size - self.stop:,} bytes")

    def data(self, element: Element) -> bytes:
        return self.peek(element.start, element.size)

    def integers(self, most: int) -> tuple[int, ...]:
        """The next element as 32-bit integers. Some writers mark signed integers as unsigned."""
        element = self.element()
        count, spare_bytes = divmod(element.size, 4)
        if element.type not in (INT32, UINT32) or spare_bytes or not 0 < count <= most:
            raise ValueError("an array's flags or sizes are malformed")
        return struct.unpack(f"{self._order_mark}{count}i", self.data(element))

    def name_element(self) -> Element:
        """The next element, which must be of a type that can hold names."""
        element = self.element()
        if element.type not in (INT8, UTF8):
            raise ValueError("a name is not stored as text")
        return element

    def tensor(self, element: Element, shape: Shape | None = None) -> Tensor:
        """An element's numbers as a lazy, column-major tensor. By default it is a vector."""
        dtype = NUMBER_TYPES.get(element.type)
        if dtype is None:
            raise ValueError(f"numbers are stored in the unknown type {element.type}")
        if shape is None:
            shape = (element.size // dtype.nbytes(1),)
        tensor = stored(self._file.read_into, element.start, dtype, shape, self.byteorder, "F")
        if tensor.nbytes != element.size:
            raise ValueError(f"an array has {element.size:,} bytes and needs {tensor.nbytes:,}")
        return tensor

    def _tag_words(self) -> tuple[int, ...]:
        start = self.position
        self.position += TAG_SIZE
        if self.position > self.stop:
            self.check_room(start, TAG_SIZE)
        return self._tag_format.unpack(self.peek(start, TAG_SIZE))


@dataclass(frozen=True)
class Variable:
    """Where a variable's array lies: in the file or, if it was compressed, in the inflated copy."""

    start: int
    stop: int
    was_compressed: bool


def variables(source: Source, byteorder: ByteOrder) -> Iterator[tuple[Variable, Cursor]]:
    """Each variable of a file, with a cursor that is at the start of the variable's array.

    Compressed variables are inflated first, into a temporary file that closes with the source.
    """
    file_cursor = Cursor(source.file, byteorder)
    with system_calls(f"{source.name} (its inflated copy in the temporary folder)", "write"):
        inflated = tempfile.SpooledTemporaryFile(_MOST_INFLATED_IN_MEMORY)  # noqa: SIM115
        source.resources.enter_context(inflated)
        found = [_locate(source, element, inflated) for element in _top_elements(file_cursor)]
        inflated.flush()
    inflated_cursor = Cursor(ObjectInput(inflated), byteorder)
    for variable in found:
        cursor = inflated_cursor if variable.was_compressed else file_cursor
        cursor.position = variable.start
        cursor.stop = variable.stop
        yield variable, cursor


def _top_elements(cursor: Cursor) -> Iterator[Element]:
    cursor.position = HEADER_SIZE
    while cursor.position < cursor.stop:
        element = cursor.tag()
        if element.type not in (MATRIX, COMPRESSED) or element.size == 0:
            raise ValueError(f"no variable starts at byte {element.start - TAG_SIZE:,}")
        if element.type == COMPRESSED:
            cursor.check_room(element.start, element.size)
        yield element
        cursor.position = element.start + element.size  # A compressed element has no padding.


def _locate(source: Source, element: Element, inflated: IO[bytes]) -> Variable:
    """Where a variable's array lies. If it is compressed, it is first appended to `inflated`."""
    if element.type == MATRIX:
        # Octave overstates the size of some arrays. Reading the array shows if it is cut short.
        stop = min(element.start + element.size, source.file.size)
        return Variable(element.start - TAG_SIZE, stop, was_compressed=False)
    start = inflated.tell()
    for chunk in _inflate(source.file, element):
        source.check_expansion(inflated.tell() + len(chunk))
        inflated.write(chunk)
    return Variable(start, inflated.tell(), was_compressed=True)


def _inflate(file: Input, element: Element) -> Iterator[bytes]:
    """The content of a zlib stream, whose checksum is tested. Some writers leave that out."""
    inflater = zlib_ng.decompressobj()
    stop = element.start + element.size
    for start in range(element.start, stop, MIB):
        compressed = bytes(file.read(start, min(MIB, stop - start)))
        while compressed and not inflater.eof:
            yield inflater.decompress(compressed, MIB)
            compressed = inflater.unconsumed_tail
    yield inflater.flush()
