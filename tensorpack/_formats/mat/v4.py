"""MAT files of version 4: matrices one after another, each with a header of five 32-bit integers.

The header gives the matrix's type, rows and columns, whether it is complex, and the length of the
name that follows. The decimal digits of the type give the machine, a zero, the precision and the
form. A matrix has no class, so its numbers keep the type in which they are stored.
"""

import struct
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._formats._shared import sparse
from tensorpack._formats.mat import values
from tensorpack._source.graph import Branch, Edge, Plain, TensorLeaf, Vertex
from tensorpack._source.nested import add_graph, read_graph
from tensorpack._source.source import Source
from tensorpack._source.tree_builder import TreeBuilder
from tensorpack._tensor.core import (
    ByteOrder,
    Tensor,
    from_elements,
    read_elements,
    stored,
    to_array,
)
from tensorpack._tensor.views import strided
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode

_HEADER_SIZE = 20
_BYTE_ORDERS: dict[int, ByteOrder] = {0: "little", 1: "big"}  # By the machine's digit.
_OTHER_MACHINES = {2: "VAX D", 3: "VAX G", 4: "Cray"}
_PRECISIONS = ("float64", "float32", "int32", "int16", "uint16", "uint8")
# The kinds of matrix. Kind 0 is a full matrix of numbers.
_TEXT = 1
_SPARSE = 2
# A sparse matrix is a table with the columns row, column, real part and perhaps imaginary part.
_SPARSE_WIDTHS = (3, 4)
_LARGEST_SIZE = 2**31 - 1
_LARGEST_CHARACTER = 0xFFFF


@dataclass(frozen=True)
class _Header:
    machine: int
    dtype: DType
    form: int
    shape: tuple[int, int]
    is_complex: bool
    name_size: int


def starts_matrix(head: bytes) -> bool:
    """Whether these bytes start with the header of a matrix."""
    return _parse_header(head[:_HEADER_SIZE]) is not None


def read(source: Source) -> None:
    edges = []
    position = 0
    with source.parsing("the MAT file"):
        while position < source.file.size:
            edge, position = _read_variable(source, position)
            edges.append(edge)
    add_graph(source, read_graph(source, Branch(edges), describe=lambda vertex: vertex))


def _parse_header(data: bytes) -> _Header | None:
    """The header, in whichever byte order makes sense of it."""
    if len(data) < _HEADER_SIZE:
        return None
    for order_mark in "<>":
        matrix_type, rows, columns, is_complex, name_size = struct.unpack(f"{order_mark}5I", data)
        machine, rest = divmod(matrix_type, 1000)
        precision, form = divmod(rest, 10)
        is_known_machine = machine in _BYTE_ORDERS or machine in _OTHER_MACHINES
        if not is_known_machine or precision >= len(_PRECISIONS) or form > _SPARSE:
            continue
        if max(rows, columns) > _LARGEST_SIZE or is_complex > 1 or name_size == 0:
            continue
        dtype = BY_NAME[_PRECISIONS[precision]]
        return _Header(machine, dtype, form, (rows, columns), bool(is_complex), name_size)
    return None


def _read_variable(source: Source, start: int) -> tuple[Edge, int]:
    """The variable at `start`, and where the next one starts."""
    file = source.file
    header = _parse_header(bytes(file.read(start, _HEADER_SIZE)))
    if header is None:
        raise ValueError(f"no variable starts at byte {start:,}")
    if header.machine in _OTHER_MACHINES:
        raise source.error(
            f"its numbers are in the {_OTHER_MACHINES[header.machine]} format",
            "unsupported",
            "Convert them to IEEE numbers with a program that reads that format.",
        )
    padded_name = bytes(file.read(start + _HEADER_SIZE, header.name_size))
    name = values.decode(padded_name.partition(b"\0")[0], "latin-1")

    position = start + _HEADER_SIZE + header.name_size
    byteorder = _BYTE_ORDERS[header.machine]
    has_imaginary_part = header.is_complex and header.form != _SPARSE
    parts = []
    for _ in range(2 if has_imaginary_part else 1):
        part = stored(file.read_into, position, header.dtype, header.shape, byteorder, "F")
        file.check_range(position, part.nbytes)
        parts.append(part)
        position += part.nbytes
    return Edge(name, _vertex(source, header.form, parts)), position


def _vertex(source: Source, form: int, parts: list[Tensor]) -> Vertex:
    if form == _TEXT:
        return _text(source, parts[0])
    if form == _SPARSE:
        return _sparse(source, parts[0])
    return values.full_array(source, _numbers(parts))


def _numbers(parts: list[Tensor]) -> values.Numbers:
    """A real part, and perhaps an imaginary part."""
    dtype = parts[0].dtype
    if len(parts) == 2 and dtype.kind != "float":
        dtype = BY_NAME["float64"]  # Complex doubles, which the writer stored as integers.
    return values.Numbers(dtype, *parts)


def _whole_numbers(numbers: Array, least: int, most: int) -> Array:
    """Version 4 stores characters, sizes and indices as any other numbers."""
    with np.errstate(invalid="ignore"):
        whole = numbers.astype(np.int64)
        if np.all((whole == numbers) & (least <= whole) & (whole <= most)):
            return whole
    raise ValueError(f"a character or an index is not a whole number from {least} to {most:,}")


def _text(source: Source, codes: Tensor) -> Plain:
    units = _whole_numbers(to_array(codes), 0, _LARGEST_CHARACTER)
    return values.text(source, units.astype("<u2"), "utf-16-le")


def _sparse(source: Source, table: Tensor) -> TensorLeaf:
    """A sparse matrix. The last row of its table is no entry, and gives its size."""
    height, width = table.shape
    if height == 0 or width not in _SPARSE_WIDTHS:
        raise ValueError("a sparse matrix's table has the wrong shape")
    flat = replace(table, shape=(table.size,))
    size = to_array(strided(flat, height - 1, (2,), (height,)))
    shape = tuple(_whole_numbers(size, 0, _LARGEST_SIZE).tolist())
    columns = [strided(flat, number * height, (height - 1,), (1,)) for number in range(width)]

    def read_indices(column: Tensor, start: int, stop: int) -> Array:
        with source.parsing("a sparse matrix"):
            return _whole_numbers(read_elements(column, start, stop), 1, _LARGEST_SIZE) - 1

    axes = [
        from_elements(BY_NAME["int64"], column.shape, partial(read_indices, column))
        for column in columns[:2]
    ]

    def make_dense(name: str) -> Tensor:
        positions = sparse.flat_positions(source, name, shape, axes)
        entries = values.in_class(source, _numbers(columns[2:]), name)
        return sparse.dense(source, name, shape, positions, entries)

    def keep_sparse(builder: TreeBuilder) -> TreeNode:
        name = builder.path
        pairs = zip(axes, shape, strict=True)
        checked = [sparse.checked_indices(source, name, axis, length) for axis, length in pairs]
        entries = values.in_class(source, _numbers(columns[2:]), name)
        return labels.sparse("coo", shape, [sparse.stacked(checked), entries])

    source.has_structure = True
    return TensorLeaf(make_dense, form=keep_sparse)
