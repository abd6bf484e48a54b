"""The tensors that the bytes of a NumPy array stand for, in an .npy or in a pickle.

An array of numbers or strings gives one tensor. A structured array gives one for each field.
"""

import math
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tensorpack._base.arithmetic import ceil_div
from tensorpack._base.dtypes import BY_NAME, STRING, Array, DType, from_numpy
from tensorpack._base.notes import Topic
from tensorpack._io.spool import Spool
from tensorpack._source.source import PYTHON_STRING_OVERHEAD, Source
from tensorpack._source.tree_builder import ABSENT
from tensorpack._tensor.core import (
    ByteOrder,
    Order,
    ReadInto,
    Shape,
    Tensor,
    elementwise,
    from_strings,
    order_matters,
    read_bytes,
    stored,
)
from tensorpack._tensor.orders import transposed
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode

_BYTE = BY_NAME["uint8"]
_RECORD_BYTES_AT_ONCE = 1 << 20
_FEW_BYTES = 1 << 16  # Records that take no more than this cost little to read for each field.
_MOST_PASSES = 3

RAW_BYTES = Topic(
    "converted",
    "Kept 1 array of untyped bytes (NumPy saves bfloat16 so) as uint8 with one more axis",
    "Kept {count} arrays of untyped bytes (NumPy saves bfloat16 so) as uint8 with one more axis",
)


def _times_as_counts(type_name: str) -> Topic:
    return Topic(
        "converted",
        f"Kept 1 array of type {type_name} as int64 counts",
        f"Kept {{count}} arrays of type {type_name} as int64 counts",
    )


def _type_left_out(type_name: str) -> Topic:
    return Topic(
        "left_out",
        f"Left out 1 array of type {type_name}, which a .tpk cannot hold",
        f"Left out {{count}} arrays of type {type_name}, which a .tpk cannot hold",
    )


@dataclass(frozen=True)
class Field:
    """A whole array, whose path is empty, or one field of a structured array.

    `topic` is what the user must be told of the field. If there is no tensor, it says why.
    """

    path: tuple[str, ...]
    tensor: Tensor | None
    topic: Topic | None = None


@dataclass(frozen=True)
class _Place:
    """Where a field lies in each record. A field that is itself an array has axes and strides."""

    path: tuple[str, ...]
    dtype: np.dtype[Any]
    offset: int = 0
    axes: Shape = ()
    strides: Shape = ()

    @property
    def size(self) -> int:
        """How many bytes of a record are this field's."""
        return self.dtype.itemsize * math.prod(self.axes)


def array_fields(
    source: Source,
    read_into: ReadInto,
    dtype: np.dtype[Any],
    shape: Shape,
    order: Order,
    *,
    is_costly: bool = False,
) -> Iterator[Field]:
    """The tensors of an array that holds no objects, and whose bytes `read_into` gives.

    `is_costly` says that even a second pass over those bytes should be avoided.
    """
    if dtype.names is None and dtype.subdtype is None:
        yield _plain_field(source, (), read_into, dtype, shape, order)
        return
    if order == "F":
        read_into = _row_major_reader(read_into, dtype.itemsize, shape)
    places = list(_innermost_fields(dtype))
    for place in places:
        source.check_shape(".".join(place.path), place.axes)
    columns = _Columns(source.spool, read_into, dtype.itemsize, math.prod(shape), places, is_costly)
    for number, place in enumerate(places):
        read_field = partial(columns.read_into, number)
        yield _plain_field(source, place.path, read_field, place.dtype, (*shape, *place.axes), "C")


def array_node(
    dtype: np.dtype[Any],
    shape: Shape,
    order: Order,
    nodes: Mapping[tuple[str, ...], TreeNode],
    class_name: str | None = None,
) -> TreeNode:
    """An array as a tree keeps it. `nodes` has the node of each of its fields' tensors, by path."""
    if dtype.subdtype is not None:
        element, axes = dtype.subdtype
        return array_node(element, (*shape, *axes), "C", nodes)

    if dtype.names is not None:
        by_field: defaultdict[str, dict[tuple[str, ...], TreeNode]] = defaultdict(dict)
        for path, node in nodes.items():
            by_field[path[0]][path[1:]] = node
        columns = {
            name: array_node(dtype[name], shape, "C", by_field[name])
            for name in dtype.names
            if name in by_field or dtype[name].names == ()
        }
        return labels.structured(columns, dtype, shape, class_name)

    if () not in nodes:
        return ABSENT
    if labels.type_text(dtype) is None or dtype.itemsize == 0:
        return nodes[()]  # Its tensor has another type, or has strings with no width.
    is_transposed = order == "F" and order_matters(shape)
    axis_order = tuple(reversed(range(len(shape)))) if is_transposed else None
    return labels.numpy_array(nodes[()], dtype, class_name, axis_order)


def _row_major_reader(read_into: ReadInto, record_size: int, shape: Shape) -> ReadInto:
    """Reads column-major records in row-major order, whatever they hold."""
    records = stored(read_into, 0, _BYTE, (record_size, *shape), order="F")

    bytes_last = (*range(1, len(shape) + 1), 0)
    return transposed(records, bytes_last, is_read_whole=True).read_into


def _innermost_fields(dtype: np.dtype[Any]) -> Iterator[_Place]:
    """The place of each field that has no fields of its own, in the order of their declaration."""
    pending = [_Place((), dtype)]
    while pending:
        place = pending.pop()
        if place.dtype.subdtype is not None:
            element, axes = place.dtype.subdtype
            strides = [element.itemsize * math.prod(axes[axis + 1 :]) for axis in range(len(axes))]
            all_axes = (*place.axes, *axes)
            all_strides = (*place.strides, *strides)
            pending.append(replace(place, dtype=element, axes=all_axes, strides=all_strides))
        elif place.dtype.names is not None and place.dtype.fields is not None:
            for name in reversed(place.dtype.names):
                inner, offset = place.dtype.fields[name][:2]
                path = (*place.path, name)
                pending.append(replace(place, path=path, dtype=inner, offset=place.offset + offset))
        else:
            yield place


class _Columns:
    """Reads one field of every record, as though the other fields were not there.

    That takes a pass over all the records. So once a caller shows that it wants more than a few
    fields, one last pass sorts all of them into the spool.
    """

    def __init__(
        self,
        spool: Spool,
        read_into: ReadInto,
        record_size: int,
        count: int,
        places: list[_Place],
        is_costly: bool,
    ) -> None:
        self._spool = spool
        self._read_into = read_into
        self._record_size = record_size
        self._count = count
        self._places = places
        self._step = max(_RECORD_BYTES_AT_ONCE // max(record_size, 1), 1)
        self._is_worth_sorting = count * record_size > _FEW_BYTES and len(places) > 1
        self._most_passes = 0 if is_costly else _MOST_PASSES
        self._fields_read: set[int] = set()
        self._offsets: list[int] | None = None  # of each field in the spool
        self._lock = threading.Lock()

    def read_into(self, number: int, start: int, buffer: memoryview) -> None:
        with self._lock:
            self._fields_read.add(number)
            is_due = self._is_worth_sorting and len(self._fields_read) > self._most_passes
            if is_due and self._offsets is None:
                self._offsets = self._sort_into_spool()
        if self._offsets is not None:
            self._spool.read_into(self._offsets[number] + start, buffer)
            return
        place = self._places[number]
        done = 0
        while done < len(buffer):
            first_record, skipped = divmod(start + done, place.size)
            needed = skipped + len(buffer) - done
            count = min(ceil_div(needed, place.size), self._step)
            part = self._field_of(self._records(first_record, count), place)[skipped:needed]
            buffer[done : done + len(part)] = part.data
            done += len(part)

    def _sort_into_spool(self) -> list[int]:
        offsets = [self._spool.reserve(self._count * place.size) for place in self._places]
        for first in range(0, self._count, self._step):
            records = self._records(first, min(self._step, self._count - first))
            for offset, place in zip(offsets, self._places, strict=True):
                self._spool.write(
                    offset + first * place.size, [self._field_of(records, place).data]
                )
        return offsets

    def _records(self, first: int, count: int) -> Array:
        records = np.empty((count, self._record_size), np.uint8)
        self._read_into(first * self._record_size, records.reshape(-1).data)
        return records

    def _field_of(self, records: Array, place: _Place) -> Array:
        """A field's bytes. They are copied an element at a time, which is quicker than by bytes."""
        if not place.size:
            return np.empty(0, np.uint8)
        element = f"V{place.dtype.itemsize}"
        shape = (len(records), *place.axes)
        strides = (self._record_size, *place.strides)
        return np.ndarray(shape, element, records, place.offset, strides).ravel().view(np.uint8)


def _plain_field(
    source: Source,
    path: tuple[str, ...],
    read_into: ReadInto,
    dtype: np.dtype[Any],
    shape: Shape,
    order: Order,
) -> Field:
    """The field for an array whose elements have no parts."""
    source.check_shape(".".join(path) or source.stem, shape)
    byteorder: ByteOrder = "big" if dtype.str.startswith(">") else "little"
    if dtype.kind in "mM":  # timedelta64 and datetime64
        counts = stored(read_into, 0, BY_NAME["int64"], shape, byteorder, order)
        return Field(path, counts, None if source.options.tree else _times_as_counts(dtype.name))
    element_type = from_numpy(dtype)
    if element_type is STRING:
        return Field(path, _strings(source, read_into, dtype, shape, order))
    if element_type is not None and element_type.packed:
        return Field(path, _from_a_byte_each(read_into, element_type, shape, order))
    if element_type is not None:
        return Field(path, stored(read_into, 0, element_type, shape, byteorder, order))
    if dtype.kind != "V":
        return Field(path, None, _type_left_out(dtype.name))
    if order == "F":
        read_into = _row_major_reader(read_into, dtype.itemsize, shape)
    return Field(path, stored(read_into, 0, _BYTE, (*shape, dtype.itemsize)), RAW_BYTES)


def _from_a_byte_each(read_into: ReadInto, dtype: DType, shape: Shape, order: Order) -> Tensor:
    """The tensor for an array of a type such as int4, of which NumPy has one element in a byte."""
    codes = stored(read_into, 0, _BYTE, shape, order=order)
    return elementwise(codes, dtype, lambda values: values.view(dtype.numpy))


def _strings(
    source: Source, read_into: ReadInto, dtype: np.dtype[Any], shape: Shape, order: Order
) -> Tensor:
    """The tensor for an array of padded text or bytes, which is read whole."""
    count = math.prod(shape)
    source.check_expansion(count * (PYTHON_STRING_OVERHEAD + dtype.itemsize))
    if dtype.itemsize == 0:
        return from_strings(np.full(shape, "", object))
    padded = read_bytes(stored(read_into, 0, _BYTE, (count * dtype.itemsize,)))
    if dtype.kind == "U":
        code_points = padded.view(np.dtype(np.uint32).newbyteorder(dtype.byteorder))
        if code_points.max(initial=0) > sys.maxunicode:
            raise source.error("an array of text is damaged (it has a character outside Unicode)")
    text = padded.view(dtype).reshape(shape, order=order)
    if source.options.tree and not labels.fits_in_strings(text):
        return labels.code_units(text)
    return from_strings(text)
