"""`AnySource`: a folder of torch's own writer, or one file of any format, as DCP's items."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadItemType, ReadItem

from tensorpack._base.checksum import crc32
from tensorpack._base.dtypes import STRING
from tensorpack._base.errors import refusal
from tensorpack._base.notes import Note, warn_of
from tensorpack._formats.dcp.items import Steps
from tensorpack._formats.opening import open_source
from tensorpack._io.locate import StorageOptions
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tensor.core import Shape, Tensor
from tensorpack._tensor.transforms.orientation import names_to_turn, with_turned
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import Kind, Label, TreeNode, all_nodes, record_node, tensor_node
from tensorpack.distributed._loader import Loader, StoredNode
from tensorpack.distributed._types import torch_dtype

_MAPPING_LABELS = (*labels.MAPPING_LABELS.values(), Label.OMEGACONF)
_RANGES = re.compile(r"\[(\d{1,18}:\d{1,18},)*\d{1,18}:\d{1,18}\]")  # as `piece_name` writes them
_BYTES_FOR_A_KEY = 1000  # roughly, in memory
_USE_RESTORE = "Load it with tensorpack.restore."


class AnySource:
    """DCP never says that it has given up on a load, so nothing stays open between its calls."""

    def __init__(self, where: str, storage_options: StorageOptions) -> None:
        self._where = where
        self._options = SourceOptions(storage_options=storage_options, tree=True)
        with open_source(where, self._options) as source:
            self.name = source.name
            self.checksum = _checksum(source)
            self.metadata = _FlatState(source).metadata()

    def load(self, requests: Sequence[ReadItem], loader: Loader) -> None:
        with open_source(self._where, self._options) as source:
            if _checksum(source) != self.checksum:
                cause = "it changed while it was being loaded"
                raise refusal("file_changed", self.name, cause, "Load it again.")
            state = _FlatState(source)
            for request in requests:
                state.load(request, loader)
            warn_of(source.name, state.losses(requests))


def _checksum(source: Source) -> int:
    return crc32(source.file.head()) ^ source.file.size


class _Entry(NamedTuple):
    path: Steps
    node: TreeNode


class _FlatState:
    """A source's values under the keys that DCP gives the parts of a nested state."""

    def __init__(self, source: Source) -> None:
        self._source = source
        root = _root_of(source)
        # As in `unpack`, plain arrays count as tensors unless the tree has both kinds.
        has_torch_tensors = any(node.label == Label.TORCH for node in all_nodes(root))
        self._keeps_numpy = has_torch_tensors or source.format == "dcp"
        self._entries: dict[str, _Entry] = {}
        for entry in self._flattened(root, ()):
            key = ".".join(map(str, entry.path))
            if self._entries.setdefault(key, entry) is not entry:
                cause = f"two of its values would have the key {key!r:.200}"
                raise refusal("bad_argument", source.name, cause, _USE_RESTORE)

    def _flattened(self, node: TreeNode, path: Steps) -> Iterator[_Entry]:
        """DCP takes apart every dict, and every list that holds a dict or a tensor."""
        self._source.count_output(_BYTES_FOR_A_KEY)  # A shared part counts at each path.
        if _is_mapping(node):
            for step, child in node.entries():
                yield from self._flattened(child, (*path, step))
        elif self._is_nesting_list(node):
            for position, child in enumerate(node.children):
                yield from self._flattened(child, (*path, position))
        else:
            yield _Entry(path, node)

    def _is_nesting_list(self, node: TreeNode) -> bool:
        if node.kind is not Kind.LIST or node.label:
            return False
        self._source.count_output(len(node.children))
        return any(
            self._is_dense(item)
            or _pieces_in_parts(item)
            or _is_mapping(item)
            or self._is_nesting_list(item)
            for item in node.children
        )

    def _is_dense(self, node: TreeNode) -> bool:
        if node.kind is not Kind.TENSOR:
            return False
        is_plain_array = node.label in ("", Label.NUMPY) and node.detail("dtype") is None
        if node.label != Label.TORCH and (self._keeps_numpy or not is_plain_array):
            return False
        dtype = self._source.listed[node.value].dtype
        return dtype is not STRING and not dtype.packed

    def _oriented(self, name: str) -> Tensor:
        """As in `tensorpack.torch`, a linear weight under PyTorch's name is as PyTorch has it."""
        tensors = self._source.chosen([name])
        return with_turned(tensors, names_to_turn(tensors))[name]

    def metadata(self) -> Metadata:
        entries = self._entries.items()
        described = {key: self._described(key, entry.node) for key, entry in entries}
        return Metadata(described, planner_data={key: entry.path for key, entry in entries})

    def _described(self, key: str, node: TreeNode) -> TensorStorageMetadata | BytesStorageMetadata:
        if self._is_dense(node):
            tensor = self._oriented(node.value)
            type_name = tensor.dtype.name
            sizes = {(0,) * len(tensor.shape): tensor.shape}
        elif pieces := _pieces_in_parts(node):
            type_name = str(next(iter(pieces.values())).detail("dtype") or "float32")
            sizes = {start: self._shape_in_parts(piece) for start, piece in pieces.items()}
            sizes = {start or (0,) * len(shape): shape for start, shape in sizes.items()}
        else:
            return BytesStorageMetadata()
        chunks = [ChunkStorageMetadata(*map(torch.Size, box)) for box in sizes.items()]
        stops = (map(sum, zip(*box, strict=True)) for box in sizes.items())
        shape = torch.Size(map(max, zip(*stops, strict=True)))
        properties = TensorProperties(torch_dtype(self._source.name, key, type_name))
        return TensorStorageMetadata(properties, shape, chunks)

    def _shape_in_parts(self, node: TreeNode) -> Shape:
        shape = node.detail_node("shape")
        if shape is not None:
            return tuple(size.value for size in shape.children)
        return self._source.listed[dict(node.entries())["values"].value].shape

    def load(self, request: ReadItem, loader: Loader) -> None:
        file = self._source.name
        key = request.storage_index.fqn
        node = self._entries[key].node
        if request.type is LoadItemType.BYTE_IO:
            loader.load_value(request, self._stored(node))
        elif node.kind is Kind.TENSOR:
            tensor = self._oriented(node.value)
            loader.load_piece(request, file, tensor, torch_dtype(file, key, tensor.dtype.name))
        else:
            pieces = _pieces_in_parts(node)
            piece = pieces.get(()) or pieces[tuple(request.storage_index.offset or ())]
            loader.load_piece_in_parts(request, self._stored(piece))

    def _stored(self, root: TreeNode) -> StoredNode:
        """A pickle's quantized tensor comes as torch's own, since a model takes nothing else."""
        copies: dict[TreeNode, TreeNode] = {}
        for node in all_nodes(root):
            copy = node.with_copies(copies)
            copies[node] = labels.torch_quantized(copy.items()) if _is_quantized(node) else copy
        return StoredNode(self._source.name, copies[root], self._source.feed)

    def losses(self, requests: Sequence[ReadItem]) -> list[Note]:
        """The source's notes on the plain values that were loaded."""
        keys = [item.storage_index.fqn for item in requests if item.type is LoadItemType.BYTE_IO]
        return self._source.losses_within(keys)


def _root_of(source: Source) -> TreeNode:
    """A file with no tree has its plain values as metadata."""
    if source.tree is None:
        tensors = {name: tensor_node(name) for name in source.names()}
        plain = (bool, int, float, str, bytes, list)
        values = {key: item for key, item in source.metadata.items() if isinstance(item, plain)}
        return record_node(values | tensors)
    if not _is_mapping(source.tree):
        raise refusal("bad_argument", source.name, "it holds no dict", _USE_RESTORE)
    return source.tree


def _is_mapping(node: TreeNode) -> bool:
    return node.kind is Kind.DICT and node.label in _MAPPING_LABELS and not _pieces_in_parts(node)


def _is_quantized(node: TreeNode) -> bool:
    return node.label == Label.TORCH_QUANTIZED or node.detail("class") == labels.QUANTIZED_CLASS


def _is_in_parts(node: TreeNode) -> bool:
    return node.kind is Kind.DICT and (_is_quantized(node) or bool(node.detail_node("strides")))


def _pieces_in_parts(node: TreeNode) -> dict[Shape, TreeNode]:
    """The pieces of a tensor that is stored in parts, by their starts. A whole one starts at ()."""
    if _is_in_parts(node):
        return {(): node}
    if node.kind is not Kind.DICT:
        return {}
    pieces = {}
    for step, piece in node.entries():
        if not _RANGES.fullmatch(step) or not _is_in_parts(piece):
            return {}
        pieces[tuple(map(int, re.findall(r"(\d+):", step)))] = piece
    return pieces
