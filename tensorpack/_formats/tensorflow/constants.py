"""The value of a Const node, which is a `TensorProto`, as a tensor that stays in the file."""

import math

import numpy as np

from tensorpack._base.dtypes import STRING, Array, DType
from tensorpack._formats._shared.byte_runs import file_range, from_whole_bytes
from tensorpack._formats._shared.protobuf.framing import (
    FIXED32,
    FIXED64,
    FIXED_WIDTHS,
    SIZED,
    VARINT,
)
from tensorpack._formats._shared.protobuf.message import Message
from tensorpack._formats._shared.protobuf.repeated import (
    count_items,
    fixed_bytes,
    string_bytes,
    varint_bytes,
)
from tensorpack._formats.tensorflow.types import shape_of
from tensorpack._source.source import PYTHON_STRING_OVERHEAD, Source
from tensorpack._tensor.core import (
    Shape,
    Tensor,
    from_elements,
    from_strings,
    read_elements,
    to_array,
    unreadable,
)

# The fields of TensorProto.
_CONTENT = 4
_FLOAT8_CONTENT = 18
_INTEGERS = 7  # for each type that has no list of its own
_STRINGS = 8
_LISTS_BY_TYPE = {
    "float32": 5,
    "float64": 6,
    "complex64": 9,
    "int64": 10,
    "bool": 11,
    "complex128": 12,
    "float16": 13,
    "bfloat16": 13,
    "uint32": 16,
    "uint64": 17,
}
# The wire type of the items of each list.
LISTS = dict.fromkeys((_INTEGERS, 10, 11, 13, 16, 17), VARINT)
LISTS |= {5: FIXED32, 6: FIXED64, _STRINGS: SIZED, 9: FIXED32, 12: FIXED64}


def stored_count(proto: Message, dtype: DType) -> int:
    """How many values the file has for a constant. The last of them may stand for many more."""
    content = proto.place(_CONTENT) or proto.place(_FLOAT8_CONTENT)
    listed = sum(map(count_items, proto.runs.values()))
    return len(content) // dtype.numpy.itemsize if content else listed


def constant(source: Source, name: str, proto: Message, dtype: DType) -> Tensor:
    shape = shape_of(source, name, proto)
    content = proto.place(_CONTENT)
    if dtype is STRING:
        return _strings(source, name, proto, shape)
    if not content:
        return _filled(_listed(source, name, proto, dtype), shape)
    if len(content) != math.prod(shape) * dtype.numpy.itemsize:
        raise source.error(
            f"the graph is damaged (the bytes of {name!r:.200} do not fit its shape)"
        )
    return from_whole_bytes(source.file.read_into, content.start, dtype, shape)


def _listed(source: Source, name: str, proto: Message, dtype: DType) -> Tensor:
    """The vector of the numbers that a constant lists."""
    width = dtype.numpy.itemsize
    field = _LISTS_BY_TYPE.get(dtype.name, _INTEGERS)

    def check(numbers: Array) -> None:
        if dtype.kind == "bool" and numbers.max(initial=0) > 1:
            raise source.error(
                f"the graph is damaged ({name!r:.200} has a bool that is not 0 or 1)"
            )

    if place := proto.place(_FLOAT8_CONTENT):
        content = file_range(source.file, place.start, place.stop)
    elif LISTS[field] == VARINT:  # A float of 16 bits is listed as the integer of its bits.
        content = varint_bytes(source.file, proto.runs[field], width, check)
    else:
        content = fixed_bytes(source.file, proto.runs[field], FIXED_WIDTHS[LISTS[field]])
    return from_whole_bytes(content.read_into, 0, dtype, (content.size // width,))


def _filled(listed: Tensor, shape: Shape) -> Tensor:
    """As in TensorFlow, a short list repeats its last value, and an empty one stands for zeros."""

    def elements(start: int, stop: int) -> Array:
        if not listed.size:
            return np.zeros(stop - start, listed.dtype.numpy)
        given = read_elements(listed, min(start, listed.size - 1), min(stop, listed.size))
        if len(given) == stop - start:
            return given
        return np.concatenate([given, given[-1:].repeat(stop - start - len(given))])

    return from_elements(listed.dtype, shape, elements)


def _strings(source: Source, name: str, proto: Message, shape: Shape) -> Tensor:
    size = math.prod(shape)
    if size and (place := proto.place(_CONTENT)):
        cause = f"the strings of {name!r:.200} are packed in a form that tensorpack does not read"
        advice = "Leave that tensor out with --exclude."
        return unreadable(len(place), source.error(cause, "unsupported", advice))
    runs = proto.runs[_STRINGS]
    content = string_bytes(source.file, runs)
    if count_items(runs) == size:
        return Tensor(STRING, shape, content.size, content.read_into)

    texts = np.array([""], object)
    if runs:
        texts = to_array(Tensor(STRING, (count_items(runs),), content.size, content.read_into))
    source.check_expansion(size * (PYTHON_STRING_OVERHEAD + len(texts[-1])))
    filled = np.full(size, texts[-1], object)
    filled[: len(texts)] = texts[:size]
    return from_strings(filled.reshape(shape))
