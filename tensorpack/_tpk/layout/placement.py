"""The rules on where tensors and their checksums lie (SPEC.md, section 5 and rules 24 to 29).

As in SPEC.md, an *owner* is a record with stored bytes of its own, and a *tie* is a record that
gives an earlier owner's bytes a second name.
"""

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._tpk.layout.faults import invalid
from tensorpack._tpk.layout.index import Index

_FIELDS_SHARED_BY_TIES = (
    "length",
    "first_checksum",
    "dtype",
    "rank",
    "byte_order",
    "memory_order",
    "encoding",
)


def check_placement(index: Index, offsets: Array, lengths: Array) -> None:
    """Apply the rules. `offsets` and `lengths` are those columns of the records, as int64."""
    positions: Array = np.arange(len(index), dtype=np.int32)
    first_checksums = index.records["first_checksum"]

    # The later rules apply to fewer records, so the columns are narrowed on the way.
    is_empty = lengths == 0
    if is_empty.any():
        has_place = (offsets != 0) | (first_checksums != 0)
        problem = "is empty, yet has an offset or a checksum"
        index.refuse_any("bad_layout", is_empty & has_place, problem)
        positions = positions[~is_empty]
        offsets = offsets[~is_empty]
        lengths = lengths[~is_empty]
        first_checksums = first_checksums[~is_empty]

    ends = offsets + lengths
    _check_offsets(index, positions, offsets, ends)

    some_record_goes_back = (offsets[1:] < ends[:-1]).any()
    if some_record_goes_back:
        furthest_ends = np.maximum.accumulate(ends)
        is_owner = np.append(True, offsets[1:] >= furthest_ends[:-1])
        _check_ties(index, positions, offsets, is_owner)
        positions = positions[is_owner]
        lengths = lengths[is_owner]
        first_checksums = first_checksums[is_owner]

    _check_checksum_places(index, positions, lengths, first_checksums)


def _check_offsets(index: Index, positions: Array, offsets: Array, ends: Array) -> None:
    """Rules 25 and 26."""
    header = index.header
    # The alignment is a power of two, so a mask gives the remainder, and faster than `%` does.
    remainders = offsets & (header.alignment - 1)
    problem = f"is not aligned to {header.alignment} bytes"
    index.refuse_any("bad_layout", remainders != 0, problem, positions)

    is_outside = (offsets < header.index_end) | (ends > header.file_size)
    problem = "starts inside the index or ends past the end of the file"
    index.refuse_any("bad_layout", is_outside, problem, positions)


def _check_ties(index: Index, positions: Array, offsets: Array, is_owner: Array) -> None:
    """Rules 27 and 28."""
    tie_positions = positions[~is_owner]
    tie_offsets = offsets[~is_owner]
    owner_offsets = offsets[is_owner]  # these rise
    # For each tie, this is the last owner that starts at or before it.
    nearest_owners = np.searchsorted(owner_offsets, tie_offsets, "right") - 1

    has_no_owner = owner_offsets[nearest_owners] != tie_offsets
    problem = "overlaps another tensor, or is out of order"
    index.refuse_any("bad_layout", has_no_owner, problem, tie_positions)

    owner_positions = positions[is_owner][nearest_owners]
    differs = _differs_from_owner(index, tie_positions, owner_positions)
    problem = "shares its bytes with a tensor of another type, shape or layout"
    index.refuse_any("bad_layout", differs, problem, tie_positions)


def _differs_from_owner(index: Index, tie_positions: Array, owner_positions: Array) -> Array:
    """For each tie, whether its record or its shape disagrees with its owner's."""
    ties = index.records[tie_positions]
    owners = index.records[owner_positions]
    differs = np.zeros(len(ties), bool)
    for field in _FIELDS_SHARED_BY_TIES:
        differs |= ties[field] != owners[field]
    for axis in range(int(ties["rank"].max())):
        compared = ~differs & (ties["rank"] > axis)
        tie_dims = index.dims[index.dim_bounds[tie_positions[compared]] + axis]
        owner_dims = index.dims[index.dim_bounds[owner_positions[compared]] + axis]
        differs[compared] = tie_dims != owner_dims
    return differs


def _check_checksum_places(
    index: Index, owner_positions: Array, lengths: Array, first_checksums: Array
) -> None:
    """Rule 29."""
    # This is `ceil_div` by a shift, which is faster, as the block size is a power of two.
    block_size = index.header.block_size
    block_counts = (lengths + (block_size - 1)) >> (block_size.bit_length() - 1)

    is_misplaced = first_checksums != np.cumsum(block_counts) - block_counts
    problem = "has its checksums in the wrong place"
    index.refuse_any("bad_layout", is_misplaced, problem, owner_positions)
    if block_counts.sum() != index.header.checksum_count:
        cause = "the index does not have exactly one checksum for each block"
        raise invalid("bad_layout", index.file, cause)
