"""The variables of a checkpoint, which is PREFIX.index and its PREFIX.data-* shards."""

import re
from dataclasses import dataclass
from functools import partial

import numpy as np

from tensorpack._base.dtypes import STRING
from tensorpack._base.errors import import_extra
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.protobuf.message import Message
from tensorpack._formats.tensorflow.bundle import Bundle
from tensorpack._formats.tensorflow.table import read_table
from tensorpack._formats.tensorflow.types import OTHER_TYPE, element_type
from tensorpack._io.input import Input
from tensorpack._source.source import PYTHON_STRING_OVERHEAD, Source
from tensorpack._tensor.core import Shape, Tensor
from tensorpack._tensor.pieces import Pieces, from_pieces, misfit

_VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_OBJECT_GRAPH_KEY = b"_CHECKPOINTABLE_OBJECT_GRAPH"

_OBJECT_GRAPH = Topic(
    "scratch",
    "Left out TensorFlow's record of which object holds which variable (--all keeps it)",
    "Left out {count} records of which object holds which variable (--all keeps them)",
)
_STRAY_SLICE = Topic(
    "left_out",
    "Left out 1 slice that belongs to no variable",
    "Left out {count} slices that belong to no variable",
)


def add_checkpoint(source: Source, index: Input, folder: str = "") -> None:
    """`folder` leads from the source's own folder to that of the index, and ends in a slash."""
    import_extra("google_crc32c", "tensorflow", "reading a TensorFlow checkpoint", source.name)
    table = read_table(source, index)
    _, header = next(table, (b"", None))
    bundle = Bundle(source, index, folder, header)

    unused_slices: dict[bytes, Message] = {}
    for key, entry in table:
        name = key.decode(errors="surrogateescape").replace(_VALUE_SUFFIX, "")
        if key.startswith(_SLICE_KEY_START):  # These sort before the variables that they make up.
            unused_slices[key] = entry
        elif key == _OBJECT_GRAPH_KEY and not source.options.all:
            source.report(_OBJECT_GRAPH, name)
        elif element_type(entry) is None:
            source.report(OTHER_TYPE, name)
        elif _is_sliced(entry):
            source.add(name, _join_slices(bundle, name, key, entry, unused_slices))
        else:
            source.add(name, bundle.tensor(name, entry))
    for key in unused_slices:
        source.report(_STRAY_SLICE, repr(key))


# Join a variable that was saved in slices, as partitioned and very large variables are.
#
# The variable's own entry lists the box that each slice fills. Each slice has an entry of its own,
# whose key is made from the variable's key and that box.

_SLICE_KEY_START = b"\0"

_SLICES = 7  # the field of BundleEntryProto
# The field of TensorSliceProto, and the fields of each extent in it.
_EXTENTS = 1
_START = 1
_LENGTH = 2
_WHOLE_AXIS = -1  # the length of an extent that has none

_KEY_ESCAPES = {b"\0": b"\0\xff", b"\xff": b"\xff\0"}
_END_OF_NAME = b"\0\1"

_Box = tuple[range, ...]


@dataclass(frozen=True)
class _Slice:
    box: _Box
    tensor: Tensor


def _is_sliced(entry: Message) -> bool:
    return _SLICES in entry


def _join_slices(
    bundle: Bundle, name: str, key: bytes, entry: Message, slice_entries: dict[bytes, Message]
) -> Tensor:
    """The whole variable. The slices that it uses are taken out of `slice_entries`."""
    dtype, shape = bundle.type_and_shape(name, entry)
    slices = []
    for listed in entry.messages(_SLICES):
        extents = [
            (extent.integer(_START), extent.integer(_LENGTH, default=_WHOLE_AXIS))
            for extent in listed.messages(_EXTENTS)
        ]
        box = _box(extents, shape)
        if box is None:
            raise bundle.damage(name, "has a slice outside its shape")
        slice_entry = slice_entries.pop(_slice_key(key, extents), None)
        if slice_entry is None:
            raise bundle.damage(name, "lacks one of its slices")
        tensor = bundle.tensor(name, slice_entry)
        if tensor.dtype is not dtype or tensor.shape != _shape_of(box):
            raise bundle.damage(name, "has a slice of the wrong type or shape")
        if dtype is STRING:  # Strings are joined in memory.
            bundle.source.count_output(tensor.nbytes + PYTHON_STRING_OVERHEAD * tensor.size)
        slices.append(_Slice(box, tensor))
    table_shape = (len(slices), len(shape))
    starts = np.array([[axis.start for axis in part.box] for part in slices], np.int64)
    sizes = np.array([_shape_of(part.box) for part in slices], np.int64)
    pieces = Pieces(
        starts.reshape(table_shape),
        sizes.reshape(table_shape),
        lambda number: slices[number].tensor,
        partial(bundle.damage, name, "has slices that overlap"),
    )
    problem = misfit(shape, pieces.starts, pieces.sizes)
    if problem is not None:
        raise bundle.damage(name, f"has slices that {problem}")
    return from_pieces(dtype, shape, pieces)


def _box(extents: list[tuple[int, int]], shape: Shape) -> _Box | None:
    """The box that the extents give, or None if it does not lie within the shape."""
    if len(extents) != len(shape):
        return None
    box = []
    for (start, length), size in zip(extents, shape, strict=True):
        stop = size if length == _WHOLE_AXIS else start + length
        if not 0 <= start <= stop <= size:
            return None
        box.append(range(start, stop))
    return tuple(box)


def _shape_of(box: _Box) -> Shape:
    return tuple(len(axis) for axis in box)


def _slice_key(key: bytes, extents: list[tuple[int, int]]) -> bytes:
    """The key of a slice, in the encoding that TensorFlow calls OrderedCode."""
    name = re.sub(rb"[\0\xff]", lambda match: _KEY_ESCAPES[match[0]], key)
    rank = bytes([1, len(extents)]) if extents else b"\0"  # a count of bytes, and those bytes
    numbers = b"".join(_ordered_integer(number) for extent in extents for number in extent)
    return _SLICE_KEY_START + name + _END_OF_NAME + rank + numbers


def _ordered_integer(number: int) -> bytes:
    """The number in N big-endian bytes of two's complement, with the top N bits flipped."""
    size = max(number, ~number).bit_length() // 7 + 1
    top_bits = ((1 << size) - 1) << (7 * size)
    return ((number % (1 << (8 * size))) ^ top_bits).to_bytes(size, "big")
