"""The nodes of a tree of nested content, and the edges between them.

It is called a tree although two edges may lead to one node, and edges may form a cycle.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import TYPE_CHECKING, Any, TypeAlias

from tensorpack._base.notes import Topic
from tensorpack._tensor.core import NO_ATTRS, Attrs, Tensor

if TYPE_CHECKING:
    from tensorpack._source.tree_builder import TreeBuilder
    from tensorpack._tpk.tree.nodes import TreeNode

# Makes the node that a .tpk stores for a value, if the value's structure is wanted. See `store`.
Form: TypeAlias = Callable[["TreeBuilder"], "TreeNode"]


class Mode(Flag):
    """How much of a subtree is wanted. The modes of the edges along a path add up."""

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

    A format gives one of its own values as `child`, or a node. `link_objects` puts the value's node
    in its place. With no `key`, the child takes the name and the attributes of its holder.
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


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class TensorLeaf:
    """A tensor, or a function that makes the tensor from its name, which errors may need."""

    tensor: Tensor | Callable[[str], Tensor]
    topic: Topic | None = None  # what the user is told of it, such as that it was widened
    scale_and_zero_point: tuple[Tensor, Tensor] | None = None
    # In a tree, the tensor's node gets its label from `add_label`, or `form` takes its place.
    add_label: Callable[["TreeNode"], "TreeNode"] | None = None
    form: Form | None = None


@dataclass(frozen=True, eq=False, repr=False, slots=True)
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
