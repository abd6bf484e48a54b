"""`info --tree`: a file's nested structure in words, without reading its tensors."""

from dataclasses import dataclass

from tensorpack._base.notes import Note, shape_text
from tensorpack._formats.opening import open_source
from tensorpack._io.locate import Location
from tensorpack._source.options import SourceOptions
from tensorpack._tensor.transforms.names import Tensors
from tensorpack._tpk.tree.nodes import Kind, Label, TreeNode, record_node, tensor_node

_WIDEST_DECIMAL = 256  # bits; Python refuses to write out an integer of thousands of digits
_LONGEST_LIST_ON_A_LINE = 8
_RUNS = (Label.LIST, Label.TUPLE, Label.SET, Label.FROZENSET, Label.BYTES, Label.BYTEARRAY)


@dataclass(frozen=True)
class TreeEntry:
    """One value of a tree."""

    key: str  # its key, field or position in what holds it
    kind: str  # as SPEC.md names it
    description: str
    tensor: str | None  # the name of the tensor that stores it
    parts: tuple["TreeEntry", ...]


@dataclass(frozen=True)
class TreeListing:
    """What `info --tree` shows. A file that has only names is shown as a dict of them."""

    format: str
    root: TreeEntry
    notes: tuple[Note, ...]


def list_tree(path: Location) -> TreeListing:
    with open_source(path, SourceOptions(tree=True)) as source:
        root = source.tree or record_node({name: tensor_node(name) for name in source.tensors})
        part = _Describer(source.tensors).part(root, "", "")
        return TreeListing(source.format, part, tuple(source.notes))


class _Describer:
    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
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
        parts = tuple(
            self.part(child, step, f"{path}.{step}" if path else step)
            for step, child in _shown_entries(node)
        )
        return TreeEntry(key, kind, _container_text(node), None, parts)

    def _tensor_text(self, node: TreeNode) -> str:
        tensor = self._tensors[node.value]
        if node.label in _RUNS:
            return f"{node.label} of {tensor.size:,} {tensor.dtype.name}"
        label = "torch Parameter" if node.detail("parameter") is True else node.label
        dtype = node.detail("dtype") or tensor.dtype.name
        return f"{label} {dtype} {shape_text(tensor.shape)}".lstrip()


def _shown_entries(node: TreeNode) -> list[tuple[str, TreeNode]]:
    """A container's values with their steps. A key that is a short tuple is shown as written."""
    entries = list(node.entries())
    if node.kind is Kind.DICT:
        for position, (key, value) in enumerate(node.items()):
            if _is_short_list(key):
                entries[position] = (_literal(key), value)
    return entries


def _container_text(node: TreeNode) -> str:
    class_name = node.detail("class")
    kind = node.label or node.kind.name.lower()
    if node.label == Label.OBJECT and isinstance(class_name, str):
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
        return f"{node.label} [{items}]".lstrip()
    is_huge = node.kind is Kind.INT and node.value.bit_length() > _WIDEST_DECIMAL
    text = hex(node.value) if is_huge else repr(node.value)
    return f"{node.detail('dtype') or node.label} {text}".lstrip()
