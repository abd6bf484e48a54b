"""Turn a Python value into a tree of nodes, whose tensors are lazy and have no names yet."""

import json
import reprlib
from collections.abc import Sequence
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np

from tensorpack._base.errors import TensorPackError, refusal, reworded
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import (
    SCALAR_KINDS,
    TreeNode,
    dict_node,
    scalar_node,
)
from tensorpack._tpk.tree.table import check_limits
from tensorpack._values import matlab, numpy_types, objects, sparse, torch_types
from tensorpack._values.context import unsavable

_LONGEST_KEY_SHOWN = 200


def to_nodes(file: str, value: Any) -> TreeNode:
    """The tree of a value. A part that cannot be saved is refused, with its path and its type."""
    converter = _Converter(file)
    try:
        return converter.node_of(value, "state")
    except TensorPackError as error:
        if error.file is not None:
            raise
        path = "".join(reversed(converter.steps_to_error))
        raise reworded(error, file=file, cause=f"{path} {error.cause}") from None


class _Converter:
    """Types are matched exactly, because a subclass would come back without its behaviour."""

    def __init__(self, file: str) -> None:
        self._file = file
        # Each value is kept beside its node, so that its `id` cannot be used again.
        self._done: dict[int, tuple[Any, TreeNode]] = {}
        self._open: set[int] = set()
        self.steps_to_error: list[str] = []  # from the value at fault back to the root

    def node_of(self, value: Any, step: str, key: Any = None, /) -> TreeNode:
        """See `context.NodeOf`."""
        if type(value) in SCALAR_KINDS:
            return scalar_node(value)
        identity = id(value)
        if identity in self._done:
            return self._done[identity][1]
        try:
            if identity in self._open:
                raise refusal("bad_argument", None, "contains itself", "Remove the cycle.")
            self._open.add(identity)
            check_limits(self._file, len(self._open), 0)
            node = self._convert(value)
        except TensorPackError:
            self.steps_to_error.append(step.format(_subscript(key)))
            raise
        self._open.remove(identity)
        self._done[identity] = (value, node)
        return node

    def _convert(self, value: Any) -> TreeNode:
        if type(value) in labels.MAPPING_LABELS:
            versions = self._versions(value)
            return labels.mapping(type(value), self._items(value), versions)
        if type(value) in labels.SEQUENCE_LABELS:
            return self._sequence(value)
        if type(value) is bytearray:
            return labels.byte_array(value)
        if type(value) is matlab.LabelledDict:
            details = dict_node(self._items(value.details)) if value.details else None
            return dict_node(self._items(value), value.label, details)
        if isinstance(value, PurePath):
            return _path(value)
        if isinstance(value, np.ndarray | np.generic | np.dtype):
            return numpy_types.to_node(value, self.node_of)
        if sparse.is_sparse(value):
            return sparse.to_node(value)
        if torch_types.is_torch_value(value):
            return torch_types.to_node(value)
        if objects.has_fields(type(value)):
            return objects.to_node(value, self.node_of)
        advice = "Leave it out, or save plain values in its place."
        if hasattr(value, "state_dict"):
            advice = "Save its state_dict() instead."
        raise unsavable(value, advice)

    def _items(self, mapping: Any) -> labels.Items:
        items = []
        for key, item in mapping.items():
            key_node = self.node_of(key, " has a key that")
            items.append((key_node, self.node_of(item, "[{}]", key)))
        return items

    def _versions(self, mapping: Any) -> TreeNode | None:
        """A PyTorch state dict has its modules' versions as an attribute. Others are refused."""
        attributes = getattr(mapping, "__dict__", {})
        for name in attributes.keys() - {"_metadata"}:
            cause = f"is a dict with the attribute {name!r}, which cannot be saved"
            raise refusal("cannot_represent", None, cause, "Make the attribute an item.")
        return self.node_of(mapping._metadata, "._metadata") if attributes else None

    def _sequence(self, value: Any) -> TreeNode:
        is_set = isinstance(value, set | frozenset)
        items = list(value)
        if is_set and set(map(type, items)) == {str}:
            items.sort()  # the order of a set of texts changes from one process to the next
        step = " has an item that" if is_set else "[{}]"

        def nodes_of(items: Sequence[Any]) -> list[TreeNode]:
            return [self.node_of(item, step, position) for position, item in enumerate(items)]

        return labels.sequence(type(value), items, nodes_of)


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
