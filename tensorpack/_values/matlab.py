"""What MATLAB's own values are in Python. Each form is one that `save` turns back into the same.

| MATLAB | Python |
| --- | --- |
| A cell array | An array of objects |
| A struct array | A structured array whose fields are all objects |
| A char matrix | An array of single characters |
| A string array | An array of objects, with a mark in its dtype's metadata |
| A Map, or complex integers | A `LabelledDict` |
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._tensor.core import Shape
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import (
    TreeNode,
    cell_node,
    is_unicode,
    struct_node,
)
from tensorpack._values.context import Details, NodeOf, Restoring

# An array of `str` objects is saved as a tensor of strings, unless its dtype has such a mark.
_MARK = "matlab"
_CELL_OF_TEXT = np.dtype(object, metadata={_MARK: "cell"})
_STRING_ARRAY = np.dtype(object, metadata={_MARK: "string"})

_LARGEST_UTF16_UNIT = 0xFFFF


class LabelledDict(dict[Any, Any]):
    """A dict for a value that has no Python type. `save` writes it as what it was."""

    def __init__(self, items: Any = (), label: str = "", details: Details | None = None) -> None:
        super().__init__(items)
        self.label = str(label)
        self.details = dict(details or {})


def restore_labelled(
    label: str, items: Mapping[Any, Any], details: Details, restoring: Restoring
) -> LabelledDict:
    return LabelledDict(items, label, details)


# Cells and strings.


def mark_of(array: Array) -> str | None:
    """Which of MATLAB's classes an array of objects was restored from, if it matters."""
    metadata = array.dtype.metadata
    return None if metadata is None else metadata.get(_MARK)


def cell_to_node(array: Array, node_of: NodeOf) -> TreeNode:
    """The node of an array of objects."""
    indices = _down_the_columns(array)
    if mark_of(array) == "string" and _are_strings(array):
        return labels.string_array(array.shape, [array[index] for index in indices])
    return cell_node(array.shape, [node_of(array[index], "[{}]", index) for index in indices])


def _down_the_columns(array: Array) -> list[tuple[int, ...]]:
    if array.size == 0:  # NumPy would list the positions along each of its other axes
        return []
    return [index[::-1] for index in np.ndindex(array.shape[::-1])]


def _are_strings(array: Array) -> bool:
    return all(item is None or type(item) is str for item in array.flat)


def cell_array(shape: Shape, elements: Sequence[Any]) -> Array:
    """An array of objects, from its elements counted down the columns."""
    is_all_text = set(map(type, elements)) <= {str}
    flat = np.empty(len(elements), _CELL_OF_TEXT if is_all_text else object)
    for position, element in enumerate(elements):  # a slice would take the elements apart
        flat[position] = element
    return flat.reshape(shape, order="F").copy()


def restore_strings(array: Array, details: Details, restoring: Restoring) -> Array:
    if not _are_strings(array):
        raise ValueError("it has an element that is not text")
    strings = np.empty(array.shape, _STRING_ARRAY)
    strings[...] = array
    return strings


# Struct arrays.


def _struct_type(fields: Sequence[str]) -> np.dtype[Any]:
    return np.dtype({"names": list(fields), "formats": [object] * len(fields)})


def is_struct_array(array: Array) -> bool:
    fields = array.dtype.names
    if fields is None or not all(map(is_unicode, fields)):
        return False
    return type(array) is np.ndarray and array.dtype == _struct_type(fields)


def struct_to_node(array: Array, node_of: NodeOf) -> TreeNode:
    fields = array.dtype.names or ()
    indices = _down_the_columns(array) if fields else []
    values = [
        node_of(array[field][index], f"[{index}][{{}}]", field)
        for index in indices
        for field in fields
    ]
    return struct_node(array.shape, fields, values)


def struct_array(shape: Shape, fields: Sequence[str], values: Sequence[Any]) -> Array:
    """A structured array, from each element's values in turn."""
    array = np.empty(shape, _struct_type(fields))
    for position, field in enumerate(fields):
        array[field] = cell_array(shape, values[position :: len(fields)])
    return array


# Char matrices.


def is_char_matrix(array: Array) -> bool:
    if array.ndim < 2 or array.dtype not in (np.dtype("U1"), np.dtype("S1")):
        return False
    return array.dtype.kind == "S" or array.view(np.uint32).max(initial=0) <= _LARGEST_UTF16_UNIT


def char_to_node(array: Array) -> TreeNode:
    if array.dtype.kind == "S":
        units = array.view(np.uint8)
    else:
        units = array.view(np.uint32).astype(np.uint16)
    return labels.char_array(units)


def restore_char(units: Array, details: Details, restoring: Restoring) -> Array:
    if units.dtype == np.uint8:
        return units.view("S1")
    if units.dtype != np.uint16:
        raise ValueError("its tensor is not of uint8 or uint16")
    restoring.spend(2 * units.nbytes)
    return units.astype(np.uint32).view("U1")
