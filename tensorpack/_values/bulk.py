"""Put many plain values straight into a table, a level of nesting at a time.

Only the commonest types are taken: scalars, and lists, tuples and dicts of nothing else. Any other
value is left for `to_nodes`, and so is whatever holds it. That includes all that has to be refused.
"""

from array import array
from collections.abc import Callable, Collection, Sequence, Set
from functools import partial
from itertools import chain, count, repeat
from typing import Any

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._tpk.tree.columns import (
    LINK_SIZE,
    ROW_FIELDS,
    ROW_SIZE,
    WORD_SIZE,
    Piece,
    Table,
    check_limits,
    node_data,
)
from tensorpack._tpk.tree.nodes import (
    SCALAR_KINDS,
    SHORTEST_BYTE_RUN,
    SHORTEST_RUN,
    Kind,
    Label,
    is_unicode,
    run_node,
)
from tensorpack._values.to_values import MOST_EQUAL_HASHES

_FEWEST_VALUES = 1024  # Fewer are as quick to convert one by one.
_CHUNK = 1 << 16  # values at a time, which keeps the working memory small
_NOT_TAKEN = 0  # as a node's number, and as the code of a type

_CONTAINERS = (list, tuple, dict)
_TYPES = (None, type(None), bool, int, float, str, bytes, *_CONTAINERS)
_CODES = {cls: code for code, cls in enumerate(_TYPES)}
_INT64 = range(-(2**63), 2**63)


def are_many(values: Collection[Any]) -> bool:
    """Whether these values, with all that their plain containers hold, are worth a table."""
    total = len(values)
    while values and total < _FEWEST_VALUES:
        containers = [value for value in values if type(value) in _CONTAINERS]
        total += sum(map(len, containers))
        if total < _FEWEST_VALUES:
            values = [item for container in containers for item in _values_in(container)]
    return total >= _FEWEST_VALUES


def _values_in(container: Any) -> Any:
    return container.values() if type(container) is dict else container


def are_safe_keys(keys: Collection[Any]) -> bool:
    """Whether few keys share a hash. `restore` refuses others, which take quadratic time."""
    if len(keys) <= MOST_EQUAL_HASHES or set(map(type, keys)) == {str}:
        return True
    return len(keys) - len(set(map(hash, keys))) < MOST_EQUAL_HASHES


class BulkWriter:
    """Writes one table. `with_nodes` picks the `id`s of containers that have a node elsewhere."""

    def __init__(self, file: str, with_nodes: Callable[[Set[int]], Set[int]]) -> None:
        self.numbers_by_id: dict[int, int] = {}  # of the containers that have been met
        self._file = file
        self._with_nodes = with_nodes
        self._pieces: list[Piece] = []
        self._sizes = array("q", [0])  # the expanded size of each node, by its number

    def finished(self) -> Table:
        return Table(self._pieces or [Piece(np.empty((len(ROW_FIELDS), 0)), np.empty(0), b"")])

    def numbers(self, values: Sequence[Any], depth: int) -> Array:
        """The number of each value's node, or 0 for a value that is not taken."""
        check_limits(self._file, depth, len(values) * (LINK_SIZE + ROW_SIZE))
        codes = bytes(map(_CODES.get, map(type, values), repeat(_NOT_TAKEN)))
        words = codes.count(_CODES[int]) + codes.count(_CODES[float])
        check_limits(self._file, depth, len(values) * (LINK_SIZE + ROW_SIZE) + words * WORD_SIZE)

        numbers = np.zeros(len(values), np.uint32)
        size = 0
        for start in range(0, len(values), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            self._fill(numbers[chunk], values[chunk], codes[chunk], depth)
            size += int(self._sizes_of(numbers[chunk]).sum())
            check_limits(self._file, depth, size)
        return numbers

    def _fill(self, numbers: Array, values: Sequence[Any], codes: bytes, depth: int) -> None:
        objects = np.fromiter(values, object, len(values))
        for cls, code in _CODES.items():
            if cls is not None and code in codes:
                is_chosen = np.frombuffer(codes, np.uint8) == code
                numbers[is_chosen] = self._add_all(cls, objects[is_chosen], depth)

    def _add_all(self, cls: type, objects: Array, depth: int) -> Array:
        """Add values of one type, and give their numbers."""
        if cls is float:
            return self._add_words(Kind.FLOAT, objects.astype("<f8"))
        if cls is int:
            return self._add_integers(objects)
        if cls in _CONTAINERS:
            return self._add_containers(cls, objects.tolist(), depth)
        return self._add_scalars(SCALAR_KINDS[cls], objects.tolist())

    def _add_integers(self, integers: Array) -> Array:
        try:
            return self._add_words(Kind.INT, integers.astype("<i8"))
        except OverflowError:
            fits = np.fromiter(map(_INT64.__contains__, integers), bool)
        numbers = np.zeros(len(integers), np.uint32)
        numbers[fits] = self._add_words(Kind.INT, integers[fits].astype("<i8"))
        return numbers

    def _add_words(self, kind: Kind, words: Array) -> Array:
        """Equal numbers share a node if they are many. NaNs may not, as they are different keys."""
        bits = words.view("<i8")
        in_order = np.sort(bits)
        repeats = np.count_nonzero(in_order[1:] == in_order[:-1])
        places = np.arange(len(bits))
        if repeats > len(bits) // 2 and (words == words).all():
            bits, places = np.unique(bits, return_inverse=True)
        return self._add_rows(kind, np.full(len(bits), WORD_SIZE), bits.tobytes()) + places

    def _add_scalars(self, kind: Kind, values: list[Any]) -> Array:
        distinct = list(dict.fromkeys(values))
        if kind is Kind.BYTES:
            distinct = [value for value in distinct if len(value) < SHORTEST_BYTE_RUN]
        if kind is Kind.TEXT and not all(map(str.isascii, distinct)):
            distinct = list(filter(is_unicode, distinct))
        data = list(map(str.encode if kind is Kind.TEXT else partial(node_data, kind), distinct))
        first = self._add_rows(kind, np.fromiter(map(len, data), np.int64), b"".join(data))
        numbers = dict(zip(distinct, count(first)))
        return np.fromiter(map(numbers.get, values, repeat(_NOT_TAKEN)), np.uint32, len(values))

    def _add_containers(self, cls: type, containers: list[Any], depth: int) -> Array:
        """A container that has been met before keeps its node."""
        ids = list(map(id, containers))
        new = dict(zip(ids, containers, strict=True))
        for identity in new.keys() & self.numbers_by_id.keys():
            del new[identity]
        # One that is met again while it is being added is not taken there, so a cycle ends.
        self.numbers_by_id.update(zip(new, repeat(_NOT_TAKEN)))
        for identity in self._with_nodes(new.keys()):
            del new[identity]
        if max(map(len, new.values()), default=0) >= SHORTEST_RUN:
            new = {identity: value for identity, value in new.items() if _is_taken(value)}
        if new:
            numbers = self._add_new_containers(cls, list(new.values()), depth)
            self.numbers_by_id.update(zip(new, numbers.tolist(), strict=True))
        return np.fromiter(map(self.numbers_by_id.__getitem__, ids), np.uint32, len(ids))

    def _add_new_containers(self, cls: type, containers: list[Any], depth: int) -> Array:
        counts = np.fromiter(map(len, containers), np.int64, len(containers))
        check_limits(self._file, depth, counts.sum() * (LINK_SIZE + ROW_SIZE))
        parts: Any = containers
        if cls is dict:  # A dict's children are its keys, and then its values.
            counts *= 2
            parts = chain.from_iterable(zip(containers, map(dict.values, containers), strict=True))
        children = list(chain.from_iterable(parts))
        links = self.numbers(children, depth + 1) if children else np.zeros(0, np.uint32)

        holders = np.repeat(np.arange(len(containers)), counts)
        is_whole = np.ones(len(containers), bool)
        is_whole[holders[links == _NOT_TAKEN]] = False
        inner_sizes = np.bincount(holders, self._sizes_of(links), len(containers))
        label = self._add_scalars(Kind.TEXT, [Label.TUPLE]).item() if cls is tuple else 0
        first = self._add_rows(
            Kind.DICT if cls is dict else Kind.LIST,
            np.zeros(is_whole.sum(), np.int64),
            label=label,
            child_counts=counts[is_whole],
            links=links[is_whole[holders]],
            inner_sizes=inner_sizes[is_whole],
        )
        return np.where(is_whole, first - 1 + is_whole.cumsum(), _NOT_TAKEN)

    def _add_rows(
        self,
        kind: Kind,
        data_sizes: Array,
        data: bytes = b"",
        *,
        label: int = 0,
        child_counts: Array | int = 0,
        links: Array | None = None,
        inner_sizes: Array | int = 0,
    ) -> int:
        """Add a node for each of `data_sizes`, and give the number of the first."""
        first = len(self._sizes)
        columns = np.empty((len(ROW_FIELDS), len(data_sizes)), np.uint32)
        for column, values in zip(columns, (kind, label, 0, child_counts, data_sizes), strict=True):
            column[:] = values
        self._pieces.append(Piece(columns, np.zeros(0) if links is None else links, data))
        sizes = ROW_SIZE + LINK_SIZE * child_counts + data_sizes + inner_sizes
        self._sizes.frombytes(sizes.astype(np.int64).tobytes())
        return first

    def _sizes_of(self, numbers: Array) -> Array:
        return np.frombuffer(self._sizes, np.int64).take(numbers)


def _is_taken(container: Any) -> bool:
    """A long list of numbers becomes a tensor, and a dict's keys may have to be refused."""
    return are_safe_keys(container) if type(container) is dict else run_node(container) is None
