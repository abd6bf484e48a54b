"""Read the numbers, strings and storages of a Torch7 file, in any of its encodings."""

import re
import struct
from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._source.source import Source
from tensorpack._tensor.core import ByteOrder, Tensor, from_elements, read_elements, stored

# How reading a Torch7 file in one encoding fails. The parser may then try another encoding.


class Malformed(Exception):
    """The bytes are not what this encoding expects."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class CutShort(Malformed):
    """The file ends inside a value."""

    def __init__(self) -> None:
        super().__init__("it ends inside a value")


class FourBytesShort(CutShort):
    """Exactly four bytes are missing, so no other encoding may be tried.

    A file of one storage that is cut by four bytes would pass for a whole file with 4-byte longs,
    and would give wrong values.
    """


# The binary encoding.


class _BinaryScanner:
    """Reads values as they lay in the memory of the machine that wrote them."""

    def __init__(self, source: Source, byteorder: ByteOrder, long_size: int) -> None:
        self.stream = source.file.stream()
        self._file = source.file
        self._byteorder = byteorder
        self._long_size = long_size
        self._order_code = "<" if byteorder == "little" else ">"
        self._long_code = "q" if long_size == 8 else "i"
        self._int = struct.Struct(f"{self._order_code}i")
        self._double = struct.Struct(f"{self._order_code}d")

    def _check_room(self, size: int) -> None:
        missing = self.stream.tell() + size - self._file.size
        if missing == 4:
            raise FourBytesShort
        if missing > 0:
            raise CutShort

    def integer(self) -> int:
        value: int = self._int.unpack(self.chars(4))[0]
        return value

    def longs(self, count: int) -> tuple[int, ...]:
        self._check_room(count * self._long_size)
        data = self.chars(count * self._long_size)
        return struct.unpack(f"{self._order_code}{count}{self._long_code}", data)

    def double(self) -> float:
        value: float = self._double.unpack(self.chars(8))[0]
        return value

    def chars(self, count: int) -> bytes:
        if count > self._file.size:  # a read would allocate that much
            raise CutShort
        data = self.stream.read(count)
        if len(data) < count:
            raise CutShort
        return data

    def storage(self, dtype: DType, count: int) -> Tensor:
        """Step over a storage's elements, and give the lazy tensor that reads them."""
        has_short_longs = dtype.name == "int64" and self._long_size == 4
        stored_type = BY_NAME["int32"] if has_short_longs else dtype
        start = self.stream.tell()
        self._check_room(stored_type.nbytes(count))
        self.stream.seek(start + stored_type.nbytes(count))
        tensor = stored(self._file.read_into, start, stored_type, (count,), self._byteorder)
        if not has_short_longs:
            return tensor

        def as_int64(start: int, stop: int) -> Array:
            return read_elements(tensor, start, stop).astype("int64")

        return from_elements(dtype, (count,), as_int64)

    def at_end(self) -> bool:
        return self.stream.tell() == self._file.size


# The ascii encoding.

_PIECE = 1 << 18  # bytes of text that are parsed together
_CACHED_PIECES = 8  # neighbouring views of a storage share pieces
_LONGEST_NUMBER = 64
_LONGEST_INTEGER = 20
_EDITED = "as after an edit to its spaces or line ends"
# How the C libraries of Windows print infinity (group 1) and NaN.
_WINDOWS_SPECIAL = re.compile(rb"1\.#(INF)0*|1\.#(?:IND|[QS]NAN)0*|nan\(\w*\)")


class _Piece(NamedTuple):
    """A part of a storage's text that holds whole elements."""

    offset: int
    size: int
    elements: int


class _AsciiScanner:
    """Each run of numbers or of raw bytes is one line, and an empty run is no line at all.

    Where the first line ends in CRLF, a text-mode transfer has put a CR before every LF, those
    inside raw bytes too.
    """

    def __init__(self, source: Source) -> None:
        self.stream = source.file.stream()
        self._source = source
        first_line = source.file.head(16).partition(b"\n")[0]
        self._newline = b"\r\n" if first_line.endswith(b"\r") else b"\n"
        if first_line.startswith(BOM_UTF8):
            self.stream.seek(len(BOM_UTF8))
        self._decode = lru_cache(_CACHED_PIECES)(self._decode_piece)

    def _line(self, count: int) -> bytes:
        """The next line, which holds `count` numbers."""
        line = self.stream.readline(_LONGEST_NUMBER * count)
        if line.endswith(b"\n"):
            return line
        if self.stream.read(1):
            raise Malformed(f"a line is too long, {_EDITED}")
        raise CutShort  # with no line end, the last number may have lost digits

    def integer(self) -> int:
        return self.longs(1)[0]

    def longs(self, count: int) -> tuple[int, ...]:
        words = self._line(count).split() if count else []
        if len(words) != count or not all(map(_is_integer, words)):
            raise Malformed("a line does not hold the integers that it should")
        return tuple(map(int, words))

    def double(self) -> float:
        try:
            return float(_plain_numbers(self._line(1)))
        except ValueError:
            raise Malformed("a line does not hold the number that it should") from None

    def chars(self, count: int) -> bytes:
        return b"".join(data for _, data in self._raw_pieces(count))

    def storage(self, dtype: DType, count: int) -> Tensor:
        """Step over a storage's elements, and give the lazy tensor that parses them."""
        if dtype.bits == 8:  # Byte and Char storages are raw bytes, even in this encoding
            pieces = [piece for piece, _ in self._raw_pieces(count)]
        else:
            pieces = list(self._number_pieces()) if count else []
        starts = np.cumsum([0, *(piece.elements for piece in pieces)]).tolist()
        if starts[-1] != count:
            raise Malformed(f"a storage of {count:,} elements has {starts[-1]:,} numbers")

        def elements(start: int, stop: int) -> Array:
            first_piece = bisect_right(starts, start) - 1
            stop_piece = bisect_right(starts, stop - 1)
            parts = [self._decode(piece, dtype) for piece in pieces[first_piece:stop_piece]]
            skipped = starts[first_piece]
            return np.concatenate(parts)[start - skipped : stop - skipped]

        return from_elements(dtype, (count,), elements)

    def _raw_pieces(self, count: int) -> Iterator[tuple[_Piece, bytes]]:
        """Read `count` raw bytes and their line end. Give each piece with its original bytes."""
        left = count
        while left:
            offset = self.stream.tell()
            data = self.stream.read(min(left, _PIECE))
            if not data:
                raise CutShort
            if self._newline != b"\n" and data.endswith(b"\r"):
                # A piece must not end between the CR and the LF of a line end.
                if self.stream.read(1) == b"\n":
                    data += b"\n"
                self.stream.seek(offset + len(data))
            original = data.replace(self._newline, b"\n")
            left -= len(original)
            yield _Piece(offset, len(data), len(original)), original
        if count:
            self._skip_line_end()

    def _skip_line_end(self) -> None:
        end = self.stream.read(len(self._newline))
        if len(end) < len(self._newline):
            raise CutShort
        if end != self._newline:
            raise Malformed(f"a string does not have its stated length, {_EDITED}")

    def _number_pieces(self) -> Iterator[_Piece]:
        """Cut one line into pieces of whole numbers, and count them without parsing."""
        while True:
            offset = self.stream.tell()
            data = self.stream.readline(_PIECE)
            is_last = data.endswith(b"\n")
            if not is_last:
                if len(data) < _PIECE:
                    raise CutShort
                data = data[: data.rfind(b" ") + 1]
                if not data:
                    raise Malformed("a number is too long")
                self.stream.seek(offset + len(data))
            is_space = np.frombuffer(data, np.uint8) <= ord(" ")
            ends_a_number = ~is_space[:-1] & is_space[1:]
            count = int(np.count_nonzero(ends_a_number))
            if count:
                yield _Piece(offset, len(data), count)
            if is_last:
                return

    def _decode_piece(self, piece: _Piece, dtype: DType) -> Array:
        data = bytes(self._source.file.read(piece.offset, piece.size))
        with self._source.parsing(f"the storage near byte {piece.offset:,}"):
            if dtype.bits == 8:
                values = np.frombuffer(data.replace(self._newline, b"\n"), dtype.numpy)
            else:
                values = _parse(data.strip(), dtype)
            return values.reshape(piece.elements)

    def at_end(self) -> bool:
        offset = self.stream.tell()
        rest = self.stream.read(_PIECE)
        self.stream.seek(offset)
        return len(rest) < _PIECE and not rest.strip()  # an editor may add blank lines


def _is_integer(word: bytes) -> bool:
    return len(word) <= _LONGEST_INTEGER and word.removeprefix(b"-").isdigit()


def _plain_numbers(text: bytes) -> bytes:
    """Undo what C's printf writes on Windows, and in a locale with a decimal comma."""
    text = text.replace(b",", b".")
    if b"#" in text or b"(" in text:
        return _WINDOWS_SPECIAL.sub(lambda match: b"inf" if match[1] else b"nan", text)
    return text


def _parse(text: bytes, dtype: DType) -> Array:
    """The numbers in a text, each of which must fit in `dtype`."""
    floating = dtype.kind == "float"
    if not floating and text.translate(None, b"0123456789- "):
        raise ValueError("it holds something other than integers")
    line = _plain_numbers(text).decode("ascii")
    wide = np.loadtxt([line], "f8" if floating else "i8", comments=None, ndmin=1)
    with np.errstate(over="ignore"):
        values = wide.astype(dtype.numpy)
    overflowed = np.isinf(values) != np.isinf(wide) if floating else values != wide
    if overflowed.any():
        raise ValueError(f"a number does not fit in {dtype.name}")
    return values


# The encodings that a Torch7 file may have.

Scanner: TypeAlias = _BinaryScanner | _AsciiScanner


def candidates(source: Source) -> list[Scanner]:
    """The scanners to try. A file's first tag shows all but the size of C's `long`."""
    head = source.file.head(4)
    if head.removeprefix(BOM_UTF8)[:1].isdigit():
        return [_AsciiScanner(source)]
    # A tag is a small number, so only in little-endian order is its first byte not zero.
    byteorder: ByteOrder = "little" if head[0] else "big"
    return [_BinaryScanner(source, byteorder, long_size) for long_size in (8, 4)]
