"""A layer's arrays, which Caffe calls blobs, as tensors whose values stay in the file."""

import math
from dataclasses import dataclass
from itertools import islice

from tensorpack._base.dtypes import BY_NAME
from tensorpack._base.notes import shape_text
from tensorpack._formats._shared.protobuf.framing import FIXED32, FIXED64
from tensorpack._formats._shared.protobuf.message import Message
from tensorpack._formats._shared.protobuf.repeated import count_items, fixed_bytes
from tensorpack._source.source import Source
from tensorpack._tensor.core import Shape, Tensor, stored
from tensorpack._tpk.layout.header import MAX_RANK

# The fields of BlobProto.
_OLD_SHAPE = (1, 2, 3, 4)  # num, channels, height and width
_DATA = 5
_DIFF = 6
_SHAPE = 7
_DOUBLE_DATA = 8
_DOUBLE_DIFF = 9
ARRAYS = {_DATA: FIXED32, _DIFF: FIXED32, _DOUBLE_DATA: FIXED64, _DOUBLE_DIFF: FIXED64}
# The one field of BlobShape.
_DIMENSIONS = 1


@dataclass(frozen=True)
class Blob:
    values: Tensor
    gradient: Tensor | None


def read_blobs(source: Source, name: str, holder: Message, field: int) -> list[Blob]:
    """The arrays in a repeated field. `name` is for errors."""
    return [blob_of(source, name, blob) for blob in holder.messages(field, ARRAYS)]


def blob_of(source: Source, name: str, blob: Message) -> Blob:
    """`blob` must have been opened with `ARRAYS`."""
    shape = _shape(blob)
    source.check_shape(name, shape)
    values = _array(source, name, blob, shape, _DATA, _DOUBLE_DATA)
    if not count_items(blob.runs[_DIFF]) and not count_items(blob.runs[_DOUBLE_DIFF]):
        return Blob(values, None)
    return Blob(values, _array(source, name, blob, shape, _DIFF, _DOUBLE_DIFF))


def _shape(blob: Message) -> Shape:
    """As in Caffe, the four old fields win over the new one."""
    if any(number in blob for number in _OLD_SHAPE):
        return tuple(blob.integer(number) for number in _OLD_SHAPE)
    dimensions = blob.message(_SHAPE).integers(_DIMENSIONS)
    return tuple(islice(dimensions, MAX_RANK + 1))  # One more is enough to be refused.


def _array(
    source: Source, name: str, blob: Message, shape: Shape, floats: int, doubles: int
) -> Tensor:
    """The tensor that is in one of two fields. As in Caffe, doubles win over floats."""
    runs = blob.runs[doubles]
    dtype = BY_NAME["float64"]
    if count_items(runs) == 0:
        runs = blob.runs[floats]
        dtype = BY_NAME["float32"]
    if count_items(runs) != math.prod(shape):
        raise source.error(
            f"{name!r:.200} has {count_items(runs):,} values "
            f"for an array of shape {shape_text(shape)}",
            advice="Copy the file again. If a fork of Caffe wrote it, save it in BVLC's format.",
        )
    content = fixed_bytes(source.file, runs, dtype.nbytes(1))
    return stored(content.read_into, 0, dtype, shape)
