"""Carry tensors from an old .tpk to its new version as they are stored.

Nothing is decoded, so a tensor of any type or encoding can be carried. Nothing is checked either:
each block keeps its old checksum, so a block that was damaged is still found out.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tensorpack._base.arithmetic import ceil_div
from tensorpack._base.dtypes import BY_CODE, DType
from tensorpack._io.local import LocalInput
from tensorpack._io.output import Output
from tensorpack._io.rewrite import copy_range
from tensorpack._tensor.core import Tensor
from tensorpack._tensor.transforms.names import REFERENCES
from tensorpack._tpk.layout.index import Entry, Index
from tensorpack._tpk.layout.plan import AsStored, Plan


@dataclass(frozen=True, slots=True)
class _InOldFile:
    """The `read_into` of a carried tensor. Its bytes are copied, and never read."""

    entry: Entry

    def __call__(self, start: int, buffer: memoryview) -> None:
        raise AssertionError("a carried tensor is not read")


@dataclass(slots=True)
class _Run:
    """Bytes that lie together in both versions of the file."""

    old_offset: int
    offset: int
    size: int


def carried_tensors(index: Index) -> dict[str, Tensor]:
    """Every tensor of a file, with its tie and all its attributes, ready to be planned."""
    has_attrs = index.records["attrs_size"].astype(bool).tolist()
    tensors: dict[str, Tensor] = {}
    for name, entry in zip(index.names.positions(), index.entries(), strict=True):
        tensors[name] = AsStored(
            dtype=BY_CODE.get(entry.dtype_code) or _unknown_type(entry.dtype_code),
            shape=entry.shape,
            nbytes=entry.stored_length,
            read_into=_InOldFile(entry),
            byteorder=entry.byteorder,
            order=entry.order,
            attrs=_attributes(index, entry.position) if has_attrs[entry.position] else {},
            tie=(index, entry.offset) if entry.stored_length else None,
            encoding=entry.encoding,
        )
    return tensors


def _unknown_type(code: int) -> DType:
    """A stand-in for a later version's type, of which only the code is known."""
    return DType(code, f"unknown{code}", bits=0, kind="uint")


def _attributes(index: Index, position: int) -> dict[str, Any]:
    """A tensor's attributes as stored, except that the names of other tensors are plain text."""
    decoded = index.attributes(position)
    references = {key: decoded[key] for key in REFERENCES if isinstance(decoded.get(key), str)}
    return {**index.stored_attributes(position), **references}


def copy_carried(
    old: LocalInput, index: Index, output: Output, plan: Plan, tensors: Mapping[str, Tensor]
) -> dict[str, list[int]]:
    """Copy the carried tensors to their planned places, and give each one's block checksums."""
    header = index.header
    checksums = {}
    runs: list[_Run] = []
    for name, offset in plan.offsets.items():
        place = tensors[name].read_into
        if not isinstance(place, _InOldFile):
            continue
        entry = place.entry
        stop_checksum = entry.first_checksum + ceil_div(entry.stored_length, header.block_size)
        checksums[name] = index.checksums[entry.first_checksum : stop_checksum].tolist()
        if runs and _continues(runs[-1], entry.offset, offset, header.alignment):
            runs[-1].size = offset + entry.stored_length - runs[-1].offset
        else:
            runs.append(_Run(entry.offset, offset, entry.stored_length))

    for run in runs:
        copy_range(old, run.old_offset, run.size, output, run.offset)
    return checksums


def _continues(run: _Run, old_offset: int, offset: int, alignment: int) -> bool:
    """Whether only padding lies between a run and a tensor, in both versions of the file."""
    old_gap = old_offset - (run.old_offset + run.size)
    gap = offset - (run.offset + run.size)
    return gap == old_gap and gap < alignment
