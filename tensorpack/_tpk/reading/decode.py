"""From a tensor's stored bytes to its decoded bytes and its array (SPEC.md, rules 32 to 39).

In the raw encoding the two forms are the same bytes. The compressed encoding has its decoded length
in its frame table.
"""

import math
import sys
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from tensorpack._base.arithmetic import align_down, align_up, ceil_div
from tensorpack._base.dtypes import BOOL, BY_CODE, PLAIN_TYPES, STRING, Array, DType
from tensorpack._base.errors import TensorPackError
from tensorpack._io.threads import Job, run_jobs
from tensorpack._tensor import codec
from tensorpack._tensor.allocation import allocate, allocate_bytes
from tensorpack._tensor.core import Tensor
from tensorpack._tpk.layout.frames import FrameTable
from tensorpack._tpk.layout.header import (
    COMPRESSED_ENCODING,
    RAW_ENCODING,
    STRING_END_SIZE,
    too_new,
)
from tensorpack._tpk.layout.index import Entry, Index
from tensorpack._tpk.reading.planes import (
    Inflate,
    inflate_quickly,
    inflate_strictly,
    interleave,
    planes_of,
)
from tensorpack._tpk.reading.stored import JOB_SIZE, StoredBytes

_KNOWN_ENCODINGS = (RAW_ENCODING, COMPRESSED_ENCODING)
# The types in which some bytes are not a valid value.
TYPES_WITH_VALUE_RULES = (BOOL.code, STRING.code)


def is_raw(entry: Entry) -> bool:
    """Whether the stored bytes are the decoded bytes, so that they can be used where they lie."""
    return entry.encoding == RAW_ENCODING


def is_an_array(entry: Entry) -> bool:
    """Whether a tensor has stored bytes, and they are those of a C-contiguous, native array."""
    is_native = entry.order == "C" and entry.byteorder == sys.byteorder
    is_plain = entry.dtype_code in PLAIN_TYPES and is_raw(entry)
    return is_native and is_plain and entry.stored_length > 0


def is_decodable(entry: Entry) -> bool:
    """Whether this version knows both the tensor's encoding and its type."""
    return entry.encoding in _KNOWN_ENCODINGS and entry.dtype_code in BY_CODE


def _undecodable_error(index: Index, entry: Entry) -> TensorPackError:
    """The error for asking for a tensor that is not decodable (rules 32 and 33)."""
    name = index.names.name_at(entry.position)
    if entry.encoding not in _KNOWN_ENCODINGS:
        cause = f"tensor {name!r} has the unknown encoding {entry.encoding}"
        return too_new("unsupported_encoding", index.file, cause)
    cause = f"tensor {name!r} has the unknown type {entry.dtype_code}"
    return too_new("unsupported_dtype", index.file, cause)


def decoded_type(index: Index, entry: Entry) -> DType:
    """The type of a tensor's elements. A tensor that is not decodable is refused."""
    if not is_decodable(entry):
        raise _undecodable_error(index, entry)
    return BY_CODE[entry.dtype_code]


def check_decodable(index: Index, entry: Entry) -> None:
    """Refuse a tensor if the index alone shows that it cannot be decoded (rules 32, 33 and 38)."""
    decoded_type(index, entry)
    decoded_length(index, entry)


def decoded_length(index: Index, entry: Entry) -> int:
    """How many decoded bytes a decodable tensor has. An invalid frame table is refused."""
    if is_raw(entry):
        return entry.stored_length
    return index.frame_table(entry).decoded_length


def smallest_read(index: Index, entry: Entry) -> int:
    """How many decoded bytes of a decodable tensor cost no more to read than one byte does."""
    if is_raw(entry):
        return index.header.block_size
    return index.frame_table(entry).frame_size


def _read_decoded(
    stored: StoredBytes,
    entry: Entry,
    start: int,
    buffer: memoryview,
    inflate: Inflate = inflate_quickly,
) -> None:
    """Fill `buffer` from a range of a decodable tensor's decoded bytes, with all checks made."""
    if is_raw(entry):
        stored.read_into(entry, start, buffer)
    else:
        job_size = stored.job_size_to_share(len(buffer))
        jobs = _inflate_jobs(stored, entry, start, buffer, job_size, inflate)
        run_jobs(jobs, stored.file.workers)
    if entry.dtype_code in TYPES_WITH_VALUE_RULES:
        check_values(stored, entry, start, buffer)


def read_jobs(stored: StoredBytes, entry: Entry, buffer: memoryview) -> list[Job]:
    """Jobs that fill `buffer` with all of a decodable tensor's decoded bytes, for `as_array`."""
    if is_raw(entry):
        return stored.read_jobs(entry, 0, buffer)
    return _inflate_jobs(stored, entry, 0, buffer, stored.read_size, inflate_quickly)


def from_stored(index: Index, entry: Entry, checked: Array) -> Array:
    """New decoded bytes for `as_array`, from all the stored bytes of a decodable tensor."""
    if is_raw(entry):
        return checked.copy()
    decoded = allocate_bytes(decoded_length(index, entry))
    _decode_frames(index, entry, checked.data, 0, decoded.data, inflate_quickly)
    return decoded


def lazy_tensor(stored: StoredBytes, entry: Entry) -> Tensor:
    """A tensor that reads through `_read_decoded`. It has its tie, and no attributes."""
    return Tensor(
        decoded_type(stored.index, entry),
        entry.shape,
        decoded_length(stored.index, entry),
        partial(_read_decoded, stored, entry),
        entry.byteorder,
        entry.order,
        tie=tie_key(stored, entry),
    )


def tie_key(stored: StoredBytes, entry: Entry) -> tuple[StoredBytes, int] | None:
    """A key that is equal for tensors with the same stored bytes in the same open file."""
    return (stored, entry.offset) if entry.stored_length else None


def as_array(stored: StoredBytes, entry: Entry, decoded: Array) -> Array:
    """The array, in its stored memory order, of all the decoded bytes of a tensor.

    The array uses the memory of `decoded` where it can. The values are checked here.
    """
    dtype = decoded_type(stored.index, entry)
    check_values(stored, entry, 0, decoded.data)
    elements = codec.decode(decoded, dtype, math.prod(entry.shape), entry.byteorder)
    return elements.reshape(entry.shape, order=entry.order)


def check_values(stored: StoredBytes, entry: Entry, start: int, decoded: memoryview) -> None:
    """Apply rules 35 and 36 to the decoded bytes that begin at `start`.

    All the ends of a string tensor are checked whenever its first byte is read.
    """
    if entry.dtype_code == BOOL.code:
        if np.frombuffer(decoded, np.uint8).max(initial=0) > 1:
            problem = "holds a bool that is neither 0 nor 1"
            raise stored.index.invalid_tensor("bad_value", entry.position, problem)
    elif entry.dtype_code == STRING.code and start == 0 and entry.stored_length:
        _check_string_ends(stored, entry, decoded)


def _check_string_ends(stored: StoredBytes, entry: Entry, first_bytes: memoryview) -> None:
    ends_size = STRING_END_SIZE * math.prod(entry.shape)
    if len(first_bytes) < ends_size:
        # This reads all the ends, and so comes back here with enough bytes to check them.
        _read_decoded(stored, entry, 0, allocate(ends_size, np.uint8).data)
        return
    ends = np.frombuffer(first_bytes[:ends_size], "<u8")
    text_size = decoded_length(stored.index, entry) - ends_size
    if ends[-1] != text_size or (ends[1:] < ends[:-1]).any():
        problem = "has string offsets that are out of order or out of range"
        raise stored.index.invalid_tensor("bad_value", entry.position, problem)


def check_tensor(stored: StoredBytes, entry: Entry) -> None:
    """Read all of a decodable tensor for the sake of the checks, and keep none of it."""
    length = decoded_length(stored.index, entry)
    part_size = max(JOB_SIZE, smallest_read(stored.index, entry))
    buffer = allocate(min(length, part_size), np.uint8).data
    for start in range(0, length, part_size):
        _read_decoded(stored, entry, start, buffer[: length - start], inflate_strictly)


def rehearsal_jobs(stored: StoredBytes, entry: Entry) -> list[Job]:
    """Jobs that together raise whatever a read of a tensor would raise, and keep no values."""
    check_decodable(stored.index, entry)
    length = decoded_length(stored.index, entry)
    step = max(stored.read_size, smallest_read(stored.index, entry))
    ranges = pairwise([*range(0, length, step), length])
    return [partial(_rehearse, stored, entry, start, stop) for start, stop in ranges]


def _rehearse(stored: StoredBytes, entry: Entry, start: int, stop: int) -> None:
    if is_raw(entry) or entry.dtype_code in TYPES_WITH_VALUE_RULES:
        _read_decoded(stored, entry, start, allocate(stop - start, np.uint8).data)
        return
    # Interleaving the planes takes as long as inflating them, and cannot fail.
    data = _stored_frames(stored, entry, stored.index.frame_table(entry), start, stop)
    for _ in _frames(stored.index, entry, data, start, stop, inflate_quickly):
        pass


def check_tensor_values(stored: StoredBytes, entry: Entry) -> None:
    """Apply rules 35 and 36 to all of a raw tensor, and read no more than they need."""
    if entry.dtype_code == STRING.code:
        _check_string_ends(stored, entry, memoryview(b""))
    elif entry.dtype_code == BOOL.code:
        check_tensor(stored, entry)


# Undo encoding 1: decode a range of a tensor, a frame at a time.


def _inflate_jobs(
    stored: StoredBytes,
    entry: Entry,
    start: int,
    buffer: memoryview,
    job_size: int,
    inflate: Inflate,
) -> list[Job]:
    """Jobs that together fill `buffer` from a range of a compressed tensor's decoded bytes.

    Each job makes one read, and holds the stored bytes of about `job_size` decoded bytes.
    """
    if not len(buffer):
        return []
    table = stored.index.frame_table(entry)
    job_size = align_up(job_size, table.frame_size)
    # The jobs meet at the edges of frames, so that no frame is inflated twice.
    first_cut = job_size - start % table.frame_size
    cuts = [0, *range(first_cut, len(buffer), job_size), len(buffer)]
    return [
        partial(_read_range, stored, entry, table, start + cut, buffer[cut:next_cut], inflate)
        for cut, next_cut in pairwise(cuts)
    ]


def _read_range(
    stored: StoredBytes,
    entry: Entry,
    table: FrameTable,
    start: int,
    buffer: memoryview,
    inflate: Inflate,
) -> None:
    data = _stored_frames(stored, entry, table, start, start + len(buffer))
    _decode_frames(stored.index, entry, data, start, buffer, inflate)


def _stored_frames(
    stored: StoredBytes, entry: Entry, table: FrameTable, start: int, stop: int
) -> memoryview:
    """The checked bytes of the frames that hold a range of the decoded bytes."""
    stored_start = table.stored_bounds.item(start // table.frame_size)
    stored_stop = table.stored_bounds.item(ceil_div(stop, table.frame_size))
    return stored.read(entry, stored_start, stored_stop)


def _decode_frames(
    index: Index, entry: Entry, data: memoryview, start: int, buffer: memoryview, inflate: Inflate
) -> None:
    """Fill `buffer` with the decoded bytes from `start` on. `data` is as in `_frames`."""
    stop = start + len(buffer)
    for frame_start, frame_stop, planes in _frames(index, entry, data, start, stop, inflate):
        wanted = buffer[max(frame_start - start, 0) : frame_stop - start]
        if len(wanted) == frame_stop - frame_start:
            interleave(planes, wanted)
        else:
            frame = allocate(frame_stop - frame_start, np.uint8).data
            interleave(planes, frame)
            wanted[:] = frame[max(start - frame_start, 0) : stop - frame_start]


def _frames(
    index: Index, entry: Entry, data: memoryview, start: int, stop: int, inflate: Inflate
) -> Iterator[tuple[int, int, list[Array]]]:
    """The start, the stop and the planes of each frame in a range of the decoded bytes (rule 39).

    `data` is stored bytes that have passed their checksums. It begins with the frame of `start`.
    """
    table = index.frame_table(entry)
    for frame_start in range(align_down(start, table.frame_size), stop, table.frame_size):
        frame_stop = min(frame_start + table.frame_size, table.decoded_length)
        number = frame_start // table.frame_size
        sizes = [size for size in table.plane_sizes[number].tolist() if size]
        try:
            planes = planes_of(data, sizes, (frame_stop - frame_start) // len(sizes), inflate)
        except ValueError as error:
            place = f"frame {number + 1} of {len(table.plane_sizes)}"
            problem = f"has an invalid zlib stream in {place} ({error})"
            raise index.invalid_tensor("bad_stream", entry.position, problem) from None
        data = data[sum(sizes) :]
        yield frame_start, frame_stop, planes
