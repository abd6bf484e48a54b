"""Lazy rearrangements of a tensor, and its values in a type that arithmetic is safe in."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorpack._base.dtypes import STRING, Array, DType
from tensorpack._tensor.core import (
    CHUNK,
    Shape,
    Tensor,
    from_elements,
    from_strings,
    read_elements,
    to_array,
)
from tensorpack._tensor.transforms.cast import round_to
from tensorpack._tensor.views import dense_strides, gather_range

# Each read of a transposed tensor passes over most of its stored bytes. So a caller that streams
# the tensor is served from slabs of this many bytes, to keep the passes few.
_SLAB_BYTES = 64 << 20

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


def is_graph_constant(tensor: Tensor) -> bool:
    """Whether the tensor is a constant of a model's graph, and not a learned parameter."""
    return tensor.attrs.get("role") == "constant"


def row_major(tensor: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """`tensor.transpose(axes)` as a row-major tensor. By default the axes stay in their order.

    Unlike `arranged`, this never holds the whole of a large tensor in memory.
    """
    if axes is None:
        axes = range(len(tensor.shape))
    if tensor.dtype is STRING:
        return from_strings(to_array(tensor).transpose(axes))
    stored_strides = dense_strides(tensor.shape, tensor.order)
    shape = tuple(tensor.shape[axis] for axis in axes)
    strides = [stored_strides[axis] for axis in axes]
    if not tensor.size or _is_row_major(shape, strides):
        return replace(tensor, shape=shape, order="C")
    return _gathered(tensor, shape, strides)


def _is_row_major(shape: Shape, strides: Sequence[int]) -> bool:
    """Whether the strides fall from axis to axis. An axis of length 1 is never stepped along."""
    used = [stride for length, stride in zip(shape, strides, strict=True) if length > 1]
    return used == sorted(used, reverse=True)


def _gathered(tensor: Tensor, shape: Shape, strides: Sequence[int]) -> Tensor:
    """A strided view of the tensor's elements, which is read a slab at a time."""
    # Packed elements take a byte each once they are read.
    slab_length = _SLAB_BYTES * 8 // max(tensor.dtype.bits, 8)
    slab_start = 0
    slab = np.empty(0)

    def elements(start: int, stop: int) -> Array:
        nonlocal slab_start, slab
        if start < slab_start or stop > slab_start + len(slab):
            slab_stop = stop
            # A small read is only a glance at the tensor, and is not worth a whole slab.
            if stop - start >= CHUNK // 2:
                slab_stop = max(stop, start + slab_length)
            slab = gather_range(tensor, 0, shape, strides, start, min(slab_stop, tensor.size))
            slab_start = start
        return slab[start - slab_start : stop - slab_start]

    return from_elements(tensor.dtype, shape, elements)


def column_major(tensor: Tensor) -> Tensor:
    """`tensor.T` as a row-major tensor, which gives the elements in column-major order."""
    reversed_axes = range(len(tensor.shape))[::-1]
    return row_major(tensor, reversed_axes)


def element_range(tensor: Tensor, start: int, length: int) -> Tensor:
    """`length` consecutive elements of a row-major tensor, as a vector."""

    def elements(first: int, last: int) -> Array:
        return read_elements(tensor, start + first, start + last)

    return from_elements(tensor.dtype, (length,), elements)


def rounded(tensor: Tensor, dtype: DType) -> Tensor:
    """The tensor as another program would cast it. Unlike `cast`, this lets values overflow."""
    if dtype is tensor.dtype:
        return tensor

    def elements(start: int, stop: int) -> Array:
        return rounded_values(read_elements(tensor, start, stop), dtype)

    return from_elements(dtype, tensor.shape, elements, tensor.order)


def rounded_values(values: Array, dtype: DType) -> Array:
    """What `rounded` does, to an array."""
    with np.errstate(all="ignore"):
        return round_to(to_double(values), dtype)
