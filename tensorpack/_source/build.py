"""Link a format's values into a tree, with no recursion."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from tensorpack._source.graph import Branch, Edge, Omitted, Plain, TensorLeaf, Vertex

Describe: TypeAlias = Callable[[Any], Vertex]

_VERTEX_TYPES = (Branch, TensorLeaf, Plain, Omitted)
# Describing a value of these types again costs less than remembering it.
_CHEAP_TYPES = (type(None), bool, int, float, str)


@dataclass(frozen=True)
class ObjectGraph:
    """Linked nodes. `branches` has each branch once."""

    root: Vertex
    branches: list[Branch]
    has_cycle: bool
    vertex_of: Describe  # gives the same node again for a value that is in the tree


def no_limit(amount: int) -> None:
    """The check for a caller that sets no limit."""


def link_objects(
    root: Any,
    describe: Describe,
    identity: Callable[[Any], Hashable] = id,
    check_depth: Callable[[int], None] = no_limit,
) -> ObjectGraph:
    """The tree of `root` and of all that it holds.

    `describe` gives a value's node, and must account for every part of the value. Values with the
    same `identity` are described once, and share a node. `check_depth` may raise.
    """
    # Each value is kept beside its node, so that its `id` cannot be used again.
    known: dict[Hashable, tuple[Any, Vertex]] = {}

    def vertex_of(value: Any) -> Vertex:
        if type(value) in _VERTEX_TYPES:
            given: Vertex = value
            return given
        if type(value) in _CHEAP_TYPES:
            return describe(value)
        key = identity(value)
        if key not in known:
            known[key] = (value, describe(value))
        return known[key][1]

    top = Branch([Edge(None, root)])
    is_open: dict[Branch, bool] = {}  # every branch so far, and whether it is on the stack
    stack: list[tuple[Branch, Iterator[Edge], int]] = [(top, iter(top.edges), 0)]
    while stack:
        branch, edges, depth = stack[-1]
        edge = next(edges, None)
        if edge is None:
            is_open[branch] = False
            stack.pop()
            continue
        child = vertex_of(edge.child)
        edge.child = child
        if not isinstance(child, Branch):
            continue
        if child in is_open:
            edge.closes_cycle = is_open[child]
            continue
        child_depth = depth if edge.key is None else depth + 1
        check_depth(child_depth)
        is_open[child] = True
        stack.append((child, iter(child.edges), child_depth))
    del is_open[top]
    branches = list(is_open)
    has_cycle = any(edge.closes_cycle for branch in branches for edge in branch.edges)
    return ObjectGraph(top.edges[0].child, branches, has_cycle, vertex_of)
