"""Turn what a caller holds in memory (NumPy, torch, plain Python) into a `Tensor`.

The cause of each refusal here lacks its subject, as in "has masked elements". The caller knows
what the value is called, and adds that.
"""

import array as stdlib_array
import re
import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tensorpack._base.dtypes import STRING, Array, from_numpy
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._tensor import codec, torch_values
from tensorpack._tensor.boxes import flat_range
from tensorpack._tensor.core import (
    NO_ATTRS,
    Order,
    ReadInto,
    Tensor,
    computed,
    from_elements,
    from_strings,
    to_array,
)


@dataclass(slots=True)
class InMemory:
    """A `read_into` for bytes that already lie in order, which a writer can take with no copy."""

    array: Array  # C-contiguous

    def __call__(self, start: int, buffer: memoryview) -> None:
        buffer[:] = codec.as_bytes(self.array)[start : start + len(buffer)].data


@dataclass(slots=True)
class OnCallersThread:
    """A `read_into` that fetches from a device, which only the caller's thread may do.

    A copy waits only for the work on its own thread's current CUDA stream.
    """

    read_into: ReadInto

    def __call__(self, start: int, buffer: memoryview) -> None:
        self.read_into(start, buffer)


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
        raise _cannot_represent(cause, "Convert it with astype().")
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
            raise _cannot_represent(cause, "Give only numbers, or only strings.")
    try:
        return from_strings(array, order)
    except UnicodeEncodeError as error:
        cause = f"holds text that has no UTF-8 form ({error.reason})"
        raise _cannot_represent(cause, "Give bytes.") from error


def _from_torch(value: Any, order: Order) -> Tensor:
    """A torch tensor. If it has to be copied, as from a GPU, that waits until it is read."""
    dtype, shape = torch_values.type_and_shape(value)
    if torch_values.shares_memory(value):
        return from_array(torch_values.to_array(value), order)
    tensor = computed(dtype, shape, partial(torch_values.to_array, value), order)
    fetch = OnCallersThread(tensor.read_into)
    return replace(tensor, read_into=fetch, tie=torch_values.view_key(value))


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


# Turn any value in memory into a NumPy array exactly, or refuse it.
#
# `np.asarray` drops masks, promotes mixed types and rounds integers, all without a word. Every
# value that a caller gives to tensorpack passes through `exact_array` instead.

_PYTHON_SCALARS = frozenset((bool, int, float, complex, str, bytes))
# These are sequences too, but NumPy takes each as one string, or as memory of a stated type.
_NOT_NESTING = (str, bytes, bytearray, memoryview, stdlib_array.array)
_MAX_NUMPY_RANK = 64


def _cannot_represent(cause: str, advice: str) -> TensorPackError:
    return refusal("cannot_represent", None, cause, advice)


def exact_array(value: Any) -> Array:
    """A plain array that holds exactly the values of an array, a table, a scalar or a list."""
    if type(value) is np.ndarray:
        return value
    if torch_values.is_torch_tensor(value):
        return torch_values.to_array(value)
    if hasattr(value, "__array__"):
        return _from_array_like(value)
    return _from_python(value)


def needs_a_tensor_each(items: Sequence[Any]) -> bool:
    """Whether a list is a container of tensors, as opposed to the rows of one tensor.

    A list of arrays or of dicts is a container. Arrays that lie deeper are stacked, unless they
    differ in type or shape.
    """
    forms = set()
    for depth, item in _nested_items(items):
        if isinstance(item, Mapping) or depth > _MAX_NUMPY_RANK:
            return True
        if getattr(item, "ndim", 0):
            forms.add((depth, str(getattr(item, "dtype", "")), tuple(item.shape)))
            if depth == 1 or len(forms) > 1:
                return True
    return False


def _is_nesting(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, _NOT_NESTING)


def _nested_items(items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    """All that nested lists hold besides Python's scalars, the inner lists too, with its depth."""
    pending = [(1, items)]
    while pending:
        depth, inner = pending.pop()
        if set(map(type, inner)) <= _PYTHON_SCALARS:
            continue
        for item in inner:
            yield depth, item
            if _is_nesting(item):
                pending.append((depth + 1, item))


def _from_array_like(value: Any) -> Array:
    """The array of an object that has `__array__`."""
    given = value
    if hasattr(value, "__dask_graph__"):  # only its result shows whether it has a mask
        value = value.compute()
    _refuse_mask(value)
    try:
        array = np.asanyarray(value)
    except (MemoryError, OSError):  # these are no fault of the value
        raise
    except Exception as error:  # each library has errors of its own
        reason = " ".join(str(error).split())[:200]
        cause = f"is a {type(value).__name__} that NumPy cannot convert ({reason})"
        raise _cannot_represent(cause, "Give a NumPy array.") from error
    _refuse_mask(array)  # a netCDF variable, for example, converts to a masked array
    if array.dtype.kind in "fc" and not isinstance(value, np.ndarray | np.generic):
        columns = _columns(value)
        # As it computes, xarray turns masked integers into floats, and declares floats from then.
        if columns is None and (_declares_integers(given) or _declares_integers(value)):
            advice = "Fill the gaps, and write which values are missing as a tensor of its own."
            raise _cannot_represent("holds integers of which some are missing", advice)
        for column in columns or ():
            _refuse_rounded_column(exact_array(column), array.dtype)
    return np.asarray(array)


def _refuse_mask(value: Any) -> None:
    if hasattr(value, "mask") and np.ma.is_masked(value):
        advice = "Write its filled() values and its mask as two tensors."
        raise _cannot_represent("has masked elements", advice)


def _refuse_rounded_column(column: Array, floats: np.dtype[Any]) -> None:
    """Refuse a column that `floats` cannot hold.

    pandas, Polars and Arrow all fall back on floats for a table whose columns differ in type.
    """
    advice = "Give each column as a tensor of its own."
    if column.dtype.kind not in "biufc":
        cause = f"has a column, such as of dates or decimals, that {floats.name} cannot hold"
        raise _cannot_represent(cause, advice)
    if column.dtype.kind in "iu" and not _floats_hold(floats, column):
        raise _cannot_represent(f"has a column of integers that {floats.name} would round", advice)


def _columns(value: Any) -> list[Any] | None:
    """The columns of a table, or None for a value that is no table."""
    if _declared_type(value).startswith("struct") and hasattr(value, "struct"):
        value = value.struct.unnest()  # Polars converts a column of records as it does a table
    # A pandas column offers each of its labels as an attribute, and one may be "columns".
    if not hasattr(value, "columns") or getattr(value, "ndim", 2) != 2:
        return None
    if hasattr(value, "iloc"):  # pandas, whose columns may share a name
        return [value.iloc[:, position] for position in range(len(value.columns))]
    return [value[name] for name in getattr(value, "column_names", value.columns)]


def _declared_type(value: Any) -> str:
    """A value's type, in its own library's words."""
    return repr(getattr(value, "dtype", getattr(value, "type", None))).lower()


def _declares_integers(column: Any) -> bool:
    declared = _declared_type(column)
    return bool(re.search(r"int\d", declared)) and not re.search("float|double", declared)


def _floats_hold(floats: np.dtype[Any], integers: Array) -> bool:
    """Whether each integer has an exact value in a floating type."""
    always_exact = 2 ** (np.finfo(floats).nmant + 1)
    large = integers[(integers > always_exact) | (integers < -always_exact)]
    # Python compares an int with a float exactly, where NumPy would first round the int.
    return bool(large.tolist() == large.astype(floats).tolist())


def _from_python(value: Any) -> Array:
    """The array of a scalar or of nested lists, whose items may be arrays."""
    array_types: set[np.dtype[Any] | str] = set()
    nested = _convert_inner_arrays(value, array_types, depth=0)
    if len(array_types) > 1:
        some = " and ".join(sorted(map(str, array_types))[:3])
        raise _cannot_represent(f"holds arrays of different types ({some})", "Give each a name.")
    try:
        given = np.array(nested, dtype=object)
        if given.size and all(isinstance(item, str | bytes) for item in given.flat):
            return given
        array = np.asarray(nested)
    except (OverflowError, TypeError, ValueError) as error:
        cause = f"is not a rectangular array ({error})"
        raise _cannot_represent(cause, "Pad it or split it.") from error
    if array.dtype.kind in "OSU":
        cause = f"is a value of type {type(value).__name__} that makes no array of one type"
        raise _cannot_represent(cause, "Give an array.")
    if not all(map(_is_same_number, given.flat, array.ravel().tolist())):
        advice = "Give an array of the type that you want."
        raise _cannot_represent("holds numbers that NumPy would round", advice)
    return array


def _convert_inner_arrays(value: Any, array_types: set[np.dtype[Any] | str], depth: int) -> Any:
    """The same nesting with each array made exact. The arrays' types go into `array_types`."""
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        array = exact_array(value)
        if array.ndim == 0:
            return array[()]
        array_types.add("text" if array.dtype.kind in "SU" else array.dtype.newbyteorder("="))
        return array
    if not _is_nesting(value) or set(map(type, value)) <= _PYTHON_SCALARS:
        return value
    if depth > _MAX_NUMPY_RANK:
        raise _cannot_represent("is nested more deeply than any array", "Give an array.")
    return [_convert_inner_arrays(item, array_types, depth + 1) for item in value]


def _is_same_number(given: Any, kept: Any) -> bool:
    """Compare as Python's own numbers, which is exact. A NaN is the same as any other NaN."""
    if isinstance(given, np.generic):
        given = given.item()
    return bool(given == kept or (given != given and kept != kept))
