"""`Draft`: a tree whose values are found by their paths, and are then set, moved or removed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from tensorpack._base.names import dotted
from tensorpack._tpk.tree.edit import TreeConflict
from tensorpack._tpk.tree.nodes import Kind, Label, TreeNode, dict_node, list_node, scalar_node

_PLAIN_DICTS = ("", Label.ORDERED_DICT, Label.COUNTER)


def is_plain_dict(node: TreeNode) -> bool:
    """Whether a node is a dict that is no more than its items."""
    return node.kind is Kind.DICT and node.label in _PLAIN_DICTS


class Holder:
    """A container while it is being changed. A removed value is None until it is `finished`."""

    def __init__(self, node: TreeNode, path: str) -> None:
        self.node = node
        self.path = path
        self.steps: list[str] = []
        self.keys: list[TreeNode] = []
        self.values: list[TreeNode | Holder | None] = []
        self._positions: dict[str, list[int]] = {}  # by the text of a key
        self.has_new_keys = False
        for position, (step, value) in enumerate(node.entries()):
            key = node.children[position] if node.kind is Kind.DICT else scalar_node(step)
            self._add(key, step, value)

    def _add(self, key: TreeNode, step: str, value: "TreeNode | Holder") -> None:
        if key.key_text() is not None:
            self._positions.setdefault(step, []).append(len(self.keys))
        self.steps.append(step)
        self.keys.append(key)
        self.values.append(value)

    def append(self, key: TreeNode, value: "TreeNode | Holder") -> None:
        step = key.key_text() or ""
        if not is_plain_dict(self.node):
            name = dotted(self.path, step)
            raise TreeConflict(f"the place of {name!r} is inside a value that is not a dict")
        self._add(key, step, value)
        self.has_new_keys = True

    def put_back(self, position: int, key: TreeNode, value: TreeNode) -> None:
        """Give a removed item's position to a text key."""
        with suppress(KeyError, ValueError):  # A key with no text was never listed.
            self._positions[self.steps[position]].remove(position)
        self._positions.setdefault(key.value, []).append(position)
        self.steps[position] = key.value
        self.keys[position] = key
        self.values[position] = value

    def position_of(self, key: TreeNode) -> int | None:
        """Where an equal key is, or else one with the same text, as 1 has for "1"."""
        text = key.key_text()
        alike = [] if text is None else self._positions.get(text, [])
        present = [position for position in alike if self.values[position] is not None]
        equal = (at for at in present if _key_value(self.keys[at]) == _key_value(key))
        return next(equal, present[0] if present else None)

    @cached_property
    def starts_of_keys(self) -> set[str]:
        """What comes before a dot in any key, as "fc" does in a state dict's "fc.weight"."""
        return {start for step in self._positions for start in _starts(step)}

    def finished(self) -> TreeNode:
        values = [item.finished() if isinstance(item, Holder) else item for item in self.values]
        if self.node.kind is Kind.DICT:
            pairs = zip(self.keys, values, strict=True)
            items = ((key, value) for key, value in pairs if value is not None)
            return dict_node(items, self.node.label, self.node.details)
        field_names = self.node.children[:1] if self.node.kind is Kind.STRUCT else ()
        filled = (value or scalar_node(None) for value in values)
        return replace(self.node, children=(*field_names, *filled))


def _key_value(key: TreeNode) -> Any:
    return tuple(part.value for part in key.children) if key.children else key.value


def _starts(name: str) -> Iterator[str]:
    """What comes before each dot of a name, the longest first."""
    while "." in name:
        name = name.rpartition(".")[0]
        yield name


class Place(NamedTuple):
    """One value of a container."""

    holder: Holder
    position: int

    @property
    def path(self) -> str:
        return dotted(self.holder.path, self.holder.steps[self.position])

    @property
    def node(self) -> TreeNode:
        """The value as it was before anything inside it was changed."""
        value = self.holder.values[self.position]
        assert value is not None
        return value.node if isinstance(value, Holder) else value

    def set(self, value: TreeNode | None) -> None:
        """Replace the value. None takes its key from a dict, and leaves None in a list."""
        self.holder.values[self.position] = value


class Draft:
    """Only the containers on the way to a change are copied."""

    def __init__(self, root: TreeNode) -> None:
        self._top = Place(Holder(list_node([root]), ""), 0)
        self._top.holder.steps[0] = ""
        self.holders: list[Holder] = []  # every container that has been opened

    def finished(self) -> TreeNode:
        return self._top.holder.finished().children[0]

    def root(self) -> Holder:
        return self.opened(self._top)

    def has_key(self, key: TreeNode) -> bool:
        """Whether the root has this very key."""
        return self._top.node.kind is Kind.DICT and self.root().position_of(key) is not None

    def opened(self, place: Place) -> Holder:
        value = place.holder.values[place.position]
        if isinstance(value, Holder):
            return value
        if place.node.kind <= Kind.TENSOR:
            raise TreeConflict(f"{place.path or 'the whole value'!r} is not a dict")
        holder = Holder(place.node, place.path)
        place.holder.values[place.position] = holder
        self.holders.append(holder)
        return holder

    def follow(self, holder: Holder, key: TreeNode) -> tuple[Holder, TreeNode]:
        """Take a key that is a dotted path into the containers that exist.

        The result is the last of them, and what is left of the key there.
        """
        while key.kind is Kind.TEXT and holder.position_of(key) is None:
            for start in _starts(key.value):
                position = holder.position_of(scalar_node(start))
                if position is None:
                    continue
                place = Place(holder, position)
                if place.node.kind > Kind.TENSOR or place.node.is_run():
                    holder = self.opened(place)
                    key = scalar_node(key.value[len(start) + 1 :])
                    break
            else:
                break
        return holder, key

    def place_of_path(self, path: str) -> Place | None:
        try:
            holder, key = self.follow(self.root(), scalar_node(path))
        except TreeConflict:
            return None
        position = holder.position_of(key)
        return None if position is None else Place(holder, position)

    def node_at(self, path: str) -> TreeNode | None:
        place = self.place_of_path(path)
        return None if place is None else place.node

    def place_of_tensor(self, name: str) -> Place | None:
        """Where a tensor is, which its name need not say. None if it is not there now."""
        if name not in self._ways_to_tensors:
            return None
        place = self._top
        for position in self._ways_to_tensors[name]:
            holder = self.opened(place)
            if position >= len(holder.values) or holder.values[position] is None:
                return None
            place = Place(holder, position)
        return place if place.node.kind is Kind.TENSOR and place.node.value == name else None

    @cached_property
    def _ways_to_tensors(self) -> dict[str, tuple[int, ...]]:
        """For each tensor of the first tree, the positions that lead to it."""
        ways: dict[str, tuple[int, ...]] = {}
        seen = set()

        def search(node: TreeNode, way: tuple[int, ...]) -> None:
            if node.kind is Kind.TENSOR:
                ways.setdefault(node.value, way)
            elif node.children and node not in seen:
                seen.add(node)
                for position, (_, value) in enumerate(node.entries()):
                    search(value, (*way, position))

        search(self._top.holder.node.children[0], ())
        return ways
