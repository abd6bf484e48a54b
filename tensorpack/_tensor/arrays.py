"""Turn what a caller holds in memory (NumPy, torch, plain Python) into a `Tensor`.

As in `exact`, the cause of a refusal lacks its subject, which the caller adds.
"""

import sys
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tensorpack._base.dtypes import STRING, Array, from_numpy
from tensorpack._tensor import codec, torch_values
from tensorpack._tensor.boxes import flat_range
from tensorpack._tensor.core import (
    NO_ATTRS,
    Order,
    Tensor,
    computed,
    from_elements,
    from_strings,
    to_array,
)
from tensorpack._tensor.exact import cannot_represent, exact_array


@dataclass(slots=True)
class InMemory:
    """A `read_into` for bytes that already lie in order, which a writer can take with no copy."""

    array: Array  # C-contiguous

    def __call__(self, start: int, buffer: memoryview) -> None:
        buffer[:] = codec.as_bytes(self.array)[start : start + len(buffer)].data


def from_value(value: Any, order: Order = "C") -> Tensor:
    """A tensor of a NumPy array, a torch tensor, a scalar, a list, or anything with `__array__`."""
    if type(value) is np.ndarray:
        return from_array(value, order)
    if torch_values.is_torch_tensor(value):
        return _from_torch(value, order)
    return from_array(exact_array(value), order)


def to_numpy(value: Any) -> Array:
    """What `from_value` takes, as a native array, which may share the value's memory."""
    tensor = from_value(value)
    if isinstance(tensor.read_into, InMemory):
        return tensor.read_into.array
    return to_array(tensor)


def from_array(array: Array, order: Order = "C") -> Tensor:
    """A tensor that reads an array of any layout, in `order`, with no copy of the whole.

    Its tie key stands for an address, which stays unique while the tensor keeps the array alive.
    """
    dtype = from_numpy(array.dtype)
    if dtype is None:
        cause = f"has the type {array.dtype}, which tensorpack lacks"
        raise cannot_represent(cause, "Convert it with astype().")
    tie = _view_key(array)
    if dtype is STRING:
        return replace(_from_text(array, order), tie=(_KeepAlive(array), tie))
    row_major = array.T if order == "F" else array
    if row_major.flags.c_contiguous and array.dtype.isnative and not dtype.packed:
        read = InMemory(row_major)
        return Tensor(dtype, array.shape, array.nbytes, read, sys.byteorder, order, NO_ATTRS, tie)

    def elements(start: int, stop: int) -> Array:
        part = flat_range(row_major, start, stop)
        if part.dtype.isnative:
            return part
        return part.byteswap().view(part.dtype.newbyteorder())

    return replace(from_elements(dtype, array.shape, elements, order), tie=tie)


def _view_key(array: Array) -> Hashable:
    """A key that is equal for the same view of the same memory.

    An address is slow to get. So an array that owns its memory is known by its `id`, and so is a
    view of the whole of that array.
    """
    base = array.base
    if base is None:
        return id(array)
    layout = _layout(array)
    if isinstance(base, np.ndarray) and base.base is None and _layout(base) == layout:
        return id(base)
    return layout


def _layout(array: Array) -> Hashable:
    address = array.__array_interface__["data"][0]
    return address, array.dtype, array.shape, array.strides


def _from_text(array: Array, order: Order) -> Tensor:
    for item in array.flat:
        if not isinstance(item, str | bytes):
            cause = f"holds an object of type {type(item).__name__}"
            raise cannot_represent(cause, "Give only numbers, or only strings.")
    try:
        return from_strings(array, order)
    except UnicodeEncodeError as error:
        cause = f"holds text that has no UTF-8 form ({error.reason})"
        raise cannot_represent(cause, "Give bytes.") from error


def _from_torch(value: Any, order: Order) -> Tensor:
    """A torch tensor. If it has to be copied, as from a GPU, that waits until it is read."""
    dtype, shape = torch_values.type_and_shape(value)
    if torch_values.shares_memory(value):
        return from_array(torch_values.to_array(value), order)
    tensor = computed(dtype, shape, partial(torch_values.to_array, value), order)
    return replace(tensor, tie=torch_values.view_key(value))


class _KeepAlive:
    """Keeps an array's address in use from inside a tie key, without taking part in the key.

    A tensor of strings holds an encoded copy, and so would not keep the array alive by itself.
    """

    def __init__(self, array: Array) -> None:
        self._array = array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _KeepAlive)

    def __hash__(self) -> int:
        return 0
