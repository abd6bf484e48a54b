"""Verify every byte of a .tpk on threads and with flat memory.

One pass checks the blocks and the padding. Compressed tensors are then read again, to be decoded.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensorpack._base.dtypes import BY_CODE, Array
from tensorpack._io.threads import run_jobs
from tensorpack._tpk.layout.header import COMPRESSED_ENCODING, damaged
from tensorpack._tpk.layout.index import Index
from tensorpack._tpk.reading import decode
from tensorpack._tpk.reading.stored import JOB_SIZE, StoredBytes

_NO_TENSORS = np.empty(0, np.intp)


class _Span(NamedTuple):
    """A range of the file with only padding and whole blocks of the tensors at `positions`."""

    offset: int
    end: int
    positions: Array


def verify_whole_file(stored: StoredBytes) -> None:
    """Apply rules 30, 31 and 34 to 39, in that order. Opening the file applied the rules before."""
    index = stored.index
    _check_names_and_attributes(index)
    positions = index.distinct_stored(np.arange(len(index)))

    damaged_padding: list[int] = []

    def check(spans: list[_Span]) -> None:
        for span in spans:
            damaged_padding.extend(_check_span(stored, span))

    run_jobs([partial(check, spans) for spans in _jobs(stored, positions)], stored.file.workers)

    has_value_rules = np.isin(index.records["dtype"][positions], decode.TYPES_WITH_VALUE_RULES)
    for position in positions[has_value_rules].tolist():
        entry = index.entry(position)
        if decode.is_raw(entry):
            decode.check_tensor_values(stored, entry)

    if damaged_padding:
        cause = (
            f"the padding between tensors is damaged (byte {min(damaged_padding):,} is not zero). "
            "The tensors themselves are intact"
        )
        raise damaged("bad_padding", index.file, cause)
    _check_compressed_tensors(stored)


def _check_compressed_tensors(stored: StoredBytes) -> None:
    """Check every frame table, and then decode each compressed tensor of a known type once."""
    index = stored.index
    is_compressed = index.records["encoding"] == COMPRESSED_ENCODING
    positions = np.flatnonzero(is_compressed & np.isin(index.records["dtype"], [*BY_CODE]))
    for position in positions.tolist():
        decode.check_decodable(index, index.entry(position))
    entries = map(index.entry, index.distinct_stored(positions).tolist())
    jobs = [partial(decode.check_tensor, stored, entry) for entry in entries]
    run_jobs(jobs, stored.file.workers)


def _check_names_and_attributes(index: Index) -> None:
    """Each of these calls raises if what it decodes breaks a rule."""
    index.names.positions()
    index.attributes(None)
    for position in np.flatnonzero(index.records["attrs_size"]).tolist():
        index.attributes(position)


def _jobs(stored: StoredBytes, positions: Array) -> Iterator[list[_Span]]:
    """The spans of each job. Together they cover the file from the end of its index, in order."""
    index = stored.index
    spans_per_job = max(JOB_SIZE // stored.read_size, 1)
    covered_to = index.header.index_end
    for group in stored.neighbours(positions):
        group_offset = index.records["offset"].item(group[0])
        last = index.entry(group[-1])
        group_end = last.offset + last.stored_length

        # The padding before a group is read with the group, unless it is a job's worth or more.
        if group_offset - covered_to > JOB_SIZE:
            yield from _padding_jobs(covered_to, group_offset)
            covered_to = group_offset

        cuts = [covered_to, group_end]
        if len(group) == 1:  # it may be large, so it is cut at the edges of its blocks
            cuts[1:1] = range(group_offset + stored.read_size, group_end, stored.read_size)
        spans = [_Span(offset, end, group) for offset, end in pairwise(cuts)]
        for first in range(0, len(spans), spans_per_job):
            yield spans[first : first + spans_per_job]
        covered_to = group_end
    yield from _padding_jobs(covered_to, index.header.file_size)


def _padding_jobs(offset: int, end: int) -> Iterator[list[_Span]]:
    for job_offset in range(offset, end, JOB_SIZE):
        yield [_Span(job_offset, min(job_offset + JOB_SIZE, end), _NO_TENSORS)]


def _check_span(stored: StoredBytes, span: _Span) -> list[int]:
    """Check a span's blocks. Give the offset of the first non-zero byte in each of its gaps."""
    data = stored.read_span(span.offset, span.end, span.positions)
    records = stored.index.records[span.positions]
    gap_offsets = [span.offset, *(records["offset"] + records["length"]).tolist()]
    gap_ends = [*records["offset"].tolist(), span.end]

    not_zero = []
    for gap_offset, gap_end in zip(gap_offsets, gap_ends, strict=True):
        if gap_offset >= gap_end:
            continue
        padding = data[gap_offset - span.offset : gap_end - span.offset]
        if np.count_nonzero(padding):
            not_zero.append(gap_offset + int((padding != 0).argmax()))
    return not_zero
