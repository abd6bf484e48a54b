"""The stored nodes of NumPy's scalars and types, and of SciPy's sparse arrays.

These are *forms* of `_source.tree_builder`. Those of arrays are in `ndarrays`.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tensorpack._base.dtypes import from_numpy
from tensorpack._base.notes import Topic
from tensorpack._formats._shared import sparse
from tensorpack._formats._shared.unpickling.numpy_dtypes import (
    SCALAR_MAKER,
    dtype_of,
    python_scalar,
)
from tensorpack._formats._shared.unpickling.records import Record, as_bytes, fields_of, integers
from tensorpack._source.graph import Edge
from tensorpack._source.tree_builder import ABSENT, TreeBuilder
from tensorpack._tpk.tree.nodes import Kind, Label, TreeNode, record_node, scalar_node

_COMPRESSED_PARTS = {"pointers": "indptr", "indices": "indices", "values": "data"}
# For each of SciPy's formats, the attribute that holds each part of a tree's sparse array.
_SPARSE_PARTS = {
    "csr": _COMPRESSED_PARTS,
    "csc": _COMPRESSED_PARTS,
    "bsr": _COMPRESSED_PARTS,
    "dia": {"offsets": "offsets", "values": "data"},
    "coo": {"values": "data"},  # its indices are a vector for each axis
}
_SPARSE_CLASSES = {f"{name}_{family}" for name in _SPARSE_PARTS for family in ("array", "matrix")}

_UNKNOWN_TYPES = Topic(
    "left_out",
    "Left out 1 NumPy type that a tree cannot hold",
    "Left out {count} NumPy types that a tree cannot hold",
)


def array_form(record: Record, edges: list[Edge], builder: TreeBuilder) -> TreeNode:
    """The form of the record whose edges `ndarrays.array_edges` gave."""
    if record.name == "numpy.dtype":
        dtype = dtype_of(record)
        if dtype is None or not _has_type_text(dtype):
            builder.report(_UNKNOWN_TYPES)
            return ABSENT
        return TreeNode(Kind.TEXT, _type_text(dtype), label=Label.NUMPY_DTYPE)
    if record.name == "numpy.ma.core._mareconstruct":
        return _masked(edges, record.state[-1], builder)
    return builder.first(edges)


def scalar_form(record: Record, builder: TreeBuilder) -> TreeNode:
    """The form of a record that `is_plain_scalar` accepts."""
    dtype = dtype_of(record.args[0])
    assert dtype is not None
    if dtype.kind == "S":
        node = TreeNode(Kind.BYTES, python_scalar(record))
    elif dtype.kind == "U":
        node = scalar_node(python_scalar(record))
    else:
        read_as = f"{dtype.str[0]}i8" if dtype.kind in "Mm" else dtype
        node = scalar_node(np.frombuffer(as_bytes(record.args[1]), read_as).item())
    details = builder.details({"dtype": _type_text(dtype.newbyteorder("="))})
    return replace(node, label=Label.NUMPY, details=details)


def is_plain_scalar(record: Any) -> bool:
    """Whether a record is a NumPy scalar that one of Python's own values can hold."""
    if type(record) is not Record or record.name != SCALAR_MAKER:
        return False
    dtype = dtype_of(record.args[0], allow_fields=False)
    return dtype is not None and _has_type_text(dtype)


def _has_type_text(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "Mm" or from_numpy(dtype) is not None


def _type_text(dtype: np.dtype[Any]) -> str:
    """A type as SPEC.md's detail `dtype` writes it."""
    has_a_name = dtype.isnative and dtype.kind not in "MmSU"
    return dtype.name if has_a_name else dtype.str


def _masked(edges: list[Edge], fill_value: Any, builder: TreeBuilder) -> TreeNode:
    data, mask = edges
    parts = {
        "data": builder.node(data.child),
        "mask": builder.node(mask.child, "mask"),
        "fill_value": builder.node(fill_value, "fill_value"),
    }
    return record_node(parts, Label.NUMPY_MASKED)


def is_sparse(record: Any) -> bool:
    """Whether a record is one of SciPy's sparse arrays, in a format that a tree has."""
    if type(record) is not Record or not record.name.startswith("scipy.sparse."):
        return False
    return record.name.rpartition(".")[2] in _SPARSE_CLASSES


def sparse_form(record: Record, builder: TreeBuilder) -> TreeNode:
    class_name = record.name.rpartition(".")[2]
    format = class_name.partition("_")[0]
    fields = fields_of(record.state)
    shape = integers([python_scalar(size) for size in fields.get("_shape") or fields["shape"]])
    parts = {part: builder.tensor(fields[name]) for part, name in _SPARSE_PARTS[format].items()}
    if format == "coo":
        axes = fields.get("coords") or (fields["row"], fields["col"])
        parts["indices"] = sparse.stacked([builder.tensor(axis) for axis in axes])
    return sparse.stored_node(format, shape, parts, builder.details({"class": class_name}))
