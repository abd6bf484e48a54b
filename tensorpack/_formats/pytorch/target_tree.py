"""Write a stored tree as a nested .pt, without torch.

Arrays that are not torch's become torch tensors, unless the tree has both kinds. No class that a
file names is ever named in the pickle, so a .tpk cannot choose what `torch.load` imports.
"""

import math
import pickle
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensorpack._base.dtypes import BY_NAME, STRING
from tensorpack._base.notes import Note, NoteLog, Topic
from tensorpack._formats._shared.fitting import widened
from tensorpack._formats.pytorch import opcodes
from tensorpack._formats.pytorch.storages import dtype_for
from tensorpack._formats.pytorch.target import Storages
from tensorpack._io.target import Target
from tensorpack._tensor.core import Tensor
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import Kind, Label, TreeNode, all_nodes
from tensorpack._values.matlab import LabelledDict

Path = tuple[str, ...]

# These classes do no more than hold attributes.
_NAMESPACES = ("argparse.Namespace", "types.SimpleNamespace")
_MAPPING_CLASSES = (Label.ORDERED_DICT, Label.COUNTER)  # each is named as in `collections`
_PICKLED_DICTS = {Label.NUMPY_MASKED, Label.NUMPY_STRUCTURED, *labels.VALUES_IN_PARTS}
_PICKLED_DICTS.remove(Label.TORCH_GENERATOR)  # Only torch could make one to pickle.
# What `torch.load` builds by default, besides torch's own values and containers.
_ALLOWED_TYPES = (type(None), bool, int, float, complex, str, bytes, bytearray, list, tuple, set)

_AS_DICTS = Topic(
    "converted", "Wrote 1 object or Map as a dict", "Wrote {count} objects and Maps as dicts"
)
_AS_PLAIN = Topic(
    "converted",
    "Wrote 1 value, such as an enum's member or a class, without its type",
    "Wrote {count} values, such as enums' members and classes, without their types",
)
_AS_LISTS = Topic(
    "converted",
    "Wrote 1 cell, struct array or object array as nested lists",
    "Wrote {count} cells, struct arrays and object arrays as nested lists",
)
_NOT_WEIGHTS = Topic(
    "converted",
    "torch.load needs weights_only=False for 1 value, such as a NumPy array or a path",
    "torch.load needs weights_only=False for {count} values, such as NumPy arrays and paths",
)


def write_tree(
    target: Target,
    root: TreeNode,
    tensors: Mapping[str, Tensor],
    value_of: Callable[[TreeNode], Any],
) -> list[Note]:
    """`value_of` gives the Python value of a node that holds nothing of torch's."""
    pickler = _Pickler(target, root, tensors, value_of)
    pickler.storages.write(pickler.dump(root, ()))
    return pickler.log.notes()


class _Pickler:
    """Gives the opcodes of a tree's nodes, and gathers the storages that they need."""

    def __init__(
        self,
        target: Target,
        root: TreeNode,
        tensors: Mapping[str, Tensor],
        value_of: Callable[[TreeNode], Any],
    ) -> None:
        self.log = NoteLog()
        self.storages = Storages(target, self.log)
        self._tensors = tensors
        self._value_of = value_of
        self._memo: dict[TreeNode, bytes] = {}
        self._keeps_numpy = any(node.label == Label.TORCH for node in all_nodes(root))

    def dump(self, node: TreeNode, path: Path) -> bytes:
        """A node's opcodes. They must be used, and in the order of the calls, for the memo."""
        if node.kind is not Kind.DICT and node.label in (*labels.WITH_LISTED_CLASS, Label.JAX_KEY):
            self._report(_AS_PLAIN, path)
        if node.kind <= Kind.BYTES:
            return self._scalar(node, path)
        if node in self._memo:
            return pickle.LONG_BINGET + self._memo[node]
        if node.kind is Kind.TENSOR:
            made = self._tensor(node, path)
        elif node.kind is Kind.LIST:
            made = self._list(node, path)
        elif node.kind is Kind.DICT:
            made = self._dict(node, path)
        else:
            made = self._array_of_values(node, path)
        self._memo[node] = struct.pack("<I", len(self._memo))
        return made + pickle.LONG_BINPUT + self._memo[node]

    def _report(self, topic: Topic, path: Path) -> None:
        self.log.add(topic, ".".join(path) or "value")

    def _python_value(self, node: TreeNode, path: Path) -> bytes:
        value = self._value_of(node)
        if isinstance(value, LabelledDict):  # the parts of an array that SciPy cannot hold
            self._report(_AS_DICTS, path)
            value = dict(value)
        if type(value) not in _ALLOWED_TYPES:
            self._report(_NOT_WEIGHTS, path)
        return opcodes.plain(value)

    def _scalar(self, node: TreeNode, path: Path) -> bytes:
        if node.label == Label.TORCH_DTYPE and dtype_for(str(node.value)) is not None:
            return opcodes.name("torch", node.value)
        if node.label == Label.TORCH_DEVICE:
            return opcodes.call("torch", "device", opcodes.plain(node.value))
        if node.label:
            return self._python_value(node, path)
        return opcodes.plain(node.value)

    def _tensor(self, node: TreeNode, path: Path) -> bytes:
        tensor = self._tensors[node.value]
        is_plain_array = node.label in ("", Label.NUMPY) and node.detail("dtype") is None
        can_be_torch = is_plain_array and tensor.dtype is not STRING and not self._keeps_numpy
        if node.label != Label.TORCH and not can_be_torch:
            return self._python_value(node, path)
        can_have_grad = tensor.dtype.kind in ("float", "complex")
        has_grad = node.detail("requires_grad") is True and can_have_grad
        if node.detail("parameter") is True:
            return _parameter(self.storages.tensor(node.value, tensor), has_grad)
        return self.storages.tensor(node.value, tensor, has_grad)

    def _list(self, node: TreeNode, path: Path) -> bytes:
        items = [self.dump(item, (*path, step)) for step, item in node.entries()]
        if node.label == Label.DEQUE:
            self._report(_NOT_WEIGHTS, path)
            maxlen = opcodes.plain(node.detail("maxlen"))
            return opcodes.call("collections", "deque", opcodes.list_of(items), maxlen)
        if node.label in (Label.TUPLE, Label.INSTANCE):
            return opcodes.tuple_of(items)
        if node.label == Label.TORCH_SIZE:
            return opcodes.call("torch", "Size", opcodes.tuple_of(items))
        if node.label == Label.FROZENSET:
            self._report(_NOT_WEIGHTS, path)
        if node.label in (Label.SET, Label.FROZENSET):
            return opcodes.call("builtins", str(node.label), opcodes.list_of(items))
        return opcodes.list_of(items)

    def _dict(self, node: TreeNode, path: Path) -> bytes:
        if node.label == Label.SPARSE:
            return self._sparse(node, path)
        if node.label in _PICKLED_DICTS:
            return self._python_value(node, path)
        items = []
        for (key, _), (step, value) in zip(node.items(), node.entries(), strict=True):
            items += [self.dump(key, path), self.dump(value, (*path, step))]

        class_name = node.detail("class")
        if node.label == Label.OBJECT and class_name in _NAMESPACES:
            self._report(_NOT_WEIGHTS, path)
            empty = opcodes.call(*class_name.split("."))
            return opcodes.with_attributes(empty, opcodes.dict_of(items))
        if node.label not in _MAPPING_CLASSES:
            if node.label:
                self._report(_AS_DICTS, path)
            return opcodes.dict_of(items)
        empty = opcodes.call("collections", str(node.label))
        made = opcodes.dict_of(items, empty)
        versions = node.detail_node("_metadata")
        if versions is None:
            return made
        attributes = [opcodes.plain("_metadata"), self.dump(versions, (*path, "_metadata"))]
        return opcodes.with_attributes(made, opcodes.dict_of(attributes))

    def _sparse(self, node: TreeNode, path: Path) -> bytes:
        fields = {key.value: value for key, value in node.items()}
        format = str(fields["format"].value) if "format" in fields else ""
        is_torch = node.detail("class") == labels.TORCH_CLASS or not self._keeps_numpy
        has_tensors = all(value.kind < Kind.DICT for value in fields.values())
        if not is_torch or not has_tensors or format not in labels.TORCH_SPARSE_FORMATS:
            return self._python_value(node, path)
        self._value_of(node)  # torch does not always check the indices, and this does

        arguments = []
        for key in labels.SPARSE_PARTS[format]:
            name = fields[key].value
            tensor = self._tensors[name]
            if key != "values":
                tensor = widened(tensor, BY_NAME["int64"])  # Torch wants this one type.
            arguments.append(self.storages.tensor(name, tensor))
        shape = tuple(size.value for size in fields["shape"].children)
        arguments.append(opcodes.call("torch", "Size", opcodes.plain(shape)))
        if format == "coo":
            arguments.append(opcodes.plain(node.detail("coalesced") is True))
        layout = opcodes.plain(f"torch.sparse_{format}")
        made = opcodes.call(
            "torch._utils",
            "_rebuild_sparse_tensor",
            opcodes.call("torch.serialization", "_get_layout", layout),
            opcodes.tuple_of(arguments),
        )
        if node.detail("parameter") is True:
            return _parameter(made, node.detail("requires_grad") is True)
        return made

    def _array_of_values(self, node: TreeNode, path: Path) -> bytes:
        """A cell or a struct array as lists in lists, one level for each axis."""
        self._report(_AS_LISTS, path)
        shape = node.value
        fields = node.field_names() if node.kind is Kind.STRUCT else []
        has_values = math.prod(shape) > 0 and (node.kind is Kind.CELL or len(fields) > 0)
        if not has_values:  # its shape may still have an axis of any length
            return opcodes.list_of([])

        entries = list(node.entries())

        def dump_entry(number: int) -> bytes:
            step, value = entries[number]
            return self.dump(value, (*path, step))

        def element(position: int) -> bytes:
            if node.kind is Kind.CELL:
                return dump_entry(position)
            items = []
            for number, field in enumerate(fields, position * len(fields)):
                items += [opcodes.plain(field), dump_entry(number)]
            return opcodes.dict_of(items)

        # The elements count down the columns, and the lists go along the rows.
        positions = np.arange(math.prod(shape)).reshape(shape, order="F").ravel().tolist()
        level = [element(position) for position in positions]
        for length in reversed(shape):
            starts = range(0, len(level), length)
            level = [opcodes.list_of(level[start : start + length]) for start in starts]
        return level[0]


def _parameter(tensor: bytes, requires_grad: bool) -> bytes:
    hooks = opcodes.call("collections", "OrderedDict")
    flag = opcodes.plain(requires_grad)
    return opcodes.call("torch._utils", "_rebuild_parameter", tensor, flag, hooks)
