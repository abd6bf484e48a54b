"""`Table`: a tree's nodes as SPEC.md stores them, in NumPy's columns.

A tree may have millions of plain values, and an object for each would cost far more than the
values do. So a table is worked on whole, and makes a `TreeNode` only of what is asked for.
"""

import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import refusal
from tensorpack._tpk.tree.nodes import (
    MAX_DEPTH,
    MAX_EXPANDED_SIZE,
    Kind,
    PackedNodes,
    TreeNode,
    all_nodes,
)

NUMBER = np.dtype("<u4")  # the type of the count of nodes, of each field of a row, and of a link
ROW_FIELDS = ("kind", "label", "details", "child_count", "data_size")
ROW_SIZE = NUMBER.itemsize * len(ROW_FIELDS)
LINK_SIZE = NUMBER.itemsize
WORD_SIZE = 8  # an integer takes a whole number of words, and a dimension takes one

# The nodes of a smaller table are all made at once, which is quicker than working on its columns.
_FEWEST_NODES_PACKED = 256
_FLOAT = struct.Struct("<d")
_COMPLEX = struct.Struct("<dd")
_KINDS = {kind.value: kind for kind in Kind}


def check_limits(file: str, depth: int, expanded_size: float) -> None:
    """Refuse a tree that has a node of this depth or size."""
    if depth > MAX_DEPTH:
        cause = f"the tree is nested more than {MAX_DEPTH} deep"
        raise refusal("limit", file, cause, "Save it with fewer levels.")
    if expanded_size > MAX_EXPANDED_SIZE:
        cause = "the tree takes more than 1 GiB, where a shared part counts in each of its places"
        raise refusal("limit", file, cause, "Save its bulk as arrays.")


def node_data(kind: Kind, value: Any) -> bytes:
    """A node's own value as a table stores it."""
    match kind:
        case Kind.TEXT | Kind.TENSOR:
            return str.encode(value)
        case Kind.BOOL:
            return bytes([value])
        case Kind.INT:
            return _integer_bytes(value)
        case Kind.FLOAT:
            return _FLOAT.pack(value)
        case Kind.COMPLEX:
            return _COMPLEX.pack(value.real, value.imag)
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


def _value_of(kind: int, data: memoryview) -> Any:
    """The reverse of `node_data`."""
    match kind:
        case Kind.TEXT | Kind.TENSOR:
            return str(data, "utf-8")
        case Kind.BOOL:
            return data[0] == 1
        case Kind.INT:
            return int.from_bytes(data, "little", signed=True)
        case Kind.FLOAT:
            return _FLOAT.unpack(data)[0]
        case Kind.COMPLEX:
            return complex(*_COMPLEX.unpack(data))
        case Kind.BYTES:
            return bytes(data)
        case Kind.CELL | Kind.STRUCT:
            return struct.unpack(f"<{len(data) // WORD_SIZE}Q", data)
        case _:
            return None


class Piece(NamedTuple):
    """Some nodes that follow each other in a table."""

    columns: Array  # a row for each of `ROW_FIELDS`, and a column for each node
    links: Array
    data: bytes | memoryview


class Table:
    """Every column is indexed by a node's number. The number 0 stands for no node."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        no_node = np.zeros((len(ROW_FIELDS), 1), np.uint32)
        parts = [no_node, *(piece.columns for piece in pieces)]
        self.columns = np.empty((len(ROW_FIELDS), sum(part.shape[1] for part in parts)), np.uint32)
        np.concatenate(parts, axis=1, out=self.columns, casting="unsafe")
        self.kinds, self.labels, self.details, self.child_counts, self.data_sizes = self.columns
        links = [piece.links for piece in pieces]
        self.links = np.concatenate(links, dtype=np.uint32, casting="unsafe")
        data = pieces[0].data if len(pieces) == 1 else b"".join(piece.data for piece in pieces)
        self.data = np.frombuffer(data, np.uint8)
        self.last = len(self.kinds) - 1
        # A node's links and data end here, and begin where those of the node before it end.
        self.link_stops = self.child_counts.cumsum(dtype=np.int64)
        self.data_stops = self.data_sizes.cumsum(dtype=np.int64)
        # A node that holds a tensor is never left packed, and nor is a place that has no node.
        self.is_loose = self.kinds == Kind.TENSOR.value
        self.is_loose[0] = True
        self.made: dict[int, TreeNode] = {}
        # Indexing a memoryview is several times quicker than indexing an array.
        self._fields = [column.data for column in self.columns]
        self._link_stops = self.link_stops.data
        self._data_stops = self.data_stops.data

    def to_bytes(self) -> bytes:
        rows = np.ascontiguousarray(self.columns[:, 1:].T, NUMBER)
        links = self.links.astype(NUMBER, copy=False)
        return b"".join([np.array([self.last], NUMBER).data, rows.data, links.data, self.data.data])

    def measure(self, file: str) -> None:
        """Refuse a tree that is past the limits, and find the nodes that hold tensors.

        A few shared nodes can stand for a vast tree, so a node counts once in each of its places.
        """
        holders, parts = self.references()
        # After n rounds, this has for each node the bytes that lie exactly n steps below it.
        below = self.child_counts * float(LINK_SIZE) + self.data_sizes + ROW_SIZE
        depth = 1
        size = below[self.last]
        while len(parts):
            below = np.bincount(holders, below[parts], self.last + 1)
            depth += 1
            size += below[self.last]
            check_limits(file, depth, size)
            self.is_loose[holders[self.is_loose[parts]]] = True
            goes_deeper = (below > 0)[parts]
            holders = holders[goes_deeper]
            parts = parts[goes_deeper]
        check_limits(file, depth, size)

    def references(self) -> tuple[Array, Array]:
        """The two ends of each link, label and details: what holds a node, and that node."""
        labelled = np.flatnonzero(self.labels)
        detailed = np.flatnonzero(self.details)
        parents = np.flatnonzero(self.child_counts)
        holders = [labelled, detailed, np.repeat(parents, self.child_counts[parents])]
        parts = [self.labels[labelled], self.details[detailed], self.links]
        return np.concatenate(holders), np.concatenate(parts, dtype=np.intp)

    # One node.

    def node(self, number: int) -> TreeNode:
        """The same object each time, so that a shared container stays one."""
        node = self.made.get(number)
        if node is not None:
            return node
        kinds, labels, details, child_counts, _ = self._fields
        node = TreeNode(_KINDS[kinds[number]], self.value(number))
        if child_counts[number]:
            node.children = PackedNodes(self, self.child_numbers(number))
            if self.last < _FEWEST_NODES_PACKED:
                node.children = list(node.children)
        if labels[number]:
            node.label = self.value(labels[number])
        if details[number]:
            node.details = self.node(details[number])
        self.made[number] = node
        return node

    def value(self, number: int) -> Any:
        """What `TreeNode.value` is."""
        data = self.data.data[self._data_stops[number - 1] : self._data_stops[number]]
        return _value_of(self._fields[0][number], data)

    def child_numbers(self, number: int) -> memoryview:
        return self.links.data[self._link_stops[number - 1] : self._link_stops[number]]

    # Many nodes, which a mask chooses.

    def values(self, is_chosen: Array) -> list[Any]:
        """For each number, `value` if the node is a chosen scalar, and otherwise None."""
        values = np.empty(self.last + 1, object)
        is_left = is_chosen & (self.kinds > Kind.NONE.value) & (self.kinds <= Kind.BYTES.value)
        is_word = is_left & (self.data_sizes == WORD_SIZE)
        for kind, dtype in ((Kind.INT, "<i8"), (Kind.FLOAT, "<f8")):
            numbers = np.flatnonzero(is_word & (self.kinds == kind.value))
            if len(numbers):
                at_each_byte = np.ndarray(len(self.data) - WORD_SIZE + 1, dtype, self.data, 0, 1)
                values[numbers] = at_each_byte[self.data_stops[numbers] - WORD_SIZE]
                is_left[numbers] = False
        is_text = is_left & (self.kinds == Kind.TEXT.value)
        values[is_text] = np.fromiter(self.texts(is_text), object)
        for number in np.flatnonzero(is_left & ~is_text).tolist():
            values[number] = self.value(number)
        found: list[Any] = values.tolist()
        return found

    def texts(self, is_chosen: Array) -> Iterable[str]:
        """The data of the chosen nodes, as text."""
        joined = self.data_of(is_chosen).tobytes()
        stops = self.data_sizes[is_chosen].cumsum(dtype=np.int64)
        ranges = map(slice, (stops - self.data_sizes[is_chosen]).data, stops.data)
        if joined.isascii():
            return map(joined.decode().__getitem__, ranges)
        return map(bytes.decode, map(joined.__getitem__, ranges))

    def data_of(self, is_chosen: Array) -> Array:
        if not is_chosen.any():
            return self.data[:0]
        data: Array = self.data[np.repeat(is_chosen, self.data_sizes)]
        return data

    def with_parts(self, is_chosen: Array) -> Array:
        """The chosen nodes, and all that they hold at any depth."""
        is_reached = is_chosen.copy()
        has_parts = (self.child_counts | self.labels | self.details) > 0
        is_open = is_chosen & has_parts
        while is_open.any():
            is_part = np.zeros(self.last + 1, bool)
            is_part[self.links[np.repeat(is_open, self.child_counts)]] = True
            is_part[self.labels[is_open]] = True
            is_part[self.details[is_open]] = True
            is_open = is_part & has_parts & ~is_reached
            is_reached |= is_part
        is_reached[0] = False
        return is_reached

    def piece(self, is_chosen: Array, first_number: int) -> tuple[Piece, Array]:
        """Nodes with all their parts, as a piece of another table, and each one's number there."""
        numbers = is_chosen.cumsum(dtype=np.uint32) + np.uint32(first_number - 1)
        numbers[~is_chosen] = 0
        if is_chosen[1:].all():
            columns, links, data = self.columns[:, 1:].copy(), self.links, self.data
        else:
            columns = self.columns.compress(is_chosen, axis=1)
            links = self.links[np.repeat(is_chosen, self.child_counts)]
            data = self.data_of(is_chosen)
        _, labels, details, _, _ = columns
        labels[:] = numbers[labels]
        details[:] = numbers[details]
        return Piece(columns, numbers[links], data.data), numbers

    def one_of_each_label(self, is_chosen: Array) -> list[TreeNode]:
        """One of the chosen nodes for each pair of a label and its details."""
        numbers = np.flatnonzero(is_chosen & (self.labels > 0))
        pairs = self.labels[numbers].astype(np.uint64) << np.uint64(32) | self.details[numbers]
        _, firsts = np.unique(pairs, return_index=True)
        return [self.node(number) for number in numbers[firsts].tolist()]


class Contents(NamedTuple):
    """Every node of a tree, once: as an object, or else as a row of a table."""

    loose: list[TreeNode]  # each after those that it refers to
    packed: dict[Table, Array]  # for each table, whether each node is in the tree

    def with_each_label(self) -> list[TreeNode]:
        """Enough of the nodes to show every label in the tree, with its details."""
        samples = (table.one_of_each_label(is_used) for table, is_used in self.packed.items())
        return [*self.loose, *(node for nodes in samples for node in nodes)]


def contents_of_tree(root: TreeNode) -> Contents:
    nodes = all_nodes(root)
    child_numbers: dict[Table, list[memoryview]] = {}
    for node in nodes:
        if type(node.children) is PackedNodes:
            child_numbers.setdefault(node.children.table, []).append(node.children.numbers)
    packed = {}
    also_packed: set[TreeNode] = set()
    for table, numbers in child_numbers.items():
        is_child = np.zeros(table.last + 1, bool)
        is_child[np.frombuffer(b"".join(numbers), np.uint32)] = True
        is_used = table.with_parts(is_child & ~table.is_loose)
        packed[table] = is_used
        also_packed.update(node for number, node in table.made.items() if is_used[number])
    return Contents([node for node in nodes if node not in also_packed], packed)
