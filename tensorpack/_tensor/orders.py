"""Change the order of a tensor's axes or of its bytes, without holding a large tensor whole."""

import threading
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from tensorpack._base.arithmetic import align_down, align_up, ceil_div
from tensorpack._base.dtypes import STRING, Array
from tensorpack._base.errors import system_calls
from tensorpack._io.file_object import ObjectInput
from tensorpack._tensor.core import (
    CHUNK,
    ByteOrder,
    Order,
    Shape,
    Tensor,
    computed,
    from_elements,
    from_strings,
    in_stored_order,
    order_matters,
    read_bytes,
    read_elements,
    to_array,
)
from tensorpack._tensor.views import dense_strides, gather_range, is_dense

# Each read of a transposed tensor passes over most of its stored bytes. So a caller that streams
# the tensor is served from slabs of this many bytes, to keep the passes few.
_SLAB_BYTES = 64 << 20
# A larger tensor gets larger slabs, or the time would grow with the square of its size.
_MOST_SLABS = 8

_COPIED_AT_ONCE = 2 << 20  # bytes
_NO_SLAB = np.empty(0)


def arranged(tensor: Tensor, order: Order = "C", byteorder: ByteOrder = "little") -> Tensor:
    """The same values, stored in the given orders, for a caller that will read all of them."""
    if tensor.order == order and tensor.byteorder == byteorder:
        return tensor
    result = tensor
    if tensor.order != order and order_matters(tensor.shape):
        axes = range(len(tensor.shape))
        result = transposed(tensor, axes if order == "C" else axes[::-1], is_read_whole=True)
    if result.byteorder != byteorder and tensor.dtype.word > 1:
        elements = partial(read_elements, result)
        result = from_elements(tensor.dtype, tensor.shape, elements, order, byteorder)
    return Tensor(
        dtype=tensor.dtype,
        shape=tensor.shape,
        nbytes=result.nbytes,
        read_into=result.read_into,
        byteorder=byteorder,
        order=order,
        attrs=tensor.attrs,
        tie=tensor.tie,
    )


def row_major(tensor: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """`tensor.transpose(axes)` as a row-major tensor, for a caller that may read only a part.

    By default the axes stay in their order.
    """
    if axes is None:
        axes = range(len(tensor.shape))
    return transposed(tensor, axes, is_read_whole=False)


def column_major(tensor: Tensor) -> Tensor:
    """`tensor.T` as a row-major tensor, which gives the elements in column-major order."""
    reversed_axes = range(len(tensor.shape))[::-1]
    return row_major(tensor, reversed_axes)


def transposed(tensor: Tensor, axes: Sequence[int], is_read_whole: bool) -> Tensor:
    """As `row_major`. `is_read_whole` promises that the caller reads from the start to the end."""
    if tensor.dtype is STRING:
        return from_strings(to_array(tensor).transpose(axes))

    shape = tuple(tensor.shape[axis] for axis in axes)
    if is_read_whole and tensor.size <= _slab_length(tensor):  # One slab needs no bookkeeping.
        return computed(tensor.dtype, shape, lambda: in_stored_order(tensor).transpose(axes))

    stored_strides = dense_strides(tensor.shape, tensor.order)
    strides = [stored_strides[axis] for axis in axes]
    if is_dense(shape, strides, "C"):
        return replace(tensor, shape=shape, order="C")
    slabs = _Slabs(tensor, shape, strides, is_read_whole)
    return from_elements(tensor.dtype, shape, slabs.elements)


def _slab_length(tensor: Tensor) -> int:
    bits = max(tensor.dtype.bits, 8)  # Packed elements take a byte each once they are read.
    return max(_SLAB_BYTES * 8 // bits, ceil_div(tensor.size, _MOST_SLABS))


class _Slabs:
    """Reads a strided view of a tensor a slab at a time, and lets go once its end has been read."""

    def __init__(
        self, tensor: Tensor, shape: Shape, strides: Sequence[int], is_read_whole: bool
    ) -> None:
        self._tensor = tensor
        self._shape = shape
        self._strides = strides
        self._is_read_whole = is_read_whole
        self._slab_length = _slab_length(tensor)

        self._lock = threading.Lock()
        self._slab_start = 0
        self._slab = _NO_SLAB
        self._copy: Tensor | None = None

    def elements(self, start: int, stop: int) -> Array:
        with self._lock:
            if start < self._slab_start or stop > self._slab_start + len(self._slab):
                self._load(start, stop)
            wanted = self._slab[start - self._slab_start : stop - self._slab_start]
            if stop == self._tensor.size:  # so that a writer holds one tensor's slab at a time
                self._slab = _NO_SLAB
                self._copy = None
            return wanted

    def _load(self, start: int, stop: int) -> None:
        size = self._tensor.size
        if self._is_read_whole or stop - start >= CHUNK // 2:  # A smaller read is only a glance.
            stop = max(stop, start + self._slab_length)
            # A part of a row would cost a pass of its own.
            row_length = size // self._shape[0]
            if row_length <= self._slab_length:
                start = align_down(start, row_length)
                stop = align_up(stop, row_length)
            stop = min(stop, size)

        # The tensor may be compressed or remote, so several passes go over a copy instead.
        if self._is_read_whole and self._copy is None:
            self._copy = _in_a_temporary_file(self._tensor)

        self._slab = _NO_SLAB  # so that two slabs are never held at once
        stored = self._copy or self._tensor
        self._slab = gather_range(stored, 0, self._shape, self._strides, start, stop)
        self._slab_start = start


def _in_a_temporary_file(tensor: Tensor) -> Tensor:
    """A tensor that reads from a copy of the bytes. The copy is removed along with the tensor."""
    import tempfile

    with system_calls(tempfile.gettempdir(), "write"), ExitStack() as unless_finished:
        file = unless_finished.enter_context(tempfile.TemporaryFile())
        for start in range(0, tensor.nbytes, _COPIED_AT_ONCE):
            file.write(read_bytes(tensor, start, min(start + _COPIED_AT_ONCE, tensor.nbytes)).data)
        file.flush()
        copy = ObjectInput(file)
        weakref.finalize(copy, unless_finished.pop_all().close)
    return replace(tensor, read_into=copy.read_into)
