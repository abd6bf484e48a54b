"""A file's index: its five tables as arrays, and what they say of each tensor."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from tensorpack._base.dtypes import BY_CODE, Array
from tensorpack._base.errors import Code, TensorPackError
from tensorpack._tensor.core import AttrValue, ByteOrder, Order, Shape
from tensorpack._tpk.layout.attributes import (
    RESERVED_PREFIX,
    TREE_KEY,
    TREE_TYPE,
    StoredAttribute,
    decode_attributes,
    split_attributes,
)
from tensorpack._tpk.layout.frames import FRAME_TABLE_KEY, FrameTable, parse_frame_table
from tensorpack._tpk.layout.header import COMPRESSED_ENCODING, RECORD_DTYPE, Header, invalid

# What the values 0 and 1 of a record's two order fields mean.
BYTE_ORDERS: tuple[ByteOrder, ...] = ("little", "big")
MEMORY_ORDERS: tuple[Order, ...] = ("C", "F")

_LONGEST_NAME_IN_MESSAGE = 200


class Entry(NamedTuple):
    """What the index says of one tensor. It is a tuple because a file may have millions.

    `offset` and `stored_length` give the tensor's bytes as they lie in the file, in its `encoding`.
    Tied tensors have the same `offset`. A tensor with no stored bytes has the offset 0.
    """

    position: int  # counts the file's tensors from 0
    offset: int
    stored_length: int
    first_checksum: int
    dtype_code: int
    encoding: int
    byteorder: ByteOrder
    order: Order
    shape: Shape


class Index:
    """Views of the five tables. Use `rules.read_index` to get an index that has been checked."""

    def __init__(self, file: str, header: Header, data: Array) -> None:
        self.file = file
        self.header = header
        table_bounds = pairwise(accumulate(header.table_sizes, initial=0))
        records, dims, names, attrs, checksums = (data[start:stop] for start, stop in table_bounds)

        # A later writer's records may be longer than ours, so the stride comes from the header.
        self.records: Array = np.ndarray(
            header.tensor_count, RECORD_DTYPE, records, strides=(header.record_size,)
        )
        self.dims = dims.view("<i8")  # signed for arithmetic; the rules refuse a negative value
        self.dim_bounds = _bounds(self.records["rank"])
        self.names = _NameTable(file, names)
        self.checksums = checksums.view("<u4")
        self._attrs = attrs
        self._attr_bounds: Array | None = None  # built on first use
        self._stored_metadata: dict[str, StoredAttribute] | None = None  # likewise
        self._frame_tables: dict[int, FrameTable] = {}  # by position, each parsed on first use

    def __len__(self) -> int:
        return len(self.records)

    def entry(self, position: int) -> Entry:
        record = self.records.item(position)
        offset, length, first_checksum, _, dtype, rank, byte_order, order, encoding, _ = record
        first_dim = self.dim_bounds.item(position)
        shape = tuple(self.dims[first_dim : first_dim + rank].tolist())
        fields = (
            position,
            offset,
            length,
            first_checksum,
            dtype,
            encoding,
            BYTE_ORDERS[byte_order],
            MEMORY_ORDERS[order],
            shape,
        )
        return tuple.__new__(Entry, fields)  # this takes half the time of calling `Entry`

    def entries(self) -> Iterator[Entry]:
        """Every entry. This is several times faster than calling `entry` for each position."""
        records = self.records
        columns = (
            range(len(self)),
            records["offset"].tolist(),
            records["length"].tolist(),
            records["first_checksum"].tolist(),
            records["dtype"].tolist(),
            records["encoding"].tolist(),
            [BYTE_ORDERS[value] for value in records["byte_order"].tolist()],
            [MEMORY_ORDERS[value] for value in records["memory_order"].tolist()],
            self.shapes(np.arange(len(self))),
        )
        return map(Entry._make, zip(*columns, strict=True))

    def shapes(self, positions: Array) -> list[Shape]:
        """The shapes of many tensors, from one conversion of their part of the dimension table."""
        if not len(positions):
            return []
        starts = self.dim_bounds[positions]
        stops = self.dim_bounds[positions + 1]
        first_dim = starts.min()
        dims = tuple(self.dims[first_dim : stops.max()].tolist())
        bounds = zip((starts - first_dim).tolist(), (stops - first_dim).tolist(), strict=True)
        return [dims[start:stop] for start, stop in bounds]

    def distinct_stored(self, positions: Array) -> Array:
        """These positions in file order, less empty tensors and all but one of tied tensors."""
        offsets, first_with_offset = np.unique(self.records["offset"][positions], return_index=True)
        distinct: Array = positions[first_with_offset[offsets != 0]]
        return distinct

    def attributes(self, position: int | None) -> dict[str, AttrValue]:
        """A tensor's attributes, or for None the file's. Those of an unknown type are left out."""
        attrs, _ = self._decode_attributes(position)
        return attrs

    def mentions(self, key: str) -> bool:
        """Whether the bytes of a key occur anywhere in the tensors' attributes."""
        return key.encode() in self._attrs[self.header.metadata_size :].tobytes()

    def writable_attributes(self, position: int | None) -> tuple[dict[str, AttrValue], list[str]]:
        """The attributes that this version can write to another file, and the keys of the rest.

        The rest have a type or a reserved key that a later version of the format defines. A frame
        table is in neither group, because it describes only how this file stores the tensor.
        """
        attrs, unwritable_keys = self._decode_attributes(position)
        for key in list(attrs):
            if key.startswith(RESERVED_PREFIX):
                unwritable_keys.append(key)
                del attrs[key]
        return attrs, [key for key in unwritable_keys if key != FRAME_TABLE_KEY]

    def stored_attributes(self, position: int | None) -> dict[str, StoredAttribute]:
        """Every attribute as it is stored, with those of unknown types and reserved keys."""
        self._decode_attributes(position)  # this refuses an invalid run
        return split_attributes(self._attribute_run(position))

    def frame_table(self, entry: Entry) -> FrameTable:
        """The frame table of a compressed tensor of a known type, after rules 31 and 38."""
        if entry.position not in self._frame_tables:
            self._frame_tables[entry.position] = self._parse_frame_table(entry)
        return self._frame_tables[entry.position]

    def _parse_frame_table(self, entry: Entry) -> FrameTable:
        attribute = self.stored_attributes(entry.position).get(FRAME_TABLE_KEY)
        dtype = BY_CODE[entry.dtype_code]
        try:
            table = parse_frame_table(attribute, dtype, math.prod(entry.shape), entry.stored_length)
        except ValueError as error:
            problem = f"is compressed, and has no valid frame table ({error})"
            raise self.invalid_tensor("bad_frame_table", entry.position, problem) from None

        # The offset comes from the record, because the doctor shifts the offset of an entry.
        owner = self._compressed_owners[self.records["offset"].item(entry.position)]
        is_tie = owner != entry.position
        if is_tie and self.frame_table(self.entry(owner)).as_attribute() != attribute:
            problem = "has another frame table than the tensor that it is tied to"
            raise self.invalid_tensor("bad_frame_table", entry.position, problem)
        return table

    @cached_property
    def _compressed_owners(self) -> dict[int, int]:
        """For the offset of each compressed tensor, the first position that has that offset."""
        last_first = np.flatnonzero(self.records["encoding"] == COMPRESSED_ENCODING)[::-1]
        offsets = self.records["offset"][last_first]
        return dict(zip(offsets.tolist(), last_first.tolist(), strict=True))

    def tree_entry(self) -> StoredAttribute | None:
        """The entry of the metadata that holds the file's tree, unchecked."""
        if self._stored_metadata is None:
            self._stored_metadata = self.stored_attributes(None)
        entry = self._stored_metadata.get(TREE_KEY)
        return entry if entry is not None and entry.code == TREE_TYPE else None

    def _decode_attributes(self, position: int | None) -> tuple[dict[str, AttrValue], list[str]]:
        try:
            return decode_attributes(self._attribute_run(position))
        except ValueError as error:
            owner = "the file" if position is None else f"tensor {self.names.name_at(position)!r}"
            cause = f"the attributes of {owner} are invalid ({error})"
            raise invalid("bad_attribute", self.file, cause) from None

    def _attribute_run(self, position: int | None) -> memoryview:
        if position is None:
            return self._attrs.data[: self.header.metadata_size]
        if self._attr_bounds is None:
            self._attr_bounds = _bounds(self.records["attrs_size"]) + self.header.metadata_size
        start, stop = self._attr_bounds[position : position + 2].tolist()
        return self._attrs.data[start:stop]

    def invalid_tensor(self, code: Code, position: int, problem: str) -> TensorPackError:
        """The error for a tensor that breaks a rule. `problem` follows the tensor's name."""
        name = self.names.name_at(position)[:_LONGEST_NAME_IN_MESSAGE]
        return invalid(code, self.file, f"tensor {name!r} {problem}")

    def refuse_any(
        self, code: Code, is_broken: Array, problem: str, positions: Array | None = None
    ) -> None:
        """Raise `invalid_tensor` for the first tensor that `is_broken` marks, if it marks any.

        `is_broken` has an element for each of `positions`, or by default for every tensor.
        """
        if not is_broken.any():
            return
        first_broken = int(is_broken.argmax())
        position = first_broken if positions is None else int(positions[first_broken])
        raise self.invalid_tensor(code, position, problem)


def _bounds(sizes: Array) -> Array:
    """Where each item starts, and then where the last ends, if items of these sizes are joined."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    bounds[1:] = sizes
    return np.cumsum(bounds, out=bounds)


# The name table of an index, in which each name is followed by a NUL byte.

# A dictionary of all the names costs about as much to build as this many byte searches.
_SEARCHES_BEFORE_DICTIONARY = 8
# The table is scanned a window at a time, because fresh memory for a copy of the whole table would
# cost more than the scan.
WINDOW = 1 << 16


class _Dictionary(NamedTuple):
    positions: dict[str, int]
    repeated: set[str]


class _NameTable:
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
