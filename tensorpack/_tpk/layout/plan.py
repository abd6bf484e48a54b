"""Lay out a new file as SPEC.md's canonical writer does, and build its header and index."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorpack._base.arithmetic import align_up, ceil_div
from tensorpack._base.checksum import crc32
from tensorpack._base.dtypes import Array
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._tensor.core import Shape, Tensor, order_matters
from tensorpack._tpk.layout.attributes import StoredAttribute, encode_attributes
from tensorpack._tpk.layout.header import (
    ALIGNMENT,
    BLOCK_SIZE,
    MAX_ALIGNMENT,
    MAX_NAME,
    MAX_NUMBER,
    MAX_RANK,
    RAW_ENCODING,
    RECORD_DTYPE,
    VERSION,
    Header,
    build_header,
    describe_broken_limit,
    is_power_of_two,
)

_SURROGATES = range(0xD800, 0xE000)  # code points that UTF-8 cannot hold


class EncodedRange(NamedTuple):
    """A tensor's bytes where they are already as a .tpk stores them, and need only be copied."""

    offset: int  # in the file that has them now
    length: int
    encoding: int = RAW_ENCODING
    attrs: Mapping[str, StoredAttribute] | None = None  # what the encoding needs: a frame table
    is_carried: bool = False  # from another .tpk, whose record is then kept as it is


EncodedRanges: TypeAlias = Mapping[str, EncodedRange]
_NO_RANGES: EncodedRanges = MappingProxyType({})


@dataclass(frozen=True)
class Plan:
    """Where everything in a new file goes. Only the checksums are missing."""

    header: Header
    tables: bytes  # the index, up to its checksum table
    # The offset of each tensor whose bytes must be written, in file order. An empty tensor is not
    # here, and nor is a tensor that is tied to an earlier tensor.
    offsets: Mapping[str, int]


@dataclass(frozen=True)
class _Places:
    """Where the tensors lie, counted from the first tensor. Each array has an item per tensor."""

    lengths: Array
    has_own_bytes: Array
    offsets: Array
    first_checksums: Array
    size: int  # up to the end of the last tensor
    checksum_count: int


def plan_file(
    file: str,
    tensors: Mapping[str, Tensor],
    metadata: Mapping[str, Any],
    align: int = ALIGNMENT,
    block_size: int = BLOCK_SIZE,
    ranges: EncodedRanges = _NO_RANGES,
) -> Plan:
    """Place tensors, each in the byte order and memory order that it has. This reads no values.

    A tensor that has one of `ranges` is placed with those bytes. Whatever the format cannot hold is
    refused here, before anything is written.
    """
    _check_alignment(file, align)
    name_table = _name_table(file, tensors)
    tensor_list = list(tensors.values())
    shapes = [tensor.shape for tensor in tensor_list]
    name_by_shape = dict(zip(shapes, tensors, strict=True))  # each shape is checked only once
    for shape, name in name_by_shape.items():
        check_shape(file, name, shape)
    dims = np.fromiter(chain.from_iterable(shapes), "<u8")
    lengths = [tensor.nbytes for tensor in tensor_list]
    all_attrs: list[Mapping[str, Any]] = [tensor.attrs for tensor in tensor_list]
    ranges_by_position = {at: ranges[name] for at, name in enumerate(tensors) if name in ranges}
    for position, encoded in ranges_by_position.items():
        lengths[position] = encoded.length
        if encoded.attrs:
            all_attrs[position] = {**all_attrs[position], **encoded.attrs}
    places = _place(file, tensor_list, lengths, align, block_size)

    attribute_runs = [
        attribute_run(file, name, attrs) if attrs else b""
        for name, attrs in zip(tensors, all_attrs, strict=True)
    ]
    metadata_run = attribute_run(file, None, metadata)
    attribute_table = b"".join([metadata_run, *attribute_runs])

    header = Header(
        version=VERSION,
        record_size=RECORD_DTYPE.itemsize,
        features=0,
        file_size=0,  # follows from the index's size, below
        tensor_count=len(tensor_list),
        dim_count=len(dims),
        names_size=len(name_table),
        attrs_size=len(attribute_table),
        checksum_count=places.checksum_count,
        metadata_size=len(metadata_run),
        alignment=align,
        block_size=block_size,
        index_crc=0,  # follows from the checksums, in `build_header_and_index`
    )
    # A file with no stored bytes ends with its index, and has no padding.
    first_offset = align_up(header.index_end, align) if places.size else header.index_end
    header = replace(header, file_size=first_offset + places.size)
    broken_limit = describe_broken_limit(header)
    if broken_limit:
        raise _too_large(file, broken_limit)

    records = _records(tensor_list, places, first_offset, attribute_runs, ranges_by_position)
    tables = b"".join((records.tobytes(), dims.tobytes(), name_table, attribute_table))
    all_offsets = zip(tensors, records["offset"].tolist(), strict=True)
    return Plan(header, tables, dict(compress(all_offsets, places.has_own_bytes.tolist())))


def build_header_and_index(plan: Plan, checksums: Sequence[int]) -> bytes:
    """The start of a planned file, given the checksums of all its blocks in file order."""
    index = plan.tables + np.array(checksums, "<u4").tobytes()
    return build_header(replace(plan.header, index_crc=crc32(index))) + index


def _place(
    file: str, tensors: list[Tensor], length_list: list[int], align: int, block_size: int
) -> _Places:
    """Put the tensors one after another, and give tied tensors the place of the first of them."""
    if sum(length_list) + align * len(tensors) >= 2**63:  # the sums below would wrap around
        raise _too_large(file, "the tensors' size is past the format's limit of 2^53 bytes")
    lengths = np.array(length_list, np.int64)

    owners = _owner_positions(tensors)
    own_lengths = np.where(owners == np.arange(len(tensors)), lengths, 0)
    has_own_bytes = own_lengths > 0
    padded_lengths = align_up(own_lengths, align)
    block_counts = ceil_div(own_lengths, block_size)
    offsets = np.cumsum(padded_lengths) - padded_lengths
    first_checksums = np.cumsum(block_counts) - block_counts
    return _Places(
        lengths=lengths,
        has_own_bytes=has_own_bytes,
        offsets=offsets[owners],
        first_checksums=first_checksums[owners],
        size=int((offsets + own_lengths).max(initial=0, where=has_own_bytes)),
        checksum_count=int(block_counts.sum()),
    )


def _owner_positions(tensors: list[Tensor]) -> Array:
    """For each tensor, the position of the first tensor that it is tied to, or its own position."""
    first_with_tie: dict[Hashable, int] = {}
    owners = [
        position if tensor.tie is None else first_with_tie.setdefault(tensor.tie, position)
        for position, tensor in enumerate(tensors)
    ]
    return np.array(owners, np.intp)


def _records(
    tensors: list[Tensor],
    places: _Places,
    first_offset: int,
    attribute_runs: list[bytes],
    ranges: Mapping[int, EncodedRange],
) -> Array:
    is_empty = places.lengths == 0
    records = np.zeros(len(tensors), RECORD_DTYPE)
    records["offset"] = np.where(is_empty, 0, first_offset + places.offsets)
    records["length"] = places.lengths
    records["first_checksum"] = np.where(is_empty, 0, places.first_checksums)
    records["attrs_size"] = list(map(len, attribute_runs))
    records["dtype"] = [tensor.dtype.code for tensor in tensors]
    records["rank"] = [len(tensor.shape) for tensor in tensors]
    # A canonical writer gives 0 for an order that makes no difference to the stored bytes.
    records["byte_order"] = [
        tensor.byteorder == "big" and tensor.dtype.word > 1 and tensor.nbytes > 0
        for tensor in tensors
    ]
    records["memory_order"] = [
        tensor.order == "F" and order_matters(tensor.shape) for tensor in tensors
    ]
    records["encoding"][list(ranges)] = [encoded.encoding for encoded in ranges.values()]
    # A carried tensor may have a later version's type or encoding, in which any order may matter.
    carried = [position for position, encoded in ranges.items() if encoded.is_carried]
    records["byte_order"][carried] = [tensors[at].byteorder == "big" for at in carried]
    records["memory_order"][carried] = [tensors[at].order == "F" for at in carried]
    return records


def _name_table(file: str, names: Collection[str]) -> bytes:
    if not _are_short_ascii_names(names):
        for name in names:
            check_name(file, name)
    return "\0".join([*names, ""]).encode()


def _are_short_ascii_names(names: Collection[str]) -> bool:
    """A quick test of all the names at once, which the usual names pass without `check_name`."""
    if set(map(type, names)) != {str} or "" in names:
        return False
    joined = "".join(names)
    return joined.isascii() and "\0" not in joined and max(map(len, names)) <= MAX_NAME


def check_name(file: str, name: object) -> None:
    """Refuse a tensor's name that the format cannot hold."""
    if not isinstance(name, str):
        problem = f"is of type {type(name).__name__}, not text"
    elif not name or "\0" in name:
        problem = "is empty or holds a NUL"
    elif not name.isascii() and any(ord(character) in _SURROGATES for character in name):
        problem = "is not valid Unicode"
    elif len(name.encode()) > MAX_NAME:
        problem = f"is longer than {MAX_NAME:,} bytes"
    else:
        return
    raise refusal("bad_name", file, f"the name {name!r:.200} {problem}", "Rename the tensor.")


def check_shape(file: str, name: str, shape: Shape) -> None:
    """Refuse a shape that the format cannot hold."""
    if len(shape) > MAX_RANK:
        problem = f"has {len(shape)} dimensions, and the limit is {MAX_RANK}"
    elif math.prod(size for size in shape if size) > MAX_NUMBER:
        problem = f"has the shape {list(shape)}, whose product is past the limit of 2^53"
    else:
        return
    raise refusal("limit", file, f"tensor {name!r} {problem}", "Reshape or split it.")


def _check_alignment(file: str, align: object) -> None:
    if not isinstance(align, int) or not is_power_of_two(align, 1, MAX_ALIGNMENT):
        advice = "Use a power of two up to 2^30, such as 4096."
        raise refusal("bad_argument", file, f"tensors cannot be aligned to {align!r}", advice)


def attribute_run(file: str, name: str | None, attrs: Mapping[str, Any]) -> bytes:
    """The encoded attributes of the tensor `name`, or for None the file's metadata."""
    owner = "the metadata" if name is None else f"tensor {name!r}"
    if not isinstance(attrs, Mapping):
        cause = f"the attributes of {owner} are not a mapping"
        raise refusal("bad_argument", file, cause, "Give a dict.")
    try:
        return encode_attributes(attrs)
    except ValueError as error:
        advice = "Change the attribute, or store its value as a tensor or as JSON text."
        raise refusal("cannot_represent", file, f"in {owner}, {error}", advice) from None


def _too_large(file: str, cause: str) -> TensorPackError:
    return refusal("limit", file, cause, "Split the tensors over several files.")
