"""Give each lazy tensor in a tree the dotted name of its path."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tensorpack._base.errors import refusal
from tensorpack._base.names import UniqueNames
from tensorpack._tensor.core import Tensor
from tensorpack._tpk.layout.header import MAX_NAME, MAX_TENSORS
from tensorpack._tpk.tree.layout import ROW_SIZE, check_limits
from tensorpack._tpk.tree.nodes import Kind, Label, TreeNode, all_nodes

ROOT_NAME = "value"  # of a tensor that has no path, because it is the whole tree

_LONGEST_WANTED_NAME = MAX_NAME - 16  # in bytes; the rest is room for a number
_LARGEST_KEY_IN_NAME = 2**64
# Each of these is one array, although several tensors store it.
ARRAYS_IN_PARTS = (Label.SPARSE, Label.NUMPY_MASKED, Label.NUMPY_STRUCTURED, Label.MATLAB_COMPLEX)


def name_tensors(
    file: str,
    root: TreeNode,
    named: Mapping[str, Tensor] | None = None,
    max_places: int = MAX_TENSORS,
) -> tuple[TreeNode, dict[str, Tensor]]:
    """A copy of a tree with a name in place of each lazy tensor, and all the file's tensors.

    `named` has the tensors that have names already, which come first. A tensor in several places
    gets a name for each place. Where two paths give one name, the later name gets a number.
    """
    namer = _Namer(_nodes_to_copy(file, root, max_places), named or {})
    return namer.copy(root, ""), namer.tensors


def _nodes_to_copy(file: str, root: TreeNode, max_places: int) -> set[TreeNode]:
    """The nodes that hold a lazy tensor. A tree whose copy would be past the limits is refused."""
    depths: dict[TreeNode, int] = {}
    sizes: dict[TreeNode, int] = {}
    name_counts: dict[TreeNode, int] = {}
    for node in all_nodes(root):
        parts = node.parts()
        depths[node] = 1
        sizes[node] = ROW_SIZE
        if isinstance(node.value, str | bytes):
            sizes[node] += len(node.value)
        name_counts[node] = int(isinstance(node.value, Tensor))
        if parts:
            depths[node] += max(map(depths.__getitem__, parts))
            sizes[node] += sum(map(sizes.__getitem__, parts))
            name_counts[node] += sum(map(name_counts.__getitem__, parts))
            check_limits(file, depths[node], sizes[node])
    if name_counts[root] > max_places:
        cause = f"the tree has tensors in more than {max_places:,} places"
        raise refusal("limit", file, cause, "Stack small arrays into larger ones.")
    return {node for node, count in name_counts.items() if count}


class _Namer:
    def __init__(self, to_copy: set[TreeNode], named: Mapping[str, Tensor]) -> None:
        self.tensors = dict(named)
        self._to_copy = to_copy
        self._names = UniqueNames(self.tensors.__contains__)
        self._arrays: dict[TreeNode, TreeNode] = {}

    def copy(self, node: TreeNode, prefix: str) -> TreeNode:
        """A node with its tensors named. `prefix` is its path, with a dot after each step."""
        if node not in self._to_copy:
            return node
        if node in self._arrays:
            return self._arrays[node]
        value = node.value
        if isinstance(value, Tensor):
            value = self._names.free(_valid_name(prefix.removesuffix(".")))
            self.tensors[value] = node.value
        children = list(node.children)
        for position, step in _steps(node):
            if children[position] in self._to_copy:
                children[position] = self.copy(children[position], f"{prefix}{step}.")
        details = None if node.details is None else self.copy(node.details, prefix)
        copy = replace(node, value=value, children=children, details=details)
        if node.label in ARRAYS_IN_PARTS:
            self._arrays[node] = copy
        return copy


def _steps(node: TreeNode) -> Iterator[tuple[int, str]]:
    """The position of each child that may hold a tensor, and what it adds to the path."""
    if node.kind is Kind.DICT:
        count = len(node.children) // 2
        for position, key in enumerate(node.children[:count]):
            yield position, f"{position}.key"
            yield count + position, key_text(key, position)
    elif node.kind is Kind.STRUCT:
        fields = node.field_names()
        is_lone = math.prod(node.value) == 1
        for position in range(len(node.children) - 1):
            element, field = divmod(position, len(fields))
            yield 1 + position, fields[field] if is_lone else f"{element}.{fields[field]}"
    else:
        for position in range(len(node.children)):
            yield position, str(position)


def key_text(key: TreeNode, position: int) -> str:
    """A key as a step of a path. A key that has no short text is known by its position."""
    if key.kind is Kind.BYTES:
        return bytes.decode(key.value, errors="replace")
    if key.kind is Kind.INT and abs(key.value) > _LARGEST_KEY_IN_NAME:
        return str(position)
    if key.kind <= Kind.TEXT:
        return str(key.value)
    return str(position)


def _valid_name(path: str) -> str:
    """The nearest name that the format can hold. The tree keeps the true keys."""
    name = path.replace("\0", "_") or ROOT_NAME
    return name.encode()[:_LONGEST_WANTED_NAME].decode(errors="ignore")
