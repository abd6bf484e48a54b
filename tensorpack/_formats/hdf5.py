"""Any HDF5 file. `_shared.hdf5` reads its groups and datasets.

Keras and Octave store more in a file than its paths and shapes show. This module hands a model of
Keras's to that format, and reads Octave's variables itself. With `--format hdf5` neither happens,
and every dataset comes as it is stored.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tensorpack._base.dtypes import BOOL, BY_NAME, STRING, Array, DType
from tensorpack._formats import keras
from tensorpack._formats._shared.hdf5.objects import Dataset, Group, Member, add_objects, read_root
from tensorpack._formats._shared.hdf5.objects import describe as describe_hdf5
from tensorpack._formats._shared.outline import OutlineLayer
from tensorpack._formats.keras.outline import layers_of
from tensorpack._formats.mat import values
from tensorpack._formats.table import Abilities
from tensorpack._source.graph import Branch, Edge, TensorLeaf, Vertex
from tensorpack._source.source import Source
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import Shape, Tensor, from_elements, to_array
from tensorpack._tpk.layout.header import MAX_RANK


def read(source: Source) -> None:
    add_root(source, read_root(source, source.file))


def add_root(source: Source, root: Group) -> None:
    if source.options.format == "hdf5":
        add_objects(source, root)
    elif keras.claims_root(root):
        source.format = "keras"
        keras.read_hdf5(source, root)
    else:
        add_objects(source, root, partial(_describe_octave, source))


def list_layers(source: Source) -> Iterator[OutlineLayer]:
    """Only a model of Keras's has any."""
    read(source)
    return layers_of(source) if source.format == "keras" else iter(())


ABILITIES = Abilities(read=read, list_layers=list_layers, is_template=True)


# The variables that Octave's `save -hdf5` writes. They become what they would be in a MAT file.
#
# A variable is a group with two members: `type`, the name of its type, and `value`. HDF5 lists each
# array's axes in the reverse of Octave's order.

_VARIABLE_MARK = "OCTAVE_NEW_FORMAT"
_EMPTY_MARK = "OCTAVE_EMPTY_MATRIX"  # The value is then the array's size.
_RANGE_LENGTH = "OCTAVE_RANGE_NELEM"
_TEXT_TYPES = ("string", "sq_string", "null_string", "null_sq_string")
_RANGE_TYPES = ("range", "double_range")


def _describe_octave(source: Source, stored: Group | Dataset) -> Vertex:
    """The vertex of a variable. Anything else keeps its groups and datasets."""
    if isinstance(stored, Group) and _VARIABLE_MARK in stored.attributes:
        with source.parsing("one of Octave's variables"):
            vertex = _variable(source, stored)
        if vertex is not None:
            return vertex
    return describe_hdf5(stored)


def _variable(source: Source, variable: Group) -> Vertex | None:
    """None stands for a type that is not known here, such as a function handle."""
    type_name = _type_name(variable)
    value = variable.members.get("value")
    if _EMPTY_MARK in variable.attributes:
        return _empty(type_name, _size(value))
    if isinstance(value, Group):
        return _container(source, type_name, value)
    if type_name in _TEXT_TYPES:
        characters = _in_octave_order(_tensor(value))
        source.check_expansion(characters.nbytes)
        return values.text(source, to_array(characters), "utf-8")
    if type_name in _RANGE_TYPES:
        return _range(value)
    if type_name == "bool" or type_name.endswith(("scalar", "matrix")):
        return values.full_array(source, _numbers(type_name, value))
    return None


def _container(source: Source, type_name: str, value: Group) -> Vertex | None:
    members = value.members
    if type_name == "scalar struct":
        return Branch([Edge(name, member) for name, member in members.items()])
    if type_name == "cell":
        return values.cell(*_cell_content(value))
    if type_name == "struct":
        return _struct_array(value)
    if type_name.startswith("sparse"):
        shape = _size(members["nr"]) + _size(members["nc"])
        column_starts = _tensor(members["cidx"])
        rows = _tensor(members["ridx"])
        numbers = _numbers(type_name, members["data"])
        return values.sparse_matrix(source, shape, column_starts, rows, numbers)
    return None


def _cell_content(value: Group) -> tuple[Shape, list[Member]]:
    """The items of a cell are named _0, _1 and so on, with zeros in front to one length."""
    shape = _size(value.members["dims"])[::-1]
    names = sorted(value.members.keys() - {"dims"}, key=lambda name: int(name.removeprefix("_")))
    return shape, [value.members[name] for name in names]


def _struct_array(value: Group) -> Branch:
    """Each field is a cell, with an item for each element of the array."""
    shape: Shape = (0, 0)
    columns: list[list[Member]] = []
    for field in value.members.values():
        if not isinstance(field, Group):
            raise ValueError("a field of a struct array is not a variable")
        cell = field.subgroup("value")
        if cell is None:  # The array is empty.
            columns.append([])
            continue
        shape, items = _cell_content(cell)
        columns.append(items)
    by_element = [item for element in zip(*columns, strict=True) for item in element]
    return values.struct(shape, list(value.members), by_element)


def _empty(type_name: str, shape: Shape) -> Vertex:
    if 0 not in shape:
        raise ValueError("an array is marked as empty but has elements")
    if type_name in _TEXT_TYPES:
        return values.empty_text(shape)
    if type_name == "cell":
        return values.cell(shape, [])
    return TensorLeaf(from_array(np.empty(shape, _empty_array_type(type_name).numpy)))


def _empty_array_type(type_name: str) -> DType:
    words = type_name.split()
    if "complex" in words:
        return BY_NAME["complex64" if "float" in words else "complex128"]
    if "float" in words:
        return BY_NAME["float32"]
    return BY_NAME.get(words[0], BY_NAME["float64"])  # "bool matrix", "int8 matrix" and the like


def _range(value: Member | None) -> TensorLeaf | None:
    """A row such as 1:5, of which the file has only the ends, the step and the length."""
    if not isinstance(value, Dataset) or _RANGE_LENGTH not in value.attributes:
        return None
    length = int(value.attributes[_RANGE_LENGTH])
    parts = _fields(value)
    base = _number(parts["base"])
    step = _number(parts["increment"])
    limit = _number(parts["limit"]) if step else base

    def elements(start: int, stop: int) -> Array:
        with np.errstate(all="ignore"):
            row = base + np.arange(start, stop) * step
        if start == 0:
            row[0] = base  # The sum would lose a negative zero.
        # Rounding may carry the last element past the limit, and Octave then gives the limit.
        return np.minimum(row, limit) if step > 0 else np.maximum(row, limit)

    return TensorLeaf(from_elements(BY_NAME["float64"], (1, length), elements))


def _numbers(type_name: str, value: Member | None) -> values.Numbers:
    parts = _fields(value)
    if "real" in parts:
        real = _in_octave_order(parts["real"])
        return values.Numbers(real.dtype, real, _in_octave_order(parts["imag"]))
    numbers = _in_octave_order(parts[""])
    return values.Numbers(BOOL if "bool" in type_name else numbers.dtype, numbers)


def _in_octave_order(tensor: Tensor) -> Tensor:
    """The same bytes, as a column-major array of at least two dimensions."""
    missing_axes = max(2 - len(tensor.shape), 0)
    shape = tensor.shape[::-1] + (1,) * missing_axes
    return tensor.derive(replace(tensor, shape=shape, order="F"), "octave")


def _type_name(variable: Group) -> str:
    member = variable.members.get("type")
    tensor = member.tensor if isinstance(member, Dataset) else None
    if tensor is None or tensor.dtype is not STRING or tensor.size != 1:
        return ""
    return str(to_array(tensor).item())


def _fields(member: Member | None) -> dict[str, Tensor]:
    """The numbers of a dataset, by the name of their field. That is "" if it has no fields."""
    if not isinstance(member, Dataset):
        raise ValueError("a dataset is missing")
    tensors = {}
    for field in member.fields:
        if field.tensor is None or field.tensor.dtype.kind not in ("int", "uint", "float"):
            raise ValueError("a dataset does not hold numbers")
        tensors[".".join(field.path)] = field.tensor
    return tensors


def _tensor(member: Member | None) -> Tensor:
    return _fields(member)[""]


def _number(tensor: Tensor) -> float:
    if tensor.size != 1:
        raise ValueError("an array is in the place of a number")
    return float(to_array(tensor).item())


def _size(member: Member | None) -> Shape:
    tensor = _tensor(member)
    if tensor.size > MAX_RANK:
        raise ValueError("an array has too many dimensions")
    return tuple(int(length) for length in to_array(tensor).flat)
