"""A tensor's values in the forms that the tools compute on."""

from functools import partial

import numpy as np

from tensorpack._base.dtypes import Array, DType
from tensorpack._tensor.core import (
    Tensor,
    elementwise,
    from_elements,
    read_elements,
)
from tensorpack._tensor.transforms.cast import round_to

# 2**64 divided by the golden ratio. Multiplying by it spreads any change in a 64-bit number over
# the high bits of the product, which makes a cheap hash.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def to_double(values: Array) -> Array:
    """A copy of the values as float64, or as complex128 if they are complex."""
    double = np.complex128 if values.dtype.kind == "c" else np.float64
    with np.errstate(invalid="ignore"):  # casting a signalling NaN would warn
        return values.astype(double)


def to_real(values: Array) -> Array:
    """The values as float64. A complex value becomes its magnitude."""
    doubles = to_double(values)
    if doubles.dtype.kind != "c":
        return doubles
    with np.errstate(all="ignore"):
        # The magnitude of inf + nan*j is inf, which would hide the NaN.
        return np.where(np.isnan(doubles), np.nan, np.abs(doubles))


def element_range(tensor: Tensor, start: int, length: int) -> Tensor:
    """`length` consecutive elements of a row-major tensor, as a vector."""

    def elements(first: int, last: int) -> Array:
        return read_elements(tensor, start + first, start + last)

    return from_elements(tensor.dtype, (length,), elements)


def rounded(tensor: Tensor, dtype: DType) -> Tensor:
    """The tensor as another program would cast it. Unlike `cast`, this lets values overflow."""
    if dtype is tensor.dtype:
        return tensor
    return elementwise(tensor, dtype, partial(rounded_values, dtype=dtype))


def rounded_values(values: Array, dtype: DType) -> Array:
    """What `rounded` does, to an array."""
    with np.errstate(all="ignore"):
        return round_to(to_double(values), dtype)
