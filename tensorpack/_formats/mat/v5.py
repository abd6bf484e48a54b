"""The arrays of a MAT file of version 5 to 7. Numbers stay in the file until they are read.

SciPy reads these files too, but not exactly. It makes NaN of the real part of 1 + Inf * i in a
sparse matrix, gives an unset cell the size 1x0, rounds complex values that are stored as 32-bit
integers, and loses characters of UTF-16 text. A damaged file can also crash it. The tests compare
this reader with SciPy on all else.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorpack._base.dtypes import BOOL, BY_NAME, DType
from tensorpack._base.names import UniqueNames
from tensorpack._base.notes import Topic
from tensorpack._formats.mat import elements, values
from tensorpack._formats.mat.elements import Cursor, Element
from tensorpack._formats.mat.objects import read_graph_with_objects
from tensorpack._source.graph import Branch, Edge, Plain, TensorLeaf, Vertex
from tensorpack._source.nested import add_graph
from tensorpack._source.source import Source
from tensorpack._tensor.core import ByteOrder, Shape, Tensor

# The classes of arrays. MathWorks' names for them start with "mx".
_CELL = 1
_STRUCT = 2
_OLD_STYLE_OBJECT = 3
_CHAR = 4
_SPARSE = 5
_DOUBLE = 6
_FUNCTION_HANDLE = 16
_OPAQUE = 17  # A `classdef` object.
_NUMERIC_CLASSES = {
    _DOUBLE: BY_NAME["float64"],
    7: BY_NAME["float32"],
    8: BY_NAME["int8"],
    9: BY_NAME["uint8"],
    10: BY_NAME["int16"],
    11: BY_NAME["uint16"],
    12: BY_NAME["int32"],
    13: BY_NAME["uint32"],
    14: BY_NAME["int64"],
    15: BY_NAME["uint64"],
}

# The first word of an array's flags.
_CLASS_MASK = 0xFF
_LOGICAL_FLAG = 0x200
_COMPLEX_FLAG = 0x800

_USUAL_HEADER_SIZE = 48  # that of a matrix with no name
# An array in a cell may take a fraction of a byte in the file, and takes about this many in memory.
_MEMORY_FOR_AN_ARRAY = 1000
# For each type of element that can hold text: the encoding, and the size of its code unit.
_ENCODINGS = {
    elements.INT8: ("utf-8", 1),
    elements.UINT8: ("utf-8", 1),
    elements.UTF8: ("utf-8", 1),
    elements.UINT16: ("utf-16", 2),
    elements.UTF16: ("utf-16", 2),
    elements.UTF32: ("utf-32", 4),
}

# The subsystem's bytes are a MAT file of their own, with a header of this size.
_SUBSYSTEM_HEADER_SIZE = 8
_CLASSDEF_SYSTEM = "MCOS"  # The others are Java and COM.

_Array: TypeAlias = Vertex | values.Opaque

_REPEATED_FIELDS = Topic(
    "renamed",
    "Renamed 1 field whose name its struct repeats",
    "Renamed {count} fields whose names their structs repeat",
)


class _Header(NamedTuple):
    """What comes before an array's content. Only a variable has a name."""

    size: int  # of the whole array, after its tag
    content_size: int  # of what follows the header
    flags: int
    shape: Shape
    name: str

    @property
    def array_class(self) -> int:
        return self.flags & _CLASS_MASK

    @property
    def is_logical(self) -> bool:
        return bool(self.flags & _LOGICAL_FLAG)


@dataclass(frozen=True)
class _OpenContainer:
    """A cell, a struct or an object whose `count` arrays are still being read."""

    count: int
    finish: Callable[[list[_Array]], _Array]
    items: list[_Array] = field(default_factory=list)


def read(source: Source, byteorder: ByteOrder) -> None:
    edges = []
    subsystems = []
    with source.parsing("the MAT file"):
        for variable, cursor in elements.variables(source, byteorder):
            header = _read_header(cursor)
            if not header.name:
                subsystems.append(partial(_read_subsystem, source, cursor, variable))
                continue
            with source.parsing(f"the variable {header.name!r:.100}"):
                edges.append(Edge(header.name, _read_array(source, cursor, header)))
                if variable.was_compressed and cursor.position < cursor.stop:
                    raise ValueError("its compressed data is longer than its array")
    # A file that was appended to can have several, and MATLAB reads the last.
    read_subsystem = subsystems[-1] if subsystems else list
    # The parser has made every vertex already, so each describes itself.
    graph = read_graph_with_objects(source, Branch(edges), read_subsystem, lambda vertex: vertex)
    add_graph(source, graph)


def _read_subsystem(source: Source, cursor: Cursor, variable: elements.Variable) -> list[Any]:
    """The items of the cell that holds the file's objects.

    The variable that has no name is an array of bytes. Those hold a struct, whose field for
    `classdef` objects is an object around that cell.
    """
    cursor.position = variable.start
    cursor.stop = variable.stop
    with source.parsing("the data of the MAT file's objects"):
        _read_header(cursor)
        data = cursor.element()
        cursor.position = data.start + _SUBSYSTEM_HEADER_SIZE
        cursor.stop = data.start + data.size
        systems = _read_array(source, cursor, _read_header(cursor))
    for edge in systems.edges if isinstance(systems, Branch) else ():
        if edge.key == _CLASSDEF_SYSTEM and isinstance(edge.child, values.Opaque):
            cell = edge.child.content
            return [item.child for item in cell.edges] if isinstance(cell, Branch) else []
    return []


def _read_header(cursor: Cursor) -> _Header:
    element = cursor.tag()
    if element.type != elements.MATRIX:
        raise ValueError(f"an element of type {element.type} is where an array belongs")
    if element.size == 0:
        # This is how MATLAB writes a cell or a field that was never set. Its value is [].
        return _Header(0, 0, _DOUBLE, (0, 0), "")
    flags = cursor.integers(most=2)[0]
    has_shape = flags & _CLASS_MASK != _OPAQUE
    shape = cursor.integers(values.MOST_DIMENSIONS) if has_shape else ()
    if min(shape, default=0) < 0:
        raise ValueError("an array has a negative size")
    name = cursor.name_element()
    encoding = "utf-8" if name.type == elements.UTF8 else "latin-1"
    content_size = element.start + element.size - cursor.position
    return _Header(
        element.size, content_size, flags, shape, values.decode(cursor.data(name), encoding)
    )


def _read_inner_header(cursor: Cursor, known: dict[bytes, _Header]) -> _Header:
    """The arrays in a cell or a struct array have few different headers, which `known` gathers."""
    start = cursor.position
    stored = cursor.peek(start, _USUAL_HEADER_SIZE)
    if stored in known and start + _USUAL_HEADER_SIZE <= cursor.stop:
        cursor.position += _USUAL_HEADER_SIZE
        return known[stored]
    header = _read_header(cursor)
    if cursor.position == start + _USUAL_HEADER_SIZE:
        known[stored] = header
    return header


def _skip_content(cursor: Cursor, header: _Header, content_start: int) -> None:
    array_start = content_start + header.content_size - header.size
    cursor.skip(Element(elements.MATRIX, array_start, header.size))


def _read_array(source: Source, cursor: Cursor, header: _Header) -> _Array:
    """An array and all the arrays inside it, with no recursion.

    They are read one after another, because Octave misstates the sizes of some inner arrays.
    """
    stack: list[_OpenContainer] = []
    known_headers: dict[bytes, _Header] = {}
    while True:
        content = _read_content(source, cursor, header)
        if isinstance(content, _OpenContainer):
            cursor.check_room(cursor.position, content.count * elements.TAG_SIZE)
            source.count_output(content.count * _MEMORY_FOR_AN_ARRAY)
            stack.append(content)
            source.check_nesting(len(stack))
        elif stack:
            stack[-1].items.append(content)
        else:
            return content
        while len(stack[-1].items) == stack[-1].count:
            complete = stack.pop()
            container = complete.finish(complete.items)
            if not stack:
                return container
            stack[-1].items.append(container)
        header = _read_inner_header(cursor, known_headers)


def _read_content(source: Source, cursor: Cursor, header: _Header) -> Vertex | _OpenContainer:
    """What follows an array's header, up to the first array that is inside it."""
    array_class = header.array_class
    if array_class in _NUMERIC_CLASSES:
        return _read_numeric(source, cursor, header)
    if array_class == _SPARSE:
        return _read_sparse(source, cursor, header, rows=cursor.element())
    if array_class == _CHAR:
        return _read_text(source, cursor, header.shape)
    if array_class == _CELL:
        return _OpenContainer(math.prod(header.shape), partial(values.cell, header.shape))
    if array_class in (_STRUCT, _OLD_STYLE_OBJECT):
        if array_class == _OLD_STYLE_OBJECT:
            cursor.name_element()  # The name of its class.
        fields = _made_distinct(source, _read_field_names(cursor))
        count = math.prod(header.shape) * len(fields)
        return _OpenContainer(count, partial(values.struct, header.shape, fields))
    if array_class == _FUNCTION_HANDLE:
        _skip_content(cursor, header, cursor.position)
        return values.function_handle()
    if array_class == _OPAQUE:
        return _read_opaque(cursor, header)
    raise ValueError(f"an array is of the unknown class {array_class}")


def _read_opaque(cursor: Cursor, header: _Header) -> Vertex | _OpenContainer:
    """An object has the names of its type system and of its class, and then one array."""
    start = cursor.position
    if cursor.data(cursor.name_element()) != _CLASSDEF_SYSTEM.encode():
        _skip_content(cursor, header, start)
        return values.unknown_object()
    cursor.name_element()
    return _OpenContainer(1, _opaque)


def _opaque(items: list[_Array]) -> _Array:
    (content,) = items
    return content if isinstance(content, values.Opaque) else values.Opaque(content)


def _read_field_names(cursor: Cursor) -> list[str]:
    """A struct's field names, which are padded with zero bytes to one width."""
    (width,) = cursor.integers(most=1)
    padded = cursor.data(cursor.name_element())
    if not padded:
        return []
    if width <= 0:
        raise ValueError("a struct's field names have no width")
    names = (padded[start : start + width] for start in range(0, len(padded) - width + 1, width))
    return [values.decode(name.partition(b"\0")[0], "utf-8") for name in names]


def _made_distinct(source: Source, fields: list[str]) -> list[str]:
    """Some writers repeat a field's name. As in SciPy, the repeats of `x` are `_1_x`, `_2_x`..."""
    distinct: dict[str, None] = {}  # An ordered set.
    unique = UniqueNames(distinct.__contains__, lambda name, number: f"_{number - 1}_{name}")
    for name in fields:
        free_name = unique.free(name)
        if free_name != name:
            source.report(_REPEATED_FIELDS, f"{name!r} to {free_name!r}")
        distinct[free_name] = None
    return list(distinct)


def _read_numeric(source: Source, cursor: Cursor, header: _Header) -> TensorLeaf:
    start = cursor.position
    is_unset = header.size == 0
    first = Element(elements.UINT8, 0, 0) if is_unset else cursor.element()
    has_more_elements = cursor.position < start + header.content_size
    if header.is_logical and first.type == elements.INT32 and has_more_elements:
        # Octave gives a logical sparse matrix the class of a full one.
        return _read_sparse(source, cursor, header, rows=first)
    real = cursor.tensor(first, header.shape)
    imaginary = _read_imaginary(cursor, header, header.shape)
    class_type = _class_type(header, _NUMERIC_CLASSES[header.array_class])
    return values.full_array(source, values.Numbers(class_type, real, imaginary))


def _read_sparse(source: Source, cursor: Cursor, header: _Header, rows: Element) -> TensorLeaf:
    column_starts = cursor.tensor(cursor.element())
    real = cursor.element()
    if header.is_logical and real.type in elements.NUMBER_TYPES:
        count = values.stored_count(header.shape, column_starts)
        if real.size < elements.NUMBER_TYPES[real.type].nbytes(count):
            # MATLAB stores logical values as bytes, but marks them as doubles.
            real = real._replace(type=elements.UINT8)
    class_type = _class_type(header, _NUMERIC_CLASSES[_DOUBLE])
    numbers = values.Numbers(class_type, cursor.tensor(real), _read_imaginary(cursor, header))
    return values.sparse_matrix(source, header.shape, column_starts, cursor.tensor(rows), numbers)


def _class_type(header: _Header, numeric_type: DType) -> DType:
    return BOOL if header.is_logical else numeric_type


def _read_imaginary(cursor: Cursor, header: _Header, shape: Shape | None = None) -> Tensor | None:
    if not header.flags & _COMPLEX_FLAG:
        return None
    return cursor.tensor(cursor.element(), shape)


def _read_text(source: Source, cursor: Cursor, shape: Shape) -> Plain:
    element = cursor.element()
    if element.type not in _ENCODINGS:
        raise ValueError(f"text is stored in the unknown type {element.type}")
    encoding, unit_size = _ENCODINGS[element.type]
    if unit_size > 1:
        encoding += "-le" if cursor.byteorder == "little" else "-be"
    data = cursor.data(element)
    length = math.prod(shape)
    if not data and length == 0:
        return values.empty_text(shape)
    if not data:
        # Some writers store nothing for text that is all blanks.
        source.check_expansion(length)
        data = " ".encode(encoding) * length
    if len(shape) < 2 or length == shape[1]:
        return Plain(values.decode(data, encoding))  # A single row needs no counting.

    # Octave's shapes count stored units, MATLAB's count UTF-16 units, and SciPy's characters.
    if len(data) != length * unit_size:
        characters = values.decode(data, encoding)
        encoding, unit_size = ("utf-32-le", 4) if len(characters) == length else ("utf-16-le", 2)
        data = characters.encode(encoding, "surrogatepass")
    if len(data) != length * unit_size:
        raise ValueError("a char array's text does not fit its shape")
    units = np.frombuffer(data, f"u{unit_size}").reshape(shape, order="F")
    return values.text(source, units, encoding)
