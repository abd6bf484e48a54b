"""MAT files of version 7.3, which are HDF5 files. HDF5 lists each array's axes in reverse.

A variable is a dataset or a group, and its attributes give its MATLAB class. Cells and struct
arrays hold references to datasets and groups. This module runs in the child process.
"""

from functools import partial
from typing import Any

import h5py
import numpy as np

from tensorpack._base.dtypes import BY_NAME, Array, DType, from_numpy
from tensorpack._base.notes import Topic
from tensorpack._formats.mat import values
from tensorpack._formats.mat.objects import read_graph_with_objects
from tensorpack._source.graph import Branch, Edge, Omitted, Plain, TensorLeaf, Vertex
from tensorpack._source.nested import add_graph
from tensorpack._source.source import Source
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import Shape, Tensor, computed

_INTEGER_CLASSES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_NUMERIC_CLASSES = {
    "double": BY_NAME["float64"],
    "canonical empty": BY_NAME["float64"],  # A cell or a field that was never set.
    "single": BY_NAME["float32"],
    "logical": BY_NAME["bool"],
    **{name: BY_NAME[name] for name in _INTEGER_CLASSES},
}
# The values of the attribute MATLAB_object_decode.
_FUNCTION_HANDLE = 1
_OLD_STYLE_OBJECT = 2  # It is stored as a struct.
_OPAQUE = 3

_ABSENT_FIELDS = Topic(
    "left_out",
    "Left out 1 field that its struct lists, but that the file does not hold",
    "Left out {count} fields that their structs list, but that the file does not hold",
)


def read(source: Source) -> None:
    with source.parsing("the MAT file"):
        file = source.resources.enter_context(h5py.File(source.file.stream(), "r"))
        # The groups #refs# and #subsystem# hold what the variables refer to.
        names = [name for name in file if not name.startswith("#")]
        variables = Branch([Edge(name, _member(source, file, name)) for name in names])
        read_subsystem = partial(_read_subsystem, source, file)
        describe = partial(_describe, source)
        graph = read_graph_with_objects(source, variables, read_subsystem, describe, _address)
        add_graph(source, graph)


def _read_subsystem(source: Source, file: Any) -> list[Any]:
    """The items of the cell that holds the file's objects."""
    stored = file
    for name in ("#subsystem#", "MCOS"):
        if name not in stored:
            return []
        stored = _member(source, stored, name)
    return _referred_to(source, stored)


def _address(stored: Any) -> int:
    """Where a group or a dataset lies in the file, whichever reference led to it."""
    return int(h5py.h5o.get_info(stored.id).addr)


def _member(source: Source, group: Any, key: Any) -> Any:
    """What a name in a group, or a reference, leads to. It must not lie in another file."""
    is_link = isinstance(key, str) and not isinstance(group.get(key, getlink=True), h5py.HardLink)
    if not is_link:
        stored = group[key]
        if isinstance(stored, h5py.Group) or not (stored.external or stored.is_virtual):
            return stored
    raise source.error(
        f"{group.name!r:.200} has a link or data outside the file, which MATLAB never writes",
        "unsupported",
        "Load it in MATLAB and save it again.",
    )


def _describe(source: Source, stored: Any) -> Vertex | values.Opaque:
    """The vertex for a group or a dataset."""
    kind_of_object = stored.attrs.get("MATLAB_object_decode", _OLD_STYLE_OBJECT)
    if kind_of_object == _OLD_STYLE_OBJECT:
        return _describe_array(source, stored)
    if kind_of_object == _FUNCTION_HANDLE:
        return values.function_handle()
    if kind_of_object == _OPAQUE and isinstance(stored, h5py.Group):  # An enumeration.
        return values.Opaque(_struct(source, stored))
    if kind_of_object == _OPAQUE and stored.dtype.name == "uint32":  # A reference.
        return values.Opaque(TensorLeaf(_lazy_part(source, stored)))
    return values.unknown_object()


def _describe_array(source: Source, stored: Any) -> Vertex:
    attrs = stored.attrs
    class_name = _class_name(stored)
    if "MATLAB_sparse" in attrs:
        return _sparse(source, stored, _NUMERIC_CLASSES[class_name])
    if attrs.get("MATLAB_empty"):
        return _empty(source, stored, class_name)
    if isinstance(stored, h5py.Group):
        return _struct(source, stored)
    if h5py.check_ref_dtype(stored.dtype):
        return values.cell(_shape(stored), _referred_to(source, stored))
    if class_name == "char":
        return _text(source, stored)
    if class_name in _NUMERIC_CLASSES:
        return values.full_array(source, _numbers(source, stored, _NUMERIC_CLASSES[class_name]))
    if not class_name and stored.dtype.kind in "biuf":  # Another program added this dataset.
        return TensorLeaf(_lazy_part(source, stored))
    return values.unknown_object()


def _class_name(stored: Any) -> str:
    name = stored.attrs.get("MATLAB_class", "")
    return name.decode("latin-1") if isinstance(name, bytes) else str(name)


def _shape(dataset: Any) -> Shape:
    """MATLAB's size of a dataset, which has at least two dimensions."""
    missing_axes = max(2 - dataset.ndim, 0)
    return tuple(reversed(dataset.shape)) + (1,) * missing_axes


def _read(source: Source, dataset: Any, field: str | None = None) -> Array:
    """A whole dataset, or one field of its elements, in MATLAB's shape."""
    source.check_expansion(dataset.size * dataset.dtype.itemsize)
    selected = dataset if field is None else dataset.fields(field)
    array = np.asarray(selected[()]).T.reshape(_shape(dataset))
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _vector(source: Source, dataset: Any, field: str | None = None) -> Array:
    return _read(source, dataset, field).ravel("F")


def _referred_to(source: Source, references: Any) -> list[Any]:
    file = references.file
    return [_member(source, file, reference) for reference in _vector(source, references)]


def _struct(source: Source, group: Any) -> Branch:
    fields = _field_names(source, group)
    members = {name: _member(source, group, name) for name in group}
    absent = Omitted(_ABSENT_FIELDS)
    is_array = len(members) > 0 and all(map(_is_field_of_array, members.values()))
    if not is_array:
        return values.struct((1, 1), fields, [members.get(name, absent) for name in fields])
    first_member = next(iter(members.values()))
    by_field = {name: _referred_to(source, member) for name, member in members.items()}
    columns = [by_field.get(name) or [absent] * first_member.size for name in fields]
    items = [item for element in zip(*columns, strict=True) for item in element]
    return values.struct(_shape(first_member), fields, items)


def _field_names(source: Source, group: Any) -> list[str]:
    """A struct's fields in MATLAB's order, and after them any members that it does not list."""
    listed = group.attrs.get("MATLAB_fields", ())
    if isinstance(listed, h5py.Reference):  # A long list is too large for an attribute.
        listed = _vector(source, _member(source, group.file, listed))
    names = [letters.tobytes().decode() for letters in listed]
    return list(dict.fromkeys([*names, *group]))


def _is_field_of_array(stored: Any) -> bool:
    """In a struct array, each field is a dataset that has a reference for each element.

    A cell in a lone struct is such a dataset too, but it has a class.
    """
    if not isinstance(stored, h5py.Dataset) or "MATLAB_class" in stored.attrs:
        return False
    return h5py.check_ref_dtype(stored.dtype) is not None


def _text(source: Source, dataset: Any) -> Plain:
    codes = _read(source, dataset)
    # MATLAB stores UTF-16, and some other writers store UTF-32 where that would need pairs.
    if codes.dtype.itemsize > 2:
        return values.text(source, codes.astype("<u4"), "utf-32-le")
    return values.text(source, codes.astype("<u2"), "utf-16-le")


def _numbers(source: Source, dataset: Any, class_type: DType) -> values.Numbers:
    if dataset.dtype.names is None:
        return values.Numbers(class_type, _lazy_part(source, dataset))
    real = _lazy_part(source, dataset, "real")
    imaginary = _lazy_part(source, dataset, "imag")
    return values.Numbers(class_type, real, imaginary)


def _lazy_part(source: Source, dataset: Any, field: str | None = None) -> Tensor:
    """A dataset of numbers, or one field of a dataset of complex numbers, as it is stored."""
    stored_type = dataset.dtype if field is None else dataset.dtype[field]
    dtype = from_numpy(stored_type)
    if dtype is None or stored_type.kind not in "biuf":
        raise ValueError(f"the numeric array {dataset.name!r} holds {stored_type.name}")
    return computed(dtype, _shape(dataset), partial(_read, source, dataset, field), "F")


def _empty(source: Source, dataset: Any, class_name: str) -> Vertex:
    """An array with no elements, or a struct with no fields. Its dataset holds its size."""
    shape = tuple(int(length) for length in _vector(source, dataset))
    if class_name == "struct":
        return values.struct(shape, fields=[], items=[])
    if class_name == "char":
        return values.empty_text(shape)
    if class_name != "cell" and class_name not in _NUMERIC_CLASSES:
        return values.unknown_object()
    if 0 not in shape:
        raise ValueError(f"{dataset.name!r} is marked as empty but has elements")
    if class_name == "cell":
        return values.cell(shape, [])
    return TensorLeaf(from_array(np.empty(shape, _NUMERIC_CLASSES[class_name].numpy)))


def _sparse(source: Source, group: Any, class_type: DType) -> TensorLeaf:
    column_starts = _vector(source, _member(source, group, "jc"))
    shape = (int(group.attrs["MATLAB_sparse"]), len(column_starts) - 1)
    if "data" in group:
        rows = _vector(source, _member(source, group, "ir"))
        data = _member(source, group, "data")
        fields = [None] if data.dtype.names is None else ["real", "imag"]
        parts = [_vector(source, data, field) for field in fields]
    else:  # A matrix of zeros has neither rows nor data.
        rows = np.empty(0, np.int64)
        parts = [np.empty(0, class_type.numpy)]
    numbers = values.Numbers(class_type, *map(from_array, parts))
    return values.sparse_matrix(source, shape, from_array(column_starts), from_array(rows), numbers)
