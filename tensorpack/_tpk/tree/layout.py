"""The bytes of a tree's table, as `encode` and `decode` both need them, and its limits."""

import struct
from collections.abc import Sequence

from tensorpack._base.errors import refusal
from tensorpack._tpk.tree.nodes import MAX_DEPTH, MAX_EXPANDED_SIZE

NUMBER = "<u4"  # the type of the count of nodes, of each field of a row, and of a link
NUMBER_SIZE = 4
ROW_FIELDS = ("kind", "label", "details", "child_count", "data_size")
ROW_SIZE = NUMBER_SIZE * len(ROW_FIELDS)

WORD_SIZE = 8  # an integer takes a whole number of words, and a dimension takes one
FLOAT = struct.Struct("<d")
COMPLEX = struct.Struct("<dd")


class Limits:
    """Refuses a tree that is too deep or too large. It is told of each node in the table's order.

    A few shared nodes can stand for a vast tree, so a node counts once in each of its places.
    """

    def __init__(self, file: str) -> None:
        self._file = file
        # These are indexed by a node's number. The number 0 stands for no node.
        self._depths = [0]
        self._sizes = [0]

    def add(self, label: int, details: int, children: Sequence[int], data_size: int) -> None:
        depth = 1
        size = ROW_SIZE + NUMBER_SIZE * len(children) + data_size
        if label or details or children:
            parts = (label, details, *children)
            depth += max(map(self._depths.__getitem__, parts))
            size += sum(map(self._sizes.__getitem__, parts))
        check_limits(self._file, depth, size)
        self._depths.append(depth)
        self._sizes.append(size)


def check_limits(file: str, depth: int, expanded_size: int) -> None:
    """Refuse a tree that has a node of this depth or size."""
    if depth > MAX_DEPTH:
        cause = f"the tree is nested more than {MAX_DEPTH} deep"
        raise refusal("limit", file, cause, "Save it with fewer levels.")
    if expanded_size > MAX_EXPANDED_SIZE:
        cause = "the tree takes more than 1 GiB, where a shared part counts in each of its places"
        raise refusal("limit", file, cause, "Save its bulk as arrays.")
