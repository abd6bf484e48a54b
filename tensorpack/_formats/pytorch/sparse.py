"""Torch's sparse layouts, as the positions and values from which a dense tensor is made."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorpack._base.arithmetic import ceil_div
from tensorpack._base.dtypes import BY_NAME, Array
from tensorpack._base.notes import Topic
from tensorpack._formats._shared import sparse
from tensorpack._formats._shared.unpickling.records import integers
from tensorpack._formats.pytorch.dense import dense_part
from tensorpack._source.graph import Omitted, TensorLeaf
from tensorpack._source.source import Source
from tensorpack._source.tree_builder import TreeBuilder
from tensorpack._tensor.core import Shape, Tensor, from_elements, read_elements
from tensorpack._tensor.orders import arranged
from tensorpack._tensor.views import dense_strides, strided
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode

_INT64 = BY_NAME["int64"]
_MATRIX_AXES = 2

_UNKNOWN_LAYOUT = Topic(
    "left_out",
    "Left out 1 sparse tensor of an unknown layout",
    "Left out {count} sparse tensors of unknown layouts",
)


def sparse_leaf(source: Source, layout_record: Any, data: Any) -> TensorLeaf | Omitted:
    """The dense form of the tensor that `_rebuild_sparse_tensor` would make."""
    (layout_name,) = layout_record.args
    if type(layout_name) is not str or type(data) is not tuple:
        raise ValueError("a sparse tensor has no layout")
    layout = layout_name.removeprefix("torch.sparse_")
    if layout not in labels.TORCH_SPARSE_FORMATS:
        return Omitted(_UNKNOWN_LAYOUT)
    part_count = len(labels.SPARSE_PARTS[layout])
    parts = [dense_part(source, part) for part in data[:part_count]]
    shape = integers(data[part_count])
    tie = object()

    def make(name: str) -> Tensor:
        source.check_shape(name, shape)
        if layout == "coo":
            tensor = _from_coordinates(source, name, shape, *parts)
        else:
            tensor = _from_compressed(source, name, shape, layout, *parts)
        return replace(tensor, tie=tie)

    def keep_sparse(builder: TreeBuilder) -> TreeNode:
        source.check_shape(builder.path, shape)
        is_coalesced = layout == "coo" and data[part_count + 1 :] == (True,)
        return labels.sparse(layout, shape, parts, labels.TORCH_CLASS, coalesced=is_coalesced)

    source.has_structure = True
    return TensorLeaf(make, form=keep_sparse)


def _from_coordinates(
    source: Source, name: str, shape: Shape, indices: Tensor, values: Tensor
) -> Tensor:
    """COO, whose `indices` have a row for each sparse axis and a column for each entry."""
    sparse_axes, count = indices.shape
    if sparse_axes > len(shape):
        raise ValueError("a sparse tensor has more indices than axes")
    if sparse_axes == 0:
        positions = from_elements(_INT64, (count,), _zeros)
    else:
        row_stride, column_stride = dense_strides(indices.shape, indices.order)
        rows = [
            strided(indices, axis * row_stride, (count,), (column_stride,))
            for axis in range(sparse_axes)
        ]
        positions = sparse.flat_positions(source, name, shape[:sparse_axes], rows)
    return sparse.dense(source, name, shape, positions, values, len(shape) - sparse_axes)


def _zeros(start: int, stop: int) -> Array:
    return np.zeros(stop - start, np.int64)


@dataclass(frozen=True)
class _Grid:
    """A matrix as a grid of blocks. In CSR and CSC, each block is one element.

    A line is a row of blocks if `by_row`, and otherwise a column of blocks.
    """

    rows: int
    columns: int
    block_rows: int
    block_columns: int
    by_row: bool

    @property
    def lines(self) -> int:
        return self.rows // self.block_rows if self.by_row else self.columns // self.block_columns

    @property
    def line_length(self) -> int:
        return self.columns // self.block_columns if self.by_row else self.rows // self.block_rows

    @property
    def block_size(self) -> int:
        return self.block_rows * self.block_columns


def _from_compressed(
    source: Source,
    name: str,
    shape: Shape,
    layout: str,
    pointers: Tensor,
    indices: Tensor,
    values: Tensor,
) -> Tensor:
    """CSR, CSC, BSR or BSC. Any leading axes make a batch of matrices, with equal entry counts."""
    batch_shape = indices.shape[:-1]
    batch_axes = len(batch_shape)
    rows, columns = shape[batch_axes : batch_axes + _MATRIX_AXES]
    block_shape: Shape = (1, 1)
    if layout in ("bsr", "bsc"):
        block_shape = values.shape[batch_axes + 1 :]  # The axis before the block counts entries.
    grid = _Grid(rows, columns, block_shape[0], block_shape[1], by_row=layout in ("csr", "bsr"))

    batch_fits = shape[:batch_axes] == batch_shape
    blocks_fit = rows % grid.block_rows == 0 and columns % grid.block_columns == 0
    pointers_fit = pointers.shape == (*batch_shape, grid.lines + 1)
    if not (batch_fits and blocks_fit and pointers_fit and pointers.dtype.kind in ("int", "uint")):
        raise ValueError("a sparse tensor's indices do not fit its shape")
    source.check_expansion(_INT64.nbytes(pointers.size))

    # The batch is read as one tall matrix, with an empty line after each of its matrices.
    tall_pointers = _joined_pointers(source, name, arranged(pointers), indices.shape[-1])
    tall_lines = sparse.expand_pointers(source, name, tall_pointers, indices.size)
    tall_shape = (math.prod(batch_shape) * (grid.lines + 1), grid.line_length)
    blocks = sparse.flat_positions(source, name, tall_shape, [tall_lines, arranged(indices)])
    dense_axes = len(shape) - batch_axes - _MATRIX_AXES
    return sparse.dense(source, name, shape, _element_positions(blocks, grid), values, dense_axes)


def _joined_pointers(source: Source, name: str, pointers: Tensor, entries_each: int) -> Tensor:
    """The pointers of all the matrices in a row, counting on from one matrix to the next."""
    pointers_each = pointers.shape[-1]

    def elements(start: int, stop: int) -> Array:
        found = read_elements(pointers, start, stop).astype(np.int64)
        matrix, line = np.divmod(np.arange(start, stop), pointers_each)
        firsts = found[line == 0]
        lasts = found[line == pointers_each - 1]
        if (firsts != 0).any() or (lasts != entries_each).any():
            raise source.error(f"the sparse tensor {name!r:.200} has pointers that miss entries")
        joined: Array = found + matrix * entries_each
        return joined

    return from_elements(_INT64, (pointers.size,), elements)


def _element_positions(blocks: Tensor, grid: _Grid) -> Tensor:
    """The position in the batch of each element, from its block's position in the tall matrix."""

    def elements(start: int, stop: int) -> Array:
        entry, within_block = np.divmod(np.arange(start, stop), grid.block_size)
        first_entry = start // grid.block_size
        found = read_elements(blocks, first_entry, ceil_div(stop, grid.block_size))
        tall_line, within_line = np.divmod(found[entry - first_entry], grid.line_length)
        matrix, line = np.divmod(tall_line, grid.lines + 1)
        grid_row = line if grid.by_row else within_line
        grid_column = within_line if grid.by_row else line
        row_in_block, column_in_block = np.divmod(within_block, grid.block_columns)
        row = grid_row * grid.block_rows + row_in_block
        column = grid_column * grid.block_columns + column_in_block
        positions: Array = (matrix * grid.rows + row) * grid.columns + column
        return positions

    return from_elements(_INT64, (blocks.size * grid.block_size,), elements)
