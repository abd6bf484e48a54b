"""Pickled arrays that hold Python objects, and so have a list of items in place of bytes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.names import key_text
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.unpickling.numpy_records import (
    PickledArray,
    array_of,
    element_value,
    python_scalar,
)
from tensorpack._formats._shared.unpickling.records import as_bytes
from tensorpack._source.graph import Branch, Edge, Omitted, TensorLeaf, Vertex
from tensorpack._source.source import Source
from tensorpack._source.tree_builder import TreeBuilder
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import Shape, Tensor, from_strings
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode
from tensorpack._values import numpy_types

OBJECTS_AS_METADATA = Topic(
    "left_out",
    "Left 1 object array out of the tensors (its plain values count as metadata)",
    "Left {count} object arrays out of the tensors (their plain values count as metadata)",
)
_NUMBER_TYPES = {bool: "bool", int: "int64", float: "float64"}
_INT64_VALUES = range(-(2**63), 2**63)


_AS_OBJECTS = Topic(
    "converted",
    "Kept 1 array of an unknown type as an array of objects",
    "Kept {count} arrays of unknown types as arrays of objects",
)


def describe_objects(
    source: Source, array: PickledArray, saved_content: Callable[[bytes], Branch | None]
) -> Vertex:
    """`saved_content` says whether an item of bytes holds further values."""
    items = array.data
    if len(items) != math.prod(array.shape):
        raise ValueError("a NumPy array's items do not fit its shape")
    if source.options.tree:
        return _for_a_tree(source, array)

    values = [python_scalar(item) for item in items]
    tensor = _tensor_of_objects(source, array.shape, values)
    binary_items = (value for value in values if type(value) is bytes)
    if tensor is not None and not any(map(saved_content, binary_items)):
        return TensorLeaf(replace(tensor, tie=object()))
    edges = _item_edges(array.shape, items)
    if any(map(_becomes_metadata, values)):
        edges.append(Edge(None, Omitted(OBJECTS_AS_METADATA)))
    return Branch(edges)


def _item_edges(shape: Shape, items: list[Any]) -> list[Edge]:
    if not items:  # NumPy would list the positions along each of the other axes.
        return []
    pairs = zip(np.ndindex(shape), items, strict=True)
    # Rank 0 has no key.
    return [Edge(".".join(map(str, index)) or None, item) for index, item in pairs]


def _becomes_metadata(value: Any) -> bool:
    """Whether an item is a scalar, or a row of a ragged array of scalars."""
    if type(value) in (list, tuple) and value:
        value = python_scalar(value[0])
    return type(value) in (bool, int, float, str)


def _tensor_of_objects(source: Source, shape: Shape, values: list[Any]) -> Tensor | None:
    """The tensor of objects that are all strings, or all numbers of one type."""
    types = set(map(type, values))
    if types <= {str, bytes}:
        source.check_expansion(sum(map(len, values)))  # One long string may be repeated.
        strings = np.empty(len(values), object)
        strings[:] = values
        return from_strings(strings.reshape(shape))
    if len(types) != 1:
        return None
    dtype = _NUMBER_TYPES.get(types.pop())
    if dtype is None:
        return None
    if dtype == "int64" and not all(value in _INT64_VALUES for value in values):
        return None
    return from_array(np.array(values, dtype).reshape(shape))


# In a tree.


def _for_a_tree(source: Source, pickled: PickledArray) -> Branch:
    """An array as `save` would keep it. Only its items are still the values of a pickle."""
    if pickled.dtype is not None and not _fits_in_a_tree(pickled.dtype):
        pickled = replace(pickled, dtype=None)
    array = _real_array(source, pickled)
    if numpy_types.is_plain_text(array):
        source.check_expansion(sum(map(len, pickled.data)))  # One long string may be repeated.
        strings = TensorLeaf(replace(from_strings(array), tie=object()))
        edges = [Edge(None, strings)]
    else:
        strings = None
        edges = _item_edges(pickled.shape, pickled.data) if array.dtype == object else []

    def form(builder: TreeBuilder) -> TreeNode:
        def node_of(part: Any, step: str, key: Any = None, /) -> TreeNode:
            if isinstance(part, np.ndarray):  # a field of a structured array
                return numpy_types.to_node(part, node_of)
            return builder.node(part, key_text(key))

        if pickled.dtype is None:
            builder.report(_AS_OBJECTS)
        class_name = pickled.kept_class(builder)
        if strings is not None:
            return labels.numpy_array(builder.node(strings), array.dtype, class_name, None)
        return numpy_types.array_to_node(array, class_name, node_of)

    return Branch(edges, form=form)


def _fits_in_a_tree(dtype: np.dtype[Any]) -> bool:
    if dtype.base.names is None:
        return labels.type_text(dtype.base) is not None
    return all(_fits_in_a_tree(dtype.base[name]) for name in dtype.base.names)


def _real_array(source: Source, pickled: PickledArray) -> Array:
    """The array itself. A type that is unknown gives objects."""
    dtype = np.dtype(object) if pickled.dtype is None else pickled.dtype
    source.check_shape("a NumPy array", pickled.shape)
    source.count_output(math.prod(pickled.shape) * dtype.itemsize)
    if type(pickled.data) is not list:
        elements = np.frombuffer(as_bytes(pickled.data), dtype)
        return elements.reshape(pickled.shape, order=pickled.order)

    elements = np.empty(
        len(pickled.data), dtype if dtype.names is None else dtype.newbyteorder("=")
    )
    _fill(source, elements, pickled.data)
    return elements.reshape(pickled.shape).copy(pickled.order)


def _fill(source: Source, column: Array, items: list[Any]) -> None:
    """Give each row of an array its item. The item of a structured element is a tuple."""
    if column.ndim == 1 and column.dtype.names is not None:
        for position, name in enumerate(column.dtype.names):
            _fill(source, column[name], [item[position] for item in items])
        return

    for row, item in enumerate(items):
        if column.ndim > 1:  # a field that is an array itself
            column[row] = _inner_array(source, item, column.dtype)
        elif column.dtype == object:
            column[row] = item
        else:
            column[row] = as_bytes(item) if column.dtype.kind == "S" else element_value(item)


def _inner_array(source: Source, item: Any, dtype: np.dtype[Any]) -> Array:
    found = array_of(source, item)
    if found is None or found[0].dtype is None or found[0].dtype.newbyteorder("=") != dtype:
        raise ValueError("a field of a structured array does not have the field's type")
    return _real_array(source, found[0])
