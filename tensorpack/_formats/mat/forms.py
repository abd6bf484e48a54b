"""The stored nodes of MATLAB's values, which are those that `tpk_save` writes.

These are the *forms* of `_source.tree_builder`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._source.graph import Edge
from tensorpack._source.tree_builder import TreeBuilder, present
from tensorpack._tensor.core import Shape, Tensor, read_elements
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import (
    TreeNode,
    cell_node,
    list_node,
    scalar_node,
    struct_node,
    struct_steps,
)

_PYTHON_NUMBERS = ("float64", "complex128", "int64", "bool")
_LARGEST_ASCII = 0x7F
_LARGEST_UTF16_UNIT = 0xFFFF


def number_form(make_tensor: Callable[[str], Tensor], builder: TreeBuilder) -> TreeNode:
    """A 1x1 array is one of Python's numbers, or else a NumPy scalar."""
    tensor = make_tensor(builder.path)
    number = read_elements(tensor, 0, 1)[0]
    if tensor.dtype.name in _PYTHON_NUMBERS:
        return scalar_node(number.item())
    return labels.numpy_scalar(number)


def strings_form(shape: Shape, texts: Sequence[str | None], builder: TreeBuilder) -> TreeNode:
    """A string array, from its texts down the columns. None is a missing string."""
    return labels.string_array(shape, texts)


def map_form(
    keys: Sequence[str | np.generic],
    edges: Sequence[Edge],
    types: Mapping[str, str],
    builder: TreeBuilder,
) -> TreeNode:
    """A `containers.Map`, from its keys, the edges to its values, and its two types."""
    key_nodes = (scalar_node(key if isinstance(key, str) else key.item()) for key in keys)
    values = (builder.node(edge.child, edge.key) for edge in edges)
    items = zip(key_nodes, values, strict=True)
    return labels.matlab_map(present(items), types)


def cell_form(shape: Shape, items: Sequence[Any], builder: TreeBuilder) -> TreeNode:
    """A row is a list, and any other cell keeps its shape."""
    if shape == (1, math.prod(shape)):
        return list_node(builder.nodes(items))
    return cell_node(shape, builder.nodes(items))


def struct_array_form(
    shape: Shape, fields: Sequence[str], items: Sequence[Any], builder: TreeBuilder
) -> TreeNode:
    steps = struct_steps(shape, fields)
    nodes = [builder.node(item, step) for item, step in zip(items, steps, strict=True)]
    return struct_node(shape, fields, nodes)


def char_form(units: Array, texts: list[str], builder: TreeBuilder) -> TreeNode:
    """A char array that is not a row, from its code units in any encoding, and its rows' texts."""
    largest = units.max(initial=0)
    if largest > _LARGEST_UTF16_UNIT:  # in UTF-16, its rows would differ in length
        return list_node(map(scalar_node, texts))
    is_utf8 = units.dtype.itemsize == 1 and largest > _LARGEST_ASCII
    return labels.char_array(units.astype(np.uint8 if is_utf8 else np.uint16))
