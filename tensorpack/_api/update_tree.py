"""What an `update` changes, and how it does that to a file that has a tree."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tensorpack._api.read import Reader, contents_of
from tensorpack._base.errors import TensorPackError, not_found, refusal, reworded
from tensorpack._base.notes import Note
from tensorpack._io.input import Input
from tensorpack._tensor.core import Tensor, Tensors
from tensorpack._tensor.transforms.names import aliases, keep
from tensorpack._tpk.layout.index import Index
from tensorpack._tpk.reading.tpk_file import TpkFile
from tensorpack._tpk.tree.assign import Assignment
from tensorpack._tpk.tree.draft import Draft
from tensorpack._tpk.tree.edit import TreeConflict, run_names, with_changed_tensors
from tensorpack._tpk.tree.naming import name_tensors
from tensorpack._tpk.tree.nodes import TreeNode, record_node, tensor_names, tensor_node
from tensorpack._tpk.tree.table import stored_tree
from tensorpack._values.to_nodes import to_nodes
from tensorpack._values.trial import LABELS_WITH_RULES, try_keys, try_node


@dataclass(frozen=True)
class Change:
    """The old tensors that are not removed, and those that the caller adds or puts over them."""

    kept: Tensors
    given: Tensors
    notes: list[Note]
    root: TreeNode | None = None  # the new tree, if the old one does not stay


def without(file: str, tensors: Tensors, names: list[str]) -> Tensors:
    """The tensors that are left. As in `pack --exclude`, an alias takes its original with it."""
    if not names:
        return tensors
    for name in names:
        if not isinstance(name, str) or name not in tensors:
            raise not_found(file, name, tensors)
    gone = set(names)
    gone |= {original for alias, original in aliases(tensors).items() if alias in gone}
    return keep(tensors, (name for name in tensors if name not in gone))


def change_with_tree(
    file: Input, index: Index, old: Tensors, given: Any, removed: list[str]
) -> Change:
    root = stored_tree(index)
    if root is None:
        cause = "the file has a tree that only a later version of tensorpack can keep true"
        raise refusal("unsupported", file.name, cause, "Upgrade tensorpack.")
    try:
        return _changed(file, root, old, given, removed)
    except TreeConflict as error:
        advice = "Restore the value, change it, and save it again."
        raise refusal("bad_argument", file.name, f"in the tree, {error}", advice) from None


def _changed(file: Input, root: TreeNode, old: Tensors, given: Any, removed: list[str]) -> Change:
    kept = without(file.name, old, [name for name in removed if name in old])
    draft = Draft(with_changed_tensors(root, old, kept, {name: name for name in kept}))
    for path in removed:
        if path not in old:
            place = draft.place_of_path(path) if isinstance(path, str) else None
            if place is None:
                raise not_found(file.name, path, old)
            place.set(None)
    given_root, notes = _given_tree(file.name, given)
    assignment = Assignment(draft, kept)
    assignment.set_all(given_root)
    _try_changes(file, assignment)

    # The tensors of a value that is gone go too. A new one that gets the same name takes its place.
    new_root = draft.finished()
    gone = set(tensor_names(root)).difference(tensor_names(new_root))
    gone -= assignment.replacements.keys()
    staying = {name: tensor for name, tensor in kept.items() if name not in gone}
    new_root, tensors = name_tensors(file.name, new_root, staying)
    added = {name: tensor for name, tensor in tensors.items() if name not in staying}
    succeeded = (gone & added.keys()) - run_names(root)
    kept = keep(kept, (name for name in kept if name in staying or name in succeeded))
    return Change(kept, assignment.replacements | added, notes, new_root)


def _given_tree(file: str, given: Any) -> tuple[TreeNode, list[Note]]:
    if isinstance(given, Reader):
        contents = contents_of(given)
        nodes = {name: tensor_node(tensor) for name, tensor in contents.tensors.items()}
        return record_node(nodes), contents.notes
    if given is not None and not isinstance(given, Mapping):
        cause = f"the values are given as one {type(given).__name__}"
        raise refusal("bad_argument", file, cause, "Give a dict of paths and values.")
    converted = to_nodes(file, dict(given or {}))
    return converted.root, converted.notes


def _try_changes(file: Input, assignment: Assignment) -> None:
    """Refuse to make a container that cannot be restored, such as a sparse array's of any parts."""
    stored = TpkFile(file)

    def tensor_of(name: str | Tensor) -> Tensor:
        if isinstance(name, Tensor):
            return name
        return assignment.replacements.get(name) or stored.tensor(stored.entry(name))

    for holder in assignment.draft.holders:
        try:
            if holder.node.label in LABELS_WITH_RULES:
                try_node(holder.finished(), tensor_of)
            elif holder.has_new_keys:
                keys = (key for key, _ in holder.finished().items())
                try_keys((key for key in keys if key.key_text() is not None), tensor_of)
        except TensorPackError as error:
            if error.file is not None:
                raise
            cause = f"after this change, {holder.path or 'the value'!r} {error.cause}"
            raise reworded(error, file=file.name, cause=cause) from None
