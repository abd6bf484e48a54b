"""Carry tensors from an old .tpk to its new version as they are stored.

Nothing is decoded, so a tensor of any type or encoding can be carried. Nothing is checked either:
each block keeps its old checksum, so a block that was damaged is still found out.
"""

from dataclasses import dataclass
from typing import Any

from tensorpack._base.arithmetic import ceil_div
from tensorpack._base.dtypes import type_of_code
from tensorpack._io.local import LocalInput
from tensorpack._io.output import Output
from tensorpack._io.rewrite import copy_range
from tensorpack._tensor.core import Tensor, unread
from tensorpack._tensor.transforms.names import REFERENCES
from tensorpack._tpk.layout.index import Index
from tensorpack._tpk.layout.plan import EncodedRange, EncodedRanges, Plan


@dataclass(slots=True)
class _Run:
    """Bytes that lie together in both versions of the file."""

    old_offset: int
    offset: int
    size: int


def carried_tensors(index: Index) -> tuple[dict[str, Tensor], EncodedRanges]:
    """Every tensor of a file, with its tie and all its attributes, and where its bytes lie.

    The tensors only stand for places in a layout, and have no values to read.
    """
    has_attrs = index.records["attrs_size"].astype(bool).tolist()
    tensors: dict[str, Tensor] = {}
    ranges = {}
    for name, entry in zip(index.names.positions(), index.entries(), strict=True):
        tensors[name] = Tensor(
            dtype=type_of_code(entry.dtype_code),
            shape=entry.shape,
            nbytes=entry.stored_length,
            read_into=unread,
            byteorder=entry.byteorder,
            order=entry.order,
            attrs=_attributes(index, entry.position) if has_attrs[entry.position] else {},
            tie=(index, entry.offset) if entry.stored_length else None,
        )
        ranges[name] = EncodedRange(
            entry.offset, entry.stored_length, entry.encoding, is_carried=True
        )
    return tensors, ranges


def _attributes(index: Index, position: int) -> dict[str, Any]:
    """A tensor's attributes as stored, except that the names of other tensors are plain text."""
    decoded = index.attributes(position)
    references = {key: decoded[key] for key in REFERENCES if isinstance(decoded.get(key), str)}
    return {**index.stored_attributes(position), **references}


def copy_carried(
    old: LocalInput, index: Index, output: Output, plan: Plan, carried: EncodedRanges
) -> dict[str, list[int]]:
    """Copy the carried tensors to their planned places, and give each one's block checksums."""
    header = index.header
    positions = index.names.positions()
    first_checksums = index.records["first_checksum"].tolist()
    checksums = {}
    runs: list[_Run] = []
    for name, offset in plan.offsets.items():
        encoded = carried.get(name)
        if encoded is None:
            continue
        first_checksum = first_checksums[positions[name]]
        stop_checksum = first_checksum + ceil_div(encoded.length, header.block_size)
        checksums[name] = index.checksums[first_checksum:stop_checksum].tolist()
        if runs and _continues(runs[-1], encoded.offset, offset, header.alignment):
            runs[-1].size = offset + encoded.length - runs[-1].offset
        else:
            runs.append(_Run(encoded.offset, offset, encoded.length))

    for run in runs:
        copy_range(old, run.old_offset, run.size, output, run.offset)
    return checksums


def _continues(run: _Run, old_offset: int, offset: int, alignment: int) -> bool:
    """Whether only padding lies between a run and a tensor, in both versions of the file."""
    old_gap = old_offset - (run.old_offset + run.size)
    gap = offset - (run.offset + run.size)
    return gap == old_gap and gap < alignment
