"""Copying a tensor's bytes a chunk at a time."""

import io

import numpy as np
import pytest

from tensorpack._base.dtypes import BY_NAME
from tensorpack._tensor.chunks import CHUNK_BYTES, canonical_chunks, copy_bytes, write_values
from tensorpack._tensor.core import stored


def reader_of(data):
    def read_into(start, buffer):
        buffer[:] = data[start : start + len(buffer)]

    return read_into


@pytest.mark.parametrize("order", "CF")
def test_values_are_written_little_endian_in_the_order_asked_for(order):
    array = np.arange(6, dtype=">i4").reshape(2, 3)
    tensor = stored(reader_of(array.tobytes("F")), 0, BY_NAME["int32"], (2, 3), "big", "F")
    file = io.BytesIO()
    write_values(file, tensor, order)
    assert file.getvalue() == array.astype("<i4").tobytes(order)


@pytest.mark.parametrize("size", [0, 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 1])
def test_bytes_are_copied_whatever_their_number(size):
    data = np.random.default_rng(0).bytes(size)
    file = io.BytesIO()
    copy_bytes(file, reader_of(data), size)
    assert file.getvalue() == data


@pytest.mark.parametrize(
    ("dtype", "count", "expected"), [("bool", 3, b"\1\1\1"), ("uint4", 5, b"\xff\xff\x0f")]
)
def test_bits_that_hold_no_value_are_cleared(dtype, count, expected):
    tensor = stored(reader_of(b"\xff\xff\xff"), 0, BY_NAME[dtype], (count,))
    chunks = canonical_chunks(tensor, np.empty(2, np.uint8))
    assert b"".join(chunk.tobytes() for chunk in chunks) == expected
