"""A constant as a lazy tensor, and the scales and zero points of a quantized one."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensorpack._base.dtypes import BY_NAME, STRING, DType
from tensorpack._base.notes import shape_text
from tensorpack._formats.tflite.graph import Variable
from tensorpack._formats.tflite.sparsity import densified
from tensorpack._source.source import PYTHON_STRING_OVERHEAD, Source
from tensorpack._tensor.core import Tensor, from_strings, stored, to_array, unreadable

# TensorType. The codes 13 and 14 are resources and variants, which have no values.
_TYPES = {
    0: "float32",
    1: "float16",
    2: "int32",
    3: "uint8",
    4: "int64",
    5: "string",
    6: "bool",
    7: "int16",
    8: "complex64",
    9: "int8",
    10: "float64",
    11: "complex128",
    12: "uint64",
    15: "uint32",
    16: "uint16",
    17: "int4",
    18: "bfloat16",
    19: "int2",
    20: "uint4",
    21: "float8_e4m3fn",
    22: "float8_e5m2",
}
# The fields of QuantizationParameters.
_SCALE = 2
_ZERO_POINT = 3
_KIND_OF_DETAILS = 4
_DETAILS = 5
_AXIS = 6
_BLOCKWISE = 2  # a kind of details
_LEAVE_IT_OUT = "Leave it out with --exclude, or convert the model again without that."


def tensor_of(source: Source, constant: Variable) -> Tensor:
    """A constant that cannot be read raises only when it is, so it blocks no other."""
    source.check_shape(constant.name, constant.shape)
    dtype = BY_NAME.get(_TYPES.get(constant.type_code, ""))
    title = f"tensor {constant.name!r:.200}"
    if dtype is None:
        cause = f"{title} has the type {constant.type_code}, which is not known here"
        return unreadable(constant.size, source.error(cause, "unsupported_dtype", _LEAVE_IT_OUT))
    if constant.is_in_another_file:
        cause = f"{title} has its values in an external buffer"
        return unreadable(constant.size, source.error(cause, "unsupported", _LEAVE_IT_OUT))
    if dtype is STRING:
        return _strings(source, constant)
    if constant.sparsity:
        return densified(source, constant, dtype)
    return _dense(source, constant, dtype)


def _dense(source: Source, constant: Variable, dtype: DType) -> Tensor:
    tensor = stored(source.file.read_into, constant.start, dtype, constant.shape)
    if tensor.nbytes != constant.size:
        cause = (
            f"tensor {constant.name!r:.200} has {constant.size:,} bytes for {dtype.name} "
            f"{shape_text(constant.shape)}, so it is damaged, or compressed for a microcontroller"
        )
        advice = "Copy the file again, or leave the tensor out with --exclude."
        return unreadable(constant.size, source.error(cause, advice=advice))
    # The converter stores equal constants once.
    return replace(tensor, tie=(constant.start, dtype.code, constant.shape))


def _strings(source: Source, constant: Variable) -> Tensor:
    """Strings are stored as their count, the offset of each and of their end, and their text."""
    count = math.prod(constant.shape)
    if count == 0:
        return from_strings(np.empty(constant.shape, object))
    source.count_output(constant.size + PYTHON_STRING_OVERHEAD * count)
    data = bytes(source.file.read(constant.start, constant.size))
    with source.parsing(f"tensor {constant.name!r:.200}"):
        stated_count, *offsets = np.frombuffer(data, "<i4", count + 2).tolist()
        is_inside = offsets == sorted(offsets) and offsets[0] >= 0 and offsets[-1] <= len(data)
        if stated_count != count or not is_inside:
            raise ValueError("its strings do not fit its shape or its bytes")
    texts = [data[start:stop] for start, stop in pairwise(offsets)]
    return from_strings(np.array(texts, object).reshape(constant.shape))


def scale_and_zero_point(source: Source, variable: Variable) -> tuple[Tensor, Tensor | None] | None:
    """None for a tensor that has no scale. Converters give some shapes and floats an unused one."""
    dtype = BY_NAME.get(_TYPES.get(variable.type_code, ""))
    scale = _vector(source, variable, _SCALE, BY_NAME["float32"])
    if scale is None or dtype is None or dtype.kind not in ("int", "uint"):
        return None
    if scale.size == 1 and to_array(scale).item() == 0:
        return None
    zero_point = _vector(source, variable, _ZERO_POINT, BY_NAME["int64"])
    return scale.with_attrs(role="scale"), zero_point and zero_point.with_attrs(role="zero_point")


def _vector(source: Source, variable: Variable, field: int, dtype: DType) -> Tensor | None:
    start, count = variable.quantization.vector(field, dtype.nbytes(1))
    shape = () if count == 1 else (count,)
    return stored(source.file.read_into, start, dtype, shape) if count else None


def quantized_axis(variable: Variable) -> int:
    """Old converters give a bias the axis of its depthwise kernel."""
    return 0 if len(variable.shape) == 1 else variable.quantization.number(_AXIS, "i")


class Blocks(NamedTuple):
    """Runs along the last axis that each have a scale. The first two are indices of tensors."""

    scales: int
    zero_points: int
    size: int


def blocks_of(variable: Variable) -> Blocks | None:
    if variable.quantization.number(_KIND_OF_DETAILS, "B") != _BLOCKWISE:
        return None
    details = variable.quantization.table(_DETAILS)
    return Blocks(details.number(0, "i"), details.number(1, "i"), details.number(2, "i"))


def has_other_scheme(variable: Variable) -> bool:
    return variable.quantization.number(_KIND_OF_DETAILS, "B") != 0
