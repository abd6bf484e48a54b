"""Compress one frame: split it into planes, and deflate the planes that will shrink.

Only the top bytes of a trained float compress, and they hold no repeated strings. So a sample of
each plane chooses between leaving it raw and deflate's two fastest strategies.
"""

import numpy as np
from zlib_ng import zlib_ng

from tensorpack._base.dtypes import Array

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


def compress_frame(frame: Array, width: int) -> list[bytes]:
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
        planes.append(_store(np.ascontiguousarray(numbers[:, number]), strategy))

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


def _store(plane: Array, strategy: int | None) -> bytes:
    """A zlib stream of the plane if that is shorter, and otherwise the plane itself."""
    if strategy is not None:
        deflater = zlib_ng.compressobj(_LEVEL, memLevel=_LARGEST_BLOCKS, strategy=strategy)
        stream = deflater.compress(plane.data) + deflater.flush()
        if len(stream) < len(plane):
            return stream
    return plane.tobytes()
