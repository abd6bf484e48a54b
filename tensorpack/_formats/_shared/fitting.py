"""Exact widening, for a target that lacks a tensor's element type."""

import numpy as np

from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._tensor.core import Tensor, from_elements, read_elements

_COMMON_TYPES = {"float": "float32", "int": "int8", "uint": "uint8"}


def common_type(dtype: DType) -> DType:
    """The type that every target has, and that holds each value of a narrow type exactly.

    The narrow types are float16 and those that NumPy lacks.

    >>> common_type(BY_NAME["int4"]).name
    'int8'
    """
    return BY_NAME[_COMMON_TYPES[dtype.kind]]


def widened(tensor: Tensor, wider: DType | None = None) -> Tensor:
    """A tensor of a narrow type as its `common_type`, with its order, attributes and ties.

    A target that has a smaller type for all the values, such as an 8-bit float for a 4-bit float,
    can give that type as `wider`.
    """
    common = common_type(tensor.dtype)
    result_type = wider or common

    def elements(start: int, stop: int) -> Array:
        narrow = read_elements(tensor, start, stop)
        with np.errstate(invalid="ignore"):  # NumPy warns when it casts a signalling NaN.
            # ml_dtypes cannot cast between all of its own types, so the common type comes first.
            return narrow.astype(common.numpy).astype(result_type.numpy, copy=False)

    result = from_elements(result_type, tensor.shape, elements, tensor.order)
    return tensor.derive(result, "widened")
