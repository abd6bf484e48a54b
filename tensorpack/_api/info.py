"""`info`: what a file of any format holds, without reading its values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tensorpack._base.notes import Note
from tensorpack._formats.opening import open_source
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._source.options import SourceOptions
from tensorpack._source.source import Source
from tensorpack._tensor.core import AttrValue, ByteOrder, Order, Shape
from tensorpack._tensor.transforms.names import aliases, one_name_each, ties
from tensorpack._tpk.reading.tpk_file import TensorInfo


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
        summary = source.summary()
        listed = _entries(source, summary.infos)
        return Listing(
            format=source.format,
            size=source.bytes_in,
            parameters=_parameter_count(listed),
            metadata=summary.metadata,
            tensors=listed,
            notes=tuple(summary.notes),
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
            raw_nbytes=None if name in source.undecodable else tensor.nbytes,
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
