"""SciPy's pickled sparse arrays, as a tree keeps them."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._formats._shared import sparse
from tensorpack._formats._shared.unpickling.numpy_records import (
    array_of,
    element_value,
    python_scalar,
    simple_dtype_of,
)
from tensorpack._formats._shared.unpickling.records import Record, fields_of, integers, pairs_of
from tensorpack._source.source import Source
from tensorpack._source.tree_builder import TreeBuilder
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import Tensor
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode

# The attribute that holds each of `labels.SPARSE_PARTS`.
_ATTRIBUTES = {"pointers": "indptr", "indices": "indices", "offsets": "offsets", "values": "data"}
_BYTES_FOR_AN_ENTRY = 64  # roughly, while it is in a list


def is_scipy_array(record: Record) -> bool:
    """Whether a record is one of SciPy's sparse arrays, of a class that a tree has."""
    class_name = record.name.rpartition(".")[2]
    return record.name.startswith("scipy.sparse.") and class_name in labels.SCIPY_CLASSES


def scipy_form(source: Source, record: Record, builder: TreeBuilder) -> TreeNode:
    class_name = record.name.rpartition(".")[2]
    format = labels.SCIPY_CLASSES[class_name]
    fields = fields_of(record.state)
    shape = integers([python_scalar(size) for size in fields.get("_shape") or fields["shape"]])

    if class_name.startswith("lil"):
        parts = _from_lists(source, fields)
    elif class_name.startswith("dok"):
        parts = _from_dict(source, record, len(shape))
    elif format == "coo":
        axes = fields.get("coords") or (fields["row"], fields["col"])
        indices = sparse.stacked([builder.tensor(axis) for axis in axes])
        parts = [indices, builder.tensor(fields["data"])]
    else:
        parts = [builder.tensor(fields[_ATTRIBUTES[part]]) for part in labels.SPARSE_PARTS[format]]
    return labels.sparse(format, shape, parts, class_name)


def _from_lists(source: Source, fields: dict[str, Any]) -> list[Tensor]:
    """The parts of `csr`, from a list of columns and a list of values for each row."""
    columns = _lists_in(source, fields["rows"])
    values = _lists_in(source, fields["data"])
    counts = list(map(len, columns))
    if counts != list(map(len, values)):
        raise ValueError("a sparse array's indices and its values differ in number")
    source.count_output(sum(counts) * _BYTES_FOR_AN_ENTRY)  # The rows may all share one list.
    return [
        from_array(np.cumsum([0, *counts], dtype=np.int64)),
        from_array(_vector(chain.from_iterable(columns), np.dtype(np.int64))),
        from_array(_vector(chain.from_iterable(values), simple_dtype_of(fields["dtype"]))),
    ]


def _lists_in(source: Source, record: Any) -> list[list[Any]]:
    found = array_of(source, record)
    if found is None or not all(type(row) is list for row in found[0].data):
        raise ValueError("a sparse array's rows are not lists")
    return list(found[0].data)


def _from_dict(source: Source, record: Record, rank: int) -> list[Tensor]:
    """The parts of `coo`, from a dict of positions and values."""
    fields = fields_of(record.state)
    # Before SciPy 1.11, the array was that dict itself.
    entries = fields.get("_dict") or (record.args[0] if record.args else record)
    pairs = pairs_of(entries) or []
    source.count_output(len(pairs) * _BYTES_FOR_AN_ENTRY)  # Many arrays may share one dict.
    positions = [key if type(key) is tuple else (key,) for key, _ in pairs]
    if any(len(position) != rank for position in positions):
        raise ValueError("a sparse array's indices do not fit its rank")
    indices = _vector(chain.from_iterable(positions), np.dtype(np.int64))
    values = _vector((value for _, value in pairs), simple_dtype_of(fields["dtype"]))
    return [from_array(indices.reshape(len(pairs), rank).T), from_array(values)]


def _vector(items: Iterable[Any], dtype: np.dtype[Any] | None) -> Array:
    if dtype is None or dtype.kind not in "biufc":
        raise ValueError("a sparse array's values are not numbers")
    return np.array([element_value(item) for item in items], dtype)
