"""A stored tree as a graph, for a caller that wants only tensors and metadata."""

from typing import Any

from tensorpack._formats._shared.unpickling.objects import sequence_edges
from tensorpack._source.graph import Branch, Edge, Plain, TensorLeaf, Vertex
from tensorpack._source.nested import add_plain_values, leaves_of, read_graph
from tensorpack._source.source import Source
from tensorpack._tpk.tree.nodes import Kind, TreeNode


def describe_node(value: Any) -> Vertex:
    if not isinstance(value, TreeNode):
        return Plain(value)
    if value.kind <= Kind.BYTES:
        return Plain(value.value)
    if value.kind is Kind.TENSOR:
        return TensorLeaf(value.value)
    if value.kind in (Kind.DICT, Kind.STRUCT):
        return Branch([Edge(step, child) for step, child in value.entries()])
    children = [child.value if child.kind <= Kind.TEXT else child for child in value.children]
    return Branch(sequence_edges(children))


def flattened(source: Source, root: TreeNode) -> Source:
    """A source that has only metadata and notes: that of `source`, and the tree's plain values."""
    is_watched = source.file.watched
    flat = Source(source.file, source.options)
    source.file.watched = is_watched  # A new source would have the file watched.
    flat.metadata.update(source.metadata)
    add_plain_values(flat, leaves_of(flat, read_graph(flat, root, describe_node)))
    return flat
