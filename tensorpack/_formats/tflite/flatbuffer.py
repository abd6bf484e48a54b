"""Read a flatbuffer's tables through a small window, with every offset checked.

The flatbuffers library needs the whole file in memory, and follows offsets on trust.

A table starts with the distance to its vtable, which gives the place of each field in the table, or
0 for a field that is absent. A field that is no number holds the distance to its content.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache

from tensorpack._base.errors import TensorPackError
from tensorpack._source.source import Source

_PAGE_SIZE = 1 << 14
_PAGES_KEPT = 256
_OFFSET_SIZE = 4
_VTABLE_HEAD = 4  # its own size, and the table's
_VTABLE_ENTRY = 2
# Many tables may point to one vector, so a few bytes can ask for any amount of work.
_BYTES_FOR_AN_ITEM = 200
_BYTES_FOR_A_TABLE = 2000


class _Pages:
    """Tables, vtables and names lie far apart, so several pages of the file are kept."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._page = lru_cache(_PAGES_KEPT)(self._read_page)

    def _read_page(self, number: int) -> bytes:
        start = number * _PAGE_SIZE
        return bytes(self.source.file.read(start, min(_PAGE_SIZE, self.source.file.size - start)))

    def read(self, start: int, size: int) -> bytes:
        self.source.file.check_range(start, size)
        number, skipped = divmod(start, _PAGE_SIZE)
        if skipped + size > _PAGE_SIZE:
            return bytes(self.source.file.read(start, size))
        return self._page(number)[skipped : skipped + size]

    def number(self, start: int, code: str) -> int:
        """`code` is one of `struct`'s."""
        number: int = struct.unpack(f"<{code}", self.read(start, struct.calcsize(f"<{code}")))[0]
        return number

    def followed(self, start: int) -> int:
        return start + self.number(start, "I")


class Table:
    """A field that is absent gives its default, and so does every field of an absent table."""

    def __init__(self, pages: _Pages, start: int | None) -> None:
        self._pages = pages
        self._start = start or 0
        self._vtable = 0
        self._vtable_size = 0
        if start is not None:
            pages.source.count_output(_BYTES_FOR_A_TABLE)
            self._vtable = start - pages.number(start, "i")
            self._vtable_size = pages.number(self._vtable, "H")

    def __bool__(self) -> bool:
        return self._vtable_size > 0

    def _place(self, field: int) -> int | None:
        entry = _VTABLE_HEAD + _VTABLE_ENTRY * field
        offset = self._pages.number(self._vtable + entry, "H") if entry < self._vtable_size else 0
        return self._start + offset if offset else None

    def number(self, field: int, code: str, default: int = 0) -> int:
        place = self._place(field)
        return default if place is None else self._pages.number(place, code)

    def table(self, field: int) -> "Table":
        place = self._place(field)
        return Table(self._pages, None if place is None else self._pages.followed(place))

    def vector(self, field: int, item_size: int) -> tuple[int, int]:
        """Where a vector's items start in the file, and how many there are."""
        place = self._place(field)
        if place is None:
            return 0, 0
        start = self._pages.followed(place)
        count = self._pages.number(start, "I")
        self._pages.source.file.check_range(start + _OFFSET_SIZE, count * item_size)
        return start + _OFFSET_SIZE, count

    def integers(self, field: int) -> tuple[int, ...]:
        """A vector of int32."""
        start, count = self.vector(field, 4)
        self._pages.source.count_output(_BYTES_FOR_AN_ITEM * count)
        return struct.unpack(f"<{count}i", self._pages.read(start, 4 * count))

    def text(self, field: int) -> str:
        start, size = self.vector(field, 1)
        self._pages.source.count_output(size)
        return self._pages.read(start, size).decode(errors="surrogateescape")

    def table_at(self, field: int, index: int) -> "Table":
        """One item of a vector of tables."""
        start, count = self.vector(field, _OFFSET_SIZE)
        if index >= count:
            raise damaged(self._pages.source, f"it refers to item {index:,} of a list of {count:,}")
        return Table(self._pages, self._pages.followed(start + _OFFSET_SIZE * index))

    def tables(self, field: int) -> Iterator["Table"]:
        start, count = self.vector(field, _OFFSET_SIZE)
        for place in range(start, start + _OFFSET_SIZE * count, _OFFSET_SIZE):
            yield Table(self._pages, self._pages.followed(place))


def root_table(source: Source) -> Table:
    pages = _Pages(source)
    return Table(pages, pages.followed(0))


def damaged(source: Source, problem: str) -> TensorPackError:
    return source.error(f"the model is damaged ({problem})")
