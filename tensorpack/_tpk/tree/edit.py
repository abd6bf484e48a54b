"""Keep a stored tree true while its tensors are added, renamed, removed or changed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tensorpack._base.dtypes import STRING
from tensorpack._tensor.core import Tensor, Tensors
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.labels import ARRAYS_IN_PARTS
from tensorpack._tpk.tree.nodes import (
    MAX_DEPTH,
    Kind,
    Label,
    TreeNode,
    all_nodes,
    dict_node,
    scalar_node,
    tensor_names,
    tensor_node,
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
        if node in parts or node.label in ARRAYS_IN_PARTS:
            parts.update(node.children)
        elif node.kind is Kind.DICT:
            parts.update(key for key, _ in node.items())
        if node.kind is Kind.TENSOR:
            yield node, node in parts


def _check_fit(node: TreeNode, is_part: bool, old: Tensor, new: Tensor) -> None:
    if new is old or (new.dtype.code, new.shape) == (old.dtype.code, old.shape):
        return
    if is_part or not _takes_type_of(node, new):
        raise TreeConflict(
            f"{node.value!r} cannot change from {old.dtype.name} {list(old.shape)} "
            f"to {new.dtype.name} {list(new.shape)} and stay the kind of value that it is"
        )


def _takes_type_of(node: TreeNode, tensor: Tensor) -> bool:
    """Whether a node's label and details are true of a tensor of this type, in any shape."""
    dtype = tensor.dtype
    if node.label == Label.TORCH:
        return dtype is not STRING and not dtype.packed
    return node.label in ("", Label.NUMPY) and node.detail("dtype") is None


def _with_parts(node: TreeNode, copies: Mapping[TreeNode, TreeNode]) -> TreeNode:
    if not node.parts():
        return node
    details = None if node.details is None else copies[node.details]
    if node.kind is not Kind.DICT:
        return replace(node, children=[copies[child] for child in node.children], details=details)
    items = [(copies[key], copies[value]) for key, value in node.items()]
    return dict_node((item for item in items if item[1] is not _REMOVED), node.label, details)


# Give new tensors their places in a stored tree.

# A dict with one of these labels is no more than its items.
_PLAIN_DICTS = ("", Label.ORDERED_DICT, Label.COUNTER)


class NewTensor(NamedTuple):
    """A tensor that a tree lacks. With dots, the keys that the caller gave it make its name."""

    keys: Sequence[str | int]
    is_torch: bool


@dataclass
class _GrowingDict:
    """A dict's node while it gains items. `positions` has the text of each key that has one."""

    keys: list[TreeNode] = field(default_factory=list)
    values: "list[TreeNode | _GrowingDict]" = field(default_factory=list)
    positions: dict[str, int] = field(default_factory=dict)
    label: str = ""
    details: TreeNode | None = None

    def append(self, key: TreeNode, value: "TreeNode | _GrowingDict") -> None:
        text = key.key_text()
        if text is not None:
            self.positions.setdefault(text, len(self.keys))
        self.keys.append(key)
        self.values.append(value)

    def finished(self) -> TreeNode:
        values = (item if isinstance(item, TreeNode) else item.finished() for item in self.values)
        return dict_node(zip(self.keys, values, strict=True), self.label, self.details)


def with_new_tensors(root: TreeNode, tensors: Iterable[NewTensor]) -> TreeNode:
    """A tree with more tensors. Each name is followed into the dicts that exist.

    What is then left of the tensor's keys makes new dicts. So the one key "model.fc.bias" adds
    "fc.bias" to the dict "model", and the keys "ema" and "w" make a dict "ema" that holds "w".
    """
    top: TreeNode | _GrowingDict = root
    for keys, is_torch in tensors:
        name = ".".join(map(str, keys))
        if len(keys) > MAX_DEPTH:
            raise TreeConflict(f"{name!r:.200} would be nested more than {MAX_DEPTH} deep")
        top = _opened(top, name)
        holder, rest = _innermost_dict(top, name)
        *outer_keys, last_key = _last_keys(keys, len(rest))
        for key in outer_keys:
            inner = _GrowingDict()
            holder.append(scalar_node(key), inner)
            holder = inner
        node = tensor_node(name)
        holder.append(scalar_node(last_key), labels.torch_tensor(node) if is_torch else node)
    return top if isinstance(top, TreeNode) else top.finished()


def _opened(node: TreeNode | _GrowingDict, name: str) -> _GrowingDict:
    if isinstance(node, _GrowingDict):
        return node
    if node.kind is not Kind.DICT or node.label not in _PLAIN_DICTS:
        raise TreeConflict(f"the place of {name!r} is inside a value that is not a dict")
    opened = _GrowingDict(label=node.label, details=node.details)
    for key, value in node.items():
        opened.append(key, value)
    return opened


def _innermost_dict(holder: _GrowingDict, name: str) -> tuple[_GrowingDict, str]:
    """The last dict that a name leads into, and what is left of the name there."""
    rest = name
    while rest not in holder.positions:
        key = _longest_key(holder, rest)
        if key is None:
            return holder, rest
        position = holder.positions[key]
        inner = _opened(holder.values[position], name)
        holder.values[position] = inner
        holder = inner
        rest = rest.removeprefix(f"{key}.")
    raise TreeConflict(f"another value is in the place of {name!r}")


def _longest_key(holder: _GrowingDict, name: str) -> str | None:
    """The longest key of a container in `holder` that a name starts with, before a dot."""
    key = name
    while "." in key:
        key = key.rpartition(".")[0]
        if key in holder.positions:
            value = holder.values[holder.positions[key]]
            if isinstance(value, _GrowingDict) or value.kind > Kind.TENSOR:
                return key
    return None


def _last_keys(keys: Sequence[str | int], length: int) -> list[str | int]:
    """The keys that make up the last `length` characters of their name. The first may be cut."""
    last: list[str | int] = []
    for key in reversed(keys):
        text = str(key)
        last.insert(0, key if len(text) <= length else text[len(text) - length :])
        length -= len(text) + 1
        if length < 0:
            break
    return last
