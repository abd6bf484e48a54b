"""An element type and a shape, which a checkpoint's entry and a graph's constant state alike."""

from itertools import islice

from tensorpack._base.dtypes import BY_NAME, DType
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.protobuf.message import Message
from tensorpack._source.source import Source
from tensorpack._tensor.core import Shape
from tensorpack._tpk.layout.header import MAX_RANK

_DTYPE = 1
_SHAPE = 2
_DIMENSIONS = 2  # of TensorShapeProto
_DIMENSION_SIZE = 1

OTHER_TYPE = Topic(
    "left_out",
    "Left out 1 value of a type that a .tpk cannot hold, such as an iterator's state",
    "Left out {count} values of types that a .tpk cannot hold, such as an iterator's state",
)

_QUANTIZED_CODES = (11, 12, 13, 15, 16)
# TensorFlow's DataType. Its quantized integers have no scale of their own.
_TYPE_NAMES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    7: "string",
    8: "complex64",
    9: "int64",
    10: "bool",
    11: "int8",
    12: "uint8",
    13: "int32",
    14: "bfloat16",
    15: "int16",
    16: "uint16",
    17: "uint16",
    18: "complex128",
    19: "float16",
    22: "uint32",
    23: "uint64",
    24: "float8_e5m2",
    25: "float8_e4m3fn",
    26: "float8_e4m3fnuz",
    28: "float8_e5m2fnuz",
    29: "int4",
    30: "uint4",
    31: "int2",
    32: "uint2",
    33: "float4_e2m1fn",
}


def element_type(entry: Message) -> DType | None:
    return BY_NAME.get(_TYPE_NAMES.get(entry.integer(_DTYPE), ""))


def is_quantized(entry: Message) -> bool:
    return entry.integer(_DTYPE) in _QUANTIZED_CODES


def shape_of(source: Source, name: str, entry: Message) -> Shape:
    # One dimension past the limit is enough to be refused.
    dimensions = islice(entry.message(_SHAPE).messages(_DIMENSIONS), MAX_RANK + 1)
    shape = tuple(dimension.integer(_DIMENSION_SIZE) for dimension in dimensions)
    source.check_shape(name, shape)
    return shape
