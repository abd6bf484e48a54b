"""Keep a stored tree true while its tensors are renamed, removed or changed."""

from collections import ChainMap
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace

from tensorpack._base.dtypes import STRING
from tensorpack._tensor.core import Tensor, Tensors
from tensorpack._tpk.tree.labels import ARRAYS_IN_PARTS, VALUES_IN_PARTS
from tensorpack._tpk.tree.nodes import (
    Kind,
    Label,
    TreeNode,
    all_nodes,
    dict_node,
    scalar_node,
    tensor_names,
)

_REMOVED = TreeNode(Kind.NONE)


class TreeConflict(Exception):
    """A change would make a tree untrue. The argument is a clause that says why."""


def with_changed_tensors(
    root: TreeNode, old: Tensors, new: Tensors, new_names: Mapping[str, str]
) -> TreeNode:
    """The tree of `old` as a tree of `new`. `new_names` has each old name that remains.

    A dict loses the key of a tensor that is gone, and a list or a cell has None in its place.
    """
    new_names = {**_second_names(root, old, new_names), **new_names}
    for node, is_part in _tensor_nodes(root):
        if node.value in new_names:
            _check_fit(node, is_part, old[node.value], new[new_names[node.value]])
        elif is_part:
            raise TreeConflict(f"{node.value!r} is a part of a larger value, which needs it")

    copies: dict[TreeNode, TreeNode] = {}
    for node in all_nodes(root):
        copies[node] = _with_parts(node, copies)
        if node.kind is Kind.TENSOR:
            name = new_names.get(node.value)
            copies[node] = _REMOVED if name is None else replace(copies[node], value=name)
    return copies[root]


def without_lost_tensors(root: TreeNode, remaining: Container[str]) -> TreeNode:
    """As much of a tree as some of its tensors allow.

    An array that has lost a part becomes a plain dict of the other parts. A lost key becomes the
    tensor's name.
    """
    copies: dict[TreeNode, TreeNode] = {}
    with_losses = set()
    for node in all_nodes(root):
        if node.kind is Kind.TENSOR and node.value not in remaining:
            copies[node] = _REMOVED
            with_losses.add(node)
        elif with_losses.isdisjoint(node.parts()):
            copies[node] = node
        else:
            with_losses.add(node)
            copy = _with_parts(node, _with_lost_keys_named(node, copies))
            is_unmade = node.label in (*ARRAYS_IN_PARTS, *VALUES_IN_PARTS)
            copies[node] = replace(copy, label="", details=None) if is_unmade else copy
    return copies[root]


def _with_lost_keys_named(
    node: TreeNode, copies: dict[TreeNode, TreeNode]
) -> Mapping[TreeNode, TreeNode]:
    keys = (key for position, key in node.loose_children() if position < node.first_value())
    return ChainMap(
        {key: scalar_node(key.value) for key in keys if copies[key] is _REMOVED}, copies
    )


def run_names(root: TreeNode) -> set[str]:
    """The tensors that only store a long list or long bytes, which to a user are plain values."""
    return {node.value for node in all_nodes(root) if node.is_run()}


def outside_tree(root: TreeNode, tensors: Tensors) -> list[str]:
    """The tensors that have no place in a tree, under any of their names."""
    placed = set(tensor_names(root))
    placed_ties = {tensors[name].tie for name in placed} - {None}
    return [
        name
        for name, tensor in tensors.items()
        if name not in placed and tensor.tie not in placed_ties
    ]


def _second_names(root: TreeNode, old: Tensors, new_names: Mapping[str, str]) -> dict[str, str]:
    """For each tensor in the tree, a tied name that remains and that has no place of its own."""
    placed = set(tensor_names(root))
    spare = {old[name].tie: new for name, new in new_names.items() if name not in placed}
    spare.pop(None, None)
    return {name: spare[old[name].tie] for name in placed if old[name].tie in spare}


def _tensor_nodes(root: TreeNode) -> Iterator[tuple[TreeNode, bool]]:
    """Each tensor's node, and whether it is a key, a detail or a part of a larger array."""
    parts: set[TreeNode | None] = set()
    for node in reversed(all_nodes(root)):
        parts.add(node.details)
        is_one_value = node in parts or node.label in ARRAYS_IN_PARTS
        for position, child in node.loose_children():
            if is_one_value or position < node.first_value():
                parts.add(child)
        if node.kind is Kind.TENSOR:
            yield node, node in parts


def _check_fit(node: TreeNode, is_part: bool, old: Tensor, new: Tensor) -> None:
    if new is old or (new.dtype.code, new.shape) == (old.dtype.code, old.shape):
        return
    if is_part or not takes_type_of(node, new):
        raise TreeConflict(
            f"{node.value!r} cannot change from {old.dtype.name} {list(old.shape)} "
            f"to {new.dtype.name} {list(new.shape)} and stay the kind of value that it is"
        )


def takes_type_of(node: TreeNode, tensor: Tensor) -> bool:
    """Whether a node's label and details are true of a tensor of this type, in any shape."""
    dtype = tensor.dtype
    if node.label == Label.TORCH:
        return dtype is not STRING and not dtype.packed
    return node.label in ("", Label.NUMPY) and node.detail("dtype") is None


def _with_parts(node: TreeNode, copies: Mapping[TreeNode, TreeNode]) -> TreeNode:
    copy = node.with_copies(copies)
    if copy.kind is not Kind.DICT or _REMOVED not in copy.parts():
        return copy
    items = (item for item in copy.items() if item[1] is not _REMOVED)
    return dict_node(items, copy.label, copy.details)
