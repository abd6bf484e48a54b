"""Add a .params file's arrays to a source, each with what the graph beside the file says of it."""

from dataclasses import replace

from tensorpack._base.notes import Topic
from tensorpack._formats._shared import sparse
from tensorpack._formats.mxnet.ndarrays import (
    ARGUMENT,
    AUXILIARY,
    AUXILIARY_KEY,
    NDArray,
    Storage,
    read_arrays,
)
from tensorpack._formats.mxnet.symbol import attributes, uses_beside
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor

_NO_ARRAY = Topic(
    "left_out", "Left out 1 name that has no array", "Left out {count} names that have no array"
)


def read(source: Source) -> None:
    arrays, stored_names = read_arrays(source)
    if stored_names:
        names = [_without_prefix(name) for name in stored_names]
        uses = uses_beside(source)
    else:
        names = [str(position) for position in range(len(arrays))]
        uses = {}
    auxiliary_names = []
    for name, stored_name, array in zip(names, stored_names or names, arrays, strict=True):
        if array is None:
            source.report(_NO_ARRAY, name)
            continue
        tensor = _dense(source, name, array)
        if name in uses:
            tensor = replace(tensor, attrs=attributes(uses[name], array.shape))
        final_name = source.add(name, tensor)
        if stored_name.startswith(AUXILIARY):
            auxiliary_names.append(final_name)
    if stored_names and names != stored_names:
        source.add_metadata(AUXILIARY_KEY, auxiliary_names)


def _without_prefix(name: str) -> str:
    if name.startswith((ARGUMENT, AUXILIARY)):
        return name.partition(":")[2]
    return name


def _dense(source: Source, name: str, array: NDArray) -> Tensor:
    shape = array.shape
    if array.storage == Storage.ROW_SPARSE:
        (rows,) = array.indices
        return sparse.dense(source, name, shape, rows, array.values, dense_axes=len(shape) - 1)
    if array.storage == Storage.CSR:
        pointers, columns = array.indices
        rows = sparse.expand_pointers(source, name, pointers, array.values.size)
        positions = sparse.flat_positions(source, name, shape, [rows, columns])
        return sparse.dense(source, name, shape, positions, array.values)
    return array.values
