"""Numbers written as text, read a range at a time."""

import codecs
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

import numpy as np

from tensorpack._base.arithmetic import align_up
from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._io.input import MIB, Input
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import to_array
from tensorpack._tensor.transforms.cast import cast

# From the bytes of a text dump to words, and from a word to its number.

_BYTE_ORDER_MARK = "\ufeff"
_NO_BREAK_SPACE = "\xa0"
_MINUS = "\N{MINUS SIGN}"

# Brackets and quotes let lists and CSV through. DOS programs end a file with Ctrl-Z.
_SEPARATORS = " \t\r\n\f\v,;|[]{}\"'\x1a" + _BYTE_ORDER_MARK + _NO_BREAK_SPACE
_TO_SPACES = str.maketrans(_SEPARATORS, " " * len(_SEPARATORS))

# How C runtimes, Fortran and word processors spell what Python's `float` does not know.
_SPELLINGS = (
    (re.compile(r"1\.#INF0*(e\+0+)?"), "inf"),
    (re.compile(r"1\.#(IND|[QS]NAN)0*(e\+0+)?|nan\(\w*\)"), "nan"),
    (re.compile(r"(?<=[\d.])[dD](?=[-+]?\d)"), "e"),
    (re.compile(_MINUS), "-"),
)


@dataclass(frozen=True)
class _Encoding:
    """A codec with an error handler that keeps lengths, so that a character has a byte offset."""

    codec: str
    errors: str
    unit: int  # Every character starts at a multiple of this many bytes.

    def decode(self, data: bytes | bytearray) -> str:
        return data.decode(self.codec, self.errors)

    def byte_length(self, text: str) -> int:
        return len(text.encode(self.codec, self.errors))


# UTF-32 comes first, because its little-endian mark begins like that of UTF-16.
_MARKED_ENCODINGS = {
    codecs.BOM_UTF32_LE: _Encoding("utf-32-le", "replace", 4),
    codecs.BOM_UTF16_LE: _Encoding("utf-16-le", "replace", 2),
    codecs.BOM_UTF16_BE: _Encoding("utf-16-be", "replace", 2),
}
_UTF8 = _Encoding("utf-8", "surrogateescape", 1)


def _encoding_of(head: bytes) -> _Encoding:
    """The encoding that a file's byte order mark names, or else UTF-8."""
    for mark, encoding in _MARKED_ENCODINGS.items():
        if head.startswith(mark):
            return encoding
    return _UTF8


def _with_plain_spaces(text: str) -> str:
    """The text with a space in place of each separator."""
    return text.translate(_TO_SPACES)


def _split_words(text: str) -> list[str]:
    return _with_plain_spaces(text).split()


def _respelled(word: str) -> str:
    """A number as Python spells it."""
    for pattern, plain in _SPELLINGS:
        word = pattern.sub(plain, word)
    return word


def _to_float(word: str) -> float:
    """A number's value, or a ValueError."""
    if "_" in word:  # Only Python takes this for a separator of digits.
        raise ValueError(word)
    try:
        return float(word)
    except ValueError:
        return float(_respelled(word))


def _is_number(word: str) -> bool:
    try:
        _to_float(word)
    except ValueError:
        return False
    return True


# The numbers of a whole dump.

_SAMPLE_BYTES = 4096
_LONGEST_WORD_SHOWN = 30
_UNUSUAL_SHARE = 1 / 50  # A title may have a few accented letters.
_UNUSUAL_CHARACTER = re.compile(f"[^\t-\r\x1a -~{_BYTE_ORDER_MARK}{_NO_BREAK_SPACE}{_MINUS}]")
_LINE = re.compile(r"[^\r\n]*(\r\n|\r|\n|\Z)")
_NOT_OF_AN_INTEGER = re.compile(r"[^-+0-9]")
# One comma between digits, with no other comma next to those digits.
_LONE_COMMA = re.compile(r"(?<![\d,])\d+,\d+(?![\d,])")
# A field as a spreadsheet writes it, perhaps with points between the thousands.
_FIELD_WITH_COMMA = re.compile(r'(?<![\d,.])[\d.]+,\d+(?=[;\t"])')


def is_text(head: bytes) -> bool:
    """Whether the start of a file is text, and not binary values."""
    text = _encoding_of(head).decode(head).removeprefix(_BYTE_ORDER_MARK)
    unusual = _UNUSUAL_CHARACTER.findall(text)
    if not text or any(character < " " for character in unusual):
        return False
    return len(unusual) <= len(text) * _UNUSUAL_SHARE


def title_size(file: Input) -> int:
    """How many bytes the lines of words at the top of a file take."""
    head = file.head(_SAMPLE_BYTES)
    encoding = _encoding_of(head)
    text = encoding.decode(head)
    title_end = 0
    for line in _LINE.finditer(text):
        if line.end() == len(text):  # A title has something after it.
            break
        words = _split_words(line[0])
        if _is_row_of_values(words):
            break
        if words:
            title_end = line.end()
    return encoding.byte_length(text[:title_end])


def _is_row_of_values(words: list[str]) -> bool:
    """A row may have a flaw, such as "n/a", and must not be skipped as a title for that."""
    numbers = [word for word in words if _is_number(word)]
    others = len(words) - len(numbers)
    if len(numbers) == others:
        return any("." in number for number in numbers)
    return len(numbers) > others


class _CommaWatch:
    """Looks through a text for a comma that may be a decimal comma."""

    def __init__(self) -> None:
        self._has_points = False
        self._lone_comma: re.Match[str] | None = None
        self._field: re.Match[str] | None = None

    def look_at(self, text: str) -> None:
        self._has_points = self._has_points or "." in text
        if "," not in text:
            return
        self._field = self._field or _FIELD_WITH_COMMA.search(text)
        if not self._has_points:
            self._lone_comma = self._lone_comma or _LONE_COMMA.search(text)

    def doubtful_number(self) -> str | None:
        if self._field is not None:
            return self._field[0]
        # Where numbers have decimal points, a comma is a separator.
        if self._lone_comma is not None and not self._has_points:
            return self._lone_comma[0]
        return None


class Numbers:
    """The numbers of a text file from a byte offset on. Making one checks and counts them all.

    The file is cut into pieces at separators. Only each piece's place is kept, and a piece is
    decoded again when its numbers are read. A "position" counts numbers, and an "offset" bytes.
    """

    def __init__(self, file: Input, offset: int = 0) -> None:
        self._file = file
        self._encoding = _encoding_of(file.head(4))
        # Each list has an entry for the start of each piece, and one more for the end.
        self._offsets = [align_up(offset, self._encoding.unit)]
        self._positions = [0]
        self._words_of_piece = lru_cache(2)(self._split_piece)
        self._word_offsets_of_piece = lru_cache(2)(self._locate_words)
        self._commas = _CommaWatch()
        self.whole = True  # Whether every number is written as an integer.
        self.largest = 0.0  # The largest magnitude, rounded to a float.

        for text, end in self._cut_into_pieces(self._offsets[0]):
            words = _split_words(text)
            first_position = self._positions[-1]
            self._offsets.append(end)
            self._positions.append(first_position + len(words))
            floats = self._to_floats(words, first_position)  # This refuses any other word.
            self.largest = float(np.nanmax(np.abs(floats), initial=self.largest))
            self.whole = self.whole and not _NOT_OF_AN_INTEGER.search("".join(words))
            self._commas.look_at(text)
        self.count = self._positions[-1]

    def _cut_into_pieces(self, start: int) -> Iterator[tuple[str, int]]:
        """Each piece's text, and the offset of its end."""
        while start < self._file.size:
            end = min(start + MIB, self._file.size)
            text = self._text_between(start, end)
            if end < self._file.size:
                after_last_separator = _with_plain_spaces(text).rfind(" ") + 1
                if after_last_separator:
                    text = text[:after_last_separator]
                    end = start + self._encoding.byte_length(text)
            yield text, end
            start = end

    def _text_between(self, start: int, stop: int) -> str:
        return self._encoding.decode(self._file.read(start, stop - start))

    def _text_of_piece(self, piece: int) -> str:
        return self._text_between(self._offsets[piece], self._offsets[piece + 1])

    def _split_piece(self, piece: int) -> list[str]:
        return _split_words(self._text_of_piece(piece))

    def _piece_at(self, position: int) -> int:
        return bisect_right(self._positions, position) - 1

    def refuse_decimal_commas(self) -> None:
        """0,5 may be one number or two, so floats are not read where that is in doubt."""
        doubtful = self._commas.doubtful_number()
        if doubtful is not None:
            cause = f"{doubtful!r:.40} may be one number with a decimal comma, or two numbers"
            advice = "Replace the commas with points, or with spaces."
            raise refusal("bad_source", self._file.name, cause, advice)

    def offset_of(self, position: int) -> int:
        """The byte at which a number starts."""
        piece = self._piece_at(position)
        return self._word_offsets_of_piece(piece)[position - self._positions[piece]]

    def _locate_words(self, piece: int) -> list[int]:
        text = self._text_of_piece(piece)
        offsets = []
        offset = self._offsets[piece]
        measured = 0  # How many characters `offset` accounts for.
        for word in re.finditer(r"\S+", _with_plain_spaces(text)):
            offset += self._encoding.byte_length(text[measured : word.start()])
            measured = word.start()
            offsets.append(offset)
        return offsets

    def read(self, start: int, stop: int, dtype: DType = BY_NAME["float64"]) -> Array:
        """A range of the numbers. Floats are rounded, and a number out of range is refused."""
        words = self._words(start, stop)
        if dtype.kind != "float":
            return self._to_integers(words, start, dtype)
        values = self._to_floats(words, start)
        for index in np.flatnonzero(np.isinf(values)).tolist():
            if "inf" not in words[index].lower():
                raise self._bad_word(start + index, words[index], "is too large", "Correct it.")
        return to_array(cast(from_array(values), dtype, self._file.name, "the text"))

    def _words(self, start: int, stop: int) -> list[str]:
        words: list[str] = []
        position = start
        while position < stop:
            piece = self._piece_at(position)
            first = self._positions[piece]
            part = self._words_of_piece(piece)[position - first : stop - first]
            if not part:  # The piece has fewer words than when they were counted.
                raise self._file.changed_error()
            words += part
            position += len(part)
        return words

    def _to_floats(self, words: list[str], first_position: int) -> Array:
        try:
            return np.fromiter(map(_to_float, words), np.float64, len(words))
        except ValueError:
            index = next(index for index, word in enumerate(words) if not _is_number(word))
        position = first_position + index
        raise self._bad_word(position, words[index], "is not a number", self._advice_on(position))

    def _advice_on(self, position: int) -> str:
        """What to do about a word that is not a number."""
        if self._offsets[0] == 0 and not is_text(self._file.head(_SAMPLE_BYTES)):
            return "The file is not text: drop --raw-ascii."
        title_end = title_size(self._file)
        if self.offset_of(position) < title_end:
            return f"Skip the title with --raw-offset {title_end}."
        return "Leave only numbers in the file, with spaces, commas or line ends between them."

    def _to_integers(self, words: list[str], first_position: int, dtype: DType) -> Array:
        allowed = _values_of(dtype)
        values = []
        for position, word in enumerate(words, first_position):
            value = _integer_in(word, allowed)
            if value is None:
                problem = f"does not fit {dtype.name}"
                raise self._bad_word(position, word, problem, "Use another type.")
            values.append(value)
        widest = np.int64 if dtype.kind == "int" else np.uint64
        return np.array(values, widest).astype(dtype.numpy)

    def _bad_word(self, position: int, word: str, problem: str, advice: str) -> TensorPackError:
        shown = word[:_LONGEST_WORD_SHOWN].encode(errors="replace").decode()
        cause = f"{shown!r} on line {self._line_of(position):,} {problem}"
        return refusal("bad_source", self._file.name, cause, advice)

    def _line_of(self, position: int) -> int:
        end = self.offset_of(position)
        line = 1
        for start in range(0, end, MIB):
            line += self._text_between(start, min(start + MIB, end)).count("\n")
        return line


def _values_of(dtype: DType) -> range:
    """The values that an integer or bool type can hold."""
    if dtype.kind == "bool":
        return range(2)
    if dtype.kind == "int":
        return range(-(2 ** (dtype.bits - 1)), 2 ** (dtype.bits - 1))
    return range(2**dtype.bits)


def _integer_in(word: str, allowed: range) -> int | None:
    """The word's exact value, if that is in the range. A float would round a large integer."""
    try:
        exact = int(word) if word.isdigit() else Decimal(_respelled(word))
        # The range is checked first, because 1e999999 would take long to make an integer of.
        if allowed.start <= exact < allowed.stop and exact == int(exact):
            return int(exact)
    except (ArithmeticError, ValueError):  # NaN cannot be compared.
        pass
    return None
