""".npz files as sources and targets. NumPy gives the expected values."""

import io
import zipfile

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tensorpack
from tests.formats.pytorch.test_pytorch import packed
from tests.formats.test_npy import ARRAYS, as_npy, native
from tests.support import all_facts, peak_megabytes, refused

SAVERS = [np.savez, np.savez_compressed]
NAMED = st.dictionaries(st.text("aB/.é\\ ", min_size=1, max_size=4), ARRAYS, max_size=3)


def as_npz(save, arrays):
    save(file := io.BytesIO(), **arrays)
    return file


@settings(max_examples=50)
@given(st.sampled_from(SAVERS), st.dictionaries(st.text("aB/.é", min_size=1), ARRAYS, max_size=3))
def test_any_archive_is_read(save, arrays):
    want = all_facts({name: native(array) for name, array in arrays.items()})
    assert all_facts(tensorpack.load(as_npz(save, arrays))) == want


@pytest.mark.parametrize("save", SAVERS)
def test_an_array_of_many_chunks_is_packed(save, tmp_path):
    array = np.arange(1_500_000, dtype="i4").reshape(1000, -1) // 7
    file, _ = packed(as_npz(save, {"c": array, "f": array.T}), tmp_path)
    assert all_facts(file) == all_facts({"c": array, "f": array.T})


@pytest.mark.parametrize("save", SAVERS)
def test_no_flipped_bit_gives_other_arrays(save):
    arrays = {"w": np.arange(10.0), "none": np.zeros((0, 2)), "b": np.ones(1, "i1")}
    data, errors = as_npz(save, arrays).getvalue(), 0
    for at in range(len(data)):
        for bit in at % 8, (at + 4) % 8:
            changed = bytearray(data)
            changed[at] ^= 1 << bit
            try:
                assert all_facts(tensorpack.load(io.BytesIO(changed))) == all_facts(arrays), at
            except tensorpack.TensorPackError:
                errors += 1
    assert errors > len(data)


def test_object_members_are_walked_and_other_files_are_noted(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as file:
        file.writestr("readme.txt", "x")
        file.writestr("net.npy", as_npy({"w": np.ones(2)}).getvalue())
    file, report = packed(tmp_path / "a.zip", tmp_path)
    assert (report.format, list(file)) == ("npz", ["net.w"])
    assert [(note.kind, note.names) for note in report.notes] == [("left_out", ("readme.txt",))]


def test_a_member_that_claims_too_much_is_refused():
    data = bytearray(as_npz(np.savez_compressed, {"w": np.ones(2)}).getvalue())
    data[data.index(b"PK\1\2") + 27] = 0x7F  # the top byte of its inflated size
    with refused("limit"):
        tensorpack.load(io.BytesIO(data))


@settings(max_examples=30)
@given(arrays=NAMED, order=st.sampled_from("CF"))
@example(arrays={"a/b": np.zeros(1), "a\\b": np.ones(1)}, order="C")
def test_numpy_reads_what_unpack_writes(arrays, order, tmp_path_factory):
    tensorpack.write(source := io.BytesIO(), arrays, order=order, byteorder="big")
    report = tensorpack.unpack(source, target := tmp_path_factory.mktemp("npz") / "a.npz")
    slashed = [name.replace("\\", "/") for name in arrays]
    repeats = [slashed[:i].count(name) for i, name in enumerate(slashed)]
    assert sum(len(n.names) for n in report.notes if n.kind == "renamed") == sum(map(bool, repeats))
    with np.load(target) as found:
        assert list(all_facts(found).values()) == list(
            all_facts({n: native(a) for n, a in arrays.items()}).values()
        )
    with zipfile.ZipFile(target) as file:  # on Windows, np.load turns backslashes into slashes
        for entry, name, repeat in zip(file.infolist(), arrays, repeats, strict=True):
            assert entry.orig_filename in (
                (f"{name}_2.npy", f"{name}_3.npy") if repeat else (f"{name}.npy",)
            )


def test_a_name_that_numpy_would_confuse_is_changed(tmp_path):
    tensorpack.write(source := io.BytesIO(), {"w": 1, "w.npy": 2, "raw": [b"\xff"]})
    report = tensorpack.unpack(source, tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as found:
        assert {n: a.tolist() for n, a in found.items()} == {"w": 1, "w.npy_2": 2, "raw": [b"\xff"]}
    assert [note.kind for note in report.notes] == ["renamed", "converted"]


@pytest.mark.large
def test_a_deflated_gigabyte_packs_in_little_memory(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", w=np.broadcast_to(np.arange(256.0), (500_000, 256)))
    assert peak_megabytes("pack", tmp_path / "a.npz", tmp_path / "a.tpk") < 200
    assert tensorpack.read(tmp_path / "a.tpk").slice("w")[-1].tolist() == list(range(256))
    (tmp_path / "a.tpk").unlink()
