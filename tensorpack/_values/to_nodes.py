"""Turn a Python value into a tree of nodes, whose tensors are lazy and have no names yet."""

import io
import json
import reprlib
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from dataclasses import replace
from enum import Enum
from functools import partial
from itertools import compress
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import TensorPackError, refusal, reworded
from tensorpack._base.notes import Note, NoteLog, Topic, summarize
from tensorpack._tensor.core import Tensor
from tensorpack._tensor.overlaps import PARTED_VIEWS, View, Views
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.columns import Table, check_limits
from tensorpack._tpk.tree.nodes import (
    SCALAR_KINDS,
    Kind,
    PackedNodes,
    TreeNode,
    scalar_node,
)
from tensorpack._values import (
    configs,
    dates,
    enums,
    generators,
    jax_types,
    matlab,
    numpy_types,
    objects,
    sparse,
    torch_subclasses,
    torch_types,
)
from tensorpack._values.bulk import BulkWriter, are_many, are_safe_keys
from tensorpack._values.classes import full_name
from tensorpack._values.context import unsavable
from tensorpack._values.trial import try_keys, try_node

Default = Callable[[Any], Any]  # as in `save`

_LONGEST_KEY_SHOWN = 200
_Step = tuple[str, Any]  # the last two arguments of a `NodeOf`


_LOST_ATTRIBUTES = Topic(
    "left_out",
    "Left out what a program attached to 1 tensor or array",
    "Left out what a program attached to {count} tensors and arrays",
)


class Converted(NamedTuple):
    """A value as a tree."""

    root: TreeNode
    notes: list[Note]  # on what will not come back as it is
    classes: list[type]  # of the objects in it


def to_nodes(file: str, value: Any, default: Default | None = None) -> Converted:
    """The tree of a value. A part that cannot be saved is refused, with its path and its type.

    `default` is first asked for a value to take that part's place.
    """
    converter = _Converter(file, default)
    try:
        root = converter.node_of(value, "state")
    except TensorPackError as error:
        if error.file is not None:
            raise
        raise reworded(error, file=file, cause=f"{converter.path()} {error.cause}") from None
    return Converted(root, converter.notes(), list(converter.classes))


def can_be_saved(value: Any, default: Default | None = None) -> bool:
    try:
        to_nodes("", value, default)
    except TensorPackError:
        return False
    return True


def classes_in(value: Any) -> list[type]:
    """The classes that a value needs in order to come back. What cannot be saved is skipped."""
    return to_nodes("", value, lambda unsavable_part: None).classes


def saved_fields(value: Any) -> dict[Any, Any]:
    """The parts of an object or a pytree. A pytree's code is not saved, but comes from `like`."""
    has_fields = objects.has_fields(type(value))
    fields = objects.fields_of(value) if has_fields else jax_types.children_of(value)
    for name in jax_types.structural_fields(value, fields):
        if not can_be_saved(fields[name]):
            del fields[name]
    return fields


class _Converter:
    """Types are matched exactly, because a subclass would come back without its behaviour."""

    def __init__(self, file: str, default: Default | None) -> None:
        self._file = file
        self._default = default
        # Each value is kept beside its node, so that its `id` cannot be used again.
        self._done: dict[int, tuple[Any, TreeNode]] = {}
        # The containers that are in tables, by their `id`s, and the values that keep those alive.
        self._tables: dict[int, Table] = {}
        self._numbers: dict[int, int] = {}
        self._kept: list[Any] = []
        # The step to each value that is being converted, from the root on. An error leaves them.
        self._open: dict[int, _Step] = {}
        self._log = NoteLog()
        self._arrays_by_memory: defaultdict[Hashable, list[tuple[Any, list[_Step]]]] = defaultdict(
            list
        )
        self.classes: set[type] = set()

    def path(self) -> str:
        return _path_text(self._open.values())

    def notes(self) -> list[Note]:
        views = Views()
        for memory, arrays in self._arrays_by_memory.items():
            if len(arrays) > 1:
                for array, steps in arrays:
                    views.add(memory, _view_of(array), _path_text(steps))
        return self._log.notes() + summarize(PARTED_VIEWS, views.overlapping())

    def node_of(self, value: Any, step: str, key: Any = None, /) -> TreeNode:
        """See `context.NodeOf`."""
        if type(value) in SCALAR_KINDS:
            return scalar_node(value)
        identity = id(value)
        if identity in self._done:
            return self._done[identity][1]
        if identity in self._tables:
            return self._tables[identity].node(self._numbers[identity])
        if identity in self._open:
            self._open[0] = (step, key)  # No value has this `id`.
            raise refusal("bad_argument", None, "contains itself", "Remove the cycle.")
        self._open[identity] = (step, key)
        check_limits(self._file, len(self._open), 0)
        try:
            node = self._convert(value)
        except TensorPackError as error:
            is_own_fault = next(reversed(self._open)) == identity  # and not that of a part
            if error.code != "cannot_represent" or not is_own_fault:
                raise
            node = self.node_of(self._replacement(value, error), "")
        del self._open[identity]
        self._done[identity] = (value, node)
        return node

    def _replacement(self, value: Any, error: TensorPackError) -> Any:
        """What `default` gives for a value. As with `json.dumps`, a TypeError declines it."""
        if self._default is None:
            raise error
        try:
            replacement = self._default(value)
        except TypeError as reason:
            raise reworded(error, cause=f"{error.cause} (default: {reason})") from reason
        if replacement is value:
            raise error
        return replacement

    def _convert(self, value: Any) -> TreeNode:
        if type(value) in labels.MAPPING_LABELS:
            if type(value) is defaultdict:
                self._log.add(labels.PLAIN_DICT, self.path())
            empty = labels.mapping(type(value), (), self._versions(value))
            return replace(empty, children=self._keys_and_values(value))
        if type(value) in labels.SEQUENCE_LABELS:
            return self._sequence(value)
        if type(value) is bytearray:
            return labels.byte_array(value)
        if type(value) is matlab.LabelledDict:
            details = self._convert(dict(value.details)) if value.details else None
            children = self._keys_and_values(value)
            return self._tried(TreeNode(Kind.DICT, None, children, value.label, details))
        if isinstance(value, Enum):
            self.classes.add(type(value))
            return enums.to_node(value, self.node_of)
        if isinstance(value, PurePath):
            return _path(value)
        if isinstance(value, np.ndarray | np.generic | np.dtype):
            if isinstance(value, np.ndarray):
                self._look_at_array(value)
            return numpy_types.to_node(value, self.node_of)
        if sparse.is_sparse(value):
            return self._tried(sparse.to_node(value))
        if torch_types.is_torch_value(value):
            if torch_subclasses.can_flatten(value):
                self.classes.add(type(value))
                return torch_subclasses.to_node(value, self.node_of)
            node = torch_types.to_node(value)
            if node.kind is Kind.TENSOR:
                self._look_at_tensor(value)
            return node
        return self._rarer_value(value)

    def _rarer_value(self, value: Any) -> TreeNode:
        cls = type(value)
        if cls is deque:
            return labels.deque(self._items(list(value), "[{}]"), value.maxlen)
        if cls is range:
            return labels.integer_range(value.start, value.stop, value.step)
        if cls is io.BytesIO:
            if value.closed:
                raise refusal("cannot_represent", None, "is a closed BytesIO", "Leave it out.")
            return labels.bytes_io(value.getvalue(), value.tell())
        if cls in dates.TYPES:
            if dates.loses_zone(value):
                self._log.add(dates.FIXED_OFFSET, self.path())
            return dates.to_node(value)
        if generators.is_generator(value):
            return generators.to_node(value)
        if jax_types.is_array(value):
            return jax_types.to_node(value)
        if isinstance(value, type):
            self.classes.add(value)
            return labels.class_itself(full_name(value))
        if configs.is_config(value):
            self.classes.add(cls)
            return configs.to_node(value, self.node_of)
        if objects.has_fields(cls) or jax_types.is_pytree(value):
            self.classes.add(cls)
            return objects.to_node(cls, saved_fields(value), self.node_of)
        advice = "Leave it out, or save plain values in its place."
        if hasattr(value, "state_dict"):
            advice = "Save its state_dict() instead."
        raise unsavable(value, advice)

    def _tried(self, node: TreeNode) -> TreeNode:
        try_node(node, _itself, self.classes)
        return node

    def _look_at_array(self, array: Array) -> None:
        """Take note of what an array is besides its values."""
        if array.dtype.metadata and matlab.mark_of(array) is None:
            self._log.add(_LOST_ATTRIBUTES, self.path())
        # A structured or masked array is looked at through its parts, as those are converted.
        if array.dtype.names is None and type(array) is not np.ma.MaskedArray:
            owner: Any = array
            while getattr(owner, "base", None) is not None:
                owner = owner.base
            self._arrays_by_memory[id(owner)].append((array, list(self._open.values())))

    def _look_at_tensor(self, tensor: Any) -> None:
        if vars(tensor) or any(getattr(tensor, "names", ())):
            self._log.add(_LOST_ATTRIBUTES, self.path())
        memory = (tensor.device, tensor.untyped_storage().data_ptr())
        self._arrays_by_memory[memory].append((tensor, list(self._open.values())))

    def _keys_and_values(self, mapping: Any) -> Sequence[TreeNode]:
        keys = list(mapping)
        parts = [*keys, *mapping.values()]

        def node_at(position: int) -> TreeNode:
            if position < len(keys):
                return self.node_of(parts[position], " has a key that")
            return self.node_of(parts[position], "[{}]", keys[position - len(keys)])

        children = self._children(parts, node_at)
        if not _come_back_distinct(keys, children):
            try_keys(children[: len(keys)], _itself, self.classes)
        return children

    def _children(
        self, parts: Sequence[Any], node_at: Callable[[int], TreeNode]
    ) -> Sequence[TreeNode]:
        """The nodes of a container's parts. `node_at` converts one of them."""
        if not are_many(parts):
            return tuple(map(node_at, range(len(parts))))
        writer = BulkWriter(self._file, self._with_nodes)
        numbers = writer.numbers(parts, len(self._open) + 1)
        table = writer.finished()
        taken = dict(compress(writer.numbers_by_id.items(), writer.numbers_by_id.values()))
        self._numbers.update(taken)
        self._tables.update(dict.fromkeys(taken, table))
        self._kept.append(parts)
        left = np.flatnonzero(numbers == 0).tolist()
        return PackedNodes(table, numbers.data, {position: node_at(position) for position in left})

    def _with_nodes(self, ids: Set[int]) -> Set[int]:
        """Those of some containers that have a node, or are getting one."""
        return (ids & self._done.keys()) | (ids & self._tables.keys()) | (ids & self._open.keys())

    def _versions(self, mapping: Any) -> TreeNode | None:
        """A PyTorch state dict has its modules' versions as an attribute. Others are refused."""
        attributes = getattr(mapping, "__dict__", {})
        for name in attributes.keys() - {"_metadata"}:
            cause = f"is a dict with the attribute {name!r}, which cannot be saved"
            raise refusal("cannot_represent", None, cause, "Make the attribute an item.")
        return self.node_of(mapping._metadata, "._metadata") if attributes else None

    def _items(self, items: Sequence[Any], step: str) -> Sequence[TreeNode]:
        return self._children(items, lambda at: self.node_of(items[at], step, at))

    def _sequence(self, value: Any) -> TreeNode:
        is_set = isinstance(value, set | frozenset)
        items = list(value) if is_set else value
        if is_set and set(map(type, items)) == {str}:
            items.sort()  # the order of a set of texts changes from one process to the next
        step = " has an item that" if is_set else "[{}]"
        node = labels.sequence(type(value), items, partial(self._items, step=step))
        if is_set and not node.is_run() and not _come_back_distinct(items, node.children):
            return self._tried(node)
        return node


def _come_back_distinct(keys: Sequence[Any], children: Sequence[TreeNode]) -> bool:
    """Whether `restore` is sure to take these keys, whose nodes are the first of `children`."""
    are_packed = False
    if type(children) is PackedNodes:
        are_packed = all(position >= len(keys) for position in children.loose)
    are_plain = are_packed or set(map(type, keys)) <= SCALAR_KINDS.keys()
    return are_plain and are_safe_keys(keys)


def _itself(tensor: Tensor) -> Tensor:
    return tensor


def _view_of(array: Any) -> View:
    """Where a NumPy array or a torch tensor lies in its memory."""
    if isinstance(array, np.ndarray):
        return View(
            array.__array_interface__["data"][0], array.shape, array.strides, array.itemsize
        )
    size = array.element_size()
    strides = tuple(size * stride for stride in array.stride())
    return View(size * array.storage_offset(), tuple(array.shape), strides, size)


def _path_text(steps: Iterable[_Step]) -> str:
    return "".join(step.format(_subscript(key)) for step, key in steps)


def _path(value: PurePath) -> TreeNode:
    if type(value) in (PurePosixPath, PureWindowsPath):
        class_name = type(value).__name__
    elif type(value) is type(Path()):
        class_name = "Path"
    else:
        raise unsavable(value, "Convert it with str().")
    return labels.path(class_name, value.as_posix())


def _subscript(key: Any) -> str:
    """A key as it would stand between brackets in a program."""
    if isinstance(key, str):
        return json.dumps(key[:_LONGEST_KEY_SHOWN], ensure_ascii=not key.isprintable())
    return reprlib.repr(key)
