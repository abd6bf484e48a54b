"""Stored bytes to elements and back: byte order, packed bits and strings (SPEC.md, section 4)."""

import math
import sys
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from tensorpack._base.arithmetic import align_up, ceil_div
from tensorpack._base.dtypes import BOOL, Array, DType
from tensorpack._tensor.allocation import allocate

_END_SIZE = 8  # a string tensor starts with a u64 for each string, which says where that ends


def as_bytes(array: Array) -> Array:
    """A flat uint8 view of a C-contiguous array."""
    return array.reshape(-1).view(np.uint8)


def decode(raw: Array, dtype: DType, count: int, byteorder: str) -> Array:
    """`count` elements from their stored bytes, in place where `raw` is writable."""
    if dtype.kind == "string":
        return _decode_strings(raw, count)
    if dtype.packed:
        return _unpack_bits(raw, dtype.bits, count).view(dtype.numpy)
    if dtype.word > 1 and byteorder != sys.byteorder:
        raw = raw.view(f"u{dtype.word}").byteswap(inplace=raw.flags.writeable)
    if dtype is BOOL and raw.max(initial=0) > 1:  # other formats take any other byte for true
        raw = np.minimum(raw, 1)
    return raw.view(dtype.numpy)


def encode(elements: Array, dtype: DType, byteorder: str) -> Array:
    """The stored bytes of a flat array of fixed-size elements in native byte order."""
    raw = as_bytes(np.ascontiguousarray(elements))
    if dtype.packed:
        return _pack_bits(raw, dtype.bits)
    if dtype.word > 1 and byteorder != sys.byteorder:
        return raw.view(f"u{dtype.word}").byteswap().view(np.uint8)
    return raw


def group_size(dtype: DType) -> int:
    """The fewest elements that fill a whole number of bytes."""
    return _elements_in_group(dtype.bits)


def _elements_in_group(bits: int) -> int:
    return 8 // math.gcd(bits, 8)


def _bytes_in_group(bits: int) -> int:
    return bits // math.gcd(bits, 8)


def _overlaps(bits: int) -> Iterator[tuple[int, int, int]]:
    """For a group of packed elements: each element, a byte that it has bits in, and a shift.

    The shift is the position of the element's lowest bit, counted from the byte's lowest bit. It
    is negative where the element began in the byte before.
    """
    for element in range(_elements_in_group(bits)):
        first_bit = element * bits
        last_bit = first_bit + bits - 1
        for byte in range(first_bit // 8, last_bit // 8 + 1):
            yield element, byte, first_bit - 8 * byte


def _in_rows(values: Array, width: int) -> Array:
    """A flat array as rows of `width`, of which the last is filled up with zeros."""
    missing = align_up(len(values), width) - len(values)
    if missing:
        values = np.pad(values, (0, missing))
    return values.reshape(-1, width)


def _unpack_bits(raw: Array, bits: int, count: int) -> Array:
    """A byte for each of `count` packed elements."""
    groups = _in_rows(raw, _bytes_in_group(bits))
    codes = allocate((len(groups), _elements_in_group(bits)), np.uint8)
    codes[...] = 0
    for element, byte, shift in _overlaps(bits):
        column = groups[:, byte]
        codes[:, element] |= column >> shift if shift >= 0 else column << -shift
    codes &= (1 << bits) - 1
    return codes.reshape(-1)[:count]


def _pack_bits(codes: Array, bits: int) -> Array:
    """The low `bits` of each byte of `codes`, packed."""
    groups = _in_rows(codes & ((1 << bits) - 1), _elements_in_group(bits))
    packed = np.zeros((len(groups), _bytes_in_group(bits)), np.uint8)
    for element, byte, shift in _overlaps(bits):
        column = groups[:, element]
        packed[:, byte] |= column << shift if shift >= 0 else column >> -shift
    return packed.reshape(-1)[: ceil_div(len(codes) * bits, 8)]


def encode_strings(strings: Iterable[str | bytes]) -> Array:
    """The stored bytes of a string tensor: the strings' ends, and then the strings."""
    encoded = [
        string if isinstance(string, bytes) else string.encode(errors="surrogateescape")
        for string in strings
    ]
    ends = np.cumsum([len(string) for string in encoded], dtype=np.uint64).astype("<u8")
    return np.frombuffer(ends.tobytes() + b"".join(encoded), np.uint8)


def _decode_strings(raw: Array, count: int) -> Array:
    ends = raw[: _END_SIZE * count].view("<u8").tolist()
    text = raw[_END_SIZE * count :].tobytes()
    strings = allocate(count, object)
    strings[:] = [
        text[start:end].decode(errors="surrogateescape") for start, end in pairwise([0, *ends])
    ]
    return strings
