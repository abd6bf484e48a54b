"""`info`: what a file of any format holds, without reading its values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tensorpack._base.notes import Note
from tensorpack._formats.opening import detect, open_file, read_source
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._source.options import SourceOptions
from tensorpack._source.source import Source
from tensorpack._tensor.core import AttrValue, ByteOrder, Order, Shape, Tensor
from tensorpack._tensor.transforms.names import aliases, one_name_each, ties
from tensorpack._tpk.layout.header import RAW_ENCODING
from tensorpack._tpk.reading.tpk_file import TensorInfo, TpkFile

_HAS_TREE = Note("left_out", "These tensors are parts of a nested value, which --tree shows")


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
    options = SourceOptions(storage_options=storage_options)
    with open_file(path, options) as file:
        if detect(file) == "tpk":
            return _list_tpk(TpkFile(file))
        with read_source(file, options) as source:
            return _list_source(source)


def _list_source(source: Source) -> Listing:
    raw_lengths = {name: tensor.nbytes for name, tensor in source.tensors.items()}
    listed = _entries(source.tensors, source.tensors, raw_lengths)
    return Listing(
        format=source.format,
        size=source.bytes_in,
        parameters=_parameter_count(listed),
        metadata=source.metadata,
        tensors=listed,
        notes=tuple(source.notes),
    )


def _list_tpk(tpk: TpkFile) -> Listing:
    """List from the index, which also describes the tensors that this version cannot decode."""
    infos = {}
    raw_lengths = {}
    stored_bytes = {}  # aliases and ties follow from the stored bytes, whatever their type
    for name, entry in tpk.named_entries():
        infos[name] = tpk.info(entry)
        raw_lengths[name] = tpk.decoded_length(entry)
        stored_bytes[name] = tpk.stored_bytes(entry, infos[name].attrs)
    listed = _entries(stored_bytes, infos, raw_lengths)
    return Listing(
        format="tpk",
        size=tpk.index.header.file_size,
        parameters=_parameter_count(listed),
        metadata=tpk.index.attributes(None),
        tensors=listed,
        notes=() if tpk.index.tree_entry() is None else (_HAS_TREE,),
    )


def _entries(
    tensors: Mapping[str, Tensor],
    descriptions: Mapping[str, Tensor | TensorInfo],
    raw_lengths: Mapping[str, int | None],
) -> tuple[Listed, ...]:
    """An entry for each tensor, where an alias takes the place of its original.

    `tensors` decides which names are aliases and ties, and the other two give everything else.
    """
    originals = aliases(tensors)
    shown = one_name_each(tensors)
    earlier_names = ties(shown)
    entries = []
    for name in shown:
        description = descriptions[name]
        dtype = description.dtype
        entry = Listed(
            name=name,
            dtype=dtype if isinstance(dtype, str) else dtype.name,
            shape=description.shape,
            nbytes=description.nbytes,
            byteorder=description.byteorder,
            order=description.order,
            attrs=dict(description.attrs),
            source_name=originals.get(name),
            tied_to=earlier_names.get(name) if description.nbytes else None,
            encoding=description.encoding if isinstance(description, TensorInfo) else RAW_ENCODING,
            raw_nbytes=raw_lengths[name],
        )
        entries.append(entry)
    return tuple(entries)


def _parameter_count(listed: tuple[Listed, ...]) -> int:
    """The elements of all but a graph's constants, with tied tensors once, as `Report` counts."""
    size_by_first_name = {
        tensor.tied_to or tensor.name: math.prod(tensor.shape)
        for tensor in listed
        if tensor.attrs.get("role") != "constant"
    }
    return sum(size_by_first_name.values())
