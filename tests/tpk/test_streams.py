"""The reader accepts exactly the streams that the standard library's zlib accepts."""

import io
import tracemalloc
import zlib

import tensorpack
from fixtures.compressed_cases import DATA, STREAM, with_stream
from tensorpack._tpk.reading import planes
from tests.support import INVALID, VALID, all_facts, refused
from tests.tpk.streams import changed_streams, expected_codes, zlib_gives


def test_python_agrees_with_zlib():
    cases = changed_streams(300)
    for case, code in zip(cases, expected_codes(cases), strict=True):
        file = io.BytesIO(with_stream(*case))
        if code == "ok":
            assert tensorpack.load(file)["w"].tobytes() == zlib_gives(*case)
        else:
            with refused(code):
                tensorpack.load(file)


def test_the_quick_inflater_gives_each_fixture_its_result(monkeypatch):
    monkeypatch.setattr(planes, "_SHORTEST_FOR_ISAL", 0)
    for path in INVALID.glob("39-*.tpk"):
        with refused("bad_stream"):
            tensorpack.load(path)
    quickly = all_facts(tensorpack.load(VALID / "compressed_streams.tpk"))
    test_python_agrees_with_zlib()
    monkeypatch.undo()
    assert quickly == all_facts(tensorpack.load(VALID / "compressed_streams.tpk"))


def test_a_stream_that_gives_far_too_much_gets_no_memory_for_it():
    file = io.BytesIO(with_stream(zlib.compress(bytes(20_000_000)), 100_000))
    tensorpack.read(file)  # this imports what reading needs
    tracemalloc.start()
    try:
        with refused("bad_stream", "more than 100,000 bytes"):
            tensorpack.read(file)["w"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000


def test_without_checksums_a_flipped_bit_in_a_stream_still_gives_no_wrong_values():
    good = with_stream(STREAM)
    for bit in range(8 * (len(good) - len(STREAM)), 8 * len(good)):
        changed = bytearray(good)
        changed[bit // 8] ^= 1 << bit % 8
        try:
            assert tensorpack.read(io.BytesIO(changed), verify=False)["w"].tobytes() == DATA
        except tensorpack.TensorPackError as error:
            assert error.code == "bad_stream"
