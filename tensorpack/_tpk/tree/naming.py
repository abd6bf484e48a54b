"""Give each lazy tensor in a tree the dotted name of its path."""

from collections.abc import Mapping

from tensorpack._base.errors import refusal
from tensorpack._base.names import UniqueNames
from tensorpack._tensor.core import Tensor
from tensorpack._tpk.layout.header import MAX_NAME, MAX_TENSORS
from tensorpack._tpk.tree.columns import ROW_SIZE, check_limits
from tensorpack._tpk.tree.labels import ARRAYS_IN_PARTS
from tensorpack._tpk.tree.nodes import TreeNode, all_nodes

ROOT_NAME = "value"  # of a tensor that has no path, because it is the whole tree

_LONGEST_WANTED_NAME = MAX_NAME - 16  # in bytes; the rest is room for a number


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
        children = self._children(node, prefix)
        details = None if node.details is None else self.copy(node.details, prefix)
        copy = node.with_parts(children, details)
        copy.value = value
        if node.label in ARRAYS_IN_PARTS:
            self._arrays[node] = copy
        return copy

    def _children(self, node: TreeNode, prefix: str) -> dict[int, TreeNode]:
        children = dict(node.loose_children())
        first_value = node.first_value()
        to_copy = [position for position, child in children.items() if child in self._to_copy]
        if to_copy and to_copy[0] < first_value:  # A key is named just before its value.
            to_copy.sort(key=lambda position: position % first_value)
        for position in to_copy:
            step = f"{position}.key" if position < first_value else node.step_to(position)
            children[position] = self.copy(children[position], f"{prefix}{step}.")
        return children


def _valid_name(path: str) -> str:
    """The nearest name that the format can hold. The tree keeps the true keys."""
    name = path.replace("\0", "_") or ROOT_NAME
    return name.encode()[:_LONGEST_WANTED_NAME].decode(errors="ignore")
