"""What `update` does to the tree of a file that `save` wrote."""

from collections.abc import Mapping
from typing import Any

from tensorpack._base.errors import refusal
from tensorpack._tensor.torch_values import is_torch_tensor
from tensorpack._tensor.transforms.names import Tensors
from tensorpack._tpk.layout.attributes import TREE_KEY
from tensorpack._tpk.layout.index import Index
from tensorpack._tpk.tree.decode import stored_tree
from tensorpack._tpk.tree.edit import TreeConflict, with_changed_tensors
from tensorpack._tpk.tree.encode import with_tree
from tensorpack._tpk.tree.grow import NewTensor, with_new_tensors
from tensorpack._tpk.tree.nodes import Label

_ADVICE = "Restore the value, change it, and save it again."


def with_true_tree(
    index: Index, metadata: dict[str, Any], old: Tensors, new: Tensors, given: Any
) -> dict[str, Any]:
    """The metadata, with a tree that is true of the new tensors. `given` is the caller's."""
    if TREE_KEY not in metadata:
        return metadata
    removed = old.keys() - new.keys()
    added = [name for name in new if name not in old]
    is_replaced = any(new[name].read_into is not old[name].read_into for name in old.keys() & new)
    if not (removed or added or is_replaced):
        return metadata
    root = stored_tree(index)
    if root is None:
        cause = "the file has a tree that only a later version of tensorpack can keep true"
        raise refusal("unsupported", index.file, cause, "Upgrade tensorpack.")
    try:
        root = with_changed_tensors(root, old, new, {name: name for name in old if name in new})
        root = with_new_tensors(root, (_new_tensor(given, name) for name in added))
    except TreeConflict as error:
        raise refusal("bad_argument", index.file, f"in the tree, {error}", _ADVICE) from None
    return with_tree(index.file, metadata, root) if removed or added else metadata


def _new_tensor(given: Any, name: str) -> NewTensor:
    """The keys under which the caller's nested mappings hold a name, and the value's label."""
    keys: list[str | int] = []
    parts = name.split(".")
    while parts and isinstance(given, dict):
        count, key = _first_key(given, parts)
        keys.append(key)
        given = given.get(key)
        parts = parts[count:]
    if parts:  # the name came from a list or a Reader
        keys.append(".".join(parts))
    return NewTensor(keys, Label.TORCH if is_torch_tensor(given) else "")


def _first_key(given: Mapping[Any, Any], parts: list[str]) -> tuple[int, str | int]:
    """The longest key of a mapping that some first parts of a name make, and how many they are."""
    for count in range(len(parts), 0, -1):
        text = ".".join(parts[:count])
        if text in given:
            return count, text
    if parts[0].isdecimal() and str(int(parts[0])) == parts[0] and int(parts[0]) in given:
        return 1, int(parts[0])
    return len(parts), ".".join(parts)
