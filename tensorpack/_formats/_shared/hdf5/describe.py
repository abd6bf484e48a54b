"""What an HDF5 object becomes: a dataset is a tensor, and an attribute is metadata."""

from collections.abc import Callable

from tensorpack._base.notes import Topic
from tensorpack._formats._shared.hdf5.objects import Dataset, Group
from tensorpack._formats._shared.numpy_arrays import Field
from tensorpack._source.graph import Branch, Edge, Omitted, Plain, TensorLeaf, Vertex
from tensorpack._source.nested import add_graph, read_graph
from tensorpack._source.source import Source

_UNFIT_ATTRIBUTE = Topic(
    "left_out",
    "Left out 1 attribute that is not a number, a text or a vector of either",
    "Left out {count} attributes that are not numbers, texts or vectors of either",
    concerns_tensors=False,
)


def describe(stored: Group | Dataset) -> Vertex:
    if isinstance(stored, Group):
        edges = [Edge(name, member) for name, member in stored.members.items()]
    elif stored.tensor is not None and not stored.attributes:
        return _leaf(stored.fields[0])
    else:
        edges = [Edge(".".join(field.path) or None, _leaf(field)) for field in stored.fields]
    edges += [Edge(name, _attribute(value)) for name, value in stored.attributes.items()]
    return Branch(edges)


def _attribute(value: object) -> Plain | Omitted:
    items = value if isinstance(value, list) else [value]
    if all(isinstance(item, str | int | float) for item in items):
        return Plain(value)
    return Omitted(_UNFIT_ATTRIBUTE, holds_arrays=False)


def _leaf(field: Field) -> TensorLeaf | Omitted:
    if field.tensor is not None:
        return TensorLeaf(field.tensor, field.topic)
    assert field.topic is not None
    return Omitted(field.topic)


def add_objects(
    source: Source, root: Group, describe: Callable[[Group | Dataset], Vertex] = describe
) -> None:
    """Add everything under `root` to a source, each under its path."""
    add_graph(source, read_graph(source, root, describe))
