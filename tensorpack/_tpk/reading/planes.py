"""One frame of a compressed tensor: inflate its planes, and interleave them again."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from zlib_ng import zlib_ng

from tensorpack._base.dtypes import Array

# Gives exactly so many bytes from a stream, or raises a ValueError that says why it cannot.
Inflate: TypeAlias = Callable[[memoryview, int], bytes]

_SHORTEST_FOR_ISAL = 8192  # bytes of a plane
_LONGEST_OPENING = 1024  # This holds a stream's header, and the codes of its first block.


def planes_of(
    data: memoryview, sizes: list[int], plane_length: int, inflate: Inflate
) -> list[Array]:
    """The planes of the frame with which `data` begins."""
    planes = []
    for size in sizes:
        plane = inflate(data[:size], plane_length) if size < plane_length else data[:size]
        planes.append(np.frombuffer(plane, np.uint8))
        data = data[size:]
    return planes


def inflate_strictly(stream: memoryview, length: int) -> bytes:
    """zlib accepts exactly the streams that SPEC.md does."""
    try:
        return _inflated(zlib_ng.decompressobj(), stream, length)
    except zlib_ng.error as error:  # type: ignore[misc]  # the stub does not call it a class
        raise ValueError(str(error).rpartition(": ")[2]) from None


def inflate_quickly(stream: memoryview, length: int) -> bytes:
    """ISA-L is over twice as fast, but passes a too large window or an incomplete Huffman code.

    So zlib checks how a stream opens, and has the last word on any that ISA-L refuses. A code that
    is incomplete in a later block can pass, and only with the right bytes for its Adler-32.
    """
    from isal import igzip_lib

    if length >= _SHORTEST_FOR_ISAL:
        with suppress(zlib_ng.error, igzip_lib.IsalError, ValueError):  # type: ignore[arg-type]
            zlib_ng.decompressobj().decompress(stream[:_LONGEST_OPENING], 1)
            return _inflated(igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB), stream, length)
    return inflate_strictly(stream, length)


def _inflated(inflater: Any, stream: memoryview, length: int) -> bytes:
    """No stream gets more memory than its plane."""
    plane: bytes = inflater.decompress(stream, length + 1)  # the spare byte shows a stream too long
    if len(plane) > length:
        raise ValueError(f"it gives more than {length:,} bytes")
    if not inflater.eof:
        raise ValueError("it is cut short")
    if len(plane) < length:
        raise ValueError(f"it gives {len(plane):,} of {length:,} bytes")
    if inflater.unused_data:
        raise ValueError("other bytes follow its end")
    return plane


def interleave(planes: list[Array], frame: memoryview) -> None:
    """Fill `frame` with the first byte of each plane, then the second byte of each, and so on."""
    while len(planes) > 2:
        pairs = zip(planes[::2], planes[1::2], strict=True)
        planes = [_paired(low, high, np.empty(2 * low.nbytes, np.uint8)) for low, high in pairs]
    if len(planes) == 2:
        _paired(planes[0], planes[1], np.frombuffer(frame, np.uint8))
    else:
        frame[:] = planes[0].data


def _paired(low: Array, high: Array, memory: Array) -> Array:
    """Numbers twice as wide, from their halves. Arithmetic is far faster than a strided copy."""
    wide = memory.view(f"<u{2 * low.itemsize}")
    np.left_shift(high, 8 * low.itemsize, out=wide, dtype=wide.dtype.type)
    wide |= low
    return wide
