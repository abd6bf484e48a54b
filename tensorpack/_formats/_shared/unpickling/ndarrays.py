"""Records of arrays: NumPy's, those that JAX and dill make from NumPy's, and Python's own."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.numpy_arrays import array_fields, array_node
from tensorpack._formats._shared.unpickling.modes import ATTRIBUTE
from tensorpack._formats._shared.unpickling.numpy_records import (
    DTYPE_MAKERS,
    FROM_BUFFER,
    RECONSTRUCT,
    SCALAR_MAKER,
    STRUCTURED_SCALAR,
    PickledArray,
    array_of,
    dtype_of,
    python_scalar,
    scalar_of,
)
from tensorpack._formats._shared.unpickling.records import (
    Global,
    Record,
    Span,
    as_bytes,
    integers,
    name_of,
)
from tensorpack._source.graph import Branch, Edge, Omitted, Plain, TensorLeaf, Vertex
from tensorpack._source.source import Source
from tensorpack._source.tree_builder import ABSENT, TreeBuilder
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import Order, ReadInto, Shape, Tensor
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode

_ARRAY_MAKERS = (RECONSTRUCT, FROM_BUFFER)
_MASKED_MAKER = "numpy.ma.core._mareconstruct"

# The element types of Python's `array.array`, by the number that its pickle gives.
_MACHINE_FORMATS = ["u1", "i1"] + [
    byteorder + code
    for code in ("u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")
    for byteorder in "<>"
]
# The same by its type code, which is all that protocols before 3 give.
_TYPE_CODES = {code: code for code in "bBhHiIqQfd"} | {"l": "q", "L": "Q"}

_UNKNOWN_TYPE = Topic(
    "left_out",
    "Left out 1 pickled NumPy array of an unknown type",
    "Left out {count} pickled NumPy arrays of unknown types",
)
_UNKNOWN_DTYPES = Topic(
    "left_out",
    "Left out 1 NumPy type that a tree cannot hold",
    "Left out {count} NumPy types that a tree cannot hold",
)


def array_record(subclass: Any, shape: Shape, dtype: Any, by_column: bool, data: Span) -> Record:
    """The record that NumPy itself would have pickled for an array."""
    return Record(Global(RECONSTRUCT), (subclass,), state=(1, shape, dtype, by_column, data))


def describe_array(source: Source, record: Record) -> Vertex | PickledArray | None:
    """The vertex of an array, a NumPy scalar or a dtype, or None for any other record.

    An array with no attributes of its own comes as it is, for its values to be described.
    """
    if record.name in DTYPE_MAKERS:
        dtype = dtype_of(record)
        text = [] if dtype is None else [Edge(None, str(dtype))]
        return Branch(text, form=partial(_dtype_form, dtype))
    if record.name == _MASKED_MAKER and type(record.state) is tuple:
        return _masked(source, record)
    if record.name == SCALAR_MAKER:
        return _scalar(source, record)

    found = array_of(source, record)
    if found is None:
        edges = _other_array_edges(record)
    else:
        array, extras = found
        if not extras:
            return array
        edges = [Edge(None, array), *_attribute_edges(extras)]
    return None if edges is None else Branch(edges, form=partial(_first_form, edges))


def _first_form(edges: list[Edge], builder: TreeBuilder) -> TreeNode:
    return builder.first(edges)


def _other_array_edges(record: Record) -> list[Edge] | None:
    """The edge to an array that another library made, and then those to its attributes."""
    match record.name, record.args:
        case _, (Global() as maker, tuple() as args, state, *extras) if maker.name == RECONSTRUCT:
            # JAX and dill hand NumPy's recipe for an array to a function of their own.
            return [
                Edge(None, Record(maker, args, state)),
                *_attribute_edges([*extras, record.state]),
            ]
        case "builtins.tuple", ((str(), Record() as inner),) if inner.name in _ARRAY_MAKERS:
            return [Edge(None, inner)]  # A Paddle tensor, after the name that Paddle made up.
        case "builtins.eval", ("data", Record(pairs=[("data", Record() as inner)])):
            return [Edge(None, inner)]  # Paddle's other kind of tensor.
        case "array._array_reconstructor", (_, _, int(number), bytes(data)):
            if 0 <= number < len(_MACHINE_FORMATS):
                return [Edge(None, _array_leaf(np.frombuffer(data, _MACHINE_FORMATS[number])))]
        case "array.array", (str(code), list(numbers)) if code in _TYPE_CODES:
            if all(type(number) in (int, float) for number in numbers):
                return [Edge(None, _array_leaf(np.array(numbers, _TYPE_CODES[code])))]
    return None


def _attribute_edges(parts: list[Any]) -> list[Edge]:
    return [Edge(None, part, ATTRIBUTE) for part in parts]


def _dtype_form(dtype: np.dtype[Any] | None, builder: TreeBuilder) -> TreeNode:
    if dtype is None or labels.type_text(dtype) is None:
        builder.report(_UNKNOWN_DTYPES)
        return ABSENT
    return labels.numpy_dtype(dtype)


def _scalar(source: Source, record: Record) -> Vertex:
    """Outside a tree, a scalar is metadata if Python has a type for it, and else a tensor."""
    if source.options.tree:
        scalar = scalar_of(record)
        if scalar is not None:
            return Plain(None, lambda _: labels.numpy_scalar(scalar))
    value = python_scalar(record)
    if value is not record:
        return Branch([Edge(None, value)])

    stated_type, data = record.args
    # A structured scalar that holds objects is pickled as an array of rank 0.
    found = array_of(source, data)
    array = PickledArray(dtype_of(stated_type), (), "C", data) if found is None else found[0]
    return Branch([Edge(None, replace(array, subclass=STRUCTURED_SCALAR))])


def _masked(source: Source, record: Record) -> Vertex:
    """A masked array. Its pickle does not say whether the mask is hard."""
    _version, stated_shape, stated_type, by_column, data, mask_bytes, fill_value = record.state
    dtype = dtype_of(stated_type)
    if dtype is None:
        return Omitted(_UNKNOWN_TYPE)
    order: Order = "F" if by_column else "C"
    array = PickledArray(dtype, integers(stated_shape), order, data, name_of(record.args[1]))
    mask = PickledArray(np.ma.make_mask_descr(dtype), array.shape, order, mask_bytes)

    def form(builder: TreeBuilder) -> TreeNode:
        return labels.masked(
            builder.node(array), builder.node(mask, "mask"), builder.node(fill_value, "fill_value")
        )

    return Branch([Edge(None, array), Edge("mask", mask)], form=form)


def describe_values(source: Source, array: PickledArray) -> Vertex:
    """The vertex of the tensor of an array of bytes, or of its fields' tensors."""
    dtype = array.dtype
    if dtype is None or dtype.hasobject:
        return Omitted(_UNKNOWN_TYPE)
    size, read_into = _reader_of(array.data)
    if size != dtype.itemsize * math.prod(array.shape):
        raise ValueError("a NumPy array's data does not fit its shape")

    edges = {}
    for field in array_fields(source, read_into, dtype, array.shape, array.order):
        key = ".".join(field.path) or None
        if field.tensor is not None:
            edges[field.path] = Edge(key, _leaf(field.tensor, field.topic))
        else:
            edges[field.path] = Edge(key, Omitted(field.topic or _UNKNOWN_TYPE))

    def form(builder: TreeBuilder) -> TreeNode:
        nodes = {path: builder.node(edge.child, edge.key) for path, edge in edges.items()}
        kept = {path: node for path, node in nodes.items() if node is not ABSENT}
        class_name = array.kept_class(builder)
        return array_node(dtype.newbyteorder("="), array.shape, array.order, kept, class_name)

    return Branch(list(edges.values()), form=form)


def _leaf(tensor: Tensor, topic: Topic | None = None) -> TensorLeaf:
    """A leaf with a tie of its own, so that all the names that reach it share one tensor."""
    return TensorLeaf(replace(tensor, tie=object()), topic)


def _array_leaf(array: Array) -> TensorLeaf:
    return _leaf(from_array(array))


def _reader_of(data: Any) -> tuple[int, ReadInto]:
    """The size of an array's data, and a way to read it, whether it is in a file or in memory."""
    if type(data) is Span:
        return len(data), data.read_into
    raw = memoryview(as_bytes(data))

    def read_into(start: int, buffer: memoryview) -> None:
        buffer[:] = raw[start : start + len(buffer)]

    return len(raw), read_into
