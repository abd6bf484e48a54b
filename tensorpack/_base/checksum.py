"""CRC-32, in hardware where the processor has it."""

from zlib_ng.zlib_ng import crc32, crc32_combine

__all__ = ["block_checksums", "crc32", "crc32_combine", "joined_checksum"]


def block_checksums(data: memoryview, block_size: int) -> list[int]:
    """The CRC-32 of each block of `data`, which begins at the start of a block."""
    starts = range(0, len(data), block_size)
    return [crc32(data[start : start + block_size]) for start in starts]


def joined_checksum(checksums: list[int], block_size: int, length: int) -> int:
    """The CRC-32 of `length` bytes, worked out from the checksums of their blocks."""
    joined = 0
    for start, checksum in zip(range(0, length, block_size), checksums, strict=True):
        block_length = min(block_size, length - start)
        joined = crc32_combine(joined, checksum, block_length)
    return joined
