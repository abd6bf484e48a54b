"""The nodes of a stored tree, and the ways to make them."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.names import key_text
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import Shape, Tensor

if TYPE_CHECKING:
    from tensorpack._tpk.tree.columns import Table

MAX_DEPTH = 100
MAX_EXPANDED_SIZE = 1 << 30  # of the table, if a shared node were written out at each place

# From these lengths on, a run of numbers or of bytes is stored as a tensor, outside the index.
SHORTEST_RUN = 64
SHORTEST_BYTE_RUN = 1024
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
    DEQUE = "deque"
    RANGE = "range"
    BYTES_IO = "BytesIO"
    DATETIME = "datetime"
    TIMEDELTA = "timedelta"
    RANDOM = "random"
    OBJECT = "object"
    INSTANCE = "instance"
    CLASS = "class"
    OMEGACONF = "omegaconf"
    CHAR = "char"
    SPARSE = "sparse"
    NUMPY = "numpy"
    NUMPY_DTYPE = "numpy.dtype"
    NUMPY_MASKED = "numpy.masked"
    NUMPY_STRUCTURED = "numpy.structured"
    NUMPY_RANDOM = "numpy.random"
    TORCH = "torch"
    TORCH_DEVICE = "torch.device"
    TORCH_DTYPE = "torch.dtype"
    TORCH_SIZE = "torch.Size"
    TORCH_GENERATOR = "torch.Generator"
    TORCH_QUANTIZED = "torch.quantized"
    TORCH_SUBCLASS = "torch.subclass"
    JAX_KEY = "jax.key"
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
        for position in range(self.first_value(), len(self.children)):
            yield self.step_to(position), self.children[position]

    def first_value(self) -> int:
        """Where the values start among the children, after any keys or field names."""
        if self.kind is Kind.DICT:
            return len(self.children) // 2
        return int(self.kind is Kind.STRUCT)

    def step_to(self, position: int) -> str:
        """The step to the value that has this position among the children."""
        index = position - self.first_value()
        if self.kind is Kind.DICT:
            step = self.children[index].key_text()
            return str(index) if step is None else step
        if self.kind is Kind.STRUCT:
            names = self.children[0].children
            element, field = divmod(index, len(names))
            return struct_step(self.value, element, names[field].value)
        return str(index)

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

    def loose_children(self) -> Iterable[tuple[int, "TreeNode"]]:
        """The children that are not packed, with their positions. No other holds a tensor."""
        if type(self.children) is PackedNodes:
            return self.children.loose.items()
        return enumerate(self.children)

    def parts(self) -> Sequence["TreeNode"]:
        """The loose children, and the details."""
        children = self.children
        if type(children) is PackedNodes:
            children = list(children.loose.values())
        return children if self.details is None else (*children, self.details)

    def with_parts(self, children: dict[int, "TreeNode"], details: "TreeNode | None") -> "TreeNode":
        """A copy with other parts. `children` has one for each of `loose_children`, in order."""
        new: Sequence[TreeNode]
        if type(self.children) is PackedNodes:
            new = PackedNodes(self.children.table, self.children.numbers, children)
        else:
            new = tuple(children.values())
        return TreeNode(self.kind, self.value, new, self.label, details)

    def with_copies(self, copies: Mapping["TreeNode", "TreeNode"]) -> "TreeNode":
        """This node, with the copy of each of its parts in that part's place."""
        children = {position: copies[child] for position, child in self.loose_children()}
        if not children and self.details is None:
            return self
        return self.with_parts(children, None if self.details is None else copies[self.details])


class PackedNodes(Sequence[TreeNode]):
    """A container's children, which stay rows of a table until they are asked for.

    So work on a tree's tensors costs nothing for its plain values. The `loose` children are objects
    in any case: those that hold tensors, and those that the table lacks.
    """

    __slots__ = ("_loose", "numbers", "table")

    def __init__(
        self, table: "Table", numbers: memoryview, loose: dict[int, TreeNode] | None = None
    ) -> None:
        self.table = table
        self.numbers = numbers
        self._loose = loose

    @property
    def loose(self) -> dict[int, TreeNode]:
        """By their positions."""
        if self._loose is None:
            positions = self.table.is_loose.take(self.numbers).nonzero()[0].tolist()
            self._loose = {position: self[position] for position in positions}
        return self._loose

    def __len__(self) -> int:
        return len(self.numbers)

    @overload
    def __getitem__(self, index: int) -> TreeNode: ...
    @overload
    def __getitem__(self, index: slice) -> list[TreeNode]: ...
    def __getitem__(self, index: int | slice) -> TreeNode | list[TreeNode]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        number = self.numbers[index]
        position = index % len(self)
        if self._loose is not None and position in self._loose:
            return self._loose[position]
        return self.table.node(number)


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
    if isinstance(value, bytes) and len(value) >= SHORTEST_BYTE_RUN:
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
    children = items if type(items) is PackedNodes else tuple(items)
    return TreeNode(Kind.LIST, None, children, label)


def run_node(numbers: Sequence[Any], label: str = "") -> TreeNode | None:
    """A long list of Python numbers of one type as a tensor. Any other list gives None."""
    if len(numbers) < SHORTEST_RUN or type(numbers[0]) not in _RUN_TYPES:
        return None
    if type(numbers[-1]) is not type(numbers[0]) or len(set(map(type, numbers))) > 1:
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

    Each value is a node, a scalar, or a dict, list or tuple of those. A tuple is stored as a list.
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
    if isinstance(value, dict):
        return record_node(value)
    return scalar_node(value)


def cell_node(shape: Shape, elements: Iterable[TreeNode], label: str = "") -> TreeNode:
    """An array of any values, which are counted down the columns."""
    return TreeNode(Kind.CELL, shape, tuple(elements), label)


def struct_node(shape: Shape, fields: Iterable[str], values: Iterable[TreeNode]) -> TreeNode:
    """A struct array, from the first element's values, then the second's, down the columns."""
    names = list_node(TreeNode(Kind.TEXT, field) for field in fields)
    return TreeNode(Kind.STRUCT, shape, (names, *values))


def struct_step(shape: Shape, element: int, field: str) -> str:
    """The step to a value of a struct array. A lone struct needs no number before its field."""
    return field if math.prod(shape) == 1 else f"{element}.{field}"


def all_nodes(root: TreeNode) -> list[TreeNode]:
    """Each node that is not packed, once, after those that it refers to. The root is last."""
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


def unpacked(root: TreeNode) -> TreeNode:
    """The same tree with no packed node.

    Restoring or encoding any packed part takes a pass over its whole table. So a caller who does
    that to many small parts unpacks the tree first.
    """
    copies: dict[TreeNode, TreeNode] = {}

    def copy(node: TreeNode) -> TreeNode:
        if not node.children and node.details is None:
            return node
        if node not in copies:
            details = None if node.details is None else copy(node.details)
            children = tuple(map(copy, node.children))
            copies[node] = TreeNode(node.kind, node.value, children, node.label, details)
        return copies[node]

    return copy(root)


def tensor_names(root: TreeNode) -> list[str]:
    """The names of the tensors that a tree refers to, each once."""
    names = (node.value for node in all_nodes(root) if node.kind is Kind.TENSOR)
    return list(dict.fromkeys(names))


def replace_tensors(root: TreeNode, change: Callable[[TreeNode], TreeNode]) -> TreeNode:
    """A copy of a tree in which each tensor's node is what `change` makes of it."""
    copies: dict[TreeNode, TreeNode] = {}
    for node in all_nodes(root):
        copy = node.with_copies(copies)
        copies[node] = change(copy) if node.kind is Kind.TENSOR else copy
    return copies[root]
