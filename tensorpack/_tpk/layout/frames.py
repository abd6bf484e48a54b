"""The frame table of a compressed tensor, to bytes and back (SPEC.md, "Compression").

A compressed tensor's decoded bytes are cut into *frames*. A frame is split into *planes*, each of
which has one byte of every number. A plane is stored as it is, or as a zlib stream that is shorter.
Errors here are ValueErrors that give only the cause. The caller adds the file and the tensor.
"""

import struct
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorpack._base.arithmetic import ceil_div
from tensorpack._base.dtypes import STRING, Array, DType
from tensorpack._tpk.layout.attributes import StoredAttribute
from tensorpack._tpk.layout.header import MAX_NUMBER, STRING_END_SIZE, is_power_of_two

FRAME_TABLE_KEY = "tpk.frames"
FRAME_TABLE_TYPE = 6
FRAME_SIZE = 256 << 10  # what the writer uses
MIN_FRAME_SIZE = 64
MAX_FRAME_SIZE = 1 << 24
MAX_EXPANSION = 1032  # deflate needs two bits for its longest copy, which is 258 bytes

_TABLE_START = struct.Struct("<QI")  # the decoded length and the frame size
_PLANE_SIZE = np.dtype("<u4")


@dataclass(frozen=True, eq=False)
class FrameTable:
    """How a compressed tensor's stored bytes divide into frames and planes."""

    decoded_length: int
    frame_size: int
    # The stored size of each plane, with a row for each frame. A frame that was not split has its
    # one plane in the first column, and zeros in the others.
    plane_sizes: Array

    @cached_property
    def stored_bounds(self) -> Array:
        """Where each frame starts among the stored bytes, and then where the last frame ends."""
        return np.append(0, np.cumsum(self.plane_sizes.sum(axis=1, dtype=np.int64)))

    @property
    def stored_length(self) -> int:
        return int(self.stored_bounds[-1])

    def as_attribute(self) -> StoredAttribute:
        start = _TABLE_START.pack(self.decoded_length, self.frame_size)
        sizes = self.plane_sizes.astype(_PLANE_SIZE).tobytes()
        return StoredAttribute(FRAME_TABLE_TYPE, start + sizes)


def parse_frame_table(
    attribute: StoredAttribute | None, dtype: DType, element_count: int, stored_length: int
) -> FrameTable:
    """The table in the attribute `FRAME_TABLE_KEY` of a tensor with these facts (rule 38)."""
    if attribute is None or attribute.code != FRAME_TABLE_TYPE:
        raise ValueError("it is missing")
    if len(attribute.data) < _TABLE_START.size:
        raise ValueError("it is cut short")
    decoded_length, frame_size = _TABLE_START.unpack_from(attribute.data)
    if not _length_fits(decoded_length, dtype, element_count):
        raise ValueError(f"a length of {decoded_length:,} does not fit the shape and the type")
    if not is_power_of_two(frame_size, MIN_FRAME_SIZE, MAX_FRAME_SIZE):
        raise ValueError(f"a frame cannot have {frame_size:,} bytes")

    frame_count = ceil_div(decoded_length, frame_size)
    sizes = memoryview(attribute.data)[_TABLE_START.size :]
    if len(sizes) != frame_count * dtype.word * _PLANE_SIZE.itemsize:
        raise ValueError(f"it does not have one size for each plane of {frame_count:,} frames")
    plane_sizes = np.frombuffer(sizes, _PLANE_SIZE).reshape(frame_count, dtype.word)

    table = FrameTable(decoded_length, frame_size, plane_sizes)
    _check_plane_sizes(table)
    if table.stored_length != stored_length:
        raise ValueError("its sizes do not add up to the tensor's length")
    return table


def _length_fits(decoded_length: int, dtype: DType, element_count: int) -> bool:
    if element_count == 0 or decoded_length > MAX_NUMBER:
        return False
    if dtype is STRING:
        return decoded_length >= STRING_END_SIZE * element_count
    return decoded_length == dtype.nbytes(element_count)


def _check_plane_sizes(table: FrameTable) -> None:
    """Refuse sizes that no stream could have, so that a small file cannot ask for much memory."""
    sizes = table.plane_sizes.astype(np.int64)
    frame_count, plane_count = sizes.shape
    frame_starts = np.arange(frame_count, dtype=np.int64) * table.frame_size
    frame_lengths = np.minimum(table.decoded_length - frame_starts, table.frame_size)

    is_split = sizes[:, 1:].any(axis=1)
    plane_lengths = np.zeros_like(sizes)
    plane_lengths[:, 0] = frame_lengths
    plane_lengths[is_split] = frame_lengths[is_split, np.newaxis] // plane_count
    if (sizes > plane_lengths).any():
        raise ValueError("a plane is stored in more bytes than it has")
    if (sizes * MAX_EXPANSION < plane_lengths).any():
        raise ValueError("a plane is stored in fewer bytes than any stream needs for it")
