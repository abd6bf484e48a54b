"""The graph of a file's nested objects. Unlike a stored tree, it may have cycles and omissions.

Each vertex is a `Branch` with edges, a `TensorLeaf`, a `Plain` value, or something `Omitted`.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import TYPE_CHECKING, Any, TypeAlias

from tensorpack._base.notes import Topic
from tensorpack._tensor.core import NO_ATTRS, Attrs, Tensor

if TYPE_CHECKING:
    from tensorpack._source.tree_builder import TreeBuilder
    from tensorpack._tpk.tree.nodes import TreeNode

# Makes a value's node in the tree that a .tpk stores, if a tree is wanted. See `tree_builder`.
Form: TypeAlias = Callable[["TreeBuilder"], "TreeNode"]


class Mode(Flag):
    """How much of a subgraph is wanted. The modes of the edges along a path add up."""

    EVERYTHING = 0
    # Plain values here are a module's settings, and do not become metadata.
    TENSORS_ONLY = auto()
    # A branch here is named by the first path that reaches it, and not by every path.
    FIRST_PATH_ONLY = auto()
    # Tensors here are gradients or working buffers, which are kept only on request.
    SCRATCH = auto()


@dataclass(eq=False, repr=False, slots=True)
class Edge:
    """A step from a branch to a child.

    A format gives one of its own values as `child`, or a vertex. `link_objects` puts the value's
    vertex in its place. With no `key`, the child takes the name and the attributes of its holder.
    """

    key: str | None
    child: Any
    mode: Mode = Mode.EVERYTHING
    attrs: Attrs = field(default_factory=lambda: NO_ATTRS)  # for a tensor at the end of this edge
    closes_cycle: bool = False  # `link_objects` sets this on an edge that leads back to an ancestor


@dataclass(eq=False, repr=False, slots=True)
class Branch:
    """A container or an object."""

    edges: list[Edge]
    # A name that is unique in the file. It replaces the path that leads here.
    own_name: str | None = None
    # A mode that holds inside this branch, whatever the path that leads here.
    own_mode: Mode | None = None
    form: Form | None = None


@dataclass(eq=False, repr=False, slots=True)
class TensorLeaf:
    """A tensor, or a function that makes the tensor from its name, which errors may need."""

    tensor: Tensor | Callable[[str], Tensor]
    topic: Topic | None = None  # what the user is told of it, such as that it was widened
    scale_and_zero_point: tuple[Tensor, Tensor] | None = None
    # In a tree, the tensor's node gets its label from `add_label`, or `form` takes its place.
    add_label: Callable[["TreeNode"], "TreeNode"] | None = None
    form: Form | None = None


@dataclass(eq=False, repr=False, slots=True)
class Plain:
    """A value that is no container, such as a number. `pack` makes it metadata."""

    value: Any
    form: Form | None = None


@dataclass(eq=False, repr=False, slots=True)
class Omitted:
    """Something that cannot be kept, and the topic under which it is reported.

    Unless it `holds_arrays`, it counts as a plain value, and is not reported inside a module.
    """

    topic: Topic
    holds_arrays: bool = True


Vertex: TypeAlias = Branch | TensorLeaf | Plain | Omitted


# Link a format's values into a graph, with no recursion.

Describe: TypeAlias = Callable[[Any], Vertex]

_VERTEX_TYPES = (Branch, TensorLeaf, Plain, Omitted)
# Describing a value of these types again costs less than remembering it.
_CHEAP_TYPES = (type(None), bool, int, float, str)


@dataclass(frozen=True)
class ObjectGraph:
    """Linked vertices. `branches` has each branch once."""

    root: Vertex
    branches: list[Branch]
    has_cycle: bool
    vertex_of: Describe  # gives the same vertex again for a value that is in the graph


def no_limit(amount: int) -> None:
    """The check for a caller that sets no limit."""


def link_objects(
    root: Any,
    describe: Describe,
    identity: Callable[[Any], Hashable] = id,
    check_depth: Callable[[int], None] = no_limit,
) -> ObjectGraph:
    """The graph of `root` and of all that it holds.

    `describe` gives a value's vertex, and must account for every part of the value. Values with the
    same `identity` are described once, and share a vertex. `check_depth` may raise.
    """
    # Each value is kept beside its vertex, so that its `id` cannot be used again.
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
