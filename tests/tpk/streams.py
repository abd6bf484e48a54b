"""Changed zlib streams, and what the standard library makes of them. Every reader must agree."""

import random
import zlib

STRATEGIES = [zlib.Z_DEFAULT_STRATEGY, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE, zlib.Z_FIXED]


def zlib_gives(stream, length):
    """The plane that a stream stands for, or None if the stream is invalid."""
    inflater = zlib.decompressobj()
    try:
        plane = inflater.decompress(stream)
    except zlib.error:
        return None
    is_exact = inflater.eof and not inflater.unused_data and len(plane) == length
    return plane if is_exact else None


def _resealed(stream):
    """A stream whose Adler-32 fits whatever its blocks now give, and the length of that."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        plane = inflater.decompress(stream[2:-4])
    except zlib.error:
        return stream, None
    return stream[:-4] + zlib.adler32(plane).to_bytes(4, "big"), len(plane)


def changed_streams(count):
    """Streams with a bit flipped or a byte lost, each with the length that its table gives."""
    rng = random.Random(0)
    cases = []
    while len(cases) < count:
        words = [bytes([rng.randrange(9)]) * rng.randrange(1, 20) for _ in range(12)]
        plane = b"".join(rng.choices(words, k=60))
        deflater = zlib.compressobj(strategy=rng.choice(STRATEGIES))
        stream = deflater.compress(plane[:300]) + deflater.flush(zlib.Z_SYNC_FLUSH)
        stream = bytearray(stream + deflater.compress(plane[300:]) + deflater.flush())
        place = rng.randrange(len(stream))
        if rng.random() < 0.9:
            stream[place] ^= 1 << rng.randrange(8)
        else:
            del stream[place]
        stream, length = _resealed(bytes(stream))
        length = length or len(plane)
        if len(stream) < length:
            cases.append((stream, length))
    return cases


def expected_codes(cases):
    codes = ["bad_stream" if zlib_gives(*case) is None else "ok" for case in cases]
    assert min(codes.count("ok"), codes.count("bad_stream")) > len(codes) / 10
    return codes
