"""`info`: what a file of any format holds, without reading its values."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from tensorpack._base.names import dotted
from tensorpack._base.notes import Note, shape_text
from tensorpack._base.text import is_too_long_for_decimal
from tensorpack._formats._shared.outline import Outline
from tensorpack._formats.opening import format_of_content, open_file, open_source
from tensorpack._formats.table import abilities_of
from tensorpack._io.input import Input
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._source.source import UNKNOWN_TYPE, Source, SourceOptions
from tensorpack._tensor.core import (
    AttrValue,
    ByteOrder,
    Order,
    Shape,
    Tensors,
    is_constant,
    why_unreadable,
)
from tensorpack._tensor.transforms.gguf_blocks import value_shape
from tensorpack._tensor.transforms.names import aliases, one_name_each, ties
from tensorpack._tpk.reading.tpk_file import TensorInfo
from tensorpack._tpk.tree.labels import WITH_LISTED_CLASS
from tensorpack._tpk.tree.nodes import Kind, Label, TreeNode, record_node, tensor_node


@dataclass(frozen=True)
class Listed:
    """One tensor of a `Listing`."""

    name: str
    dtype: str
    shape: Shape
    nbytes: int
    byteorder: ByteOrder
    order: Order
    attrs: dict[str, AttrValue]
    source_name: str | None  # the generated name that `name` is an alias of
    tied_to: str | None  # an earlier tensor with the same stored bytes
    encoding: int  # 0 if the tensor is raw, and 1 if it is compressed
    raw_nbytes: int | None  # `nbytes` without compression, or None if it cannot be decoded


@dataclass(frozen=True)
class Listing:
    """What `info` gives. An alias and its original are one entry of `tensors`."""

    format: str
    size: int
    parameters: int
    metadata: dict[str, AttrValue]
    tensors: tuple[Listed, ...]
    notes: tuple[Note, ...]


def info(path: Location, *, storage_options: StorageOptions = None) -> Listing:
    """List the tensors and metadata of a .tpk or any source format.

    >>> first = tensorpack.info("model.onnx").tensors[0]
    >>> first.name, first.dtype, first.shape
    ('conv1.weight', 'float32', (4, 3, 3, 2))
    """
    with open_source(path, SourceOptions(storage_options=storage_options)) as source:
        inventory = source.inventory()
        listed = _entries(source, inventory.infos)
        return Listing(
            format=source.format,
            size=source.bytes_in,
            parameters=_parameter_count(listed),
            metadata=inventory.metadata,
            tensors=listed,
            notes=tuple(inventory.notes),
        )


def _entries(source: Source, infos: Mapping[str, TensorInfo]) -> tuple[Listed, ...]:
    """An entry for each tensor, where an alias takes the place of its original."""
    originals = aliases(source.listed)
    shown = one_name_each(source.listed)
    earlier_names = ties(shown)

    entries = []
    for name, tensor in shown.items():
        stored = infos[name]
        entry = Listed(
            name=name,
            dtype=stored.dtype,
            shape=stored.shape,
            nbytes=stored.nbytes,
            byteorder=stored.byteorder,
            order=stored.order,
            attrs=stored.attrs,
            source_name=originals.get(name),
            tied_to=earlier_names.get(name) if stored.nbytes else None,
            encoding=stored.encoding,
            raw_nbytes=None if why_unreadable(tensor) else tensor.nbytes,
        )
        entries.append(entry)
    return tuple(entries)


def _parameter_count(listed: tuple[Listed, ...]) -> int:
    """The elements of all but a graph's constants, with tied tensors once, as `Report` counts."""
    size_by_first_name = {
        tensor.tied_to or tensor.name: math.prod(value_shape(tensor.shape, tensor.attrs))
        for tensor in listed
        if not is_constant(tensor.attrs) and tensor.dtype != UNKNOWN_TYPE
    }
    return sum(size_by_first_name.values())


# `info --tree`: a file's nested structure in words, without reading its tensors.

_LONGEST_LIST_ON_A_LINE = 8


@dataclass(frozen=True)
class TreeEntry:
    """One value of a tree."""

    key: str  # its key, field or position in what holds it
    kind: str  # as SPEC.md names it
    description: str
    tensor: str | None  # the name of the tensor that stores it
    parts: tuple["TreeEntry", ...]


@dataclass(frozen=True)
class CutEntry(TreeEntry):
    """A list or an array of which `parts` has only the first."""

    hidden_count: int


@dataclass(frozen=True)
class TreeListing:
    """What `info --tree` shows. A file that has only names is shown as a dict of them."""

    format: str
    root: TreeEntry
    notes: tuple[Note, ...]


def list_tree(path: Location, most_items: int | None = None) -> TreeListing:
    """A container other than a dict is cut short after `most_items`."""
    with open_source(path, SourceOptions(tree=True)) as source:
        root = source.tree or record_node({name: tensor_node(name) for name in source.tensors})
        part = _Describer(source.tensors, most_items).part(root, "", "")
        return TreeListing(source.format, part, tuple(source.notes))


class _Describer:
    def __init__(self, tensors: Tensors, most_items: int | None) -> None:
        self._tensors = tensors
        self._most_items = most_items
        self._first_paths: dict[TreeNode, str] = {}

    def part(self, node: TreeNode, key: str, path: str) -> TreeEntry:
        kind = node.kind.name.lower()
        if node.kind is Kind.TENSOR:
            return TreeEntry(key, kind, self._tensor_text(node), node.value, ())
        if node.kind <= Kind.BYTES or _is_short_list(node):
            return TreeEntry(key, kind, _literal(node), None, ())
        # Shared containers can have far more paths than the file has bytes.
        if node.children and node in self._first_paths:
            return TreeEntry(key, kind, f"the same as {self._first_paths[node]}", None, ())
        self._first_paths[node] = path
        entries = _dict_entries(node) if node.kind is Kind.DICT else self._first_entries(node)
        parts = tuple(self.part(child, step, dotted(path, step)) for step, child in entries)
        hidden_count = len(node.children) - node.first_value() - len(parts)
        if hidden_count:
            return CutEntry(key, kind, _container_text(node), None, parts, hidden_count)
        return TreeEntry(key, kind, _container_text(node), None, parts)

    def _first_entries(self, node: TreeNode) -> Iterator[tuple[str, TreeNode]]:
        return islice(node.entries(), self._most_items)

    def _tensor_text(self, node: TreeNode) -> str:
        tensor = self._tensors[node.value]
        if node.is_run():
            return f"{node.label} of {tensor.size:,} {tensor.dtype.name}"
        label = "torch Parameter" if node.detail("parameter") is True else node.label
        dtype = node.detail("dtype") or tensor.dtype.name
        return f"{label} {dtype} {shape_text(tensor.shape)}".lstrip()


def _dict_entries(node: TreeNode) -> Iterator[tuple[str, TreeNode]]:
    """A dict's values with their steps. A key that is a short tuple is shown as written."""
    for (key, value), (step, _) in zip(node.items(), node.entries(), strict=True):
        yield _literal(key) if _is_short_list(key) else step, value


def _container_text(node: TreeNode) -> str:
    class_name = node.detail("class")
    kind = node.label or node.kind.name.lower()
    if node.label in WITH_LISTED_CLASS and isinstance(class_name, str):
        return f"object {class_name}"
    if node.label == Label.SPARSE:
        return kind
    if node.kind in (Kind.CELL, Kind.STRUCT):
        return f"{kind} {shape_text(node.value)}"
    count = len(node.children) // 2 if node.kind is Kind.DICT else len(node.children)
    return f"{kind} of {count:,}"


def _is_short_list(node: TreeNode) -> bool:
    if node.kind is not Kind.LIST or len(node.children) > _LONGEST_LIST_ON_A_LINE:
        return False
    return all(item.kind <= Kind.BYTES for item in node.children)


def _literal(node: TreeNode) -> str:
    """A scalar or a short list, much as Python writes it."""
    if node.kind is Kind.LIST:
        items = ", ".join(map(_literal, node.children))
        if node.label == Label.TUPLE:
            return f"({items},)" if len(node.children) == 1 else f"({items})"
        return f"{_type_text(node)} [{items}]".lstrip()
    text = hex(node.value) if is_too_long_for_decimal(node.value) else repr(node.value)
    return f"{_type_text(node)} {text}".lstrip()


def _type_text(node: TreeNode) -> str:
    detail = "class" if node.label in (Label.INSTANCE, Label.DATETIME) else "dtype"
    return str(node.detail(detail) or node.label)


# `info --layers`: a network's modules, with their settings and wiring.
#
# An outline only reports what the file says, so it needs to know no class and no operator.

_ADVICE = (
    "--layers needs a whole model of ONNX, Torch7, PyTorch, Keras or Caffe, or an MXNet symbol. "
    "Leave it out to list the tensors."
)


def outline_of(path: Location) -> Outline:
    """The layers of the network in a file. A file with none is refused."""
    options = SourceOptions()
    with Source(open_file(path, options), options) as source:
        source.format = "mxnet" if _is_symbol(source.file) else format_of_content(source)
        list_layers = abilities_of(source.format).list_layers
        if list_layers is None:
            cause = f"tensorpack reads no layers from the format {source.format}"
            raise source.error(cause, "unsupported", _ADVICE)
        layers = tuple(list_layers(source))
        if not layers:
            raise source.error("this file holds no network", "unsupported", _ADVICE)
        return Outline(source.format, layers)


def _is_symbol(file: Input) -> bool:
    """Whether a file is MXNet's graph, which is no source of tensors and so has no signature."""
    head = file.head()
    return head.lstrip().startswith(b"{") and b'"nodes"' in head
