"""The nodes of a stored tree, and the ways to make them."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, StrEnum
from typing import Any

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.names import key_text
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import Shape, Tensor

MAX_DEPTH = 100
MAX_EXPANDED_SIZE = 1 << 30  # of the table, if a shared node were written out at each place

# From these lengths on, a run of numbers or of bytes is stored as a tensor, outside the index.
_SHORTEST_RUN = 64
_SHORTEST_BYTE_RUN = 1024
_RUN_TYPES: dict[type, str] = {bool: "bool", int: "int64", float: "float64"}


class Kind(IntEnum):
    """What a node is. Every reader of trees knows every kind."""

    NONE = 1
    BOOL = 2
    INT = 3
    FLOAT = 4
    COMPLEX = 5
    TEXT = 6
    BYTES = 7
    TENSOR = 8
    LIST = 9
    DICT = 10
    CELL = 11
    STRUCT = 12


class Label(StrEnum):
    """What a node was in the language that wrote it. A reader may ignore a label."""

    LIST = "list"
    TUPLE = "tuple"
    SET = "set"
    FROZENSET = "frozenset"
    BYTES = "bytes"
    BYTEARRAY = "bytearray"
    STR = "str"
    PATH = "path"
    ORDERED_DICT = "OrderedDict"
    COUNTER = "Counter"
    OBJECT = "object"
    CHAR = "char"
    SPARSE = "sparse"
    NUMPY = "numpy"
    NUMPY_DTYPE = "numpy.dtype"
    NUMPY_MASKED = "numpy.masked"
    NUMPY_STRUCTURED = "numpy.structured"
    TORCH = "torch"
    TORCH_DEVICE = "torch.device"
    TORCH_DTYPE = "torch.dtype"
    TORCH_SIZE = "torch.Size"
    MATLAB_COMPLEX = "matlab.complex"
    MATLAB_MAP = "matlab.Map"
    MATLAB_STRING = "matlab.string"


_RUN_LABELS = (Label.LIST, Label.TUPLE, Label.SET, Label.FROZENSET, Label.BYTES, Label.BYTEARRAY)


@dataclass(eq=False, repr=False, slots=True)
class TreeNode:
    """One value of a stored tree. It is not changed once it is made, and may be in several places.

    | Kind | `value` | `children` |
    | --- | --- | --- |
    | NONE to BYTES | The Python value | |
    | TENSOR | The tensor's name, or before `name_tensors` a lazy `Tensor` | |
    | LIST | | The items |
    | DICT | | All the keys, and then all the values |
    | CELL | The shape | The elements, counted down the columns |
    | STRUCT | The shape | A list of the field names, and then each element's values in turn |
    """

    kind: Kind
    value: Any = None
    children: Sequence["TreeNode"] = ()
    label: str = ""
    details: "TreeNode | None" = None  # a dict of what else the label needs

    def items(self) -> Iterator[tuple["TreeNode", "TreeNode"]]:
        """A dict's keys and values."""
        count = len(self.children) // 2
        return zip(self.children[:count], self.children[count:], strict=True)

    def entries(self) -> Iterator[tuple[str, "TreeNode"]]:
        """A container's values, each with the step that leads to it in a name or a path.

        The step is a position, a field, or a key's text. A key with no text has its position.
        """
        if self.kind is Kind.DICT:
            for position, (key, value) in enumerate(self.items()):
                step = key.key_text()
                yield str(position) if step is None else step, value
        elif self.kind is Kind.STRUCT:
            steps = struct_steps(self.value, self.field_names())
            yield from zip(steps, self.children[1:], strict=True)
        else:
            for position, value in enumerate(self.children):
                yield str(position), value

    def key_text(self) -> str | None:
        """This node as a step of a name, if it is a scalar or a tuple of scalars."""
        if self.kind is Kind.TEXT:
            return str(self.value)
        if self.kind <= Kind.BYTES:
            text = key_text(self.value)
        elif self.label == Label.TUPLE and all(part.kind <= Kind.BYTES for part in self.children):
            text = key_text(tuple(part.value for part in self.children))
        else:
            return None
        # A step is shown to users and written to files, so it must be Unicode.
        return text and text.encode(errors="surrogateescape").decode(errors="replace")

    def is_run(self) -> bool:
        """Whether this is a list, a set or bytes, and is a tensor only for being long."""
        return self.kind is Kind.TENSOR and self.label in _RUN_LABELS

    def field_names(self) -> list[str]:
        """The fields of a struct array."""
        return [name.value for name in self.children[0].children]

    def detail_node(self, key: str) -> "TreeNode | None":
        items = () if self.details is None else self.details.items()
        return next((value for name, value in items if name.value == key), None)

    def detail(self, key: str) -> Any:
        """The value of a detail that is a scalar, or None if there is no such detail."""
        node = self.detail_node(key)
        return node.value if node is not None and node.kind <= Kind.BYTES else None

    def parts(self) -> Sequence["TreeNode"]:
        """The nodes that this node refers to."""
        if self.details is None:
            return self.children
        return (*self.children, self.details)


SCALAR_KINDS: dict[type, Kind] = {
    type(None): Kind.NONE,
    bool: Kind.BOOL,
    int: Kind.INT,
    float: Kind.FLOAT,
    complex: Kind.COMPLEX,
    str: Kind.TEXT,
    bytes: Kind.BYTES,
}


def scalar_node(value: bool | int | float | complex | str | bytes | None) -> TreeNode:
    """The node of a value whose type is exactly one of `SCALAR_KINDS`."""
    if isinstance(value, str) and not is_unicode(value):
        return TreeNode(Kind.BYTES, value.encode(errors="surrogatepass"), label=Label.STR)
    if isinstance(value, bytes) and len(value) >= _SHORTEST_BYTE_RUN:
        return _run(np.frombuffer(value, np.uint8), Label.BYTES)
    return TreeNode(SCALAR_KINDS[type(value)], value)


def is_unicode(text: str) -> bool:
    """Whether UTF-8 can hold a text, which in Python may have lone surrogates."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def tensor_node(tensor: Tensor | str, label: str = "", details: TreeNode | None = None) -> TreeNode:
    """The node of a lazy tensor, or of a tensor that has its name already."""
    return TreeNode(Kind.TENSOR, tensor, (), label, details)


def list_node(items: Iterable[TreeNode], label: str = "") -> TreeNode:
    return TreeNode(Kind.LIST, None, tuple(items), label)


def run_node(numbers: Sequence[Any], label: str = "") -> TreeNode | None:
    """A long list of Python numbers of one type as a tensor. Any other list gives None."""
    if len(numbers) < _SHORTEST_RUN or type(numbers[0]) not in _RUN_TYPES:
        return None
    if len(set(map(type, numbers))) > 1:
        return None
    try:
        array = np.array(numbers, _RUN_TYPES[type(numbers[0])])
    except OverflowError:
        return None
    return _run(array, label or Label.LIST)


def _run(array: Array, label: str) -> TreeNode:
    # The role keeps a cast of the file's weights from rounding these numbers.
    return tensor_node(from_array(array).with_attrs(role="constant"), label)


def dict_node(
    items: Iterable[tuple[TreeNode, TreeNode]], label: str = "", details: TreeNode | None = None
) -> TreeNode:
    pairs = list(items)
    keys = [key for key, _ in pairs]
    values = [value for _, value in pairs]
    return TreeNode(Kind.DICT, None, (*keys, *values), label, details)


def record_node(
    fields: Mapping[str, Any], label: str = "", details: TreeNode | None = None
) -> TreeNode:
    """A dict with text for keys, such as a node's details.

    Each value is a node, a scalar, or a list or tuple of those, which is stored as a list.
    """
    return dict_node(record_items(fields), label, details)


def record_items(fields: Mapping[str, Any]) -> Iterator[tuple[TreeNode, TreeNode]]:
    """The keys and values of a `record_node`."""
    return ((scalar_node(key), _as_node(value)) for key, value in fields.items())


def _as_node(value: Any) -> TreeNode:
    if isinstance(value, TreeNode):
        return value
    if isinstance(value, list | tuple):
        return list_node(map(_as_node, value))
    return scalar_node(value)


def cell_node(shape: Shape, elements: Iterable[TreeNode], label: str = "") -> TreeNode:
    """An array of any values, which are counted down the columns."""
    return TreeNode(Kind.CELL, shape, tuple(elements), label)


def struct_node(shape: Shape, fields: Iterable[str], values: Iterable[TreeNode]) -> TreeNode:
    """A struct array, from the first element's values, then the second's, down the columns."""
    names = list_node(TreeNode(Kind.TEXT, field) for field in fields)
    return TreeNode(Kind.STRUCT, shape, (names, *values))


def struct_steps(shape: Shape, fields: Sequence[str]) -> Iterable[str]:
    """The step to each value of a struct array. A lone struct needs no number before its field."""
    count = math.prod(shape) if fields else 0
    if count == 1:
        return fields
    return (f"{element}.{field}" for element in range(count) for field in fields)


def all_nodes(root: TreeNode) -> list[TreeNode]:
    """Each node once, after the nodes that it refers to. The root is last."""
    ordered = []
    seen = {root}
    stack = [(root, iter(root.parts()))]
    while stack:
        node, parts = stack[-1]
        for part in parts:
            if part in seen:
                continue
            seen.add(part)
            if part.children or part.details is not None:
                stack.append((part, iter(part.parts())))
                break
            ordered.append(part)
        else:
            ordered.append(node)
            stack.pop()
    return ordered


def tensor_names(root: TreeNode) -> list[str]:
    """The names of the tensors that a tree refers to, each once."""
    names = (node.value for node in all_nodes(root) if node.kind is Kind.TENSOR)
    return list(dict.fromkeys(names))


def replace_tensors(root: TreeNode, change: Callable[[TreeNode], TreeNode]) -> TreeNode:
    """A copy of a tree in which each tensor's node is what `change` makes of it."""
    copies: dict[TreeNode, TreeNode] = {}
    for node in all_nodes(root):
        copy = node
        if node.parts():
            children = tuple(copies[child] for child in node.children)
            details = None if node.details is None else copies[node.details]
            copy = replace(node, children=children, details=details)
        copies[node] = change(copy) if node.kind is Kind.TENSOR else copy
    return copies[root]
