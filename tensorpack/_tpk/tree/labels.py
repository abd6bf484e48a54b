"""A builder for each of SPEC.md's labels.

`save` and every format that keeps a tree make their labelled nodes here, so one value gets one node
wherever it comes from. `nodes` itself labels only runs and text that UTF-8 cannot hold.
"""

import re
import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from tensorpack._base.dtypes import BY_NAME, STRING, Array, from_numpy
from tensorpack._base.notes import Topic
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import Shape, Tensor
from tensorpack._tpk.tree.nodes import (
    Kind,
    Label,
    TreeNode,
    cell_node,
    dict_node,
    is_unicode,
    list_node,
    record_items,
    record_node,
    run_node,
    scalar_node,
    tensor_node,
)

Items: TypeAlias = Iterable[tuple[TreeNode, TreeNode]]  # a dict's keys and values

# Each of these is one array, although several tensors store it.
ARRAYS_IN_PARTS = (
    Label.SPARSE,
    Label.NUMPY_MASKED,
    Label.NUMPY_STRUCTURED,
    Label.TORCH_QUANTIZED,
    Label.TORCH_SUBCLASS,
    Label.MATLAB_COMPLEX,
)
# Each of these is a dict of the fixed parts of one value.
VALUES_IN_PARTS = (
    Label.RANGE,
    Label.BYTES_IO,
    Label.TIMEDELTA,
    Label.RANDOM,
    Label.NUMPY_RANDOM,
    Label.TORCH_GENERATOR,
)
# The detail `class` of these names a class that comes back only if the caller lists it.
WITH_LISTED_CLASS = (
    Label.OBJECT,
    Label.INSTANCE,
    Label.CLASS,
    Label.OMEGACONF,
    Label.TORCH_SUBCLASS,
)


@lru_cache(maxsize=1024)
def _details(class_name: str | None = None, **others: Hashable) -> TreeNode | None:
    """The node of the details that are not None or False.

    Equal details mostly share one node, which keeps the tree of many tensors small.
    """
    details = {"class": class_name, **others}
    given = {key: item for key, item in details.items() if item is not None and item is not False}
    return record_node(given) if given else None


# Python's values.

SEQUENCE_LABELS: dict[type, str] = {
    list: "",
    tuple: Label.TUPLE,
    set: Label.SET,
    frozenset: Label.FROZENSET,
}
MAPPING_LABELS: dict[type, str] = {
    dict: "",
    defaultdict: "",
    OrderedDict: Label.ORDERED_DICT,
    Counter: Label.COUNTER,
}
PLAIN_DICT = Topic(
    "converted",
    "1 defaultdict comes back as a dict, without its default",
    "{count} defaultdicts come back as dicts, without their defaults",
)


def sequence(
    cls: type, items: Sequence[Any], nodes_of: Callable[[Sequence[Any]], Iterable[TreeNode]]
) -> TreeNode:
    """One of `SEQUENCE_LABELS`. `nodes_of` is called only if the items are no run of numbers."""
    label = SEQUENCE_LABELS[cls]
    return run_node(items, label) or list_node(nodes_of(items), label)


def mapping(cls: type, items: Items, versions: TreeNode | None = None) -> TreeNode:
    """One of `MAPPING_LABELS`. `versions` is the attribute `_metadata` of a PyTorch state dict."""
    details = None if versions is None else record_node({"_metadata": versions})
    return dict_node(items, MAPPING_LABELS[cls], details)


def byte_array(value: bytearray) -> TreeNode:
    return replace(scalar_node(bytes(value)), label=Label.BYTEARRAY)


def path(class_name: str, posix_text: str) -> TreeNode:
    return replace(scalar_node(posix_text), label=Label.PATH, details=_details(class_name))


def deque(items: Iterable[TreeNode], maxlen: int | None) -> TreeNode:
    return replace(list_node(items, Label.DEQUE), details=_details(maxlen=maxlen))


def integer_range(start: int, stop: int, step: int) -> TreeNode:
    return record_node({"start": start, "stop": stop, "step": step}, Label.RANGE)


def bytes_io(content: bytes, position: int) -> TreeNode:
    return record_node({"content": content, "position": position}, Label.BYTES_IO)


def date_or_time(value: Any, zone: str | None, zone_name: str | None) -> TreeNode:
    """`zone` is a key of the time zone database, and `zone_name` the name of a fixed offset."""
    fold = bool(getattr(value, "fold", 0))
    details = _details(type(value).__name__, fold=fold, zone=zone, zone_name=zone_name)
    return TreeNode(Kind.TEXT, value.isoformat(), label=Label.DATETIME, details=details)


def duration(days: int, seconds: int, microseconds: int) -> TreeNode:
    parts = {"days": days, "seconds": seconds, "microseconds": microseconds}
    return record_node(parts, Label.TIMEDELTA)


def python_generator(version: int, state: Sequence[int], gauss_next: float | None) -> TreeNode:
    """A `random.Random`, from what its `getstate` gives."""
    return record_node({"version": version, "state": state, "gauss_next": gauss_next}, Label.RANDOM)


# Objects of any other class, whose name follows that of its module and a dot.


def instance(class_name: str, fields: Items) -> TreeNode:
    return dict_node(fields, Label.OBJECT, _details(class_name))


def can_stand_for_object(value: TreeNode) -> bool:
    """Whether `made_from` takes a node: it is a plain scalar or a tuple."""
    if value.kind is Kind.LIST:
        return value.label == Label.TUPLE
    return value.kind <= Kind.BYTES and not value.label


def made_from(class_name: str, value: TreeNode, member_name: str | None = None) -> TreeNode:
    """An object that one value stands for, such as an enum's member."""
    return replace(value, label=Label.INSTANCE, details=_details(class_name, name=member_name))


def class_itself(class_name: str) -> TreeNode:
    return TreeNode(Kind.TEXT, class_name, label=Label.CLASS, details=_details(class_name))


def config(
    class_name: str, content: TreeNode, root: TreeNode | None = None, keys: Sequence[TreeNode] = ()
) -> TreeNode:
    """One of OmegaConf's containers, from a dict or a list. `keys` lead to it from `root`.

    An interpolation starts at the root, so a part of a config that has one needs all the rest.
    """
    details: dict[str, Any] = {"class": class_name}
    if root is not None:
        details |= {"root": root, "keys": keys}
    return replace(content, label=Label.OMEGACONF, details=record_node(details))


# NumPy's values.

ARRAY_CLASSES = ("matrix", "recarray")  # the subclasses of ndarray that a tree records
CODE_UNITS = {"S": "uint8", "U": "uint32"}  # for each kind of fixed-width text
FOREIGN_BYTE_ORDER = "big" if sys.byteorder == "little" else "little"
VARIABLE_TEXT = "T"  # NumPy 2's StringDType

# NumPy's own parser takes much more than this, and is not meant for text from a file.
_TYPE_STRING = re.compile(r"[<>|]([biufcSU]\d{1,9}|O|[Mm]8(\[([1-9]\d{0,8})?[a-zA-Z]{1,2}\])?)")


def type_text(dtype: np.dtype[Any]) -> str | None:
    """A type as the detail `dtype` writes it, or None if a tree cannot hold the type."""
    if dtype.kind == VARIABLE_TEXT and dtype == np.dtype(VARIABLE_TEXT):
        return VARIABLE_TEXT
    stored = from_numpy(dtype)
    if stored not in (None, STRING) and dtype.isnative:
        return dtype.name
    if (stored is not None or dtype.kind in "Mm") and _TYPE_STRING.fullmatch(dtype.str):
        return dtype.str
    return None


def parse_type(text: str) -> np.dtype[Any]:
    """The reverse of `type_text`. Any other text raises a ValueError."""
    if text in BY_NAME:
        return BY_NAME[text].numpy
    if text == VARIABLE_TEXT or _TYPE_STRING.fullmatch(text):
        dtype: np.dtype[Any] = np.dtype(text)
        return dtype
    raise ValueError(f"{text!r} is not a NumPy type")


def numpy_dtype(dtype: np.dtype[Any]) -> TreeNode:
    """A type that has a `type_text`."""
    return TreeNode(Kind.TEXT, type_text(dtype), label=Label.NUMPY_DTYPE)


def numpy_scalar(value: Any) -> TreeNode:
    """A plain value holds a scalar exactly, so a list of a million needs no tensors."""
    dtype = value.dtype
    if dtype.kind == "S":
        node = TreeNode(Kind.BYTES, bytes(value))
    elif dtype.kind == "U":
        node = scalar_node(str.__str__(value))
    elif dtype.kind in "Mm":
        node = scalar_node(int(value.view(np.int64)))
    else:
        node = scalar_node(value.item())
    return replace(node, label=Label.NUMPY, details=_details(dtype=type_text(dtype)))


def numpy_array(
    values: TreeNode, dtype: np.dtype[Any], class_name: str | None, axis_order: Shape | None
) -> TreeNode:
    """An array, from the tensor or the cell of its values. A plain array needs no label."""
    needs_type = dtype.kind in "MmSUT"
    details = _details(
        class_name,
        dtype=type_text(dtype) if needs_type else None,
        byte_order=None if dtype.isnative or needs_type else FOREIGN_BYTE_ORDER,
        axis_order=axis_order,
    )
    if details is None or values.label:
        return values
    return replace(values, label=Label.NUMPY, details=details)


def fits_in_strings(text: Array) -> bool:
    """Whether a tensor of strings brings an array of fixed-width text back."""
    return text.dtype.kind == "S" or all(map(is_unicode, text.ravel().tolist()))


def code_units(text: Array) -> Tensor:
    """Fixed-width text as numbers along one more axis, for text that strings cannot hold."""
    unit = np.dtype(CODE_UNITS[text.dtype.kind]).newbyteorder(text.dtype.byteorder)
    return from_array(text[..., np.newaxis].view(unit))


def field_titles(dtype: np.dtype[Any], names: Iterable[str]) -> tuple[Any, ...]:
    """The title of each of a structured type's fields, or None where a field has none."""
    fields: Any = dtype.fields
    return tuple(fields[name][2] if len(fields[name]) > 2 else None for name in names)


def structured(
    columns: Mapping[str, TreeNode], dtype: np.dtype[Any], shape: Shape, class_name: str | None
) -> TreeNode:
    """A structured array, as an array for each field, so that other readers see plain tensors."""
    fields: Any = dtype.fields
    titles = field_titles(dtype, columns)
    details = _details(
        class_name,
        shape=shape,
        offsets=tuple(fields[name][1] for name in columns),
        itemsize=dtype.itemsize,
        aligned=dtype.isalignedstruct,
        titles=titles if any(title is not None for title in titles) else None,
    )
    return record_node(columns, Label.NUMPY_STRUCTURED, details)


def masked(data: TreeNode, mask: TreeNode, fill_value: TreeNode, is_hard: bool = False) -> TreeNode:
    parts = {"data": data, "mask": mask, "fill_value": fill_value}
    return record_node(parts, Label.NUMPY_MASKED, _details(hard_mask=is_hard))


def numpy_generator(
    class_name: str, state: dict[str, Any], seed: dict[str, Any] | None
) -> TreeNode:
    """A random generator, from its `state` and that of its SeedSequence, with lists for arrays.

    It holds no tensor, so no filter or cast can break it, and one in two places stays one.
    """
    parts = state if seed is None else {**state, "seed_sequence": seed}
    return record_node(parts, Label.NUMPY_RANDOM, _details(class_name))


# Sparse arrays.

TORCH_CLASS = "torch"

_COMPRESSED = ("pointers", "indices", "values")
# The tensors of each format, in the order in which torch takes them.
SPARSE_PARTS = {
    "csr": _COMPRESSED,
    "csc": _COMPRESSED,
    "bsr": _COMPRESSED,
    "bsc": _COMPRESSED,
    "coo": ("indices", "values"),
    "dia": ("offsets", "values"),
}
TORCH_SPARSE_FORMATS = ("csr", "csc", "bsr", "bsc", "coo")

_SCIPY_FORMATS = {"csr": "csr", "csc": "csc", "bsr": "bsr", "coo": "coo", "dia": "dia"}
_SCIPY_FORMATS |= {"lil": "csr", "dok": "coo"}
# The format in which each of SciPy's classes is stored.
SCIPY_CLASSES = {
    f"{format}_{family}": stored_as
    for format, stored_as in _SCIPY_FORMATS.items()
    for family in ("array", "matrix")
}


def sparse(
    format: str, shape: Shape, parts: Iterable[Tensor], class_name: str | None = None, **flags: bool
) -> TreeNode:
    """A sparse array, from its `SPARSE_PARTS`. Only torch's arrays have `flags`."""
    fields: dict[str, Any] = {"format": format, "shape": [int(size) for size in shape]}
    fields.update(zip(SPARSE_PARTS[format], map(tensor_node, parts), strict=True))
    # MATLAB's matrices have no class, and come back as csc_array.
    details = None if class_name == "csc_array" else _details(class_name, **flags)
    return record_node(fields, Label.SPARSE, details)


# Torch's values.


def torch_tensor(
    values: TreeNode,
    requires_grad: bool = False,
    parameter: bool = False,
    axis_order: Shape | None = None,
) -> TreeNode:
    """A dense tensor of torch's, from the node of its values."""
    details = _details(requires_grad=requires_grad, parameter=parameter, axis_order=axis_order)
    return tensor_node(values.value, Label.TORCH, details)


def torch_parameter(tensor: TreeNode, requires_grad: bool) -> TreeNode:
    """A node from `torch_tensor` or `sparse` as a parameter. Any other node stays as it is."""
    if tensor.label == Label.SPARSE:
        flags = {"coalesced": tensor.detail("coalesced"), "requires_grad": requires_grad}
        return replace(tensor, details=_details(TORCH_CLASS, **flags, parameter=True))
    if tensor.label != Label.TORCH:
        return tensor
    axes = tensor.detail_node("axis_order")
    axis_order = None if axes is None else tuple(axis.value for axis in axes.children)
    return torch_tensor(tensor, requires_grad, parameter=True, axis_order=axis_order)


def torch_dtype(name: str) -> TreeNode:
    return TreeNode(Kind.TEXT, name.removeprefix("torch."), label=Label.TORCH_DTYPE)


def torch_device(name: str) -> TreeNode:
    return replace(scalar_node(name), label=Label.TORCH_DEVICE)


def torch_size(sizes: Iterable[int]) -> TreeNode:
    return list_node(map(scalar_node, sizes), Label.TORCH_SIZE)


def torch_generator(device: str, state: bytes) -> TreeNode:
    return record_node({"device": device, "state": state}, Label.TORCH_GENERATOR)


QUANTIZED_CLASS = "tensorpack.Quantized"  # of the object that a source's quantized tensor becomes


def quantized_parts(values: TreeNode, scale: TreeNode, zero_point: TreeNode, axis: Any) -> Items:
    return record_items({"values": values, "scale": scale, "zero_point": zero_point, "axis": axis})


def torch_quantized(parts: Items) -> TreeNode:
    """One of torch's own quantized tensors, from its `quantized_parts`."""
    return dict_node(parts, Label.TORCH_QUANTIZED)


FLATTEN_CONTEXT = "flatten_context"


def torch_subclass(
    class_name: str, tensors: Mapping[str, TreeNode], context: TreeNode, **details: Hashable
) -> TreeNode:
    """A subclass of torch's tensor, from the two things that its `__tensor_flatten__` gives."""
    parts = {**tensors, FLATTEN_CONTEXT: context}
    return record_node(parts, Label.TORCH_SUBCLASS, _details(class_name, **details))


def pickled_subclass(
    class_name: str, attributes: Items, dtype: str, shape: Shape, strides: Shape
) -> TreeNode:
    """Such a subclass as a pickle has it: an object with the type and the shape of a tensor."""
    details = _details(class_name, dtype=dtype.removeprefix("torch."), shape=shape, strides=strides)
    return dict_node(attributes, Label.OBJECT, details)


# JAX's values.


def weak_scalar(value: Tensor) -> TreeNode:
    """An array that takes the type of whatever it meets, as a Python number does."""
    return tensor_node(value, Label.NUMPY, _details(weak_type=True))


def jax_key(data: Tensor, implementation: str) -> TreeNode:
    return tensor_node(data, Label.JAX_KEY, _details(implementation=implementation))


# MATLAB's values.


def char_array(units: Array) -> TreeNode:
    """A char array, from UTF-16 code units as uint16, or UTF-8 code units as uint8."""
    return tensor_node(from_array(units), Label.CHAR)


def string_array(shape: Shape, texts: Iterable[str | None]) -> TreeNode:
    """A string array, from its texts down the columns. None is a missing string."""
    return cell_node(shape, map(scalar_node, texts), Label.MATLAB_STRING)


def matlab_map(items: Items, types: Mapping[str, str]) -> TreeNode:
    """A `containers.Map`. `types` has its KeyType and its ValueType."""
    return dict_node(items, Label.MATLAB_MAP, _details(**types))


def complex_integers(real: TreeNode, imaginary: TreeNode) -> TreeNode:
    return record_node({"real": real, "imag": imaginary}, Label.MATLAB_COMPLEX)
