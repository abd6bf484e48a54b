"""An HDF5 file's objects as plain data, built from the list that the child process makes."""

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from tensorpack._base.dtypes import BY_NAME
from tensorpack._base.errors import import_extra
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.child import read_in_child
from tensorpack._formats._shared.numpy_arrays import Field
from tensorpack._io.input import Input
from tensorpack._source.graph import Branch, Edge, Omitted, Plain, TensorLeaf, Vertex
from tensorpack._source.names import valid_text
from tensorpack._source.nested import add_graph, read_graph
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor, read_bytes, stored, unreadable
from tensorpack._tensor.orders import arranged

_MOST_SOFT_LINKS = 16  # in one path, as in HDF5 itself
_GET_THE_FILTER = (
    "Set HDF5_PLUGIN_PATH to a folder that has the filter, or leave the dataset out with --exclude."
)

_ENUMERATION = Topic(
    "converted",
    "Kept 1 enumeration as integers, with its labels in the attribute 'labels'",
    "Kept {count} enumerations as integers, with their labels in the attribute 'labels'",
)
# By netCDF's conventions, these say that the stored numbers are not the values.
_PACKING_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value")
_PACKED = Topic(
    "converted",
    "Kept 1 dataset as stored, although its attributes give a scale, an offset or a missing value",
    "Kept {count} datasets as stored, although their attributes give scales, offsets or missing "
    "values",
)
_BROKEN_LINK = Topic(
    "left_out",
    "Left out 1 link that leads to nothing in the file",
    "Left out {count} links that lead to nothing in the file",
)


@dataclass(eq=False, repr=False)
class Dataset:
    """A dataset has one field whose path is empty, unless its elements are records."""

    attributes: dict[str, Any]
    fields: list[Field]

    @property
    def tensor(self) -> Tensor | None:
        """The values, if they are one tensor."""
        is_whole = len(self.fields) == 1 and not self.fields[0].path
        return self.fields[0].tensor if is_whole else None


@dataclass(eq=False, repr=False)
class Group:
    """An object that several links lead to is a member of several groups, and cycles occur."""

    attributes: dict[str, Any]
    members: dict[str, "Member"] = field(default_factory=dict)

    def subgroup(self, name: str) -> "Group | None":
        member = self.members.get(name)
        return member if isinstance(member, Group) else None


Member: TypeAlias = Group | Dataset | Omitted


def read_root(source: Source, file: Input) -> Group:
    """The root group of `file`, which is the source's own file or a part of the source."""
    import_extra("h5py", "hdf5", "reading an HDF5 file", source.name)
    from tensorpack._formats._shared.hdf5 import listing

    decoded = Source(file, source.options)
    source.resources.enter_context(decoded.resources)
    read = listing.read_all if source.options.reads_all else listing.read
    read_in_child(decoded, read, library="h5py")
    records = json.loads(read_bytes(decoded.tensors[listing.NAME]).tobytes())
    postponed = _Postponed(decoded, listing.decode_all)
    return _linked(records, [_object(decoded, postponed, record) for record in records])


class _Postponed:
    """The tensors that the listing only describes. The first read of one decodes them all."""

    def __init__(self, listed: Source, decode_all: Callable[[Source], None]) -> None:
        self._decoded = Source(listed.file, listed.options)
        listed.resources.enter_context(self._decoded.resources)
        self._decode_all = decode_all
        self._lock = threading.Lock()

    def tensor(self, name: str, dtype: str, shape: list[int]) -> Tensor:
        def read_into(start: int, buffer: memoryview) -> None:
            self._decoded_tensor(name).read_into(start, buffer)

        return stored(read_into, 0, BY_NAME[dtype], tuple(shape))

    def _decoded_tensor(self, name: str) -> Tensor:
        with self._lock:
            self._decoded.file.check_open()
            if not self._decoded.tensors:
                read_in_child(self._decoded, self._decode_all, library="h5py")
            return arranged(self._decoded.tensors[name])  # little-endian, as `tensor` declares it


def _object(decoded: Source, postponed: _Postponed, record: dict[str, Any]) -> Group | Dataset:
    if "links" in record:
        return Group(record["attributes"])
    fields = [_field(decoded, postponed, part) for part in record["fields"]]
    if any(name in record["attributes"] for name in _PACKING_ATTRIBUTES):
        fields = [replace(field, topic=field.topic or _PACKED) for field in fields]
    return Dataset(record["attributes"], fields)


def _field(decoded: Source, postponed: _Postponed, record: dict[str, Any]) -> Field:
    path = tuple(record["path"])
    topic = Topic(**record["topic"]) if "topic" in record else None
    if "place" in record:
        tensor = _in_place(decoded.file, **record["place"])
    elif "tensor" in record:
        tensor = decoded.tensors[record["tensor"]]
    elif "postponed" in record:
        tensor = postponed.tensor(**record["postponed"])
    elif "missing_filter" in record:
        error = decoded.error(record["missing_filter"], "unsupported", _GET_THE_FILTER)
        tensor = unreadable(min(record["size"], decoded.file.size), error)
    else:
        return Field(path, None, topic)
    if record.get("labels"):
        labels = [f"{number}={valid_text(label)}" for label, number in record["labels"].items()]
        tensor = tensor.with_attrs(labels=labels)
        topic = topic or _ENUMERATION
    # The key ties the names of a dataset that several links lead to.
    return Field(path, tensor.described(tensor.attrs, object()), topic)


def _in_place(file: Input, offset: int, dtype: str, shape: list[int], byteorder: Any) -> Tensor:
    tensor = stored(file.read_into, offset, BY_NAME[dtype], tuple(shape), byteorder)
    file.check_range(offset, tensor.nbytes)
    return tensor


def _linked(records: list[dict[str, Any]], objects: list[Group | Dataset]) -> Group:
    """Fill in each group's members, and return the root."""
    for position, group in enumerate(objects):
        if not isinstance(group, Group):
            continue
        for name, link in records[position]["links"].items():
            if "topic" in link:
                group.members[name] = Omitted(Topic(**link["topic"]))
                continue
            target = _follow(records, position, name)
            group.members[name] = Omitted(_BROKEN_LINK) if target is None else objects[target]
    root = objects[0]
    assert isinstance(root, Group)
    return root


def _follow(records: list[dict[str, Any]], position: int, name: str) -> int | None:
    """The position of the object that a name in a group leads to, through any soft links."""
    steps_left = [name]  # The next step is the last item.
    soft_links = 0
    while steps_left:
        link = records[position].get("links", {}).get(steps_left.pop(), {})
        if "position" in link:
            position = link["position"]
        elif "path" in link and soft_links < _MOST_SOFT_LINKS:
            soft_links += 1
            if link["path"].startswith("/"):
                position = 0
            steps_left += [step for step in link["path"].split("/")[::-1] if step not in ("", ".")]
        else:
            return None
    return position


# What an HDF5 object becomes: a dataset is a tensor, and an attribute is metadata.

_UNFIT_ATTRIBUTE = Topic(
    "left_out",
    "Left out 1 attribute that is not a number, a text or a vector of either",
    "Left out {count} attributes that are not numbers, texts or vectors of either",
)


def describe(stored: Group | Dataset) -> Vertex:
    if isinstance(stored, Group):
        edges = [Edge(name, member) for name, member in stored.members.items()]
    elif stored.tensor is not None and not stored.attributes:
        return _leaf(stored.fields[0])
    else:
        edges = [Edge(".".join(field.path) or None, _leaf(field)) for field in stored.fields]
    edges += [Edge(name, _attribute(value)) for name, value in stored.attributes.items()]
    return Branch(edges)


def _attribute(value: object) -> Plain | Omitted:
    items = value if isinstance(value, list) else [value]
    if all(isinstance(item, str | int | float) for item in items):
        return Plain(value)
    return Omitted(_UNFIT_ATTRIBUTE, holds_arrays=False)


def _leaf(field: Field) -> TensorLeaf | Omitted:
    if field.tensor is not None:
        return TensorLeaf(field.tensor, field.topic)
    assert field.topic is not None
    return Omitted(field.topic)


def add_objects(
    source: Source, root: Group, describe: Callable[[Group | Dataset], Vertex] = describe
) -> None:
    """Add everything under `root` to a source, each under its path."""
    add_graph(source, read_graph(source, root, describe))
