"""The name table of an index, in which each name is followed by a NUL byte."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import TensorPackError
from tensorpack._tpk.layout.faults import invalid

# A dictionary of all the names costs about as much to build as this many byte searches.
_SEARCHES_BEFORE_DICTIONARY = 8
# The table is scanned a window at a time, because fresh memory for a copy of the whole table would
# cost more than the scan.
WINDOW = 1 << 16


class _Dictionary(NamedTuple):
    positions: dict[str, int]
    repeated: set[str]


class NameTable:
    """Finds a tensor's position from its name, and its name from its position.

    A file may have millions of names, of which a program wants only one. So the first few look-ups
    search the bytes, and a dictionary is built only for a program that keeps asking.
    """

    def __init__(self, file: str, data: Array) -> None:
        self.data = data
        self._file = file
        self._search_count = 0
        # These are built on first use. Two threads may both build one, which does no harm.
        # `cached_property` takes a lock on Python 3.11, which a forked child could inherit held.
        self._bounds: Array | None = None
        self._dictionary: _Dictionary | None = None

    def bounds(self) -> Array:
        """The offset in the table at which each name starts, and then the table's size."""
        if self._bounds is None:
            self._bounds = np.append(0, np.flatnonzero(self.data == 0) + 1)
        return self._bounds

    def name_at(self, position: int) -> str:
        """One name, for a message. Bytes that are not UTF-8 are replaced."""
        start, next_start = self.bounds()[position : position + 2]
        return self.data[start : next_start - 1].tobytes().decode(errors="replace")

    def as_list(self) -> list[str]:
        """Every name in file order, with no check for duplicates."""
        return str(self.data.data, "utf-8").split("\0")[:-1]

    def positions(self) -> dict[str, int]:
        """Each name's position, in file order. A duplicate name is refused (rule 30)."""
        positions, repeated = self._get_dictionary()
        if repeated:
            raise self._duplicate_error(min(repeated))
        return positions

    def find(self, name: object) -> int | None:
        """The position of `name`, or None. A name that the table holds twice is refused."""
        if not isinstance(name, str):
            return None
        if self._dictionary is None and self._search_count < _SEARCHES_BEFORE_DICTIONARY:
            self._search_count += 1
            return None if "\0" in name else self._search(name)
        positions, repeated = self._dictionary or self._get_dictionary()
        if name in repeated:
            raise self._duplicate_error(name)
        return positions.get(name)

    def has_empty_name(self) -> bool:
        """Whether the table starts with a NUL, or has two NULs in a row."""
        if len(self.data) and self.data[0] == 0:
            return True
        for start in range(0, len(self.data), WINDOW):
            is_nul = self.data[start : start + WINDOW + 1] == 0  # the windows overlap by a byte
            if (is_nul[1:] & is_nul[:-1]).any():
                return True
        return False

    def _get_dictionary(self) -> _Dictionary:
        if self._dictionary is None:
            names = self.as_list()
            positions = dict(zip(names, range(len(names)), strict=True))
            repeated = set()
            if len(positions) < len(names):
                repeated = {name for name, count in Counter(names).items() if count > 1}
            self._dictionary = _Dictionary(positions, repeated)
        return self._dictionary

    def _search(self, name: str) -> int | None:
        """Find a name by looking for its bytes between two NULs."""
        name_bytes = name.encode(errors="surrogatepass")
        pattern = b"\0" + name_bytes + b"\0"
        table = self.data.data
        name_start = None
        for window_start in range(0, len(table), WINDOW):
            # With the byte before it and enough bytes after it, the window holds the whole pattern
            # of any name that starts in it. Nothing comes before the first name, so it gets a NUL.
            byte_before = table[window_start - 1 : window_start] if window_start else b"\0"
            window_end = window_start + WINDOW + len(name_bytes)
            window = b"".join((byte_before, table[window_start:window_end]))
            match = window.find(pattern)
            while match >= 0:
                if name_start is not None:
                    raise self._duplicate_error(name)
                name_start = window_start + match
                match = window.find(pattern, match + 1)
        if name_start is None:
            return None
        # Each earlier name ends with a NUL, so the position is the number of NULs before the name.
        return name_start - int(np.count_nonzero(self.data[:name_start]))

    def _duplicate_error(self, name: str) -> TensorPackError:
        return invalid("duplicate_name", self._file, f"two tensors are named {name!r}")
