"""A message whose fields are looked up by number, for a format that needs only a few of them."""

import struct
from collections.abc import Iterator, Mapping
from types import MappingProxyType

from tensorpack._formats._shared.protobuf.framing import (
    FIXED32,
    SIZED,
    VARINT,
    WireField,
    WireReader,
    damaged_field,
)
from tensorpack._formats._shared.protobuf.repeated import ItemRun, add_runs

_NO_ARRAYS: Mapping[int, int] = MappingProxyType({})
_INT64_RANGE = 1 << 64


class Message:
    """The message between two offsets. A field that is absent gives its default.

    As in the protobuf library, so does a number of another wire type than the one that is asked
    for, which forks of a schema write. Text, messages and arrays of the wrong type are damage.

    `arrays` gives the wire type of the items of each repeated field that may be huge. Their places
    are then in `runs`, for the functions of `repeated`.

    >>> message = Message(WireReader.of_bytes(b"\\x08\\x07\\x12\\x02fc"), 0, 6)
    >>> message.integer(1), message.text(2), message.integer(3, default=-1)
    (7, 'fc', -1)
    """

    def __init__(
        self, reader: WireReader, start: int, stop: int, arrays: Mapping[int, int] = _NO_ARRAYS
    ) -> None:
        self.runs: dict[int, list[ItemRun]] = {number: [] for number in arrays}
        self._reader = reader
        self._start = start
        self._stop = stop
        # Where a field that is not repeated comes twice, the last one counts.
        self._last_fields: dict[int, WireField] = {}
        while start < stop:
            field = reader.field_at(start, stop)
            if field.number in arrays:
                item_type = arrays[field.number]
                self._check_type(field, item_type, SIZED)
                start = add_runs(self.runs[field.number], reader, field, item_type, stop)
            else:
                self._last_fields[field.number] = field
                start = field.stop

    def __contains__(self, number: int) -> bool:
        return number in self._last_fields

    def has(self, number: int, wire_type: int) -> bool:
        return number in self and self._last_fields[number].wire_type == wire_type

    def integer(self, number: int, default: int = 0) -> int:
        """An int32, an int64, a uint32, a bool or an enum."""
        if not self.has(number, VARINT):
            return default
        value, _ = self._reader.varint(self._last_fields[number].body)
        return _as_int64(value)

    def fixed32(self, number: int) -> int:
        if not self.has(number, FIXED32):
            return 0
        return int.from_bytes(self._content(number, FIXED32), "little")

    def float32(self, number: int, default: float) -> float:
        if not self.has(number, FIXED32):
            return default
        return float(struct.unpack("<f", self._content(number, FIXED32))[0])

    def text(self, number: int) -> str:
        """A string, with any bytes that are not UTF-8 as `surrogateescape` decodes them."""
        return self._content(number, SIZED).decode(errors="surrogateescape")

    def place(self, number: int) -> range:
        """Where the content of a field of bytes lies in the file."""
        if number not in self:
            return range(0)
        field = self._last_fields[number]
        self._check_type(field, SIZED)
        return range(field.body, field.stop)

    def message(self, number: int) -> "Message":
        if number not in self:
            return Message(self._reader, 0, 0)
        return self._inner(self._last_fields[number], _NO_ARRAYS)

    def messages(self, number: int, arrays: Mapping[int, int] = _NO_ARRAYS) -> Iterator["Message"]:
        """Each item of a repeated field of messages."""
        for field in self._repeats(number):
            yield self._inner(field, arrays)

    def integers(self, number: int) -> Iterator[int]:
        """Each item of a repeated field of integers, packed or not."""
        for field in self._repeats(number):
            if field.wire_type not in (VARINT, SIZED):
                continue
            position = field.body
            while position < field.stop:
                value, position = self._reader.varint(position)
                if position > field.stop:
                    raise damaged_field(self._reader.file, field.start)
                yield _as_int64(value)

    def texts(self, number: int) -> tuple[str, ...]:
        """Each item of a repeated field of strings."""
        sized = (field for field in self._repeats(number) if field.wire_type == SIZED)
        contents = (self._reader.read(field.body, field.stop) for field in sized)
        return tuple(content.decode(errors="surrogateescape") for content in contents)

    def _repeats(self, number: int) -> Iterator[WireField]:
        if number in self:
            for field in self._reader.fields(self._start, self._stop):
                if field.number == number:
                    yield field

    def _inner(self, field: WireField, arrays: Mapping[int, int]) -> "Message":
        self._check_type(field, SIZED)
        return Message(self._reader, field.body, field.stop, arrays)

    def _content(self, number: int, wire_type: int) -> bytes:
        if number not in self:
            return b""
        field = self._last_fields[number]
        self._check_type(field, wire_type)
        return self._reader.read(field.body, field.stop)

    def _check_type(self, field: WireField, *wire_types: int) -> None:
        if field.wire_type not in wire_types:
            raise damaged_field(self._reader.file, field.start)


def _as_int64(varint: int) -> int:
    """A negative number is stored as its two's complement in 64 bits."""
    unsigned = varint % _INT64_RANGE
    return unsigned - _INT64_RANGE if unsigned >= _INT64_RANGE // 2 else unsigned
