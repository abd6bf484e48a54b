"""A tree to the bytes of its table, and back."""

from array import array
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import TensorPackError
from tensorpack._tpk.layout.attributes import TREE_KEY, TREE_TYPE, StoredAttribute
from tensorpack._tpk.layout.index import Index
from tensorpack._tpk.tree.columns import ROW_FIELDS, Piece, Table, contents_of_tree, node_data
from tensorpack._tpk.tree.nodes import Kind, PackedNodes, TreeNode
from tensorpack._tpk.tree.rules import checked_table


def stored_tree(index: Index) -> TreeNode | None:
    """The root of a file's tree, or None if the file has no tree."""
    entry = index.tree_entry()
    if entry is None:
        return None
    return decode_tree(index.file, entry.data, index.names.positions())


def can_carry(entry: StoredAttribute, tensor_names: Container[str]) -> bool:
    """Whether a tree would be valid in a new file that has these tensors."""
    try:
        checked_table("", entry.data, tensor_names)
    except TensorPackError:
        return False
    return True


def decode_tree(file: str, stored: bytes, tensor_names: Container[str]) -> TreeNode:
    """The root of the tree in a table, which is checked whole."""
    table = checked_table(file, stored, tensor_names)
    return table.node(table.last)


def with_tree(file: str, metadata: Mapping[str, Any], root: TreeNode) -> dict[str, Any]:
    """The metadata to hand to a writer, for a file that is to hold this tree."""
    return {**metadata, TREE_KEY: StoredAttribute(TREE_TYPE, encode_tree(file, root))}


def encode_tree(file: str, root: TreeNode) -> bytes:
    """The table of a tree whose tensors all have names. A tree past the limits is refused."""
    contents = contents_of_tree(root)
    writer = _TableWriter()
    for table, is_used in contents.packed.items():
        writer.copy_packed(table, is_used)
    for node in contents.loose:
        writer.add_loose(node)
    table = writer.finished()
    table.measure(file)
    return table.to_bytes()


class _TableWriter:
    """A table that is being written. The packed nodes come first, since they hold no others."""

    def __init__(self) -> None:
        self._last = 0
        self._pieces: list[Piece] = []
        self._numbers: dict[TreeNode | None, int] = {None: 0}
        self._new_numbers: dict[Table, Array] = {}
        self._scalars: dict[tuple[Kind, bytes], int] = {}
        # These make the last piece, of the loose nodes.
        self._fields: list[int] = []
        self._links = array("I")
        self._data: list[bytes] = []

    def copy_packed(self, table: Table, is_used: Array) -> None:
        piece, numbers = table.piece(is_used, self._last + 1)
        self._pieces.append(piece)
        self._last += piece.columns.shape[1]
        self._new_numbers[table] = numbers
        self._numbers.update({node: numbers.item(old) for old, node in table.made.items()})

    def add_loose(self, node: TreeNode) -> None:
        label = self._add_scalar(Kind.TEXT, node.label.encode()) if node.label else 0
        data = node_data(node.kind, node.value)
        if _can_be_shared(node):
            self._numbers[node] = self._add_scalar(node.kind, data)
        else:
            details = self._numbers[node.details]
            children = self._child_numbers(node.children) if node.children else ()
            self._numbers[node] = self._add(node.kind, label, details, children, data)

    def finished(self) -> Table:
        columns = np.array(self._fields, np.uint32).reshape(-1, len(ROW_FIELDS)).T
        loose = Piece(columns, np.asarray(self._links), b"".join(self._data))
        return Table([*self._pieces, loose])

    def _child_numbers(self, children: Sequence[TreeNode]) -> "array[int]":
        if type(children) is not PackedNodes:
            return array("I", map(self._numbers.__getitem__, children))
        old_numbers = np.asarray(children.numbers)
        numbers = array("I", self._new_numbers[children.table].take(old_numbers).tobytes())
        for position, child in children.loose.items():
            numbers[position] = self._numbers[child]
        return numbers

    def _add(
        self, kind: Kind, label: int, details: int, children: Sequence[int], data: bytes
    ) -> int:
        self._fields += (kind, label, details, len(children), len(data))
        self._links.extend(children)
        self._data.append(data)
        self._last += 1
        return self._last

    def _add_scalar(self, kind: Kind, data: bytes) -> int:
        """Add a plain value, unless an equal one is there. Most keys come up many times."""
        if (kind, data) not in self._scalars:
            self._scalars[kind, data] = self._add(kind, 0, 0, [], data)
        return self._scalars[kind, data]


def _can_be_shared(node: TreeNode) -> bool:
    """Whether equal nodes may be one. Two NaNs may not, as they are different keys of a dict."""
    is_plain = node.kind <= Kind.BYTES and not node.label and node.details is None
    return is_plain and bool(node.value == node.value)
