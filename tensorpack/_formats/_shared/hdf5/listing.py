"""List an HDF5 file with h5py. This module runs in the child process.

The result is a tensor named "listing" that holds JSON: a list with a record for each object, the
root group first. Most datasets lie in the file as plain arrays, and their record gives only their
place. The values of any other dataset are handed over as further tensors. `read` postpones those
that are large, so that listing a file is quick, and `decode_all` gives them under the same names.

Only hard links are followed, so the library is never led to open another file.
"""

import json
import math
from dataclasses import asdict, replace
from typing import Any

import h5py
import numpy as np

from tensorpack._base.dtypes import STRING, from_numpy
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.hdf5.decoding import decoded_fields
from tensorpack._io.input import MIB
from tensorpack._source.source import Source
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import Tensor

NAME = "listing"
Record = dict[str, Any]

# Decoding this much takes less time than starting a second process for it.
_DECODED_WITH_THE_LISTING = 16 * MIB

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
    listing = json.dumps(_records(source, _DECODED_WITH_THE_LISTING)).encode()
    source.add(NAME, from_array(np.frombuffer(listing, np.uint8)))


def decode_all(source: Source) -> None:
    """Decode every dataset that does not lie in the file as a plain array."""
    _records(source, math.inf)


def _records(source: Source, bytes_to_decode: float) -> list[Record]:
    with source.parsing("the HDF5 file"):
        file = source.resources.enter_context(h5py.File(source.file.stream(), "r"))
        return _Lister(source, file, bytes_to_decode).records()


class _Lister:
    """Gives each object a position in the list, however many links lead to it."""

    def __init__(self, source: Source, file: Any, bytes_to_decode: float) -> None:
        self._source = source
        self._file = file
        self._bytes_to_decode = bytes_to_decode
        self._tensor_count = 0
        self._positions: dict[int, int] = {}  # by address in the file
        # References, and not open objects, since HDF5 takes much memory for each of those.
        self._references: list[Any] = []

    def records(self) -> list[Record]:
        self._position_of(self._file["/"])
        # The list of references grows during the loop, as each group is listed.
        return [self._record(self._file[reference]) for reference in self._references]

    def _position_of(self, stored: Any) -> int:
        address = h5py.h5o.get_info(stored.id).addr
        if address not in self._positions:
            self._positions[address] = len(self._references)
            self._references.append(stored.ref)
        return self._positions[address]

    def _record(self, stored: Any) -> Record:
        attributes = {_text(name): _attribute(stored, name) for name in stored.attrs}
        self._source.count_output(len(json.dumps(attributes)))
        record: Record = {"attributes": attributes}
        if isinstance(stored, h5py.Group):
            record["links"] = {_text(name): self._link(stored, name) for name in _names(stored)}
        elif isinstance(stored, h5py.Dataset):
            record["fields"] = self._fields(stored)
        else:  # A named type has nothing but its attributes.
            record["links"] = {}
        return record

    def _link(self, group: Any, name: bytes) -> Record:
        link_type = group.id.links.get_info(name).type
        if link_type == h5py.h5l.TYPE_HARD:
            return {"position": self._position_of(group[name])}
        if link_type == h5py.h5l.TYPE_SOFT:
            return {"path": _text(group.id.links.get_val(name))}
        return {"topic": asdict(_OTHER_FILE)}

    def _fields(self, dataset: Any) -> list[Record]:
        """A record for the dataset's values, or one for each field of its elements."""
        topic = _reason_to_leave_out(dataset)
        if topic is not None:
            return [{"path": [], "topic": asdict(topic)}]
        place = _place(dataset)
        if place is not None:
            return [{"path": [], "place": place}]
        records = []
        for field in decoded_fields(self._source, dataset):
            record: Record = {"path": field.path}
            if field.tensor is not None:
                record |= self._handed_over(field.tensor)
            if field.topic is not None:
                record["topic"] = asdict(field.topic)
            records.append(record)
        return records

    def _handed_over(self, tensor: Tensor) -> Record:
        """Add a tensor to the source, or describe it if its values are postponed."""
        name = str(self._tensor_count)
        self._tensor_count += 1
        # The size of a tensor of text is known only from its values.
        if tensor.nbytes > self._bytes_to_decode and tensor.dtype is not STRING:
            self._source.count_output(tensor.nbytes)
            return {"postponed": {"name": name, "dtype": tensor.dtype.name, "shape": tensor.shape}}
        self._bytes_to_decode = max(self._bytes_to_decode - tensor.nbytes, 0)
        return {"tensor": self._source.add(name, replace(tensor, tie=None))}


def _names(group: Any) -> list[bytes]:
    """A group's names, in the order of their creation if the file has it."""
    properties = group.id.get_create_plist()
    has_order = properties.get_link_creation_order() & h5py.h5p.CRT_ORDER_TRACKED
    order = h5py.h5.INDEX_CRT_ORDER if has_order else h5py.h5.INDEX_NAME
    names: list[bytes] = []
    group.id.links.iterate(names.append, idx_type=order)
    return names


def _reason_to_leave_out(dataset: Any) -> Topic | None:
    # This comes first: to find the shape of a virtual dataset, HDF5 may open its sources.
    properties = dataset.id.get_create_plist()
    if properties.get_layout() == h5py.h5d.VIRTUAL or properties.get_external_count() > 0:
        return _OTHER_FILE
    if dataset.shape is None:
        return _NO_VALUES
    try:
        dataset.dtype  # noqa: B018 - h5py looks for a NumPy type only now
    except (TypeError, ValueError):
        return _UNKNOWN_TYPE
    return None


def _place(dataset: Any) -> Record | None:
    """Where a dataset's values lie, if they are ordinary numbers in one run of bytes."""
    dtype = from_numpy(dataset.dtype) if dataset.dtype.kind in "iufc" else None
    offset = dataset.id.get_offset()
    if dtype is None or offset is None:
        return None
    # HDF5 can describe numbers with other bit fields than NumPy's, which h5py converts.
    is_standard = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    if not is_standard or dataset.id.get_storage_size() != dtype.nbytes(math.prod(dataset.shape)):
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
