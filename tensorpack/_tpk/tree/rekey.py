"""Change a tree's keys as `--strip-prefix` and `--rename` change the names of its tensors."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tensorpack._tpk.tree.draft import Draft, is_plain_dict
from tensorpack._tpk.tree.edit import TreeConflict
from tensorpack._tpk.tree.nodes import Kind, Label, TreeNode, dict_node, record_node, scalar_node

_VERSIONS = "_metadata"  # the detail in which a state dict has its modules' versions


def without_prefixes(root: TreeNode, prefixes: Sequence[str]) -> TreeNode:
    """Strip each prefix from the paths. A dict that a prefix covers gives its items to the root."""
    for prefix in prefixes:
        root = _stripped(root, prefix)
    return root


class _Item(NamedTuple):
    key: TreeNode
    value: TreeNode
    is_moved: bool  # whether it was under the prefix


def _stripped(root: TreeNode, prefix: str) -> TreeNode:
    items, versions = _split(root, prefix)
    counts = Counter(item.key.key_text() for item in items)
    for key in (item.key.key_text() for item in items if item.is_moved):
        if key is not None and counts[key] > 1:
            raise TreeConflict(f"two values would have the key {key!r}")
    pairs = [(item.key, item.value) for item in items]
    if versions is None:
        return dict_node(pairs, root.label, root.details)
    return dict_node(pairs, Label.ORDERED_DICT, record_node({_VERSIONS: versions}))


def _split(node: TreeNode, prefix: str) -> tuple[list[_Item], TreeNode | None]:
    """A dict's items, with those under a prefix taken out of it, and the versions of those."""
    if not is_plain_dict(node):
        raise TreeConflict(f"the prefix {prefix!r} leads through a value that is not a dict")
    items = []
    versions = _stripped_versions(node.detail_node(_VERSIONS), prefix)
    for (key, value), (step, _) in zip(node.items(), node.entries(), strict=True):
        if not prefix:
            items.append(_Item(key, value, True))
        elif step.startswith(prefix):
            items.append(_Item(scalar_node(step.removeprefix(prefix)), value, True))
        elif prefix.startswith(f"{step}.") and value.kind > Kind.TENSOR:
            inner, inner_versions = _split(value, prefix.removeprefix(f"{step}."))
            versions = inner_versions or versions
            moved = [item for item in inner if item.is_moved]
            rest = [(item.key, item.value) for item in inner if not item.is_moved]
            items += moved
            if rest or not moved:
                items.append(_Item(key, dict_node(rest, value.label, value.details), False))
        else:
            items.append(_Item(key, value, False))
    return items, versions


def _stripped_versions(versions: TreeNode | None, prefix: str) -> TreeNode | None:
    """The keys are the names of modules, which end without a dot. An inner module prevails."""
    if versions is None or not is_plain_dict(versions):
        return versions
    renamed = {f"{step}.".removeprefix(prefix)[:-1]: value for step, value in versions.entries()}
    return replace(record_node(renamed), label=versions.label)


def with_tensors_moved(root: TreeNode, names: Iterable[str]) -> TreeNode:
    """Put each tensor where its name says. One that stays in its dict keeps its position."""
    draft = Draft(root)
    taken = []
    for name in names:
        place = draft.place_of_tensor(name)
        if place is None:  # It is only a second name.
            continue
        if not is_plain_dict(place.holder.node):
            raise TreeConflict(f"{name!r} is not an item of a dict, so it has no key to change")
        taken.append((place, place.node, name))
    for place, _, _ in taken:  # All go first, since two may exchange their keys.
        place.set(None)
    for place, node, path in taken:
        holder, key = draft.follow(draft.root(), scalar_node(path))
        if holder.position_of(key) is not None:
            raise TreeConflict(f"another value is in the place of {path!r}")
        if holder is place.holder:
            holder.put_back(place.position, key, node)
        else:
            holder.append(key, node)
    return draft.finished()
