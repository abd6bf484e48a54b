"""A tree's table: its bytes, its limits and SPEC.md's rules for it."""

import math
import struct
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._tpk.layout.attributes import TREE_KEY, TREE_TYPE, StoredAttribute
from tensorpack._tpk.layout.header import MAX_NUMBER, MAX_RANK
from tensorpack._tpk.layout.index import Index
from tensorpack._tpk.tree.nodes import MAX_DEPTH, MAX_EXPANDED_SIZE, Kind, TreeNode, all_nodes

_NUMBER = "<u4"  # the type of the count of nodes, of each field of a row, and of a link
_NUMBER_SIZE = 4
_ROW_FIELDS = ("kind", "label", "details", "child_count", "data_size")
ROW_SIZE = _NUMBER_SIZE * len(_ROW_FIELDS)

_WORD_SIZE = 8  # an integer takes a whole number of words, and a dimension takes one
_FLOAT = struct.Struct("<d")
_COMPLEX = struct.Struct("<dd")


class _Limits:
    """Refuses a tree that is too deep or too large. It is told of each node in the table's order.

    A few shared nodes can stand for a vast tree, so a node counts once in each of its places.
    """

    def __init__(self, file: str) -> None:
        self._file = file
        # These are indexed by a node's number. The number 0 stands for no node.
        self._depths = [0]
        self._sizes = [0]

    def add(self, label: int, details: int, children: Sequence[int], data_size: int) -> None:
        depth = 1
        size = ROW_SIZE + _NUMBER_SIZE * len(children) + data_size
        if label or details or children:
            parts = (label, details, *children)
            depth += max(map(self._depths.__getitem__, parts))
            size += sum(map(self._sizes.__getitem__, parts))
        check_limits(self._file, depth, size)
        self._depths.append(depth)
        self._sizes.append(size)


def check_limits(file: str, depth: int, expanded_size: int) -> None:
    """Refuse a tree that has a node of this depth or size."""
    if depth > MAX_DEPTH:
        cause = f"the tree is nested more than {MAX_DEPTH} deep"
        raise refusal("limit", file, cause, "Save it with fewer levels.")
    if expanded_size > MAX_EXPANDED_SIZE:
        cause = "the tree takes more than 1 GiB, where a shared part counts in each of its places"
        raise refusal("limit", file, cause, "Save its bulk as arrays.")


# Turn a tree into its table.


def with_tree(file: str, metadata: Mapping[str, Any], root: TreeNode) -> dict[str, Any]:
    """The metadata to hand to a writer, for a file that is to hold this tree."""
    return {**metadata, TREE_KEY: StoredAttribute(TREE_TYPE, encode_tree(file, root))}


def encode_tree(file: str, root: TreeNode) -> bytes:
    """The table of a tree whose tensors all have names. A tree past the limits is refused."""
    table = _Table(file)
    numbers: dict[TreeNode | None, int] = {None: 0}
    for node in all_nodes(root):
        label = table.add_scalar(Kind.TEXT, node.label.encode()) if node.label else 0
        data = node_data(node)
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
        self._limits = _Limits(file)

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
        return b"".join([*(np.array(part, _NUMBER).tobytes() for part in numbers), *self._data])


def _can_be_shared(node: TreeNode) -> bool:
    """Whether equal nodes may be one. Two NaNs may not, as they are different keys of a dict."""
    is_plain = node.kind <= Kind.BYTES and not node.label and node.details is None
    return is_plain and bool(node.value == node.value)


def node_data(node: TreeNode) -> bytes:
    """A node's own value as a table stores it."""
    value = node.value
    match node.kind:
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
    words = magnitude.bit_length() // (8 * _WORD_SIZE) + 1
    return value.to_bytes(words * _WORD_SIZE, "little", signed=True)


# Check a tree's table by SPEC.md's rules, and turn it into nodes.

_KINDS = {kind.value: kind for kind in Kind}


class _Row(NamedTuple):
    """A node as it is stored. It refers to other nodes by their numbers, which count from 1."""

    kind: int
    label: int
    details: int
    children: list[int]
    data: bytes


def stored_tree(index: Index) -> TreeNode | None:
    """The root of a file's tree, or None if the file has no tree."""
    entry = index.tree_entry()
    if entry is None:
        return None
    return decode_tree(index.file, entry.data, index.names.positions())


def can_carry(entry: StoredAttribute, tensor_names: Container[str]) -> bool:
    """Whether a tree would be valid in a new file that has these tensors."""
    try:
        decode_tree("", entry.data, tensor_names)
    except TensorPackError:
        return False
    return True


def decode_tree(file: str, table: bytes, tensor_names: Container[str]) -> TreeNode:
    """The root of the tree in a table. Time and memory are in proportion to the table's size."""
    try:
        rows = _read_rows(table)
    except ValueError as error:
        raise bad_tree(file, str(error)) from None
    nodes: list[TreeNode] = []
    for number, row in enumerate(rows, start=1):
        try:
            nodes.append(_node(row, nodes))
        except ValueError as error:
            raise bad_tree(file, f"node {number} {error}") from None
    # Many struct arrays may share one long list of names, which is checked only once.
    for names in {node.children[0] for node in nodes if node.kind is Kind.STRUCT}:
        if any(name.kind is not Kind.TEXT for name in names.children):
            raise bad_tree(file, "a struct array has a field name that is not text")
    limits = _Limits(file)
    for row in rows:
        limits.add(row.label, row.details, row.children, len(row.data))
    for node in nodes:
        if node.kind is Kind.TENSOR and node.value not in tensor_names:
            raise bad_tree(file, f"it names the tensor {node.value!r:.200}, which the file lacks")
    return nodes[-1]


def bad_tree(file: str, problem: str) -> TensorPackError:
    """The error for a tree that passes the file's checksums, and yet cannot be used."""
    advice = (
        "The program that wrote the file is at fault. "
        "The tensors can still be read, with tensorpack.load."
    )
    return refusal("bad_tree", file, f"the tree is invalid ({problem})", advice)


def _read_rows(table: bytes) -> list[_Row]:
    """Cut a table into its nodes, and check that their links form a tree."""
    count = int.from_bytes(table[:_NUMBER_SIZE], "little")
    links_start = _NUMBER_SIZE + ROW_SIZE * count
    if count == 0 or links_start > len(table):
        raise ValueError(f"a table of {len(table):,} bytes cannot hold {count:,} nodes")
    fields = np.frombuffer(table, _NUMBER, count * len(_ROW_FIELDS), _NUMBER_SIZE)
    kinds, labels, details, child_counts, data_sizes = fields.reshape(count, -1).T.astype(np.int64)
    link_count = int(child_counts.sum())
    data_start = links_start + _NUMBER_SIZE * link_count
    if data_start + int(data_sizes.sum()) != len(table):
        raise ValueError("the sizes of its parts do not add up to the size of its table")
    links = np.frombuffer(table, _NUMBER, link_count, links_start)
    _check_links(labels, details, child_counts, links)

    link_list = links.tolist()
    link_start = 0
    rows = []
    columns = (column.tolist() for column in (kinds, labels, details, child_counts, data_sizes))
    for kind, label, detail, child_count, data_size in zip(*columns, strict=True):
        children = link_list[link_start : link_start + child_count]
        data = table[data_start : data_start + data_size]
        rows.append(_Row(kind, label, detail, children, data))
        link_start += child_count
        data_start += data_size
    return rows


def _check_links(labels: Array, details: Array, child_counts: Array, links: Array) -> None:
    """A node may refer only to earlier nodes, which rules out a cycle."""
    numbers = np.arange(1, len(labels) + 1)
    if not links.all():
        raise ValueError("a node has a child with the number 0")
    holders = np.concatenate([numbers, numbers, np.repeat(numbers, child_counts)])
    targets = np.concatenate([labels, details, links])
    leads_onward = targets >= holders
    if leads_onward.any():
        holder = holders[leads_onward.argmax()]
        raise ValueError(f"node {holder} refers to itself or to a later node, as in a cycle")
    is_used = np.bincount(targets, minlength=len(numbers))[1:] > 0
    if not is_used.all():
        raise ValueError(f"node {is_used.argmin() + 1} is not a part of any other node")


def _node(row: _Row, earlier: list[TreeNode]) -> TreeNode:
    """One node. An error's message continues a sentence whose subject is the node."""
    kind = _KINDS.get(row.kind)
    if kind is None:
        raise ValueError(f"is of the unknown kind {row.kind}")
    node = TreeNode(kind, _value(kind, row.data), [earlier[child - 1] for child in row.children])
    if len(node.children) != _expected_child_count(node):
        raise ValueError("has the wrong number of children")
    if row.label:
        label = earlier[row.label - 1]
        if label.kind is not Kind.TEXT:
            raise ValueError("has a label that is not text")
        node.label = label.value
    if row.details:
        node.details = earlier[row.details - 1]
        if node.details.kind is not Kind.DICT:
            raise ValueError("has details that are not a dict")
    return node


def _value(kind: Kind, data: bytes) -> Any:
    word_count, odd_bytes = divmod(len(data), _WORD_SIZE)
    match kind:
        case Kind.TEXT | Kind.TENSOR:
            return _text(data)
        case Kind.NONE | Kind.LIST | Kind.DICT if not data:
            return None
        case Kind.BOOL if data in (b"\0", b"\1"):
            return data == b"\1"
        case Kind.INT if word_count and not odd_bytes:
            return int.from_bytes(data, "little", signed=True)
        case Kind.FLOAT if len(data) == _FLOAT.size:
            return _FLOAT.unpack(data)[0]
        case Kind.COMPLEX if len(data) == _COMPLEX.size:
            return complex(*_COMPLEX.unpack(data))
        case Kind.BYTES:
            return data
        case Kind.CELL | Kind.STRUCT if word_count <= MAX_RANK and not odd_bytes:
            shape = struct.unpack(f"<{word_count}Q", data)
            if math.prod(size for size in shape if size) <= MAX_NUMBER:
                return shape
    raise ValueError(f"has data that does not fit the kind '{kind.name.lower()}'")


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise ValueError("has text that is not UTF-8") from None


def _expected_child_count(node: TreeNode) -> int:
    count = len(node.children)
    match node.kind:
        case Kind.LIST:
            return count
        case Kind.DICT:
            return count - count % 2
        case Kind.CELL:
            return int(math.prod(node.value))
        case Kind.STRUCT:
            if not count or node.children[0].kind is not Kind.LIST:
                raise ValueError("has no list of field names")
            return 1 + len(node.children[0].children) * int(math.prod(node.value))
        case _:
            return 0
