"""Parse a model without its large values, and put them back when the model is written.

The file's bytes are copied without the fields that hold large values, and protobuf parses that
short copy. A message that loses its values gets a marker in their place. The marker is a field that
ONNX does not define, so protobuf carries it unchanged through parsing and serializing.
"""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet

from tensorpack._base.errors import TensorPackError
from tensorpack._formats._shared.byte_runs import LazyBytes, concatenated, file_range, literal
from tensorpack._formats._shared.protobuf.framing import (
    FIXED32,
    FIXED64,
    MAX_FIELD_NUMBER,
    SIZED,
    VARINT,
    WireReader,
    sized_prefix,
)
from tensorpack._formats._shared.protobuf.repeated import (
    ItemRun,
    add_runs,
)
from tensorpack._formats.onnx.schema import Descriptor, Message, class_name, proto_classes
from tensorpack._io.input import Input
from tensorpack._source.source import Source

# For each class, the fields that hold values, with the wire type of one item.
DATA_FIELDS = {
    "TensorProto": {
        "raw_data": SIZED,
        "float_data": FIXED32,
        "double_data": FIXED64,
        "int32_data": VARINT,
        "int64_data": VARINT,
        "uint64_data": VARINT,
        "string_data": SIZED,
    },
    "AttributeProto": {"floats": FIXED32, "ints": VARINT, "strings": SIZED, "s": SIZED},
}
_NOT_REPEATED = ("raw_data", "s")
_CLASSES_WITH_TENSORS = {
    "TrainingInfoProto",
    "FunctionProto",
    "GraphProto",
    "NodeProto",
    "AttributeProto",
    "SparseTensorProto",
    "TensorProto",
}
_LARGEST_PARSED = 256  # a message or values of at most this many bytes are left to protobuf
_MAX_DEPTH = 100  # protobuf's limit on nested messages, which allows 32 graphs within the main one
_DEPTH_OF_TYPES = 4  # how much deeper than a graph the types of its inputs lie
_MARKER_NUMBER = MAX_FIELD_NUMBER

# Outermost fields, as a number and a wire type, that tell what kind of message a file holds.
_IR_VERSION = (1, VARINT)  # a tensor's dims look the same
_GRAPH = (7, SIZED)
_OPSET_IMPORT = (8, SIZED)
_DATA_TYPE = (2, VARINT)
_NEVER_IN_A_MODEL = {(1, SIZED)}
_NEVER_IN_A_TENSOR = {(2, SIZED), (3, VARINT), (8, VARINT), (9, VARINT)}


@dataclass(frozen=True, slots=True)
class DataFields:
    """Where in a file the values of a TensorProto or an AttributeProto lie."""

    file: Input
    runs: Mapping[str, list[ItemRun]]  # by the name of the field
    extents: list[tuple[int, int]]  # the start and stop of the same fields, with their tags


class Skeleton:
    """A ModelProto or a lone TensorProto, as `root`, whose large values are still in the file."""

    def __init__(self, source: Source) -> None:
        self._source = source
        # A marker is this prefix and an index into `_marked`. The prefix is random so that
        # nothing in a file can pass for a marker.
        self._marker_prefix = os.urandom(12)
        self._marked: list[DataFields | LazyBytes] = []

        reader = WireReader(source.file)
        root_class = _root_class(source, reader)
        stripped = self._stripped(reader, root_class.DESCRIPTOR, 0, source.file.size, depth=0)
        with source.parsing("the model"):
            try:
                self.root: Message = root_class.FromString(stripped)
            except Exception:  # the error's class depends on protobuf's backend
                self._check_depth(stripped, root_class.DESCRIPTOR)
                raise

    def data_fields(self, message: Message) -> DataFields:
        """The values of a TensorProto or an AttributeProto, whether or not they were stripped."""
        marked = [
            self._marked_by(field.data)
            for field in UnknownFieldSet(message)
            if field.field_number == _MARKER_NUMBER
            and field.wire_type == SIZED
            and field.data.startswith(self._marker_prefix)
        ]
        if not marked:
            reader = WireReader.of_bytes(message.SerializeToString())
            _, fields = self._split(reader, message.DESCRIPTOR, 0, reader.file.size, depth=None)
            return fields
        # Protobuf merges a message that is given twice, and stripped values cannot be merged.
        has_parsed_values = any(getattr(message, name) for name in DATA_FIELDS[class_name(message)])
        if len(marked) > 1 or has_parsed_values or not isinstance(marked[0], DataFields):
            raise self._source.error(f"tensor {message.name!r:.200} is given more than once")
        return marked[0]

    def set_raw_data(self, tensor: Message, data: LazyBytes) -> None:
        """Have `serialized` stream `data` into a TensorProto that has no values."""
        number = tensor.DESCRIPTOR.fields_by_name["raw_data"].number
        whole_field = concatenated([literal(sized_prefix(number, data.size)), data])
        tensor.MergeFromString(self._new_marker(whole_field))

    def serialized(self) -> LazyBytes:
        """The bytes of `root`, with any changes made to it, and with all its values."""
        data = self.root.SerializeToString()
        return self._refilled(WireReader.of_bytes(data), data, self.root.DESCRIPTOR, 0, len(data))

    def _new_marker(self, content: DataFields | LazyBytes) -> bytes:
        """A whole field that stands for `content`."""
        marker = b"%s%d" % (self._marker_prefix, len(self._marked))
        self._marked.append(content)
        return sized_prefix(_MARKER_NUMBER, len(marker)) + marker

    def _marked_by(self, marker: bytes) -> DataFields | LazyBytes:
        return self._marked[int(marker.removeprefix(self._marker_prefix))]

    def _stripped(
        self, reader: WireReader, descriptor: Descriptor, start: int, stop: int, depth: int
    ) -> bytes:
        """The message between two offsets, with markers in place of its large values."""
        if depth > _MAX_DEPTH:
            raise self._too_deep()
        other_fields, data = self._split(reader, descriptor, start, stop, depth)
        data_size = sum(last - first for first, last in data.extents)
        if data_size > _LARGEST_PARSED:
            return other_fields + self._new_marker(data)
        return other_fields + b"".join(reader.read(first, last) for first, last in data.extents)

    def _split(
        self, reader: WireReader, descriptor: Descriptor, start: int, stop: int, depth: int | None
    ) -> tuple[bytes, DataFields]:
        """Separate a message's values from the bytes of its other fields.

        Messages within those other fields are stripped, unless `depth` is None.
        """
        inner_messages = _inner_messages(descriptor)
        data_field_types = _data_field_types(descriptor)
        other_fields = bytearray()
        runs: dict[str, list[ItemRun]] = defaultdict(list)
        extents: list[tuple[int, int]] = []

        offset = start
        copied_to = start  # fields that stay as they are get copied together, from here
        while offset < stop:
            field = reader.field_at(offset, stop)
            offset = field.stop
            name, item_type = data_field_types.get(field.number, ("", SIZED))
            if name and field.wire_type in (SIZED, item_type):
                other_fields += reader.read(copied_to, field.start)
                if name in _NOT_REPEATED:  # if such a field comes twice, the last counts
                    runs[name].clear()
                offset = add_runs(runs[name], reader, field, item_type, stop)
                _add_extent(extents, field.start, offset)
                copied_to = offset
            elif (
                field.stop - field.start > _LARGEST_PARSED
                and field.wire_type == SIZED
                and field.number in inner_messages
                and depth is not None
            ):
                other_fields += reader.read(copied_to, field.start)
                inner = inner_messages[field.number]
                body = self._stripped(reader, inner, field.body, field.stop, depth + 1)
                other_fields += sized_prefix(field.number, len(body))
                other_fields += body
                copied_to = offset
        other_fields += reader.read(copied_to, stop)
        return bytes(other_fields), DataFields(reader.file, runs, extents)

    def _refilled(
        self, reader: WireReader, data: bytes, descriptor: Descriptor, start: int, stop: int
    ) -> LazyBytes:
        """The message in `data[start:stop]`, with each marker replaced by what it stands for."""
        inner_messages = _inner_messages(descriptor)
        parts = []
        copied_to = start
        for field in reader.fields(start, stop):
            holds_a_marker = data.find(self._marker_prefix, field.body, field.stop) >= 0
            if not holds_a_marker:
                continue
            parts.append(literal(data[copied_to : field.start]))
            copied_to = field.stop
            if field.number in inner_messages:
                inner = inner_messages[field.number]
                body = self._refilled(reader, data, inner, field.body, field.stop)
                parts += [literal(sized_prefix(field.number, body.size)), body]
                continue
            content = self._marked_by(data[field.body : field.stop])
            if isinstance(content, DataFields):
                parts += [file_range(content.file, first, last) for first, last in content.extents]
            else:
                parts.append(content)
        parts.append(literal(data[copied_to:stop]))
        return concatenated(parts)

    def _check_depth(self, data: bytes, root: Descriptor) -> None:
        """Raise if nesting is why protobuf refused `data`. It has the same error for damage."""
        reader = WireReader.of_bytes(data)
        waiting = [(root, 0, len(data), 0)]
        while waiting:
            descriptor, start, stop, depth = waiting.pop()
            if depth + _DEPTH_OF_TYPES >= _MAX_DEPTH:
                raise self._too_deep()
            inner_messages = _inner_messages(descriptor)
            try:
                waiting += [
                    (inner_messages[field.number], field.body, field.stop, depth + 1)
                    for field in reader.fields(start, stop)
                    if field.wire_type == SIZED and field.number in inner_messages
                ]
            except TensorPackError:
                return  # it is damage

    def _too_deep(self) -> TensorPackError:
        return self._source.error(
            f"the model's graphs are nested past protobuf's limit of {_MAX_DEPTH} messages",
            "limit",
            "Export the model with fewer levels of If, Loop and Scan.",
        )


def _add_extent(extents: list[tuple[int, int]], start: int, stop: int) -> None:
    """Append a range, joining it to the last range if the two touch."""
    if extents and extents[-1][1] == start:
        start, _ = extents.pop()
    extents.append((start, stop))


@cache
def _inner_messages(descriptor: Descriptor) -> dict[int, Descriptor]:
    """By field number, the classes of the fields that can hold a tensor."""
    return {
        field.number: field.message_type
        for field in descriptor.fields
        if field.message_type is not None and field.message_type.name in _CLASSES_WITH_TENSORS
    }


@cache
def _data_field_types(descriptor: Descriptor) -> dict[int, tuple[str, int]]:
    """By field number, the name of each field that holds values, and the wire type of an item."""
    return {
        descriptor.fields_by_name[name].number: (name, item_type)
        for name, item_type in DATA_FIELDS.get(descriptor.name, {}).items()
    }


def _root_class(source: Source, reader: WireReader) -> Any:
    """ModelProto or TensorProto, whichever the file's outermost fields fit.

    Protobuf cannot decide this. It would parse another program's message as either class, and take
    every field for an unknown one.
    """
    seen: set[tuple[int, int]] = set()
    try:
        for field in reader.fields(0, source.file.size):
            seen.add((field.number, field.wire_type))
    except TensorPackError as damage:
        if seen and _starts_as_onnx(reader):
            raise
        raise _not_onnx(source) from damage

    if _DATA_TYPE in seen and seen.isdisjoint(_NEVER_IN_A_TENSOR):
        return proto_classes().TensorProto
    has_a_version = _IR_VERSION in seen or _OPSET_IMPORT in seen
    if _GRAPH in seen and has_a_version and seen.isdisjoint(_NEVER_IN_A_MODEL):
        return proto_classes().ModelProto
    raise _not_onnx(source)


def _starts_as_onnx(reader: WireReader) -> bool:
    first = reader.field_at(0, reader.file.size)
    return (first.number, first.wire_type) in (_IR_VERSION, _DATA_TYPE)


def _not_onnx(source: Source) -> TensorPackError:
    return source.error(
        "this is not an ONNX model or tensor, or it was cut short before its graph",
        "wrong_format",
        "If it is a TensorFlow or Caffe protobuf, convert it to ONNX first.",
    )
