"""The numbers, strings and storages of a Torch7 file in its ascii encoding."""

import re
from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tensorpack._base.dtypes import Array, DType
from tensorpack._formats.torch7.failures import CutShort, Malformed
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor, from_elements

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


class AsciiScanner:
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
