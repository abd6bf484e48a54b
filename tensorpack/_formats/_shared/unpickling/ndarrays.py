"""Records of arrays: NumPy's, those that JAX and dill make from NumPy's, and Python's own."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorpack._base.dtypes import BY_NAME, Array
from tensorpack._base.names import key_text
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.numpy_arrays import array_fields, array_node
from tensorpack._formats._shared.unpickling.numpy_records import (
    DTYPE_MAKERS,
    FROM_BUFFER,
    RECONSTRUCT,
    SCALAR_MAKER,
    STRUCTURED_SCALAR,
    PickledArray,
    array_of,
    dtype_of,
    element_value,
    python_scalar,
    scalar_of,
)
from tensorpack._formats._shared.unpickling.objects import ATTRIBUTE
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
from tensorpack._tensor.core import Order, ReadInto, Shape, Tensor, from_strings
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
        edges = _other_array_edges(source, record)
    else:
        array, extras = found
        if not extras:
            return array
        edges = [Edge(None, array), *_attribute_edges(extras)]
    return None if edges is None else Branch(edges, form=partial(TreeBuilder.first, edges=edges))


def _other_array_edges(source: Source, record: Record) -> list[Edge] | None:
    """The edge to an array that another library made, and then those to its attributes."""
    match record.name, record.args:
        case _, (Global() as maker, tuple() as args, state, *extras) if maker.name == RECONSTRUCT:
            # JAX and dill hand NumPy's recipe for an array to a function of their own.
            attributes = _attribute_edges([*extras, record.state])
            return [Edge(None, Record(maker, args, state)), *attributes]
        case "builtins.tuple", ((str(), Record() as inner),) if inner.name in _ARRAY_MAKERS:
            # A Paddle tensor, after the name that Paddle made up.
            return [Edge(None, as_paddle_means_it(source, inner))]
        case "builtins.eval", ("data", Record(pairs=[("data", Record() as inner)])):
            return [Edge(None, as_paddle_means_it(source, inner))]  # Paddle's other kind of tensor.
        case "array._array_reconstructor", (_, _, int(number), bytes(data)):
            if 0 <= number < len(_MACHINE_FORMATS):
                return [Edge(None, _array_leaf(np.frombuffer(data, _MACHINE_FORMATS[number])))]
        case "array.array", (str(code), list(numbers)) if code in _TYPE_CODES:
            if all(type(number) in (int, float) for number in numbers):
                return [Edge(None, _array_leaf(np.array(numbers, _TYPE_CODES[code])))]
    return None


def as_paddle_means_it(source: Source, value: Any) -> Any:
    """A value that Paddle saved. Paddle stores bfloat16 as uint16, and loads any uint16 so."""
    found = array_of(source, value) if type(value) is Record else None
    if found is None or found[0].dtype != np.uint16:
        return value
    return replace(found[0], dtype=BY_NAME["bfloat16"].numpy)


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

    return Branch(list(edges.values()), form=form if source.options.tree else None)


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


# Pickled arrays that hold Python objects, and so have a list of items in place of bytes.

OBJECTS_AS_METADATA = Topic(
    "left_out",
    "Left 1 object array out of the tensors (its plain values count as metadata)",
    "Left {count} object arrays out of the tensors (their plain values count as metadata)",
)
_NUMBER_TYPES = {bool: "bool", int: "int64", float: "float64"}
_BYTES_FOR_A_VALUE = 500  # roughly what a value takes in memory, on its way into a tree
_INT64_VALUES = range(-(2**63), 2**63)


_AS_OBJECTS = Topic(
    "converted",
    "Kept 1 array of an unknown type as an array of objects",
    "Kept {count} arrays of unknown types as arrays of objects",
)


def describe_objects(
    source: Source, array: PickledArray, saved_content: Callable[[bytes], Branch | None]
) -> Vertex:
    """The vertex of an array of objects. `saved_content` is as in `Library`."""
    items = array.data
    if len(items) != math.prod(array.shape):
        raise ValueError("a NumPy array's items do not fit its shape")
    if source.options.tree:
        return _for_a_tree(source, array)

    values = [python_scalar(item) for item in items]
    tensor = _tensor_of_objects(source, array.shape, values)
    binary_items = (value for value in values if type(value) is bytes)
    if tensor is not None and not any(map(saved_content, binary_items)):
        return TensorLeaf(replace(tensor, tie=object()))
    edges = _item_edges(array.shape, items)
    if any(map(_becomes_metadata, values)):
        edges.append(Edge(None, Omitted(OBJECTS_AS_METADATA)))
    return Branch(edges)


def _item_edges(shape: Shape, items: list[Any]) -> list[Edge]:
    if not items:  # NumPy would list the positions along each of the other axes.
        return []
    pairs = zip(np.ndindex(shape), items, strict=True)
    # Rank 0 has no key.
    return [Edge(".".join(map(str, index)) or None, item) for index, item in pairs]


def _becomes_metadata(value: Any) -> bool:
    """Whether an item is a scalar, or a row of a ragged array of scalars."""
    if type(value) in (list, tuple) and value:
        value = python_scalar(value[0])
    return type(value) in (bool, int, float, str)


def _tensor_of_objects(source: Source, shape: Shape, values: list[Any]) -> Tensor | None:
    """The tensor of objects that are all strings, or all numbers of one type."""
    types = set(map(type, values))
    if types <= {str, bytes}:
        source.check_expansion(sum(map(len, values)))  # One long string may be repeated.
        strings = np.empty(len(values), object)
        strings[:] = values
        return from_strings(strings.reshape(shape))
    if len(types) != 1:
        return None
    dtype = _NUMBER_TYPES.get(types.pop())
    if dtype is None:
        return None
    if dtype == "int64" and not all(value in _INT64_VALUES for value in values):
        return None
    return from_array(np.array(values, dtype).reshape(shape))


# Arrays of objects in a tree.


def _for_a_tree(source: Source, pickled: PickledArray) -> Branch:
    """An array as `save` would keep it. Only its items are still the values of a pickle."""
    from tensorpack._values import numpy_types  # Few pickles need this.

    if pickled.dtype is not None and not _fits_in_a_tree(pickled.dtype):
        pickled = replace(pickled, dtype=None)
    array = _real_array(source, pickled)
    if numpy_types.is_plain_text(array):
        source.check_expansion(sum(map(len, pickled.data)))  # One long string may be repeated.
        strings = TensorLeaf(replace(from_strings(array), tie=object()))
        edges = [Edge(None, strings)]
    else:
        strings = None
        edges = _item_edges(pickled.shape, pickled.data) if array.dtype == object else []

    def form(builder: TreeBuilder) -> TreeNode:
        def node_of(part: Any, step: str, key: Any = None, /) -> TreeNode:
            if isinstance(part, np.ndarray):  # a field of a structured array
                return numpy_types.to_node(part, node_of)
            return builder.node(part, key_text(key))

        if pickled.dtype is None:
            builder.report(_AS_OBJECTS)
        class_name = pickled.kept_class(builder)
        if strings is not None:
            return labels.numpy_array(builder.node(strings), array.dtype, class_name, None)
        return numpy_types.array_to_node(array, class_name, node_of)

    return Branch(edges, form=form)


def _fits_in_a_tree(dtype: np.dtype[Any]) -> bool:
    if dtype.base.names is None:
        return labels.type_text(dtype.base) is not None
    return all(_fits_in_a_tree(dtype.base[name]) for name in dtype.base.names)


def _real_array(source: Source, pickled: PickledArray) -> Array:
    """The array itself. A type that is unknown gives objects."""
    dtype = np.dtype(object) if pickled.dtype is None else pickled.dtype
    source.check_shape("a NumPy array", pickled.shape)
    source.count_output(math.prod(pickled.shape) * dtype.itemsize)
    if type(pickled.data) is not list:
        elements = np.frombuffer(as_bytes(pickled.data), dtype)
        return elements.reshape(pickled.shape, order=pickled.order)

    if dtype.names is not None:
        dtype = dtype.newbyteorder("=")
    elements = np.empty(len(pickled.data), dtype)
    _fill(source, elements, pickled.data)
    return elements.reshape(pickled.shape).copy(pickled.order)


def _fill(source: Source, column: Array, items: list[Any]) -> None:
    """Give each row of an array its item. The item of a structured element is a tuple."""
    if column.ndim == 1 and column.dtype.names is not None:
        # All the rows may be one shared tuple, and all the arrays of one vast type.
        source.count_output((len(items) + 1) * len(column.dtype.names) * _BYTES_FOR_A_VALUE)
        for position, name in enumerate(column.dtype.names):
            _fill(source, column[name], [item[position] for item in items])
        return

    for row, item in enumerate(items):
        if column.ndim > 1:  # a field that is an array itself
            column[row] = _inner_array(source, item, column.dtype, column.shape[1:])
        elif column.dtype == object:
            column[row] = item
        else:
            column[row] = as_bytes(item) if column.dtype.kind == "S" else element_value(item)


def _inner_array(source: Source, item: Any, dtype: np.dtype[Any], shape: Shape) -> Array:
    found = array_of(source, item)
    if found is None:
        raise ValueError("a field of a structured array is not an array")
    inner, _attributes = found
    if inner.dtype is None or inner.dtype.newbyteorder("=") != dtype or inner.shape != shape:
        raise ValueError("a field of a structured array does not have the field's type")
    if dtype.kind == "O":
        source.count_output(math.prod(shape) * _BYTES_FOR_A_VALUE)  # The rows may share one array.
    return _real_array(source, inner)
