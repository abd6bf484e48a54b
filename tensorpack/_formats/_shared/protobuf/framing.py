"""Find where each field of a protobuf message lies, without reading the field's content.

A field starts with a tag, which holds the field's number and its wire type. The wire type says how
long the content is. Tags, sizes and integers are varints: seven bits to a byte, lowest bits first,
with the top bit set on every byte but the last.
"""

import io
from collections.abc import Iterator
from typing import NamedTuple, Self

from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._io.file_object import ObjectInput
from tensorpack._io.input import Input

# The wire types.
VARINT = 0
FIXED64 = 1
SIZED = 2  # a size, and then that many bytes: a string, a message, or packed numbers
FIXED32 = 5
FIXED_WIDTHS = {FIXED64: 8, FIXED32: 4}

MAX_FIELD_NUMBER = (1 << 29) - 1
LONGEST_VARINT = 10
VARINT_BITS = 7
VARINT_MASK = 0x7F
VARINT_CONTINUES = 0x80
WINDOW_SIZE = 1 << 16

_WIRE_TYPE_BITS = 3
_WIRE_TYPE_MASK = 0b111


class WireField(NamedTuple):
    """One field of a message. The last three items are offsets in the file."""

    number: int
    wire_type: int
    start: int  # of the tag
    body: int  # the start of the content, after the tag and any size
    stop: int


class WireReader:
    """Reads the fields of a file through a small window. Each thread needs its own reader.

    >>> reader = WireReader.of_bytes(b"\\x08\\x01" + sized_prefix(2, 3) + b"abc")
    >>> [(field.number, reader.read(field.body, field.stop)) for field in reader.fields(0, 7)]
    [(1, b'\\x01'), (2, b'abc')]
    """

    def __init__(self, file: Input) -> None:
        self.file = file
        self._window = b""
        self._window_start = 0

    @classmethod
    def of_bytes(cls, data: bytes) -> Self:
        return cls(ObjectInput(io.BytesIO(data)))

    def window_at(self, start: int, size: int) -> tuple[bytes, int]:
        """The window, and the index in it of the file's offset `start`.

        The window holds at least `size` bytes from that index, unless the file ends sooner.
        """
        remaining = self.file.size - start
        size = min(size, remaining)
        index = start - self._window_start
        if index < 0 or index + size > len(self._window):
            window_size = max(size, min(WINDOW_SIZE, remaining))
            self._window = bytes(self.file.read(start, window_size))
            self._window_start = start
            index = 0
        return self._window, index

    def read(self, start: int, stop: int) -> bytes:
        size = stop - start
        if not size:
            return b""
        window, index = self.window_at(start, size)
        return window[index : index + size]

    def varint(self, start: int) -> tuple[int, int]:
        """The value of the varint at `start`, and the offset after the varint."""
        self.window_at(start, LONGEST_VARINT)
        return self._varint_at(start)

    def fields(self, start: int, message_stop: int) -> Iterator[WireField]:
        """Each field of the message that lies between two offsets."""
        while start < message_stop:
            field = self.field_at(start, message_stop)
            yield field
            start = field.stop

    def field_at(self, start: int, message_stop: int) -> WireField:
        """The field whose tag is at `start`, in a message that ends at `message_stop`."""
        self.window_at(start, 2 * LONGEST_VARINT)  # enough for the tag and a size
        tag, body = self._varint_at(start)
        number = tag >> _WIRE_TYPE_BITS
        wire_type = tag & _WIRE_TYPE_MASK
        if wire_type == SIZED:
            size, body = self._varint_at(body)
            stop = body + size
        elif wire_type == VARINT:
            _, stop = self._varint_at(body)
        elif wire_type in FIXED_WIDTHS:
            stop = body + FIXED_WIDTHS[wire_type]
        else:
            raise damaged_field(self.file, start)

        if not 1 <= number <= MAX_FIELD_NUMBER:
            raise damaged_field(self.file, start)
        if stop > message_stop:
            if message_stop == self.file.size:
                self.file.check_range(0, stop)  # raises the error for a file that is cut short
            raise damaged_field(self.file, start)
        return WireField(number, wire_type, start, body, stop)

    def _varint_at(self, start: int) -> tuple[int, int]:
        """The value of a varint that lies in the window, and the offset after the varint."""
        index = start - self._window_start
        if index < len(self._window) and self._window[index] < VARINT_CONTINUES:
            return self._window[index], start + 1  # most tags and sizes take one byte
        value = 0
        length = 0
        for byte in self._window[index : index + LONGEST_VARINT]:
            value |= (byte & VARINT_MASK) << (VARINT_BITS * length)
            length += 1
            if byte < VARINT_CONTINUES:
                return value, start + length
        if length < LONGEST_VARINT:
            self.file.check_range(start, length + 1)  # the file ends within the varint
        raise damaged_field(self.file, start)


def damaged_field(file: Input, offset: int) -> TensorPackError:
    cause = f"the file is damaged (there is no valid protobuf field at byte {offset:,})"
    return refusal("bad_source", file.name, cause, "Copy or export the file again.")


def sized_prefix(number: int, size: int) -> bytes:
    """The tag and the size that make the next `size` bytes a field with this number."""
    tag = (number << _WIRE_TYPE_BITS) | SIZED
    return _encode_varint(tag) + _encode_varint(size)


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value > VARINT_MASK:
        encoded.append((value & VARINT_MASK) | VARINT_CONTINUES)
        value >>= VARINT_BITS
    encoded.append(value)
    return bytes(encoded)
