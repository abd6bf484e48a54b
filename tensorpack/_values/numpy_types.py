"""NumPy's arrays, scalars and dtypes, to nodes and back."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from tensorpack._base.dtypes import Array, from_numpy
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import Tensor
from tensorpack._tensor.views import axis_order
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.labels import CODE_UNITS
from tensorpack._tpk.tree.nodes import (
    TreeNode,
    is_unicode,
    tensor_node,
)
from tensorpack._values import matlab
from tensorpack._values.context import Details, NodeOf, Restoring, expect, expect_sizes, unsavable

# Wider text is stored with its padding, which could otherwise pass `restore`'s limit on expansion.
_WIDEST_AS_STRINGS = 8000  # bytes
# The offsets of a structured type are kept unless they add more than this to an element.
_MAX_RECORD_PADDING = 1024

_LARGEST_CODE_POINT = 0x10FFFF


def to_node(value: Any, node_of: NodeOf) -> TreeNode:
    if isinstance(value, np.dtype):
        return labels.numpy_dtype(_checked_type(value))
    if type(value) in (np.void, np.record) and value.dtype.names is not None:
        return _structured_to_node(np.asarray(value), "void", node_of)
    if isinstance(value, np.generic):
        _checked_type(value.dtype)
        return labels.numpy_scalar(value)
    if type(value) in (np.ndarray, np.memmap):
        return array_to_node(np.asarray(value), None, node_of)
    if type(value) in (np.matrix, np.recarray):
        return array_to_node(np.asarray(value), type(value).__name__, node_of)
    if type(value) is np.ma.MaskedArray:
        return _masked_to_node(value, node_of)
    raise unsavable(value, "Convert it with np.asarray().")


# Types.


def _checked_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if labels.type_text(dtype) is None:
        raise _unsavable_type(dtype)
    return dtype


def _unsavable_type(dtype: np.dtype[Any]) -> TensorPackError:
    cause = f"has the NumPy type {dtype}, which cannot be saved"
    return refusal("cannot_represent", None, cause, "Convert it with astype().")


def _parse_type(text: Any) -> np.dtype[Any]:
    return labels.parse_type(expect(text, str))


def restore_dtype(text: str, details: Details, restoring: Restoring) -> np.dtype[Any]:
    return _parse_type(text)


# Scalars.


def restore_scalar(plain: Any, details: Details, restoring: Restoring) -> Any:
    dtype = _parse_type(details["dtype"])
    if dtype.kind == "S":
        return np.bytes_(expect(plain, bytes))
    if dtype.kind == "U":
        return np.str_(plain if isinstance(plain, str) else _surrogate_text(plain))
    if dtype.kind in "Mm":
        return np.array(expect(plain, int), np.int64).view(dtype.newbyteorder("="))[()]
    with np.errstate(all="ignore"):
        scalar: Any = np.array(plain).astype(dtype)[()] if _fits(plain, dtype) else None
    is_nan = plain != plain
    if not isinstance(scalar, np.generic) or not (scalar.item() == plain or is_nan):
        raise ValueError(f"{dtype} cannot hold its value")
    return scalar


def _surrogate_text(data: Any) -> str:
    return expect(data, bytes).decode(errors="surrogatepass")


def _fits(plain: Any, dtype: np.dtype[Any]) -> bool:
    """Whether a plain value is of the sort that a scalar of this type is stored as."""
    stored = from_numpy(dtype)
    sorts = {"bool": bool, "int": int, "uint": int, "float": float, "complex": complex}
    return stored is not None and type(plain) is sorts.get(stored.kind)


# Arrays.


def array_to_node(array: Array, class_name: str | None, node_of: NodeOf) -> TreeNode:
    dtype = array.dtype
    if class_name is None and matlab.is_struct_array(array):
        return matlab.struct_to_node(array, node_of)
    if dtype.names is not None:
        return _structured_to_node(array, class_name, node_of)
    if class_name is None and matlab.is_char_matrix(array):
        return matlab.char_to_node(array)

    _checked_type(dtype)
    if dtype.kind == "O" and not is_plain_text(array):
        node = matlab.cell_to_node(array, node_of)
    elif dtype.kind in "SU":
        node = tensor_node(_text_tensor(array))
    elif dtype.kind in "Mm":
        node = tensor_node(from_array(array.view(f"{dtype.str[0]}i8")))
    else:
        node = tensor_node(from_array(array))
    order = axis_order(array.shape, array.strides, array.itemsize)
    return labels.numpy_array(node, dtype, class_name, order)


def is_plain_text(array: Array) -> bool:
    """Whether an array of objects is what reading a tensor of strings gives."""
    if array.dtype.kind not in "OT" or matlab.mark_of(array) is not None:
        return False
    return all(type(item) is str and is_unicode(item) for item in array.flat)


def _text_tensor(array: Array) -> Tensor:
    """Fixed-width text as strings, or as its code units where strings would not bring it back."""
    if labels.fits_in_strings(array) and array.itemsize <= _WIDEST_AS_STRINGS:
        return from_array(array)
    return labels.code_units(array)


def in_axis_order(array: Array, details: Details, restoring: Restoring) -> Array:
    """The same values, laid out in memory as they were. A hint that does not fit is ignored."""
    order = details.get("axis_order")
    if order is None or sorted(expect_sizes(order)) != list(range(array.ndim)):
        return array
    restoring.spend(array.nbytes)
    return np.asarray(array.transpose(order), order="C").transpose(np.argsort(order))


def restore_array(array: Array, details: Details, restoring: Restoring) -> Array:
    if "dtype" in details:
        array = _in_type(array, _parse_type(details["dtype"]), restoring)
    elif details.get("byte_order") == labels.FOREIGN_BYTE_ORDER and array.dtype.kind in "iufc":
        restoring.spend(array.nbytes)
        array = array.byteswap().view(array.dtype.newbyteorder())
    array = in_axis_order(array, details, restoring)
    if details.get("class") == "matrix" and array.ndim == 2:
        return array.view(np.matrix)
    if details.get("class") == "recarray":
        return array.view(np.recarray)
    return array


def _in_type(array: Array, dtype: np.dtype[Any], restoring: Restoring) -> Array:
    """Dates, durations or text, from the tensor that stores them."""
    if dtype.kind in "Mm" and array.dtype == np.int64:
        restoring.spend(0 if dtype.isnative else array.nbytes)
        return array.astype(f"{dtype.str[0]}i8", copy=False).view(dtype)
    if dtype.kind in "SUT" and array.dtype == object:
        return _text_from_strings(array, dtype, restoring)
    has_code_units = dtype.kind in CODE_UNITS and array.dtype == CODE_UNITS[dtype.kind]
    if not has_code_units or array.shape[-1:] != (_width(dtype),):
        raise ValueError(f"a tensor of {array.dtype} cannot hold {dtype}")
    if array.max(initial=0) > _LARGEST_CODE_POINT:
        raise ValueError("it has a character that is not in Unicode")
    restoring.spend(array.nbytes)
    return array.astype(array.dtype.newbyteorder(dtype.byteorder)).view(dtype)[..., 0]


def _text_from_strings(array: Array, dtype: np.dtype[Any], restoring: Restoring) -> Array:
    texts: list[Any] = [expect(item, str) for item in array.flat]
    if dtype.kind == "S":
        texts = [text.encode(errors="surrogateescape") for text in texts]
    if dtype.kind in CODE_UNITS and max(map(len, texts), default=0) > _width(dtype):
        raise ValueError(f"it has a text that is too long for {dtype}")
    restoring.spend(array.size * dtype.itemsize)
    return np.array(texts, dtype).reshape(array.shape)


def _width(dtype: np.dtype[Any]) -> int:
    """How many code units an element of fixed-width text has."""
    return dtype.itemsize // np.dtype(CODE_UNITS[dtype.kind]).itemsize


# Masked arrays.


def _masked_to_node(array: Any, node_of: NodeOf) -> TreeNode:
    mask = None if array.mask is np.ma.nomask else array.mask
    # The public `fill_value` would make a default one, and fails for some types.
    fill_value = None if array._fill_value is None else np.asarray(array._fill_value)
    return labels.masked(
        node_of(array.data, ".data"),
        node_of(mask, ".mask"),
        node_of(fill_value, ".fill_value"),
        is_hard=bool(array.hardmask),
    )


def restore_masked(parts: dict[str, Any], details: Details, restoring: Restoring) -> Array:
    data = expect(parts["data"], np.ndarray)
    mask: Any = np.ma.nomask
    if parts["mask"] is not None:
        mask = expect(parts["mask"], np.ndarray)
        if mask.shape != data.shape or mask.dtype != np.ma.make_mask_descr(data.dtype):
            raise ValueError("its mask does not fit its data")
    array = np.ma.MaskedArray(data, mask, hard_mask=details.get("hard_mask") is True)
    if parts["fill_value"] is not None:
        array._fill_value = expect(parts["fill_value"], np.ndarray)  # type: ignore[attr-defined]
    return array


# Structured arrays.


def _structured_to_node(array: Array, class_name: str | None, node_of: NodeOf) -> TreeNode:
    dtype = array.dtype
    names = dtype.names or ()
    if not set(map(type, labels.field_titles(dtype, names))) <= {str, type(None)}:
        raise _unsavable_type(dtype)
    columns = {name: node_of(array[name], "[{}]", name) for name in names}
    return labels.structured(columns, dtype, array.shape, class_name)


def restore_structured(columns: dict[str, Any], details: Details, restoring: Restoring) -> Any:
    shape = expect_sizes(details["shape"])
    formats = []
    for column in columns.values():
        if expect(column, np.ndarray).shape[: len(shape)] != shape:
            raise ValueError("a field does not have the array's shape")
        formats.append((column.dtype, column.shape[len(shape) :]))
    fields: dict[str, Any] = {"names": list(columns), "formats": formats}
    if "titles" in details:
        fields["titles"] = expect(details["titles"], list)
    dtype = _structured_type(fields, details)
    restoring.spend(math.prod(shape) * dtype.itemsize)
    array = np.zeros(shape, dtype)
    for name, column in columns.items():
        array[name] = column
    if details.get("class") == "recarray":
        return array.view(np.recarray)
    return array[()] if details.get("class") == "void" else array


def _structured_type(fields: Any, details: Details) -> np.dtype[Any]:
    """The type of these fields, at their old offsets if those still fit them."""
    packed: np.dtype[Any] = np.dtype(fields)
    with suppress(ValueError, TypeError, KeyError, OverflowError):
        offsets = expect_sizes(details["offsets"])
        places = {"offsets": offsets, "itemsize": expect(details["itemsize"], int)}
        placed: np.dtype[Any] = np.dtype(fields | places, align=details.get("aligned") is True)
        if placed.itemsize <= packed.itemsize + _MAX_RECORD_PADDING:
            return placed
    return packed
