"""Protobuf's framing and repeated fields, on messages that the protobuf library wrote."""

import numpy as np
import pytest
from google.protobuf.descriptor_pb2 import SourceCodeInfo
from google.protobuf.wrappers_pb2 import BytesValue

from tensorpack._formats._shared.protobuf.framing import SIZED, VARINT, WireReader, sized_prefix
from tensorpack._formats._shared.protobuf.repeated import add_runs, string_bytes, varint_bytes
from tests.support import refused


def runs_of(message, item_type):
    """The file that holds a message of one repeated field, and the runs of that field."""
    reader = WireReader.of_bytes(message.SerializeToString())
    runs = []
    offset = 0
    while offset < reader.file.size:
        field = reader.field_at(offset, reader.file.size)
        offset = add_runs(runs, reader, field, item_type, reader.file.size)
    return reader.file, runs


def read_from(start, data):
    buffer = bytearray(data.size - start)
    data.read_into(start, memoryview(buffer))
    return bytes(buffer)


@pytest.mark.parametrize("size", [1, 127, 128, 16_384])
def test_a_prefix_is_what_the_library_writes(size):
    assert sized_prefix(1, size) + bytes(size) == BytesValue(value=bytes(size)).SerializeToString()


@pytest.mark.parametrize("start", [0, 5, 70_001])
def test_varints_of_every_length_are_read_from_any_offset(start):
    rng = np.random.default_rng(0)
    numbers = rng.integers(-(2**31), 2**31, 30_000) >> rng.integers(0, 32, 30_000)
    file, runs = runs_of(SourceCodeInfo.Location(path=numbers.tolist()), VARINT)
    data = varint_bytes(file, runs, 4, check=lambda values: None)
    assert len(runs) > 1
    assert read_from(start, data) == numbers.astype("<i4").tobytes()[start:]


def test_strings_are_their_ends_and_then_their_text():
    strings = ["a", "", "b" * 70_000, "cd"]
    file, runs = runs_of(SourceCodeInfo.Location(leading_detached_comments=strings), SIZED)
    ends = np.array([1, 1, 70_001, 70_003], "<u8")
    assert read_from(0, string_bytes(file, runs)) == ends.tobytes() + "".join(strings).encode()


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"\x0a\x05abc", "truncated"),
        (b"\x08\x80", "truncated"),
        (b"\x08", "truncated"),
        (b"\x08" + b"\x80" * 11, "bad_source"),
        (b"\x00\x00", "bad_source"),
        (b"\x0f\x00", "bad_source"),
    ],
)
def test_a_field_that_is_cut_or_damaged_is_refused(data, code):
    with refused(code):
        list(WireReader.of_bytes(data).fields(0, len(data)))
