"""Lay the values that `update` is given over a stored tree, each at its path."""

from collections.abc import Mapping

from tensorpack._tensor.core import Tensor
from tensorpack._tpk.tree.draft import Draft, Holder, Place, is_plain_dict
from tensorpack._tpk.tree.edit import TreeConflict, takes_type_of
from tensorpack._tpk.tree.nodes import Kind, Label, TreeNode, scalar_node


class Assignment:
    """A dict is merged into the container that is in its place. Any other value replaces.

    An array that replaces an array keeps the old one's node, and goes to `replacements` under the
    old name. Any other tensor stays lazy in `draft`, to be named.
    """

    def __init__(self, draft: Draft, old_tensors: Mapping[str, Tensor]) -> None:
        self.draft = draft
        self.replacements: dict[str, Tensor] = {}
        self._old_tensors = old_tensors

    def set_all(self, given: TreeNode) -> None:
        """`given` is the dict of changes. Its keys may also be the names of the file's tensors."""
        for key, value in given.items():
            name = key.value if key.kind is Kind.TEXT else None
            if name not in self._old_tensors or self.draft.has_key(key):
                self._set_item(self.draft.root(), key, value)
            elif (place := self.draft.place_of_tensor(str(name))) is not None:
                self._set(place, value)
            elif _is_bare_array(value):  # It is a second name, or is no part of the tree.
                self.replacements[str(name)] = value.value
            else:
                self._set_item(self.draft.root(), key, value)

    def _set_item(self, holder: Holder, key: TreeNode, value: TreeNode) -> None:
        if key.key_text() is None:
            raise TreeConflict("only a scalar or a tuple of scalars can be looked up as a key")
        holder, key = self.draft.follow(holder, key)
        position = holder.position_of(key)
        if position is not None:
            self._set(Place(holder, position), value)
        elif _is_changes(value) and key.key_text() in holder.starts_of_keys:
            # The caller nests what a state dict joins with dots.
            for step, inner in value.entries():
                self._set_item(holder, scalar_node(f"{key.key_text()}.{step}"), inner)
        else:
            holder.append(key, value)

    def _set(self, place: Place, value: TreeNode) -> None:
        old = place.node
        if _is_changes(value) and old.kind > Kind.TENSOR:
            holder = self.draft.opened(place)
            for key, inner in value.items():
                self._set_item(holder, key, inner)
        elif _keeps_node(old, value):
            self.replacements[old.value] = value.value
        else:
            place.set(value)


def _is_changes(node: TreeNode) -> bool:
    return is_plain_dict(node) and node.label != Label.COUNTER and len(node.children) > 0


def _is_bare_array(node: TreeNode) -> bool:
    """Whether a node is an array that its tensor alone stands for."""
    is_array = node.kind is Kind.TENSOR and node.label in ("", Label.NUMPY, Label.TORCH)
    return is_array and node.detail("dtype") is None


def _keeps_node(old: TreeNode, new: TreeNode) -> bool:
    is_stored_tensor = old.kind is Kind.TENSOR and isinstance(old.value, str)
    if not is_stored_tensor or not _is_bare_array(new):
        return False
    return takes_type_of(old, new.value)
