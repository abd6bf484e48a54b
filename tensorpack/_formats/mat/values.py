"""The vertex that each kind of MATLAB value becomes, whichever version of the file held it.

Shapes are MATLAB's. The elements of every array, cell and struct array count down the columns.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorpack._base.dtypes import BOOL, BY_NAME, Array, DType
from tensorpack._base.notes import Topic
from tensorpack._formats._shared import sparse
from tensorpack._source.graph import Branch, Edge, Omitted, Plain, TensorLeaf, Vertex
from tensorpack._source.source import PYTHON_STRING_OVERHEAD, Source
from tensorpack._source.tree_builder import TreeBuilder, present
from tensorpack._tensor.core import Shape, Tensor, from_elements, read_elements
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import (
    TreeNode,
    cell_node,
    list_node,
    scalar_node,
    struct_node,
    struct_step,
    tensor_node,
)

# Past the limit of a .tpk, so that such an array is refused by name, and not as damage.
MOST_DIMENSIONS = 1024

_FUNCTION_HANDLES = Topic(
    "left_out",
    "Left out 1 function handle",
    "Left out {count} function handles",
)
_UNKNOWN_OBJECTS = Topic(
    "left_out",
    "Left out 1 object that is damaged, or stored in a form that tensorpack does not know",
    "Left out {count} objects that are damaged, or stored in forms that tensorpack does not know",
)
_COMPLEX_INTEGERS = Topic(
    "converted",
    "Widened 1 array of complex integers to complex128",
    "Widened {count} arrays of complex integers to complex128",
)


class Numbers(NamedTuple):
    """An array's class and its stored parts, which can differ: doubles may be stored as bytes."""

    class_type: DType
    real: Tensor
    imaginary: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Opaque:
    """A `classdef` object. Its `content` says where the `objects` package can find it."""

    content: Vertex


def cell(shape: Shape, items: Sequence[Any]) -> Branch:
    positions = range(math.prod(shape))
    edges = [Edge(str(at), item) for at, item in zip(positions, items, strict=True)]
    return Branch(edges, form=partial(_cell_form, shape, items))


def struct(shape: Shape, fields: Sequence[str], items: Sequence[Any]) -> Branch:
    """A struct array, from each element's values in turn. A lone element gets no index."""
    is_lone = math.prod(shape) == 1
    form = None if is_lone else partial(_struct_array_form, shape, fields, items)
    if not fields:
        return Branch([], form=form)
    elements = []
    for start in range(0, len(items), len(fields)):
        pairs = zip(fields, items[start : start + len(fields)], strict=True)
        elements.append(Branch([Edge(field, item) for field, item in pairs]))
    return elements[0] if is_lone else Branch(cell(shape, elements).edges, form=form)


def function_handle() -> Omitted:
    return Omitted(_FUNCTION_HANDLES)


def unknown_object() -> Omitted:
    """An object that cannot be read, such as one of Java's."""
    return Omitted(_UNKNOWN_OBJECTS)


def text(source: Source, units: Array, encoding: str) -> Plain:
    """A char array as one text, or as a list with a text for each row.

    `units` has the array's shape, and holds the code units of `encoding`. One character may take
    several units, so each row is decoded whole.
    """
    if units.size == 0:
        return empty_text(units.shape)
    row_length = units.shape[1]
    source.check_expansion(units.size // row_length * PYTHON_STRING_OVERHEAD)
    rows = np.moveaxis(units, 1, -1).reshape(-1, row_length)
    texts = [decode(row.tobytes(), encoding) for row in rows]
    if len(texts) == 1:
        return Plain(texts[0])
    return Plain(texts, partial(_char_form, units, texts))


def empty_text(shape: Shape) -> Plain:
    """A char array with no elements. In a tree, only the usual 0x0 is a text."""
    if shape == (0, 0) or 0 not in shape:
        return Plain("")
    return Plain("", lambda builder: _char_form(np.empty(shape, np.uint16), [], builder))


def decode(data: bytes, encoding: str) -> str:
    """Text in which whatever is not valid Unicode is kept as surrogates, for `Source` to report."""
    return data.decode(encoding, "surrogateescape" if encoding == "utf-8" else "surrogatepass")


def full_array(source: Source, numbers: Numbers) -> TensorLeaf:
    """A numeric or logical array that is not sparse."""
    real = numbers.real
    if numbers.imaginary is None and real.dtype is numbers.class_type and real.shape != (1, 1):
        return TensorLeaf(real)  # the usual case, of which a file may have a million
    make_tensor = partial(in_class, source, numbers)
    if numbers.imaginary is not None and numbers.class_type.kind != "float":
        return TensorLeaf(make_tensor, _COMPLEX_INTEGERS, form=partial(_two_parts, source, numbers))
    form = None
    if numbers.real.shape == (1, 1):
        form = partial(_number_form, make_tensor)
    if numbers.imaginary is None and _holds_every_value(numbers.class_type, numbers.real.dtype):
        return TensorLeaf(make_tensor(""), form=form)  # No error will need its name.
    return TensorLeaf(make_tensor, form=form)


def _two_parts(source: Source, numbers: Numbers, builder: TreeBuilder) -> TreeNode:
    """The form of an array of complex integers, for which there is no element type."""
    real, imaginary = (
        tensor_node(in_class(source, Numbers(numbers.class_type, part), builder.path))
        for part in (numbers.real, numbers.imaginary)
        if part is not None
    )
    return labels.complex_integers(real, imaginary)


def _holds_every_value(class_type: DType, stored_type: DType) -> bool:
    if class_type is stored_type or class_type is BOOL:
        return True
    return stored_type.bits < class_type.bits and np.can_cast(stored_type.numpy, class_type.numpy)


def sparse_matrix(
    source: Source, shape: Shape, column_starts: Tensor, rows: Tensor, numbers: Numbers
) -> TensorLeaf:
    """A matrix in compressed columns. Each of its vectors may have room to spare at the end."""
    count = stored_count(shape, column_starts)
    values = [part for part in (numbers.real, numbers.imaginary) if part is not None]
    if any(vector.size < count for vector in (rows, *values)):
        raise ValueError("a sparse matrix has fewer values than its columns need")

    def make_dense(name: str) -> Tensor:
        starts = _first(column_starts, shape[1] + 1)
        columns = sparse.expand_pointers(source, name, starts, count)
        positions = sparse.flat_positions(source, name, shape, [_first(rows, count), columns])
        entries = _first(in_class(source, numbers, name), count)
        return sparse.dense(source, name, shape, positions, entries)

    def keep_sparse(builder: TreeBuilder) -> TreeNode:
        name = builder.path
        source.check_shape(name, shape)
        starts = _first(column_starts, shape[1] + 1)
        pointers = sparse.checked_indices(source, name, starts, count + 1)
        indices = sparse.checked_indices(source, name, _first(rows, count), shape[0])
        entries = _first(in_class(source, numbers, name), count)
        return labels.sparse("csc", shape, [pointers, indices, entries])

    source.has_structure = True
    return TensorLeaf(make_dense, form=keep_sparse)


def stored_count(shape: Shape, column_starts: Tensor) -> int:
    """How many values a sparse matrix stores, which is where its last column ends."""
    if len(shape) != 2 or column_starts.size <= shape[1]:
        raise ValueError("a sparse matrix's columns do not fit its shape")
    count = int(read_elements(column_starts, shape[1], shape[1] + 1)[0])
    if count < 0:
        raise ValueError("a sparse matrix has a negative number of values")
    return count


def _first(vector: Tensor, count: int) -> Tensor:
    return from_elements(vector.dtype, (count,), partial(read_elements, vector))


def in_class(source: Source, numbers: Numbers, name: str) -> Tensor:
    """The array in the type of its class. Reading it fails if that type would change a value."""
    real = numbers.real
    imaginary = numbers.imaginary
    if imaginary is None:
        if real.dtype is numbers.class_type:
            return real
        elements = _exact_reader(source, name, real, numbers.class_type)
        return from_elements(numbers.class_type, real.shape, elements, real.order)

    if imaginary.size != real.size:
        raise source.error(f"the real and imaginary parts of {name!r:.200} differ in size")
    is_single = numbers.class_type.name == "float32"
    part_type = BY_NAME["float32" if is_single else "float64"]
    complex_type = BY_NAME["complex64" if is_single else "complex128"]
    read_real = _exact_reader(source, name, real, part_type)
    read_imaginary = _exact_reader(source, name, imaginary, part_type)

    def complex_elements(start: int, stop: int) -> Array:
        # The parts are assigned, because `real + 1j * imaginary` makes NaN of 1 + Inf * i.
        result = np.empty(stop - start, complex_type.numpy)
        result.real = read_real(start, stop)
        result.imag = read_imaginary(start, stop)
        return result

    return from_elements(complex_type, real.shape, complex_elements, real.order)


def _exact_reader(
    source: Source, name: str, part: Tensor, dtype: DType
) -> Callable[[int, int], Array]:
    """Reads a stored part as `dtype`, and refuses to round."""

    def read(start: int, stop: int) -> Array:
        stored = read_elements(part, start, stop)
        if part.dtype is dtype:
            return stored
        with np.errstate(all="ignore"):
            converted = stored.astype(dtype.numpy)
            if dtype is BOOL or _is_exact(converted, stored):
                return converted
        raise source.error(
            f"{name!r:.200} has {part.dtype.name} values that {dtype.name} cannot hold "
            "without rounding",
            "unsupported",
            "If it is complex, save its real and imaginary parts as two arrays. "
            "Otherwise, copy or save the file again.",
        )

    return read


def _is_exact(converted: Array, stored: Array) -> bool:
    """Whether the conversion can be undone."""
    integers_became_floats = stored.dtype.kind in "iu" and converted.dtype.kind == "f"
    # The largest integer rounds up and out of its range, and some processors clamp it back.
    if integers_became_floats and float(converted.max(initial=0)) > np.iinfo(stored.dtype).max:
        return False
    return np.array_equal(converted.astype(stored.dtype), stored, equal_nan=True)


# The forms of MATLAB's values in a tree, which are the nodes that `tpk_save` writes.

_PYTHON_NUMBERS = ("float64", "complex128", "int64", "bool")
_LARGEST_ASCII = 0x7F
_LARGEST_UTF16_UNIT = 0xFFFF


def _number_form(make_tensor: Callable[[str], Tensor], builder: TreeBuilder) -> TreeNode:
    """A 1x1 array is one of Python's numbers, or else a NumPy scalar."""
    tensor = make_tensor(builder.path)
    number = read_elements(tensor, 0, 1)[0]
    if tensor.dtype.name in _PYTHON_NUMBERS:
        return scalar_node(number.item())
    return labels.numpy_scalar(number)


def strings_form(shape: Shape, texts: Sequence[str | None], builder: TreeBuilder) -> TreeNode:
    """A string array, from its texts down the columns. None is a missing string."""
    return labels.string_array(shape, texts)


def map_form(
    keys: Sequence[str | np.generic],
    edges: Sequence[Edge],
    types: Mapping[str, str],
    builder: TreeBuilder,
) -> TreeNode:
    """A `containers.Map`, from its keys, the edges to its values, and its two types."""
    key_nodes = (scalar_node(key if isinstance(key, str) else key.item()) for key in keys)
    values = (builder.node(edge.child, edge.key) for edge in edges)
    items = zip(key_nodes, values, strict=True)
    return labels.matlab_map(present(items), types)


def _cell_form(shape: Shape, items: Sequence[Any], builder: TreeBuilder) -> TreeNode:
    """A row is a list, and any other cell keeps its shape."""
    if shape == (1, math.prod(shape)):
        return list_node(builder.nodes(items))
    return cell_node(shape, builder.nodes(items))


def _struct_array_form(
    shape: Shape, fields: Sequence[str], items: Sequence[Any], builder: TreeBuilder
) -> TreeNode:
    elements = range(math.prod(shape) if fields else 0)
    steps = (struct_step(shape, element, field) for element in elements for field in fields)
    nodes = [builder.node(item, step) for item, step in zip(items, steps, strict=True)]
    return struct_node(shape, fields, nodes)


def _char_form(units: Array, texts: list[str], builder: TreeBuilder) -> TreeNode:
    """A char array that is not a row, from its code units in any encoding, and its rows' texts."""
    largest = units.max(initial=0)
    if largest > _LARGEST_UTF16_UNIT:  # in UTF-16, its rows would differ in length
        return list_node(map(scalar_node, texts))
    is_utf8 = units.dtype.itemsize == 1 and largest > _LARGEST_ASCII
    return labels.char_array(units.astype(np.uint8 if is_utf8 else np.uint16))
