"""The files of a checkpoint: each rank's, and the manifest. docs/distributed.md defines them."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._formats.dcp.items import Item, Steps, piece_name
from tensorpack._formats.model_path import REPLACED_STOCK_KEY
from tensorpack._formats.pytorch.storages import dtype_for
from tensorpack._io.input import Input
from tensorpack._io.output import Output
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import AttrValue, Tensor
from tensorpack._tensor.pieces import misfit
from tensorpack._tpk.layout.header import HEADER, HEADER_SIZE, invalid, too_new
from tensorpack._tpk.layout.plan import check_shape
from tensorpack._tpk.reading.tpk_file import TpkFile
from tensorpack._tpk.tree.nodes import Kind, TreeNode
from tensorpack._tpk.tree.table import stored_tree
from tensorpack._tpk.writing.assemble import write_tensors

# The file of one rank: an ordinary .tpk of its pieces, with its plain values as the tree.


class ListedFile(NamedTuple):
    """What the manifest knows of a file. The header's checksum covers all that the file holds."""

    name: str
    size: int
    checksum: int


def new_file_name(rank: int) -> str:
    """A name that no other save has used, so that a save never replaces the file of another."""
    return f"rank-{rank:05}-{os.urandom(8).hex()}.tpk"


def listing_of(name: str, file: Input) -> ListedFile:
    """The manifest's row for a sound .tpk."""
    return ListedFile(name, file.size, HEADER.parse(file.head(HEADER_SIZE)).header_crc)


class RankFile:
    """A rank's file that has been shown to be the file that the manifest lists."""

    def __init__(self, file: Input, listed: ListedFile) -> None:
        self.tpk = TpkFile(file)
        if listing_of(listed.name, file) != listed:
            cause = "this is not the file that the manifest lists, but a swapped or changed one"
            advice = "Copy the checkpoint's folder again, with every file under its own name."
            raise refusal("damaged_header", file.name, cause, advice)

    def piece(self, item: Item, number: int) -> Tensor:
        """The lazy tensor of a row of an item's pieces."""
        sizes = tuple(item.sizes[number].tolist())
        name = piece_name(item.key, item.starts[number].tolist(), sizes)
        position = self.tpk.index.names.find(name)
        if position is None:
            raise self._lacks(name)
        tensor = self.tpk.tensor(self.tpk.index.entry(position))
        if tensor.shape != sizes or tensor.dtype is not dtype_for(item.torch_type or ""):
            raise self._lacks(name)
        return tensor

    def piece_in_parts(self, item: Item, number: int) -> TreeNode | None:
        """The node of a piece that is several tensors, as a quantized one is, or else None."""
        if not self._values:
            return None
        start, sizes = item.starts[number].tolist(), item.sizes[number].tolist()
        return self._values.get(piece_name(item.key, start, sizes))

    def value(self, key: str) -> TreeNode:
        """The node of a plain value, which may name tensors of this file."""
        if key not in self._values:
            raise self._lacks(key)
        return self._values[key]

    @cached_property
    def _values(self) -> dict[str, TreeNode]:
        root = stored_tree(self.tpk.index)
        if root is None or root.kind is not Kind.DICT:
            return {}
        return {key.value: value for key, value in root.items() if key.kind is Kind.TEXT}

    def _lacks(self, name: str) -> TensorPackError:
        cause = f"it does not hold {name!r:.200} as the manifest describes it"
        return invalid("bad_layout", self.tpk.name, cause)


# The manifest, which lists a checkpoint's files and items.

_VERSION_KEY = "manifest_version"
_VERSION = 1
_ITEM_PREFIX = "item:"
_FILE_COLUMNS = {"files.name": object, "files.size": np.int64, "files.checksum": np.uint32}


@dataclass(frozen=True)
class Manifest:
    files: list[ListedFile]
    items: dict[str, Item]


def write_manifest(output: Output, manifest: Manifest, replaced_stock: int | None = None) -> None:
    """`replaced_stock` is the checksum of the listing by torch's writer that this one outdates."""
    tensors = {}
    for position, (name, dtype) in enumerate(_FILE_COLUMNS.items()):
        tensors[name] = from_array(np.array([file[position] for file in manifest.files], dtype))
    # Most tensors are cut as some other tensor is, and their tables are then stored once, tied.
    tables: dict[tuple[int, bytes], Tensor] = {}
    for key, item in manifest.items.items():
        content = (len(item.shape), item.pieces.tobytes())
        if content not in tables:
            tables[content] = from_array(item.pieces)
        tensors[_ITEM_PREFIX + key] = tables[content].with_attrs(**_attrs(item))
    metadata = {_VERSION_KEY: _VERSION}
    if replaced_stock is not None:
        metadata[REPLACED_STOCK_KEY] = replaced_stock
    write_tensors(output, tensors, metadata, compress=True)


def _attrs(item: Item) -> dict[str, AttrValue]:
    attrs: dict[str, AttrValue] = {}
    if item.torch_type is not None:
        attrs["torch_type"] = item.torch_type
    if item.shape:
        attrs["shape"] = list(item.shape)
    if item.path:
        attrs["path"] = [str(step) for step in item.path]
        attrs["in_list"] = [isinstance(step, int) for step in item.path]
    return attrs


def read_manifest(file: Input) -> Manifest:
    """The manifest's content, verified. Each tensor's pieces lie in it and add up to it."""
    tpk = TpkFile(file)
    version = tpk.index.attributes(None).get(_VERSION_KEY)
    if type(version) is int and version > _VERSION:
        raise too_new("newer_version", file.name, f"the manifest is of version {version}")
    if version != _VERSION:
        raise _invalid(file.name, f"it has no {_VERSION_KEY}")
    arrays = tpk.load()
    try:
        files = _files(arrays)
        items = {}
        for name, entry in tpk.named_entries():
            if name.startswith(_ITEM_PREFIX):
                key = name.removeprefix(_ITEM_PREFIX)
                items[key] = _item(key, arrays[name], tpk.index.attributes(entry.position))
        _check_pieces(file.name, items, len(files))
    except TensorPackError:
        raise
    except ValueError as error:
        raise _invalid(file.name, str(error)) from None
    return Manifest(files, items)


def _invalid(file: str, problem: str) -> TensorPackError:
    return invalid("bad_layout", file, f"the manifest is invalid ({problem})")


def _files(arrays: dict[str, Array]) -> list[ListedFile]:
    columns = []
    for name, dtype in _FILE_COLUMNS.items():
        if name not in arrays or arrays[name].dtype != dtype or arrays[name].ndim != 1:
            raise ValueError(f"it lacks the vector {name}")
        columns.append(arrays[name].tolist())
    names = columns[0]
    if any(len(column) != len(names) for column in columns):
        raise ValueError("the vectors of its files differ in length")
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError("the names of its files are not distinct texts")
    return [ListedFile(*row) for row in zip(*columns, strict=True)]


def _item(key: str, pieces: Array, attrs: dict[str, AttrValue]) -> Item:
    torch_type = attrs.get("torch_type")
    if not isinstance(torch_type, str | None):
        raise ValueError(f"the type of {key!r:.200} is not text")
    shape = tuple(_list_of(int, key, attrs, "shape"))
    if pieces.dtype != np.int64 or pieces.shape[1:] != (1 + 2 * len(shape),):
        raise ValueError(f"the table of {key!r:.200} does not suit its shape")
    if min(shape, default=0) < 0 or (torch_type is None and shape):
        raise ValueError(f"{key!r:.200} has an impossible shape")
    return Item(key, _path(key, attrs), torch_type, shape, pieces)


def _path(key: str, attrs: dict[str, AttrValue]) -> Steps | None:
    texts = _list_of(str, key, attrs, "path")
    in_list = _list_of(bool, key, attrs, "in_list")
    try:
        steps = zip(texts, in_list, strict=True)
        return tuple(int(text) if is_position else text for text, is_position in steps) or None
    except ValueError:
        raise ValueError(f"the path of {key!r:.200} does not agree with its in_list") from None


def _list_of(wanted: type, key: str, attrs: dict[str, AttrValue], name: str) -> list[Any]:
    values = attrs.get(name, [])
    if not isinstance(values, list) or any(type(value) is not wanted for value in values):
        raise ValueError(f"the {name} of {key!r:.200} is not a list of {wanted.__name__}")
    return values


def _check_pieces(file: str, items: dict[str, Item], file_count: int) -> None:
    distinct = {(id(item.pieces), item.shape): item for item in items.values()}
    for item in distinct.values():
        check_shape(file, item.key, item.shape)
        problem = misfit(item.shape, item.starts, item.sizes)
        if ((item.files < 0) | (item.files >= file_count)).any():
            problem = "are in a file that is not listed"
        if not item.sizes.all():
            problem = "include an empty piece"
        if problem is not None:
            raise ValueError(f"the pieces of {item.key!r:.200} {problem}")
