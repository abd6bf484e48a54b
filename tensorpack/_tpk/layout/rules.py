"""Read a file's index, and apply the rules for opening a file (SPEC.md, section 7).

Each rule is applied to all the records at once, so opening takes the same number of array
operations for any number of tensors.
"""

import numpy as np

from tensorpack._base.arithmetic import align_down
from tensorpack._base.checksum import crc32
from tensorpack._base.dtypes import BY_CODE, STRING, Array
from tensorpack._base.signatures import check_is_tpk
from tensorpack._io.input import Input
from tensorpack._tensor.allocation import allocate_bytes
from tensorpack._tpk.layout.header import (
    HEADER_SIZE,
    MAX_NAME,
    MAX_NUMBER,
    MAX_RANK,
    RAW_ENCODING,
    STRING_END_SIZE,
    Header,
    check_size,
    damaged,
    invalid,
    parse_header,
)
from tensorpack._tpk.layout.index import Index

_LAST_ASCII = 0x7F

# The bits in an element, by type code. The last item stands for every code past the known codes.
_UNKNOWN_BITS = -1
_BITS_BY_CODE = np.full(max(BY_CODE) + 2, _UNKNOWN_BITS, np.int16)
_BITS_BY_CODE[list(BY_CODE)] = [dtype.bits for dtype in BY_CODE.values()]


def read_index(file: Input, *, any_size: bool = False) -> Index:
    """The index of a file, after rules 1 to 29.

    `any_size` skips rules 14 and 15, so that a file that is too short or too long can be salvaged.
    """
    head = file.head()
    check_is_tpk(file.name, head)
    header = parse_header(file.name, head)
    if not any_size:
        check_size(file.name, header, file.size)

    index = Index(file.name, header, _read_index_bytes(file, header))
    _check_name_count(index)
    _check_names_are_utf8(index)
    _check_name_lengths(index)
    _check_record_fields(index)
    element_counts = _checked_element_counts(index)
    offsets, lengths = _checked_offsets_and_lengths(index)
    _check_lengths_fit_shapes(index, lengths, element_counts)
    del element_counts  # the next rules are faster if they can reuse its memory
    _check_placement(index, offsets, lengths)
    return index


def _read_index_bytes(file: Input, header: Header) -> Array:
    """Rule 16."""
    file.check_range(0, header.index_end)  # before any memory is set aside for the index
    data = allocate_bytes(header.index_size)
    file.read_into(HEADER_SIZE, data.data)
    if crc32(data.data) != header.index_crc:
        if file.changed():
            raise file.changed_error()
        raise damaged("damaged_index", file.name, "the index is damaged (it fails its checksum)")
    return data


def _check_name_count(index: Index) -> None:
    """Rule 17."""
    table = index.names.data
    nul_count = len(table) - np.count_nonzero(table)
    last_name_is_open = len(table) > 0 and table[-1] != 0
    if nul_count != len(index) or last_name_is_open or index.names.has_empty_name():
        cause = f"the name table does not hold exactly {len(index):,} names that are not empty"
        raise invalid("bad_name", index.file, cause)


def _check_names_are_utf8(index: Index) -> None:
    """Rule 18."""
    table = index.names.data
    if table.max(initial=0) <= _LAST_ASCII:
        return
    try:
        str(table.data, "utf-8")
    except UnicodeDecodeError as error:
        position = int(np.searchsorted(index.names.bounds(), error.start, "right")) - 1
        raise index.invalid_tensor("bad_name", position, "has a name that is not UTF-8") from None


def _check_name_lengths(index: Index) -> None:
    """Rule 19, for names."""
    # Finding where every name starts is slow, so a quick test comes first. If the table is cut into
    # rows of half the limit, a name that is too long fills at least one row, which then has no NUL.
    table = index.names.data
    row_length = MAX_NAME // 2
    rows = table[: align_down(len(table), row_length)].reshape(-1, row_length)
    has_row_without_nul = rows.min(axis=1).any()
    if has_row_without_nul:
        name_lengths = np.diff(index.names.bounds()) - 1  # less each name's NUL
        problem = f"has a name of more than {MAX_NAME:,} bytes"
        index.refuse_any("limit", name_lengths > MAX_NAME, problem)


def _check_record_fields(index: Index) -> None:
    """Rule 19 for ranks, and rules 20 and 21."""
    records = index.records
    header = index.header
    index.refuse_any("limit", records["rank"] > MAX_RANK, f"has more than {MAX_RANK} dimensions")

    has_unknown_order = (records["byte_order"] | records["memory_order"]) > 1
    index.refuse_any("bad_record", has_unknown_order, "has an unknown byte order or memory order")

    attrs_size = header.metadata_size + int(records["attrs_size"].sum(dtype=np.uint64))
    if index.dim_bounds[-1] != header.dim_count or attrs_size != header.attrs_size:
        cause = "the tensors' ranks or attribute sizes do not add up to the totals in the header"
        raise invalid("bad_record", index.file, cause)


def _checked_element_counts(index: Index) -> Array:
    """Each tensor's element count, after rule 22 for the product of its non-zero dimensions."""
    is_scalar = index.records["rank"] == 0

    def product_by_tensor(factors: Array) -> Array:
        with np.errstate(over="ignore"):
            products: Array = np.multiply.reduceat(factors, index.dim_bounds[:-1])
        products[is_scalar] = 1  # reduceat gives the next factor for an empty range
        return products

    # The products are taken in float64, which cannot wrap around. It is exact below 2^53, and never
    # rounds a larger product down below that. The spare item at the end is for a scalar that comes
    # last, since reduceat needs every range to start inside the array.
    dims = np.ones(len(index.dims) + 1)
    dims[:-1] = index.dims.view("<u8")
    has_zero = not dims.all()
    non_zero_products = product_by_tensor(np.maximum(dims, 1) if has_zero else dims)
    problem = "has dimensions whose product is past the limit of 2^53"
    index.refuse_any("limit", non_zero_products > MAX_NUMBER, problem)

    element_counts = product_by_tensor(dims) if has_zero else non_zero_products
    return element_counts.astype(np.int64)


def _checked_offsets_and_lengths(index: Index) -> tuple[Array, Array]:
    """Those two columns as contiguous int64 arrays, after rule 22."""
    offsets = index.records["offset"].astype(np.uint64)
    lengths = index.records["length"].astype(np.uint64)
    is_too_large = (offsets > MAX_NUMBER) | (lengths > MAX_NUMBER)
    index.refuse_any("limit", is_too_large, "has an offset or a length past the limit of 2^53")
    return offsets.view(np.int64), lengths.view(np.int64)


def _check_lengths_fit_shapes(index: Index, lengths: Array, element_counts: Array) -> None:
    """Rule 23."""
    bits = _BITS_BY_CODE.take(index.records["dtype"], mode="clip")
    # The shift rounds bits up to bytes, and is several times faster than dividing an array.
    is_wrong = lengths != (element_counts * bits + 7) >> 3

    is_string = bits == STRING.bits
    if is_string.any():
        lacks_room_for_ends = lengths < STRING_END_SIZE * element_counts
        has_bytes_but_no_strings = (element_counts == 0) & (lengths > 0)
        is_wrong[is_string] = (lacks_room_for_ends | has_bytes_but_no_strings)[is_string]

    if is_wrong.any():
        rule_applies = (bits != _UNKNOWN_BITS) & (index.records["encoding"] == RAW_ENCODING)
        problem = "has a length that does not fit its shape and type"
        index.refuse_any("bad_record", is_wrong & rule_applies, problem)


# The rules on where tensors and their checksums lie (SPEC.md, section 5 and rules 24 to 29).
#
# As in SPEC.md, an *owner* is a record with stored bytes of its own, and a *tie* is a record that
# gives an earlier owner's bytes a second name.

_FIELDS_SHARED_BY_TIES = (
    "length",
    "first_checksum",
    "dtype",
    "rank",
    "byte_order",
    "memory_order",
    "encoding",
)


def _check_placement(index: Index, offsets: Array, lengths: Array) -> None:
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
