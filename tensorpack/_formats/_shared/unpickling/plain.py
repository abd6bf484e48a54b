"""A large container of nothing but plain values goes into a tree in bulk, as with `save`."""

from functools import partial
from typing import Any

from tensorpack._formats._shared.unpickling.records import DICT, Record
from tensorpack._source.graph import Plain
from tensorpack._source.tree_builder import TreeBuilder
from tensorpack._tpk.tree.columns import Table
from tensorpack._tpk.tree.nodes import MAX_DEPTH, TreeNode
from tensorpack._values.bulk import BulkWriter

_FEWEST_ITEMS = 256
_SCALAR_TYPES = frozenset((type(None), bool, int, float, str))
_KEY_LIMIT = 1 << 60  # Smaller integers cannot be chosen to share a hash.


class _NotPlain(Exception):
    """A container holds something that needs a vertex of its own."""


class PlainContainers:
    """It is asked about each container of a pickle once. Shared containers stay shared."""

    def __init__(self, file: str) -> None:
        self._file = file
        # These are by the `id`s of the pickle's containers, which are kept so that none is reused.
        self._met: dict[int, Any] = {}
        self._rows: dict[int, tuple[Table, int]] = {}

    def vertex(self, value: Any) -> Plain | None:
        """None for a container that has to be taken apart, and for any other value."""
        items = value.pairs if type(value) is Record else value
        if type(items) not in (list, tuple):
            return None
        if id(value) not in self._rows and len(items) >= _FEWEST_ITEMS:
            self._try_in_bulk(value)
        self._met[id(value)] = value
        row = self._rows.get(id(value))
        return None if row is None else Plain(None, partial(_node_of, *row))

    def _try_in_bulk(self, value: Any) -> None:
        copies: dict[int, Any] = {}
        try:
            copy = self._as_python(value, copies, 1)
        except _NotPlain:
            return
        writer = BulkWriter(self._file, lambda ids: set())
        if not writer.numbers([copy], 1).all():
            return
        table = writer.finished()
        numbers = writer.numbers_by_id
        self._rows.update((key, (table, numbers[id(made)])) for key, made in copies.items())

    def _as_python(self, value: Any, copies: dict[int, Any], depth: int) -> Any:
        """A container as Python's own. One that was met before may have a node, or be a cycle."""
        if id(value) in copies:
            return copies[id(value)]
        was_met = depth > 1 and id(value) in self._met and not _is_empty_tuple(value)
        if was_met or depth >= MAX_DEPTH:
            raise _NotPlain
        self._met[id(value)] = value
        keys, items = _keys_and_items(value)
        if not _SCALAR_TYPES.issuperset(map(type, items)):
            items = [
                item if type(item) in _SCALAR_TYPES else self._as_python(item, copies, depth + 1)
                for item in items
            ]
        copy = type(value)(items) if keys is None else dict(zip(keys, items, strict=True))
        if len(copy) < len(items):
            raise _NotPlain
        copies[id(value)] = copy
        return copy


def _is_empty_tuple(value: Any) -> bool:
    """There is only one, so it is met everywhere."""
    return type(value) is tuple and not value


def _keys_and_items(value: Any) -> tuple[Any, Any]:
    """A list or a tuple has None for its keys."""
    if type(value) in (list, tuple):
        return None, value
    is_dict = type(value) is Record and value.maker is DICT
    if not is_dict or value.args or value.items or value.state is not None:
        raise _NotPlain
    keys, items = zip(*value.pairs, strict=True) if value.pairs else ((), ())
    for key in keys:
        if type(key) is not str and (type(key) is not int or abs(key) >= _KEY_LIMIT):
            raise _NotPlain
    return keys, items


def _node_of(table: Table, number: int, builder: TreeBuilder) -> TreeNode:
    return table.node(number)
