"""Give new tensors their places in a stored tree."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.edit import TreeConflict
from tensorpack._tpk.tree.nodes import (
    MAX_DEPTH,
    Kind,
    Label,
    TreeNode,
    dict_node,
    scalar_node,
    tensor_node,
)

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
