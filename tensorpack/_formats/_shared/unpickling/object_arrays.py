"""Pickled arrays that hold Python objects, and so have a list of items in place of bytes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorpack._base.notes import Topic
from tensorpack._formats._shared.unpickling.numpy_dtypes import (
    python_scalar,
)
from tensorpack._source.graph import Branch, Edge, Omitted, TensorLeaf
from tensorpack._source.source import Source
from tensorpack._source.tree_builder import TreeBuilder
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import Shape, Tensor, from_strings
from tensorpack._tpk.tree.nodes import TreeNode, cell_node

OBJECTS_AS_METADATA = Topic(
    "left_out",
    "Left 1 object array out of the tensors (its plain values count as metadata)",
    "Left {count} object arrays out of the tensors (their plain values count as metadata)",
)
_NUMBER_TYPES = {bool: "bool", int: "int64", float: "float64"}
_INT64_VALUES = range(-(2**63), 2**63)


@dataclass(frozen=True, eq=False, repr=False)
class ObjectArray:
    """An array's items, which are always in row-major order."""

    shape: Shape
    items: list[Any]


def object_array_edges(
    source: Source, array: ObjectArray, saved_content: Callable[[bytes], Branch | None]
) -> list[Edge]:
    """`saved_content` says whether an item of bytes holds further values."""
    shape = array.shape
    items = array.items
    if len(items) != math.prod(shape):
        raise ValueError("a NumPy array's items do not fit its shape")
    values = [python_scalar(item) for item in items]
    if source.options.tree and not (items and set(map(type, items)) == {str}):
        return [Edge(None, _cell(shape, items))]
    tensor = _tensor_of_objects(source, shape, values)
    binary_items = (value for value in values if type(value) is bytes)
    if tensor is not None and not any(map(saved_content, binary_items)):
        return [Edge(None, TensorLeaf(replace(tensor, tie=object())))]
    edges = _item_edges(shape, items)
    if any(map(_becomes_metadata, values)):
        edges.append(Edge(None, Omitted(OBJECTS_AS_METADATA)))
    return edges


def _item_edges(shape: Shape, items: list[Any]) -> list[Edge]:
    if not items:  # NumPy would list the positions along each of the other axes.
        return []
    pairs = zip(np.ndindex(shape), items, strict=True)
    # Rank 0 has no key.
    return [Edge(".".join(map(str, index)) or None, item) for index, item in pairs]


def _cell(shape: Shape, items: list[Any]) -> Branch:
    """An object array for a tree, in which it is a cell, and counts down its columns."""
    edges = _item_edges(shape, items)

    def form(builder: TreeBuilder) -> TreeNode:
        by_column = [edges[at] for at in np.arange(len(edges)).reshape(shape).ravel("F")]
        return cell_node(shape, [builder.node(edge.child, edge.key) for edge in by_column])

    return Branch(edges, form=form)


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
