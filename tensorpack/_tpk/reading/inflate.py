"""Undo encoding 1: inflate the planes of a tensor's frames, and interleave them again."""

from functools import partial
from itertools import pairwise

import numpy as np
from zlib_ng import zlib_ng

from tensorpack._base.arithmetic import align_down, align_up, ceil_div
from tensorpack._io.threads import Job
from tensorpack._tensor.allocation import allocate
from tensorpack._tpk.layout.frames import FrameTable
from tensorpack._tpk.layout.index import Entry, Index
from tensorpack._tpk.reading.stored import StoredBytes


def read_jobs(
    stored: StoredBytes, entry: Entry, start: int, buffer: memoryview, job_size: int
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
        partial(_read_range, stored, entry, table, start + cut, buffer[cut:next_cut])
        for cut, next_cut in pairwise(cuts)
    ]


def _read_range(
    stored: StoredBytes, entry: Entry, table: FrameTable, start: int, buffer: memoryview
) -> None:
    stored_start = table.stored_bounds.item(start // table.frame_size)
    stored_stop = table.stored_bounds.item(ceil_div(start + len(buffer), table.frame_size))
    data = stored.read(entry, stored_start, stored_stop)
    decode_frames(stored.index, entry, data, start, buffer)


def decode_frames(
    index: Index, entry: Entry, data: memoryview, start: int, buffer: memoryview
) -> None:
    """Fill `buffer` with the decoded bytes from `start` on (rule 39).

    `data` is stored bytes that have passed their checksums. It begins with the frame of `start`.
    """
    table = index.frame_table(entry)
    stop = start + len(buffer)
    for frame_start in range(align_down(start, table.frame_size), stop, table.frame_size):
        frame_stop = min(frame_start + table.frame_size, table.decoded_length)
        number = frame_start // table.frame_size
        sizes = [size for size in table.plane_sizes[number].tolist() if size]
        try:
            planes = _planes(data, sizes, (frame_stop - frame_start) // len(sizes))
        except ValueError as error:
            place = f"frame {number + 1} of {len(table.plane_sizes)}"
            problem = f"has an invalid zlib stream in {place} ({error})"
            raise index.invalid_tensor("bad_stream", entry.position, problem) from None
        data = data[sum(sizes) :]

        wanted = buffer[max(frame_start - start, 0) : frame_stop - start]
        if len(wanted) == frame_stop - frame_start:
            _interleave(planes, wanted)
        else:
            frame = allocate(frame_stop - frame_start, np.uint8).data
            _interleave(planes, frame)
            wanted[:] = frame[max(start - frame_start, 0) : stop - frame_start]


def _planes(data: memoryview, sizes: list[int], plane_length: int) -> list[memoryview]:
    """The planes of the frame with which `data` begins."""
    planes = []
    for size in sizes:
        plane = data[:size]
        if size < plane_length:
            plane = _inflate(plane, plane_length)
        planes.append(plane)
        data = data[size:]
    return planes


def _inflate(stream: memoryview, length: int) -> memoryview:
    """The `length` bytes that a stream gives, or a ValueError. No stream gets any more memory."""
    inflater = zlib_ng.decompressobj()
    try:
        plane = inflater.decompress(stream, length + 1)  # the spare byte shows a stream too long
    except zlib_ng.error as error:  # type: ignore[misc]  # the stub does not call it a class
        raise ValueError(str(error).rpartition(": ")[2]) from None
    if len(plane) > length:
        raise ValueError(f"it gives more than {length:,} bytes")
    if not inflater.eof:
        raise ValueError("it is cut short")
    if len(plane) < length:
        raise ValueError(f"it gives {len(plane):,} of {length:,} bytes")
    if inflater.unused_data:
        raise ValueError("other bytes follow its end")
    return memoryview(plane)


def _interleave(planes: list[memoryview], frame: memoryview) -> None:
    """Fill `frame` with the first byte of each plane, then the second byte of each, and so on."""
    width = len(planes)
    # Widening the first plane puts each of its bytes in place, far faster than a strided copy.
    np.frombuffer(frame, f"<u{width}")[:] = np.frombuffer(planes[0], np.uint8)
    frame_bytes = np.frombuffer(frame, np.uint8)
    for number in range(1, width):
        frame_bytes[number::width] = np.frombuffer(planes[number], np.uint8)
