"""Compress tensors into a temporary file, on threads and with flat memory.

The index comes first in a .tpk, and its size depends on how far each tensor shrinks. So compressed
bytes are gathered in a temporary file, and are copied once when every tensor's place is known.
"""

import threading
from collections.abc import Callable
from functools import partial

import numpy as np
from zlib_ng import zlib_ng

from tensorpack._base.arithmetic import align_up
from tensorpack._base.dtypes import Array
from tensorpack._io.input import MIB
from tensorpack._io.threads import cores, run_jobs
from tensorpack._tensor.chunks import canonical_chunks
from tensorpack._tensor.core import Tensor
from tensorpack._tpk.layout.attributes import encode_attributes
from tensorpack._tpk.layout.frames import FRAME_SIZE, FRAME_TABLE_KEY, FrameTable
from tensorpack._tpk.layout.header import COMPRESSED_ENCODING
from tensorpack._tpk.layout.plan import EncodedRange

_SMALLEST_TENSOR = 1024  # in bytes; a smaller tensor costs more time than its saving is worth
_LEAST_SAVING = 0.02  # a tensor that saves a smaller share stays raw, which is faster to read


class _FramesInOrder:
    """Writes each frame as soon as all earlier frames have been written, from any thread.

    One thread thus writes while the others go on compressing.
    """

    def __init__(self, write_bytes: Callable[[bytes, int], object], offset: int) -> None:
        self.plane_sizes: list[list[int]] = []  # of each frame that has been written
        self._write_bytes = write_bytes
        self._offset = offset
        self._waiting: dict[int, list[bytes]] = {}
        self._lock = threading.Lock()

    def add(self, number: int, planes: list[bytes]) -> None:
        with self._lock:
            self._waiting[number] = planes
            while len(self.plane_sizes) in self._waiting:
                next_planes = self._waiting.pop(len(self.plane_sizes))
                for plane in next_planes:
                    self._write_bytes(plane, self._offset)
                    self._offset += len(plane)
                self.plane_sizes.append([len(plane) for plane in next_planes])


class Compressor:
    """Compresses one tensor after another, through one reused buffer."""

    def __init__(
        self,
        write_bytes: Callable[[bytes, int], object],
        align: int,
        on_read: Callable[[int], object] | None = None,
    ) -> None:
        """`write_bytes` writes at an offset of the temporary file. `align` is the final file's.

        `on_read` is called with the length of each part of a tensor that has been dealt with.
        """
        self._write_bytes = write_bytes
        self._align = align
        self._on_read = on_read
        self._workers = cores()
        self._buffer = np.empty(self._workers * MIB, np.uint8)

    def compress(self, tensor: Tensor, offset: int) -> EncodedRange | None:
        """Write a tensor's compressed bytes at `offset`, and describe them.

        This gives None for a tensor that is better left as it is. It may then have written up to
        `tensor.nbytes` bytes, which are of no use.
        """
        if tensor.nbytes < _SMALLEST_TENSOR:
            self._report(tensor.nbytes)
            return None

        frames = _FramesInOrder(self._write_bytes, offset)

        def add_frame(number: int, frame: Array) -> None:
            frames.add(number, _compress_frame(frame, tensor.dtype.word))

        for chunk in canonical_chunks(tensor, self._buffer, borrow=True):
            starts = range(0, len(chunk), FRAME_SIZE)
            jobs = [
                partial(add_frame, number, chunk[start : start + FRAME_SIZE])
                for number, start in enumerate(starts, len(frames.plane_sizes))
            ]
            run_jobs(jobs, self._workers)
            self._report(len(chunk))

        table = FrameTable(tensor.nbytes, FRAME_SIZE, np.array(frames.plane_sizes, np.uint32))
        if not self._is_worthwhile(table):
            return None
        attrs = {FRAME_TABLE_KEY: table.as_attribute()}
        return EncodedRange(offset, table.stored_length, COMPRESSED_ENCODING, attrs)

    def _is_worthwhile(self, table: FrameTable) -> bool:
        """Whether the saving is clear, and pays for the table wherever the padding falls."""
        saving = table.decoded_length - table.stored_length
        table_size = len(encode_attributes({FRAME_TABLE_KEY: table.as_attribute()}))
        pays_for_table = saving >= align_up(table_size, self._align)
        return pays_for_table and saving >= _LEAST_SAVING * table.decoded_length

    def _report(self, length: int) -> None:
        if self._on_read:
            self._on_read(length)


# Compress one frame: split it into planes, and deflate the planes that will shrink.
#
# Only the top bytes of a trained float compress, and they hold no repeated strings. So a sample of
# each plane chooses between leaving it raw and deflate's two fastest strategies.

_SAMPLE_SIZE = 1024  # bytes of a plane, or numbers of a frame
_NOISE_BITS = 7.6  # a sample of this size from random bytes shows about 7.8 bits to the byte
# A Huffman code needs a bit for every byte. Run lengths win once this share of bytes are repeats.
_REPEATS_FOR_RUN_LENGTHS = 0.72
# From this share of zeros on, a frame may be smaller whole, since each run is then coded once.
_ZEROS_FOR_WHOLE_FRAME = 0.75
_LEVEL = 1  # the two strategies ignore any level but 0
_LARGEST_BLOCKS = 9  # the memory level at which zlib writes the fewest Huffman tables

# Where to sample, as shares of the length. Steps of the golden ratio spread evenly, and never fall
# in step with the rows of a tensor.
_SAMPLE_PLACES = np.sort(np.arange(_SAMPLE_SIZE) * (5**0.5 - 1) / 2 % 1)


def _compress_frame(frame: Array, width: int) -> list[bytes]:
    """The `width` stored planes of a frame of bytes, whose numbers each have `width` bytes.

    If the frame is smaller unsplit, it is the first plane, and the other planes are empty.
    """
    numbers = frame.reshape(-1, width)
    places = (_SAMPLE_PLACES * (len(numbers) - 1)).astype(np.intp)
    sample = numbers.take(places, axis=0)
    repeats = sample == numbers.take(places + 1, axis=0, mode="clip")

    planes = []
    for number in range(width):
        strategy = _choose_strategy(sample[:, number], repeats[:, number])
        planes.append(_store(numbers[:, number], strategy))

    zero_share = 1 - np.count_nonzero(sample.view(f"u{width}")) / _SAMPLE_SIZE
    if width > 1 and zero_share >= _ZEROS_FOR_WHOLE_FRAME:
        whole = _store(frame, zlib_ng.Z_RLE)
        if len(whole) < sum(map(len, planes)):
            return [whole] + [b""] * (width - 1)
    return planes


def _choose_strategy(sample: Array, repeats: Array) -> int | None:
    """zlib's strategy for a plane, or None if the plane is noise.

    `repeats` says of each byte of `sample` whether the plane's next byte is the same.
    """
    if np.count_nonzero(repeats) >= _REPEATS_FOR_RUN_LENGTHS * _SAMPLE_SIZE:
        return zlib_ng.Z_RLE
    counts = np.bincount(sample)
    shares = counts[counts > 0] / _SAMPLE_SIZE
    entropy = -(shares * np.log2(shares)).sum()
    if entropy < _NOISE_BITS:
        return zlib_ng.Z_HUFFMAN_ONLY
    return None


def _store(borrowed: Array, strategy: int | None) -> bytes:
    """A zlib stream of a plane if that is shorter, and otherwise the plane itself."""
    plane = borrowed.copy()  # The stream has a checksum, and another thread may change the array.
    if strategy is not None:
        deflater = zlib_ng.compressobj(_LEVEL, memLevel=_LARGEST_BLOCKS, strategy=strategy)
        stream = deflater.compress(plane.data) + deflater.flush()
        if len(stream) < len(plane):
            return stream
    return plane.tobytes()
