"""Turn a tree into its table."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorpack._tpk.layout.attributes import TREE_KEY, TREE_TYPE, StoredAttribute
from tensorpack._tpk.tree.layout import COMPLEX, FLOAT, NUMBER, WORD_SIZE, Limits
from tensorpack._tpk.tree.nodes import Kind, TreeNode, all_nodes


def with_tree(file: str, metadata: Mapping[str, Any], root: TreeNode) -> dict[str, Any]:
    """The metadata to hand to a writer, for a file that is to hold this tree."""
    return {**metadata, TREE_KEY: StoredAttribute(TREE_TYPE, encode_tree(file, root))}


def encode_tree(file: str, root: TreeNode) -> bytes:
    """The table of a tree whose tensors all have names. A tree past the limits is refused."""
    table = _Table(file)
    numbers: dict[TreeNode | None, int] = {None: 0}
    for node in all_nodes(root):
        label = table.add_scalar(Kind.TEXT, node.label.encode()) if node.label else 0
        data = _data(node)
        if _can_be_shared(node):
            numbers[node] = table.add_scalar(node.kind, data)
        else:
            children = [numbers[child] for child in node.children]
            numbers[node] = table.add(node.kind, label, numbers[node.details], children, data)
    return table.to_bytes()


class _Table:
    """The three parts of a table that is being written. Adding a node gives its number."""

    def __init__(self, file: str) -> None:
        self._rows: list[tuple[int, ...]] = []
        self._links: list[int] = []
        self._data: list[bytes] = []
        self._scalars: dict[tuple[Kind, bytes], int] = {}
        self._limits = Limits(file)

    def add(self, kind: Kind, label: int, details: int, children: list[int], data: bytes) -> int:
        self._limits.add(label, details, children, len(data))
        self._rows.append((kind, label, details, len(children), len(data)))
        self._links += children
        self._data.append(data)
        return len(self._rows)

    def add_scalar(self, kind: Kind, data: bytes) -> int:
        """Add a plain value, unless an equal one is there. Most keys come up many times."""
        if (kind, data) not in self._scalars:
            self._scalars[kind, data] = self.add(kind, 0, 0, [], data)
        return self._scalars[kind, data]

    def to_bytes(self) -> bytes:
        numbers = (len(self._rows), self._rows, self._links)
        return b"".join([*(np.array(part, NUMBER).tobytes() for part in numbers), *self._data])


def _can_be_shared(node: TreeNode) -> bool:
    """Whether equal nodes may be one. Two NaNs may not, as they are different keys of a dict."""
    is_plain = node.kind <= Kind.BYTES and not node.label and node.details is None
    return is_plain and bool(node.value == node.value)


def _data(node: TreeNode) -> bytes:
    value = node.value
    match node.kind:
        case Kind.TEXT | Kind.TENSOR:
            return str.encode(value)
        case Kind.BOOL:
            return bytes([value])
        case Kind.INT:
            return _integer_bytes(value)
        case Kind.FLOAT:
            return FLOAT.pack(value)
        case Kind.COMPLEX:
            return COMPLEX.pack(value.real, value.imag)
        case Kind.BYTES:
            return bytes(value)
        case Kind.CELL | Kind.STRUCT:
            return struct.pack(f"<{len(value)}Q", *value)
        case _:
            return b""


def _integer_bytes(value: int) -> bytes:
    """Two's complement, in the fewest whole words that hold the value and its sign."""
    magnitude = ~value if value < 0 else value
    words = magnitude.bit_length() // (8 * WORD_SIZE) + 1
    return value.to_bytes(words * WORD_SIZE, "little", signed=True)
