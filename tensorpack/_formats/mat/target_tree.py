"""Write a stored tree as a version 5 MAT file, with a variable for each key of its root."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorpack._base.dtypes import STRING, Array
from tensorpack._base.errors import refusal
from tensorpack._base.notes import Note, NoteLog, Topic
from tensorpack._formats._shared.fitting import fit_tensor
from tensorpack._formats.mat import target as flat
from tensorpack._formats.mat.writer import Chars, NoFields, variable_writer
from tensorpack._io.output import atomic_file
from tensorpack._io.target import Target
from tensorpack._tensor.arrays import from_value
from tensorpack._tensor.core import Shape, Tensor
from tensorpack._tpk.tree.naming import ROOT_NAME
from tensorpack._tpk.tree.nodes import Kind, Label, TreeNode

Path = tuple[str, ...]

_INT64_VALUES = range(-(2**63), 2**63)
_UINT64_VALUES = range(2**64)
_BYTES_FOR_A_VALUE = 64  # Each value has a header and padding.
_BYTES_FOR_AN_ENTRY = 12  # A sparse matrix has a double and a 32-bit index for each.
_EXACT_DOUBLES = 2**53  # A double holds every integer below this.
_LARGEST_ASCII = 0x7F
_RUNS = (Label.LIST, Label.TUPLE, Label.SET, Label.FROZENSET)
# MATLAB has these, or has what differs from them only in Python's eyes.
_NATIVE_LABELS = ("", Label.CHAR, Label.SPARSE, Label.LIST, Label.TUPLE, Label.ORDERED_DICT)
_ARRAY_LABELS = (Label.NUMPY, Label.TORCH)

_RENAMED = Topic(
    "renamed",
    "Changed 1 key, to make it a MATLAB variable or field",
    "Changed {count} keys, to make them MATLAB variables or fields",
)
_NEAREST = Topic(
    "converted",
    "Wrote 1 value as the nearest kind that a MAT file has, such as [] for None",
    "Wrote {count} values as the nearest kinds that a MAT file has, such as [] for None",
)


def write_tree(
    target: Target,
    root: TreeNode,
    tensors: Mapping[str, Tensor],
    value_of: Callable[[TreeNode], Any],
) -> list[Note]:
    """`value_of` gives the Python value of a node. One variable at a time is held in memory."""
    write_variable = variable_writer(target.name)
    converter = _Converter(target.name, tensors, value_of)
    variables = {ROOT_NAME: root}
    if root.kind is Kind.DICT and root.label != Label.SPARSE:
        variables = converter.fields(root, ())
    with atomic_file(target) as file:
        file.write(flat.HEADER)
        for name, node in variables.items():
            write_variable(file, name, converter.variable(name, node))
    return converter.log.notes()


class _Converter:
    """Gives the value that SciPy writes as each node's MATLAB value."""

    def __init__(
        self, target: str, tensors: Mapping[str, Tensor], value_of: Callable[[TreeNode], Any]
    ) -> None:
        self.log = NoteLog()
        self._target = target
        self._tensors = tensors
        self._value_of = value_of
        self._size = 0  # of the variable so far

    def variable(self, name: str, node: TreeNode) -> Any:
        self._size = 0
        return self._value(node, (name,))

    def fields(self, node: TreeNode, path: Path) -> dict[str, TreeNode]:
        """A dict's values, each under an identifier for its key."""
        keys = [step for step, _ in node.entries()]
        values = (value for _, value in node.items())
        return dict(zip(self._identifiers(keys, path), values, strict=True))

    def _identifiers(self, keys: list[str], path: Path) -> list[str]:
        identifiers = flat.variable_names(keys)
        for key, identifier in zip(keys, identifiers, strict=True):
            if key != identifier:
                self.log.add(_RENAMED, f"{'.'.join((*path, key))!r} to {identifier!r}")
        return identifiers

    def _report(self, topic: Topic, path: Path) -> None:
        self.log.add(topic, ".".join(path))

    def _count(self, size: int, path: Path) -> None:
        self._size += size
        if self._size > flat.LARGEST_VARIABLE:
            cause = f"{path[0]!r} is past the 2 GiB that a MAT variable can hold"
            advice = "Read the .tpk in MATLAB with tpk_restore instead."
            raise refusal("cannot_represent", self._target, cause, advice)

    def _check_shape(self, shape: Shape, path: Path) -> None:
        """An empty or sparse array may have an axis that is too long for a MAT file."""
        if max(shape, default=0) > flat.LARGEST_VARIABLE:
            self._count(max(shape), path)

    def _value(self, node: TreeNode, path: Path) -> Any:
        self._count(_BYTES_FOR_A_VALUE, path)
        is_array = node.label in _ARRAY_LABELS and not _is_date(node)
        if node.kind is Kind.NONE or not (is_array or node.label in _NATIVE_LABELS):
            self._report(_NEAREST, path)
        if node.kind <= Kind.BYTES:
            is_number = node.label == Label.NUMPY and node.kind < Kind.TEXT and is_array
            return self._numpy_scalar(node, path) if is_number else self._scalar(node.value, path)
        if node.kind is Kind.TENSOR:
            return self._tensor(node, path)
        if node.kind is Kind.LIST:
            return _object_array((1, len(node.children)), self._values(node, path))
        if node.kind is Kind.CELL:
            self._check_shape(node.value, path)
            return _object_array(node.value, self._values(node, path))
        if node.kind is Kind.STRUCT:
            return self._struct_array(node, path)
        if node.label == Label.SPARSE:
            matrix = self._sparse(node, path)
            if matrix is not None:
                return matrix
            self._report(_NEAREST, path)
        fields = self.fields(node, path)
        return {key: self._value(value, (*path, key)) for key, value in fields.items()}

    def _scalar(self, value: Any, path: Path) -> Any:
        if value is None:
            return np.zeros((0, 0))
        if isinstance(value, str | bytes):
            self._count(len(value), path)
        if isinstance(value, bytes):
            self._report(_NEAREST, path)
            return np.frombuffer(value, np.uint8).reshape(1, len(value))
        if type(value) is not int:
            return value
        if value in _INT64_VALUES:
            return np.int64(value)
        if value in _UINT64_VALUES:
            return np.uint64(value)
        self._report(_NEAREST, path)
        return hex(value)  # Python refuses to write thousands of decimal digits.

    def _numpy_scalar(self, node: TreeNode, path: Path) -> Array:
        return self._matrix(from_value(self._value_of(node)), path)

    def _tensor(self, node: TreeNode, path: Path) -> Any:
        tensor = self._tensors[node.value]
        if node.label in _RUNS:  # It is a cell, as a shorter list is.
            self._count(tensor.size * _BYTES_FOR_A_VALUE, path)
            numbers = self._value_of(replace(node, label=Label.LIST))
            return _object_array((1, len(numbers)), [self._scalar(n, path) for n in numbers])
        array = self._matrix(tensor, path)
        if node.label in (Label.BYTES, Label.BYTEARRAY):
            return array.T
        if node.label == Label.CHAR:
            return self._char(array, path)
        if len(tensor.shape) < 2:
            self._report(flat.AS_COLUMNS, path)
        return array

    def _matrix(self, tensor: Tensor, path: Path) -> Array:
        name = ".".join(path)
        fitted = fit_tensor(self._target, name, tensor, flat.RULES, self.log)
        flat.check_size(self._target, name, fitted)
        self._count(fitted.nbytes, path)
        array = flat.as_matrix(fitted)
        if tensor.dtype is STRING and not all(map(flat.is_text, array.flat)):
            flat.encode_other_text(array)
            self._report(flat.AS_BYTES, path)
        return array

    def _char(self, units: Array, path: Path) -> Array | Chars:
        """Octave's chars are bytes of UTF-8, and outside ASCII those have no size in MATLAB."""
        is_ascii = units.dtype == np.uint8 and units.max(initial=0) <= _LARGEST_ASCII
        if is_ascii or units.dtype == np.uint16:
            return Chars(units.astype(np.uint16))
        self._report(_NEAREST, path)
        return units

    def _values(self, node: TreeNode, path: Path) -> list[Any]:
        return [self._value(value, (*path, step)) for step, value in node.entries()]

    def _struct_array(self, node: TreeNode, path: Path) -> Any:
        self._check_shape(node.value, path)
        fields = self._identifiers(node.field_names(), path)
        if not fields:
            return NoFields(_matrix_shape(node.value))
        values = self._values(node, path)
        array = np.empty(_matrix_shape(node.value), [(field, object) for field in fields])
        for position, field in enumerate(fields):
            array[field] = _object_array(node.value, values[position :: len(fields)])
        return array

    def _sparse(self, node: TreeNode, path: Path) -> Any:
        """A matrix of doubles or of logicals, or None if the array cannot be one exactly."""
        array = self._value_of(node)
        if isinstance(array, dict) or array.ndim != 2:
            return None
        self._count(_BYTES_FOR_AN_ENTRY * (array.nnz + array.shape[1]), path)
        self._check_shape(array.shape, path)
        matrix = array.tocsc()
        wide_type = {"b": bool, "c": np.complex128}.get(matrix.dtype.kind, np.float64)
        wide = matrix.astype(wide_type)
        if wide.dtype != matrix.dtype:
            if matrix.dtype.kind in "iu" and abs(wide.data).max(initial=0) >= _EXACT_DOUBLES:
                return None
            self.log.add(flat.RULES.widening, f"{'.'.join(path)} to {wide.dtype.name}")
        return wide


def _is_date(node: TreeNode) -> bool:
    """Whether a node is of NumPy's dates or durations, of which only the counts are written."""
    return str(node.detail("dtype"))[1:].startswith(("M8", "m8"))


def _matrix_shape(shape: Shape) -> Shape:
    return shape if len(shape) >= 2 else (math.prod(shape), 1)


def _object_array(shape: Shape, values: Sequence[Any]) -> Array:
    """A cell, from its values counted down the columns."""
    array = np.empty(len(values), object)
    for position, value in enumerate(values):  # A slice would take the values apart.
        array[position] = value
    return array.reshape(_matrix_shape(shape), order="F")
