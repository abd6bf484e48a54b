"""Turn a graph of objects into the tree that a .tpk stores, for `restore` and `--tree`.

The walk names a graph's tensors, and forgets the rest of its shape. So a format may give a vertex a
*form*: a function that makes the tree's node, and asks a `TreeBuilder` for the nodes of its parts.
A branch with no form becomes a dict of its edges.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from tensorpack._base.names import UniqueNames
from tensorpack._base.notes import NoteLog, Topic
from tensorpack._source.graph import (
    Branch,
    Edge,
    Mode,
    ObjectGraph,
    Omitted,
    Plain,
    TensorLeaf,
    Vertex,
)
from tensorpack._source.walk import NamedLeaf
from tensorpack._tensor.core import Tensor
from tensorpack._tensor.overlaps import Views
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import (
    MAX_DEPTH,
    Kind,
    Label,
    TreeNode,
    record_node,
    scalar_node,
    tensor_node,
)

# Stands for what is left out. A dict drops its key, and any other container has None in its place.
ABSENT = TreeNode(Kind.NONE)

_UNNAMED_KEY = "value"
_LONGEST_STEP = 200  # of a path in a note
# A few branches, such as a parameter's, only lead to another, and add nothing to the depth.
_MOST_OPEN_BRANCHES = MAX_DEPTH + 8

OWN_ATTRIBUTES = Topic(
    "left_out",
    "Left the attributes of 1 tensor, array or dict out of the tree",
    "Left the attributes of {count} tensors, arrays and dicts out of the tree",
)
_CYCLES = Topic(
    "left_out",
    "Left out 1 reference to an enclosing value, since a tree has no cycles",
    "Left out {count} references to enclosing values, since a tree has no cycles",
)


class TooDeep(Exception):
    """The content is nested more deeply than a stored tree may be."""


class TreeBuilder:
    """Gives the stored node of any value of a graph. A shared container gets one node.

    `named` is what the walk found, under the names that `tensors` has. Any other tensor stays
    lazy, for `name_tensors` to name.
    """

    def __init__(
        self,
        graph: ObjectGraph,
        named: Iterable[NamedLeaf],
        tensors: Mapping[str, Tensor],
        log: NoteLog,
        keep_scratch: bool,
    ) -> None:
        self.views = Views()  # A format adds each tensor that views a storage.
        self._graph = graph
        self._tensors = tensors
        self._log = log
        self._keep_scratch = keep_scratch
        self._names: defaultdict[Vertex, deque[str]] = defaultdict(deque)
        for name, leaf, _ in named:
            self._names[leaf].append(name)
        self._finished: dict[Branch, TreeNode] = {}
        self._scalars: dict[int, tuple[Any, TreeNode]] = {}
        self._open: set[Branch] = set()
        self._path: list[str] = []

    def node(self, value: Any, key: str | None = None) -> TreeNode:
        """The stored node of a format's value, or `ABSENT`. `key` is a step of a note's path."""
        vertex = self._graph.vertex_of(value)
        if key is not None:
            self._path.append(key[:_LONGEST_STEP])
        if isinstance(vertex, Branch):
            node = self._branch(vertex)
        elif isinstance(vertex, Plain):
            node = self._plain(vertex)
        elif isinstance(vertex, TensorLeaf):
            node = self._tensor(vertex)
        else:
            node = self._omitted(vertex)
        if key is not None:
            self._path.pop()
        return node

    def tensor(self, value: Any) -> Tensor:
        """The tensor of a value that must be one, for a form to make a part of."""
        node = self.node(value)
        if node.kind is not Kind.TENSOR:
            raise ValueError("a part of an array is not an array")
        return self._tensors[node.value] if isinstance(node.value, str) else node.value

    def nodes(self, values: Iterable[Any]) -> list[TreeNode]:
        return [self.node(value, str(position)) for position, value in enumerate(values)]

    def sequence(self, values: Sequence[Any], cls: type = list) -> TreeNode:
        """The node of a list or the like, which is a run if it is many numbers of one type."""
        return labels.sequence(cls, values, self.nodes)

    def fields(self, edges: Iterable[Edge]) -> dict[str, TreeNode]:
        """The children of some edges by their keys. A dict that has no key adds its own items."""
        fields: dict[str, TreeNode] = {}
        keys = UniqueNames(fields.__contains__)
        for edge in edges:
            if Mode.SCRATCH in edge.mode and not self._keep_scratch:
                continue
            child = self.node(edge.child, edge.key)
            if child is ABSENT or (edge.key is None and is_empty(child)):
                continue
            if edge.key is None and _has_only_text_keys(child):
                for key, item in child.items():
                    fields[keys.free(key.value)] = item
            else:
                fields[keys.free(_UNNAMED_KEY if edge.key is None else edge.key)] = child
        return fields

    def first(self, edges: Sequence[Edge]) -> TreeNode:
        """The node of a tensor or an array, whose further edges lead to attributes of its own."""
        node = self.node(edges[0].child)
        if self.fields(edges[1:]):
            self.report(OWN_ATTRIBUTES)
        return node

    @property
    def path(self) -> str:
        """Where the value that is being stored lies."""
        return ".".join(self._path) or _UNNAMED_KEY

    def report(self, topic: Topic) -> None:
        """Tell the user something of the value that is being stored."""
        self._log.add(topic, self.path)

    def _branch(self, branch: Branch) -> TreeNode:
        if branch in self._finished:
            return self._finished[branch]
        if branch in self._open:
            self.report(_CYCLES)
            return ABSENT
        if len(self._open) >= _MOST_OPEN_BRANCHES:
            raise TooDeep
        self._open.add(branch)
        if branch.form is not None:
            stored = branch.form(self)
        elif len(branch.edges) == 1 and branch.edges[0].key is None:
            stored = self.node(branch.edges[0].child)
        else:
            stored = record_node(self.fields(branch.edges))
        self._open.remove(branch)
        self._finished[branch] = stored
        return stored

    def _plain(self, plain: Plain) -> TreeNode:
        if plain.form is not None:
            return plain.form(self)
        if isinstance(plain.value, list):
            return labels.sequence(list, plain.value, partial(map, scalar_node))
        # One long text may be in many places. It is kept with its node, so its `id` stays its own.
        if id(plain.value) not in self._scalars:
            self._scalars[id(plain.value)] = (plain.value, scalar_node(plain.value))
        return self._scalars[id(plain.value)][1]

    def _tensor(self, leaf: TensorLeaf) -> TreeNode:
        if leaf.form is not None:
            return leaf.form(self)
        add_label = leaf.add_label or (lambda node: node)
        name = self._next_name(leaf)
        if name is None:
            tensor = leaf.tensor(self.path) if callable(leaf.tensor) else leaf.tensor
            if leaf.topic is not None:
                self.report(leaf.topic)
            node = add_label(tensor_node(tensor))
        else:
            tensor = self._tensors[name]
            node = add_label(tensor_node(name))
        if leaf.scale_and_zero_point is None:
            return node
        # The integers alone would pass for the tensor's values.
        scale, zero_point = leaf.scale_and_zero_point
        parts = labels.quantized_parts(
            node,
            add_label(tensor_node(_name_in(tensor, "quant_scale") or scale)),
            add_label(tensor_node(_name_in(tensor, "quant_zero_point") or zero_point)),
            tensor.attrs.get("quant_axis"),
        )
        return labels.instance(labels.QUANTIZED_CLASS, parts)

    def _next_name(self, leaf: TensorLeaf) -> str | None:
        """A leaf's names in turn, so that each of its places has its own. The last one repeats."""
        names = self._names.get(leaf)
        if not names:
            return None
        return names.popleft() if len(names) > 1 else names[0]

    def _omitted(self, omitted: Omitted) -> TreeNode:
        if omitted not in self._names:  # the walk has reported the others
            self.report(omitted.topic)
        return ABSENT


def present(items: labels.Items) -> labels.Items:
    """A dict's items, less those whose key or value is left out."""
    return (item for item in items if ABSENT not in item)


def is_empty(node: TreeNode) -> bool:
    """Whether a node is None, or a dict with no items."""
    return node.kind is Kind.NONE or (node.kind is Kind.DICT and not node.children)


def _has_only_text_keys(node: TreeNode) -> bool:
    is_dict = node.kind is Kind.DICT and node.label in ("", Label.ORDERED_DICT, Label.OBJECT)
    return is_dict and all(key.kind is Kind.TEXT for key, _ in node.items())


def _name_in(tensor: Tensor, key: str) -> str | None:
    name = tensor.attrs.get(key)
    return name if isinstance(name, str) else None
