"""Plain pickles and joblib's files, as pickle and joblib themselves write them."""

import bz2
import gzip
import io
import lzma
import os
import pickle
import sys
import zlib

import ml_dtypes
import numpy as np
import pytest

import tensorpack
from tests.support import all_facts, facts, nested_type, peak_megabytes, refused

W = np.arange(600, dtype=np.float32).reshape(20, 30)
ARRAYS = {
    "w": W,
    "by_column": np.asfortranarray(W),
    "turned": W.reshape(4, 5, 30).transpose(1, 0, 2),
    "swapped": W.astype(">f8"),
    "scalar": np.array(3),
    "empty": np.zeros((0, 3), np.int8),
    "words": np.array(["a", "bé"], object),
}
WANT = all_facts({**ARRAYS, "swapped": W.astype("f8")})


def pack(data):
    report = tensorpack.pack(io.BytesIO(data), target := io.BytesIO())
    return tensorpack.read(target), {note.kind: note.names for note in report.notes}


def joblib_dumps(value, **options):
    pytest.importorskip("joblib").dump(value, data := io.BytesIO(), **options)
    return data.getvalue()


class Call:
    """Pickles as a call of a function."""

    def __init__(self, function, *args):
        self.recipe = (function, args)

    def __reduce__(self):
        return self.recipe


@pytest.mark.parametrize("protocol", range(6))
def test_a_dict_of_every_protocol_is_known_by_its_content(protocol):
    file, notes = pack(pickle.dumps({**ARRAYS, "epoch": 3}, protocol))
    assert (all_facts(file), file.metadata, notes) == (WANT, {"epoch": 3}, {})


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("kind", [list, tuple])
def test_a_sequence_of_every_protocol_is_known_by_its_content(kind, protocol):
    file, _ = pack(pickle.dumps(kind(["name", W]), protocol))
    assert all_facts(file) == {"1": facts(W)}


def test_pickles_that_follow_each_other_are_numbered():
    file, _ = pack(pickle.dumps({"w": W}) + pickle.dumps(W[0]))
    assert all_facts(file) == all_facts({"0.w": W, "1": W[0]})


def test_paddles_nested_tensors_are_named_by_their_place():
    nested = {
        "model": {"w": Call(tuple, ("linear_0.w_0", W))},
        "b": Call(eval, "data", {"data": W}),
    }
    file, _ = pack(pickle.dumps(nested, 4))
    assert all_facts(file) == all_facts({"model.w": W, "b": W})


def test_nothing_in_a_pickle_is_run(tmp_path):
    file, _ = pack(pickle.dumps({"w": W, "trap": Call(os.mkdir, str(tmp_path / "made"))}))
    assert list(file) == ["w"]
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_joblib_arrays_are_read_between_the_opcodes(protocol):
    file, notes = pack(joblib_dumps({**ARRAYS, "epoch": 3}, protocol=protocol))
    assert (all_facts(file), file.metadata, notes) == (WANT, {"epoch": 3}, {})


@pytest.mark.parametrize("method", ["zlib", "gzip", "bz2", "xz", "lzma", "lz4"])
def test_every_compression_of_joblib_is_known_by_its_content(method):
    if method == "lz4":
        pytest.importorskip("lz4")
    assert all_facts(pack(joblib_dumps(ARRAYS, compress=method))[0]) == WANT


def test_a_joblib_array_of_an_unknown_type_is_stepped_over_and_reported():
    nested = np.zeros(3, nested_type(17))
    flat = np.array([(1, 2.5)], [("left", "i8"), ("threshold", "f8")])
    file, notes = pack(joblib_dumps({"nested": nested, "nodes": flat}))
    assert all_facts(file) == all_facts({"nodes.left": flat["left"], "nodes.threshold": [2.5]})
    assert notes == {"left_out": ("nested",)}


def test_an_array_that_an_old_joblib_kept_in_another_file_is_reported():
    inner = b"\x80\x02}U\x01wcjoblib.numpy_pickle\nZNDArrayWrapper\n)\x81}bs."
    file, notes = pack(b"ZF" + hex(len(inner)).encode().ljust(19) + zlib.compress(inner))
    assert (list(file), notes["left_out"]) == ([], ("w",))


@pytest.mark.parametrize("compress", [zlib.compress, gzip.compress, bz2.compress, lzma.compress])
def test_a_compressed_pickle_that_is_cut_or_damaged_is_refused(compress):
    data = compress(pickle.dumps({"w": W}))
    flipped = bytearray(data)
    flipped[len(data) * 3 // 4] ^= 1
    for spoiled in (data[:-3], flipped):
        with refused("bad_source", "damaged"):
            tensorpack.pack(io.BytesIO(spoiled), io.BytesIO(), format="pickle")


def test_a_pickle_that_is_cut_within_an_array_is_refused():
    with refused("truncated"):
        pack(pickle.dumps({"w": W}, 4)[:1000])


def test_an_lz4_archive_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "lz4.frame", None)
    with refused("missing_extra", "[lz4]"):
        pack(b"\x04\x22\x4d\x18" + bytes(20))


@pytest.mark.linux
@pytest.mark.parametrize("protocol", [4, 5])
def test_arrays_stay_in_the_file_until_they_are_copied(protocol, tmp_path):
    with open(tmp_path / "big.pkl", "wb") as file:
        pickle.dump({"w": np.zeros(150_000_000, np.uint8)}, file, protocol)
    assert peak_megabytes("pack", tmp_path / "big.pkl", tmp_path / "big.tpk") < 120


def test_paddles_bfloat16_and_its_pieces_of_large_arrays_are_put_right():
    weight = np.arange(6).astype(ml_dtypes.bfloat16)
    bits = weight.view(np.uint16)
    state = {
        "bias": bits,
        "w@@.0": bits[:4].copy(),
        "w@@.1": bits[4:].copy(),
        "UnpackBigParamInfor@@": {"w": {"OriginShape": (2, 3), "slices": ["w@@.0", "w@@.1"]}},
    }
    got = tensorpack.load(io.BytesIO(pickle.dumps(state, 2)))
    assert all_facts(got) == all_facts({"bias": weight, "w": weight.reshape(2, 3)})
