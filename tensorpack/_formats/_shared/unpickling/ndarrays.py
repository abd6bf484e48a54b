"""Records of arrays: NumPy's, those that JAX and dill make from NumPy's, and Python's own."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.numpy_arrays import array_fields, array_node
from tensorpack._formats._shared.unpickling.modes import ATTRIBUTE
from tensorpack._formats._shared.unpickling.numpy_dtypes import (
    SCALAR_MAKER,
    dtype_of,
    python_scalar,
)
from tensorpack._formats._shared.unpickling.object_arrays import ObjectArray
from tensorpack._formats._shared.unpickling.records import Global, Record, Span, as_bytes, integers
from tensorpack._source.graph import Branch, Edge, Omitted, TensorLeaf
from tensorpack._source.source import Source
from tensorpack._source.tree_builder import ABSENT, TreeBuilder
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import Order, ReadInto, Shape, Tensor
from tensorpack._tpk.tree.nodes import TreeNode

_RECONSTRUCT = "numpy.core.multiarray._reconstruct"
_FROM_BUFFER = "numpy.core.numeric._frombuffer"
_ARRAY_MAKERS = (_RECONSTRUCT, _FROM_BUFFER)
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
    "Left out 1 pickled NumPy array of a nested or unknown type",
    "Left out {count} pickled NumPy arrays of nested or unknown types",
)
_STRUCTURED_MASK = Topic(
    "left_out",
    "Left out the mask of 1 structured array",
    "Left out the masks of {count} structured arrays",
)


def array_record(shape: Shape, dtype: Any, by_column: bool, data: Span) -> Record:
    """The record that NumPy itself would have pickled for an array."""
    return Record(Global(_RECONSTRUCT), state=(1, shape, dtype, by_column, data))


def array_edges(source: Source, record: Record) -> list[Edge] | None:
    """The edges of an array, a NumPy scalar or a dtype, or None for any other record."""
    if record.name == _RECONSTRUCT:
        return _reconstructed(source, record.state)
    if record.name == _FROM_BUFFER:
        return _from_buffer(source, record.args)
    if record.name == SCALAR_MAKER:
        return _scalar(source, record)
    if record.name == "numpy.dtype":
        dtype = dtype_of(record)
        return [] if dtype is None else [Edge(None, str(dtype))]

    match record.name, record.args:
        case "numpy.ma.core._mareconstruct", _ if type(record.state) is tuple:
            return _masked(source, record.state)
        case _, (Global() as maker, tuple() as args, state, *extras) if maker.name == _RECONSTRUCT:
            # JAX and dill hand NumPy's recipe for an array to a function of their own.
            array = Record(maker, args, state)
            return [Edge(None, array), *_attribute_edges([*extras, record.state])]
        case "builtins.tuple", ((str(), Record() as array),) if array.name in _ARRAY_MAKERS:
            return [Edge(None, array)]  # A Paddle tensor, after the name that Paddle made up.
        case "builtins.eval", ("data", Record(pairs=[("data", Record() as array)])):
            return [Edge(None, array)]  # Paddle's other kind of tensor.
        case "array._array_reconstructor", (_, _, int(number), bytes(data)):
            if 0 <= number < len(_MACHINE_FORMATS):
                return [Edge(None, _array_leaf(np.frombuffer(data, _MACHINE_FORMATS[number])))]
        case "array.array", (str(code), list(numbers)) if code in _TYPE_CODES:
            if all(type(number) in (int, float) for number in numbers):
                return [Edge(None, _array_leaf(np.array(numbers, _TYPE_CODES[code])))]
    return None


def _attribute_edges(parts: list[Any]) -> list[Edge]:
    return [Edge(None, part, ATTRIBUTE) for part in parts]


def _reconstructed(source: Source, state: Any) -> list[Edge] | None:
    """An array from its state. A subclass adds its own attributes to NumPy's state."""
    match state:
        case (int(), tuple() as shape, Record() as dtype, by_column, data, *extras):
            pass
        case ((int(), tuple() as shape, Record() as dtype, by_column, data), *extras):
            pass
        case (*extras, tuple() as shape, Record() as dtype, by_column, data):
            pass
        case None:
            raise ValueError("a NumPy array has no shape, type and data")
        case _:
            return None  # The data is then kept as that of any unknown object.
    edges = _values(source, dtype, integers(shape), "F" if by_column else "C", data)
    return edges + _attribute_edges(extras)


def _from_buffer(source: Source, args: tuple[Any, ...]) -> list[Edge]:
    """An array as protocol 5 writes it."""
    match args:
        case (data, dtype, shape, "C" | "F" as order, *_):
            return _values(source, dtype, integers(shape), order, data)
        case (data, dtype, shape, "K", axes):
            element_type = dtype_of(dtype)
            if element_type is None:
                return [Edge(None, Omitted(_UNKNOWN_TYPE))]
            source.count_output(len(data))  # Many records could each copy the same data.
            as_stored = np.frombuffer(as_bytes(data), element_type).reshape(integers(shape))
            array = as_stored.transpose(integers(axes))
            return _values(source, dtype, array.shape, "C", array.tobytes())
    raise ValueError("a NumPy array has no shape, type and data")


def _scalar(source: Source, record: Record) -> list[Edge]:
    """A scalar is metadata if Python has a type for it, and otherwise a tensor of rank 0."""
    value = python_scalar(record)
    if value is not record:
        return [Edge(None, value)]
    dtype, data = record.args
    return _values(source, dtype, (), "C", data)


def _masked(source: Source, state: tuple[Any, ...]) -> list[Edge]:
    _version, stated_shape, dtype, by_column, data, stated_mask, _fill_value = state
    shape = integers(stated_shape)
    order: Order = "F" if by_column else "C"
    edges = _values(source, dtype, shape, order, data)
    mask = np.frombuffer(as_bytes(stated_mask), np.uint8)
    if mask.size != math.prod(shape):  # A structured array has a mask for each field.
        return [*edges, Edge("mask", Omitted(_STRUCTURED_MASK))]
    is_masked = np.asarray(mask.reshape(shape, order=order) != 0)
    return [*edges, Edge("mask", _array_leaf(is_masked))]


def _leaf(tensor: Tensor, topic: Topic | None = None) -> TensorLeaf:
    """A leaf with a tie of its own, so that all the names that reach it share one tensor."""
    return TensorLeaf(replace(tensor, tie=object()), topic)


def _array_leaf(array: Array) -> TensorLeaf:
    return _leaf(from_array(array))


def _values(source: Source, stated_type: Any, shape: Shape, order: Order, data: Any) -> list[Edge]:
    """The edges to an array's tensor, or to those of its fields or its objects."""
    source.check_shape("a NumPy array", shape)
    if type(data) is list:
        return [Edge(None, ObjectArray(shape, data))]
    dtype = dtype_of(stated_type)
    if dtype is None:
        return [Edge(None, Omitted(_UNKNOWN_TYPE))]
    size, read_into = _reader_of(data)
    if size != dtype.itemsize * math.prod(shape):
        raise ValueError("a NumPy array's data does not fit its shape")

    edges = []
    paths = []
    for field in array_fields(source, read_into, dtype, shape, order):
        key = ".".join(field.path) or None
        paths.append(field.path)
        if field.tensor is not None:
            edges.append(Edge(key, _leaf(field.tensor, field.topic)))
        else:
            edges.append(Edge(key, Omitted(field.topic or _UNKNOWN_TYPE)))

    def form(builder: TreeBuilder) -> TreeNode:
        nodes = (builder.node(edge.child, edge.key) for edge in edges)
        pairs = zip(paths, nodes, strict=True)
        return array_node(dtype, shape, order, {path: n for path, n in pairs if n is not ABSENT})

    return [Edge(None, Branch(edges, form=form))] if source.options.tree else edges


def _reader_of(data: Any) -> tuple[int, ReadInto]:
    """The size of an array's data, and a way to read it, whether it is in a file or in memory."""
    if type(data) is Span:
        return len(data), data.read_into
    raw = memoryview(as_bytes(data))

    def read_into(start: int, buffer: memoryview) -> None:
        buffer[:] = raw[start : start + len(buffer)]

    return len(raw), read_into
