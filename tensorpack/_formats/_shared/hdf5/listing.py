"""List an HDF5 file with h5py. This module runs in the child process.

The result is a tensor named "listing" that holds JSON: a list with a record for each object, the
root group first. Most datasets lie in the file as plain arrays, and their record gives only their
place. The values of any other dataset are handed over as further tensors. `read` postpones those
that are large, so that listing a file is quick, and `decode_all` gives them under the same names.

Only hard links are followed, so the library is never led to open another file.
"""

import json
import math
import threading
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache
from typing import Any, NamedTuple

import h5py
import numpy as np

from tensorpack._base.dtypes import STRING, Array, from_numpy
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.numpy_arrays import Field, array_fields
from tensorpack._io.input import MIB
from tensorpack._source.source import PYTHON_STRING_OVERHEAD, Source
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.boxes import boxes
from tensorpack._tensor.core import Tensor, from_strings

NAME = "listing"
_Record = dict[str, Any]

# Decoding this much takes less time than starting a second process for it.
_DECODED_WITH_THE_LISTING = 16 * MIB
_READ_AHEAD = 4096  # HDF5 reads small pieces from all over its file.
_SMALL_DATASET = 64 << 10  # Holding its values costs less than opening it a second time.
_MOST_HELD = 32 * MIB  # of all small datasets together

_OTHER_FILE = Topic(
    "left_out",
    "Left out 1 link or dataset that leads to another file",
    "Left out {count} links and datasets that lead to other files",
)
_NO_VALUES = Topic(
    "left_out",
    "Left out 1 dataset that has neither shape nor values",
    "Left out {count} datasets that have neither shape nor values",
)
_UNKNOWN_TYPE = Topic(
    "left_out",
    "Left out 1 dataset of a type that NumPy lacks",
    "Left out {count} datasets of types that NumPy lacks",
)


def read(source: Source) -> None:
    """List the file, and decode only as much as is cheap."""
    _add_listing(source, _DECODED_WITH_THE_LISTING)


def read_all(source: Source) -> None:
    """List the file, and postpone nothing."""
    _add_listing(source, math.inf)


def _add_listing(source: Source, bytes_to_decode: float) -> None:
    listing = json.dumps(_records(source, bytes_to_decode)).encode()
    source.add(NAME, from_array(np.frombuffer(listing, np.uint8)))


def decode_all(source: Source) -> None:
    """Decode every dataset that does not lie in the file as a plain array."""
    _records(source, math.inf)


def _records(source: Source, bytes_to_decode: float) -> list[_Record]:
    with source.parsing("the HDF5 file"):
        file = source.resources.enter_context(h5py.File(source.file.stream(_READ_AHEAD), "r"))
        return _Lister(source, file, bytes_to_decode).records()


class _Lister:
    """Gives each object a position in the list, however many links lead to it."""

    def __init__(self, source: Source, file: Any, bytes_to_decode: float) -> None:
        self._source = source
        self._file = file
        self._bytes_to_decode = bytes_to_decode
        self._bytes_to_hold = _MOST_HELD
        self._tensor_count = 0
        self._positions: dict[int, int] = {}  # by address in the file
        # References, and not open objects, since HDF5 takes much memory for each of those.
        self._references: list[Any] = []

    def records(self) -> list[_Record]:
        root = self._file["/"]
        self._position_of(root, b".", h5py.h5o.get_info(root.id).addr)
        # The list of references grows during the loop, as each group is listed.
        return [self._record(reference) for reference in self._references]

    def _position_of(self, group: Any, name: bytes, address: int) -> int:
        if address not in self._positions:
            self._positions[address] = len(self._references)
            self._references.append(h5py.h5r.create(group.id, name, h5py.h5r.OBJECT))
        return self._positions[address]

    def _record(self, reference: Any) -> _Record:
        """A file may have many thousands of objects, so this keeps to h5py's low level."""
        opened = h5py.h5r.dereference(reference, self._file.id)
        attributes = {}
        if h5py.h5a.get_num_attrs(opened):
            stored = self._file[reference]
            attributes = {_text(name): _attribute(stored, name) for name in stored.attrs}
            self._source.count_output(len(json.dumps(attributes)))
        record: _Record = {"attributes": attributes}
        if isinstance(opened, h5py.h5g.GroupID):
            group = h5py.Group(opened)
            record["links"] = {_text(name): self._link(group, name) for name in _names(group)}
        elif isinstance(opened, h5py.h5d.DatasetID):
            record["fields"] = self._fields(opened)
        else:  # A named type has nothing but its attributes.
            record["links"] = {}
        return record

    def _link(self, group: Any, name: bytes) -> _Record:
        link = group.id.links.get_info(name)
        if link.type == h5py.h5l.TYPE_HARD:
            return {"position": self._position_of(group, name, link.u)}
        if link.type == h5py.h5l.TYPE_SOFT:
            return {"path": _text(group.id.links.get_val(name))}
        return {"topic": asdict(_OTHER_FILE)}

    def _fields(self, opened: Any) -> list[_Record]:
        """A record for the dataset's values, or one for each field of its elements."""
        dataset = _described(opened)
        if isinstance(dataset, Topic):
            return [{"path": [], "topic": asdict(dataset)}]
        place = _place(dataset)
        if place is not None:
            return [{"path": [], "place": place, "labels": _labels(dataset.dtype, ())}]
        problem = _missing_filter(dataset)
        if problem is not None:
            return [{"path": [], "missing_filter": problem, "size": dataset.id.get_storage_size()}]

        is_held = dataset.nbytes <= min(_SMALL_DATASET, self._bytes_to_hold, self._bytes_to_decode)
        self._bytes_to_hold -= dataset.nbytes if is_held else 0
        fields = list(_decoded_fields(self._source, dataset, is_held))
        # One pass decodes every field, so all of them are postponed, or none.
        is_postponed = dataset.nbytes > self._bytes_to_decode
        records = []
        for field in fields:
            record: _Record = {"path": field.path, "labels": _labels(dataset.dtype, field.path)}
            if field.tensor is not None:
                record |= self._handed_over(field.tensor, is_postponed)
            if field.topic is not None:
                record["topic"] = asdict(field.topic)
            records.append(record)
        return records

    def _handed_over(self, tensor: Tensor, is_postponed: bool) -> _Record:
        """Add a tensor to the source, or describe it if its values are postponed."""
        name = str(self._tensor_count)
        self._tensor_count += 1
        # The size of a tensor of text is known only from its values.
        if is_postponed and tensor.dtype is not STRING:
            self._source.count_output(tensor.nbytes)
            return {"postponed": {"name": name, "dtype": tensor.dtype.name, "shape": tensor.shape}}
        self._bytes_to_decode = max(self._bytes_to_decode - tensor.nbytes, 0)
        return {"tensor": self._source.add(name, tensor.described(tensor.attrs, None))}


def _labels(dtype: np.dtype[Any], path: tuple[str, ...]) -> dict[str, int] | None:
    """The number for each label, if the field at `path` is an enumeration."""
    for name in path:
        dtype = dtype.base[name]
    labels = h5py.check_enum_dtype(dtype.base)
    return None if labels is None else {_text(name): int(labels[name]) for name in labels}


def _names(group: Any) -> list[bytes]:
    """A group's names, in the order of their creation if the file has it."""
    properties = group.id.get_create_plist()
    has_order = properties.get_link_creation_order() & h5py.h5p.CRT_ORDER_TRACKED
    order = h5py.h5.INDEX_CRT_ORDER if has_order else h5py.h5.INDEX_NAME
    names: list[bytes] = []
    group.id.links.iterate(names.append, idx_type=order)
    return names


class _Dataset(NamedTuple):
    """An open dataset, and what h5py would otherwise work out anew each time it is asked."""

    id: Any
    properties: Any
    layout: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def _described(opened: Any) -> _Dataset | Topic:
    """The dataset, or the reason to leave it out."""
    # This comes first: to find the shape of a virtual dataset, HDF5 may open its sources.
    properties = opened.get_create_plist()
    layout = properties.get_layout()
    if layout == h5py.h5d.VIRTUAL or properties.get_external_count() > 0:
        return _OTHER_FILE
    shape = opened.shape
    if shape is None:
        return _NO_VALUES
    try:
        return _Dataset(opened, properties, layout, opened.dtype, shape)
    except (TypeError, ValueError):
        return _UNKNOWN_TYPE


def _place(dataset: _Dataset) -> _Record | None:
    """Where a dataset's values lie, if they are ordinary numbers in one run of bytes."""
    offset = dataset.id.get_offset() if dataset.layout == h5py.h5d.CONTIGUOUS else None
    dtype = from_numpy(dataset.dtype) if dataset.dtype.kind in "iufc" else None
    if dtype is None or offset is None:
        return None
    # HDF5 can describe numbers with other bit fields than NumPy's, which h5py converts.
    is_standard = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    if not is_standard or dataset.id.get_storage_size() != dataset.nbytes:
        return None
    byteorder = "big" if dataset.dtype.str.startswith(">") else "little"
    return {"offset": offset, "dtype": dtype.name, "shape": dataset.shape, "byteorder": byteorder}


def _attribute(stored: Any, name: str | bytes) -> Any:
    """An attribute as numbers, text or lists of them. Any other attribute is None."""
    try:
        value = stored.attrs[name]
    except TypeError:  # NumPy has no such type.
        return None
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind not in "biufSO":
            return None
        value = value.tolist()
    return _as_json(value)


def _as_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, bytes):
        return _text(value)
    return value if isinstance(value, str | int | float) else None


def _text(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="surrogateescape")


# The tensors of a dataset that only HDF5 can decode: one in chunks, of text, or of records.

_SMALLEST_WINDOW = 2 * MIB
_LARGEST_WINDOW = 64 * MIB

_NOT_AN_ARRAY = Topic(
    "left_out",
    "Left out 1 dataset of references, or of rows that differ in length",
    "Left out {count} datasets of references, or of rows that differ in length",
)


def _decoded_fields(source: Source, dataset: _Dataset, is_held: bool) -> Iterator[Field]:
    dtype = dataset.dtype
    if is_held and dtype.kind in "iufc" and dtype.metadata is None and dataset.nbytes:
        array = np.empty(dataset.shape, dtype)
        dataset.id.read(h5py.h5s.ALL, h5py.h5s.ALL, array, _memory_type(dtype.str))
        yield from _fields_in_memory(source, array, ())
    elif not dtype.hasobject:
        source.check_expansion(dataset.nbytes)
        read_into = _WindowReader(h5py.Dataset(dataset.id)).read_into
        yield from array_fields(source, read_into, dtype, dataset.shape, "C", is_costly=True)
    elif dtype.names is None and not _is_text(dtype):
        yield Field((), None, _NOT_AN_ARRAY)
    else:
        source.check_expansion(math.prod(dataset.shape) * (dtype.itemsize + PYTHON_STRING_OVERHEAD))
        yield from _fields_in_memory(source, h5py.Dataset(dataset.id)[...], ())


@cache
def _memory_type(type_text: str) -> Any:
    return h5py.h5t.py_create(np.dtype(type_text))


_has_filter = cache(h5py.h5z.filter_avail)


def _missing_filter(dataset: _Dataset) -> str | None:
    """Why a dataset cannot be decoded, or None if h5py has all of its filters."""
    for position in range(dataset.properties.get_nfilters()):
        code, _, _, name = dataset.properties.get_filter(position)
        if not _has_filter(code):
            return (
                f"dataset {h5py.Dataset(dataset.id).name!r:.200} is compressed by filter {code} "
                f"({name.decode(errors='replace')!r:.60}), which h5py lacks"
            )
    return None


def _is_text(dtype: np.dtype[Any]) -> bool:
    return h5py.check_string_dtype(dtype.base) is not None


def _fields_in_memory(source: Source, array: Array, path: tuple[str, ...]) -> Iterator[Field]:
    """The tensors of an array in which h5py has put Python objects, such as strings."""
    if array.dtype.names is not None:
        for name in array.dtype.names:
            yield from _fields_in_memory(source, array[name], (*path, name))
    elif not array.dtype.hasobject:
        content = memoryview(array.tobytes())

        def read_into(start: int, buffer: memoryview) -> None:
            buffer[:] = content[start : start + len(buffer)]

        for field in array_fields(source, read_into, array.dtype, array.shape, "C"):
            yield Field(path, field.tensor, field.topic)
    elif all(isinstance(item, bytes | str) for item in array.flat):
        yield Field(path, from_strings(array))
    else:
        yield Field(path, None, _NOT_AN_ARRAY)


class _WindowReader:
    """Reads any range of a dataset's row-major bytes, and holds one window of them at a time."""

    def __init__(self, dataset: Any) -> None:
        # A reference, and not the open dataset, for which HDF5 holds about 70 kB.
        self._file = dataset.file
        self._reference = dataset.ref
        self._length = dataset.size
        self._element_size = dataset.dtype.itemsize
        self._window_length = _window_length(dataset)
        self._lock = threading.Lock()
        self._held: dict[int, memoryview] = {}  # at most one window, by its number

    def read_into(self, start: int, buffer: memoryview) -> None:
        with self._lock:
            while len(buffer):
                number, skipped = divmod(start, self._window_length * self._element_size)
                part = self._window(number)[skipped : skipped + len(buffer)]
                buffer[: len(part)] = part
                buffer = buffer[len(part) :]
                start += len(part)
            if start == self._length * self._element_size:
                self._held.clear()

    def _window(self, number: int) -> memoryview:
        if number not in self._held:
            self._held.clear()
            start = number * self._window_length
            stop = min(start + self._window_length, self._length)
            dataset = self._file[self._reference]
            parts = [dataset[(*cut, ...)] for cut in boxes(dataset.shape, start, stop)]
            as_bytes = [part.reshape(-1).view(np.uint8) for part in parts]
            window = as_bytes[0] if len(parts) == 1 else np.concatenate(as_bytes)
            self._held[number] = window.data
        return self._held[number]


def _window_length(dataset: Any) -> int:
    """How many elements to read at once.

    HDF5 decompresses each chunk that a read touches, so a window is whole rows of chunks where
    those fit, and is never smaller than one chunk.
    """
    element_size: int = dataset.dtype.itemsize
    fewest = max(_SMALLEST_WINDOW // element_size, 1)
    if dataset.chunks is None or dataset.size == 0:
        return fewest
    row_of_chunks: int = dataset.chunks[0] * math.prod(dataset.shape[1:])
    most: int = max(_LARGEST_WINDOW // element_size, math.prod(dataset.chunks))
    if row_of_chunks > most:
        return most
    return max(fewest // row_of_chunks, 1) * row_of_chunks
