""".npy files as sources, and a folder of them as a target. NumPy gives the expected values."""

import io
import os
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import tensorpack
from tests.formats.pytorch.test_pytorch import Call, packed
from tests.support import all_facts, facts, refused

ARRAYS = npst.arrays(
    st.one_of(
        npst.boolean_dtypes(),
        npst.integer_dtypes(),
        npst.unsigned_integer_dtypes(),
        npst.floating_dtypes(),
        npst.complex_number_dtypes(),
    ),
    npst.array_shapes(min_dims=0, min_side=0),
).flatmap(lambda array: st.sampled_from([array, array.T]))


def native(array):
    return array if array.dtype.isnative else array.byteswap().view(array.dtype.newbyteorder())


def as_npy(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), np.asanyarray(array), version)
    file.name = "a.npy"
    return file


@given(ARRAYS, st.sampled_from([(1, 0), (2, 0), (3, 0)]))
def test_any_array_is_read(array, version):
    assert all_facts(tensorpack.load(as_npy(array, version))) == {"a": facts(native(array))}


@given(ARRAYS, st.integers(0, 5))
def test_any_pickled_array_is_read(array, protocol):
    file = io.BytesIO(
        as_npy(np.array(None)).getvalue()[:128] + pickle.dumps({"w": array}, protocol)
    )
    assert all_facts(tensorpack.load(file)) == {"w": facts(native(array))}


@pytest.mark.parametrize("dtype", ["<U3", ">U3", "S3", object])
def test_strings_are_read(dtype):
    array = np.array([["a", "", "xyz"], ["b", "c", "d"]], dtype).T
    assert tensorpack.load(as_npy(array))["a"].tolist() == [["a", "b"], ["", "c"], ["xyz", "d"]]


@pytest.mark.parametrize("order", "CF")
def test_a_structured_array_gives_a_tensor_a_field(order):
    dtype = np.dtype([("x", ">f4"), ("in", [("y", "i2", (2, 3))], (2,)), ("s", "S2")], align=True)
    array = np.zeros((2, 3), dtype, order)
    array["x"], array["s"] = np.arange(6).reshape(2, 3), "ab"
    array["in"]["y"] = np.arange(72).reshape(2, 3, 2, 2, 3)
    assert {name: found.tolist() for name, found in tensorpack.load(as_npy(array)).items()} == {
        "a.x": array["x"].tolist(),
        "a.in.y": array["in"]["y"].tolist(),
        "a.s": [["ab"] * 3] * 2,
    }


def test_times_and_untyped_bytes_are_mapped_and_noted(tmp_path):
    file, report = packed(as_npy(np.array(["1970-01-03"], "M8[D]")), tmp_path)
    assert file["a"].tolist() == [2]
    assert "datetime64[D]" in report.notes[0].message
    file, report = packed(as_npy(np.array([b"ab"], "V2")), tmp_path)
    assert file["a"].tolist() == [[97, 98]]
    assert report.notes[0].kind == "converted"


def test_an_object_array_gives_its_arrays_and_runs_nothing(tmp_path):
    weights = {"fc": [np.ones((2, 3), "f4"), np.zeros(3)], "n": 4}
    np.save(tmp_path / "a.npy", {**weights, "x": Call(os.mkdir, str(tmp_path / "made"))})
    file, _ = packed(tmp_path / "a.npy", tmp_path)
    assert all_facts(file) == {"fc.0": facts(weights["fc"][0]), "fc.1": facts(weights["fc"][1])}
    assert file.metadata["n"] == 4
    assert not (tmp_path / "made").exists()


def test_arrays_saved_one_after_another_are_all_read(tmp_path):
    (tmp_path / "a.npy").write_bytes(as_npy([1]).getvalue() + as_npy([2.5]).getvalue())
    file, _ = packed(tmp_path / "a.npy", tmp_path)
    assert {name: array.tolist() for name, array in file.items()} == {"a": [1], "a_2": [2.5]}


def test_a_cut_or_lengthened_file_is_refused():
    data = as_npy(np.arange(20)).getvalue()
    with refused("truncated"):
        tensorpack.load(io.BytesIO(data[:-1]))
    with refused("trailing_data", "text-mode"):
        tensorpack.load(io.BytesIO(data.replace(b"\n", b"\r\n")))


def python_2_npy(array):
    header = f"{{'descr': '<i2', 'fortran_order': False, 'shape': ({len(array)}L,), }}"
    return b"\x93NUMPY\1\0\x46\0" + header.encode().ljust(69) + b"\n" + array.tobytes()


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_a_line_ending_after_the_last_array_is_ignored(ending):
    array = np.array([1, 10, 3], "<i2")
    found = tensorpack.load(io.BytesIO(python_2_npy(array) + ending))
    assert list(all_facts(found).values()) == [facts(array)]
    pickled = as_npy({"w": array}).getvalue()
    assert all_facts(tensorpack.load(io.BytesIO(pickled + ending))) == {"w": facts(array)}


def test_a_text_mode_transfer_is_refused_even_if_it_leaves_only_a_line_feed_over():
    data = as_npy(np.uint8([1, 2])).getvalue()
    moved = data[:-3] + b"\r\n\1\n"
    with refused("trailing_data", "text-mode"):
        tensorpack.load(io.BytesIO(moved))


def test_other_trailing_bytes_are_not_blamed_on_a_transfer():
    with pytest.raises(tensorpack.TensorPackError, match="last array ends after 130") as caught:
        tensorpack.load(io.BytesIO(as_npy(np.uint8([1, 2])).getvalue() + b"\nmore"))
    assert caught.value.code == "trailing_data"
    assert "text-mode" not in str(caught.value)


def unpacked(tmp_path, tensors, **options):
    tensorpack.write(tmp_path / "a.tpk", tensors, **options)
    return tensorpack.unpack(tmp_path / "a.tpk", tmp_path / "out")


def test_numpy_reads_the_folder(tmp_path):
    w = np.arange(6.0).reshape(2, 3)
    tensors = {"fc.w": w, "tied": w, "half": w.astype(ml_dtypes.bfloat16), "s": [["é", ""]] * 2}
    report = unpacked(tmp_path, tensors, metadata={"k": 1}, order="F", byteorder="big")
    found = {path.stem: np.load(path) for path in (tmp_path / "out").iterdir()}
    assert found.pop("s").tolist() == [["é", ""]] * 2
    assert all_facts(found) == all_facts({"fc.w": w, "tied": w, "half": w.astype("f4")})
    assert [note.names for note in report.notes] == [("half",), ("tied",), ("k",)]


def test_no_name_escapes_the_folder_or_collides(tmp_path):
    files = {
        "../up": "%2E.%2Fup",
        "/root": "%2Froot",
        "C:\\x": "C%3A%5Cx",
        "%2Froot": "%252Froot",
        "w": "w",
        "W": "W_3",
        "w_2": "w_2",
        "nul.x": "%6Eul.x",
        "\xe9": "\xe9",
        "e\u0301": "e\u0301_2",
    }
    names = [*files, "x" * 4000, "x" * 4001]
    report = unpacked(tmp_path, {name: np.array(i) for i, name in enumerate(names)})
    assert sorted(os.listdir(tmp_path)) == ["a.tpk", "out"]
    assert len(os.listdir(tmp_path / "out")) == len(names)
    for position, stem in enumerate(files.values()):
        assert np.load(tmp_path / "out" / f"{stem}.npy") == position
    assert len(report.notes[0].names) == len(names) - 3


def test_only_an_empty_folder_is_replaced(tmp_path):
    (tmp_path / "out").mkdir()
    unpacked(tmp_path, {"w": np.array(1)})
    tensorpack.write(tmp_path / "a.tpk", {"w": np.array(2)})
    with refused("would_overwrite", "not empty"):
        tensorpack.unpack(tmp_path / "a.tpk", tmp_path / "out", force=True)
    assert np.load(tmp_path / "out/w.npy") == 1


def test_a_failure_leaves_nothing(tmp_path):
    with refused("cannot_represent", "zero byte"):
        unpacked(tmp_path, {"w": np.ones(2), "s": ["a\0"]})
    assert os.listdir(tmp_path) == ["a.tpk"]


def test_a_folder_gives_back_what_was_unpacked_to_it(tmp_path):
    tensors = {
        name: np.arange(6, dtype=np.int16).reshape(2, 3) + number
        for number, name in enumerate([".hidden", "100%", "a/b", "conv.weight", "nul", "größe"])
    }
    tensorpack.write(tmp_path / "m.tpk", tensors)
    tensorpack.unpack(tmp_path / "m.tpk", tmp_path / "arrays")
    loaded = tensorpack.load(tmp_path / "arrays")
    assert {name: facts(loaded[name]) for name in loaded} == {
        name: facts(tensors[name]) for name in tensors
    }


def test_a_folder_keeps_other_names_and_reports_other_files(tmp_path):
    np.save(tmp_path / "a%41.npy", np.ones(2))
    np.save(tmp_path / "layers.npy", {"w": np.zeros(3)})
    (tmp_path / "notes.txt").write_text("x")
    with pytest.warns(tensorpack.TensorPackWarning, match="notes.txt"):
        assert list(tensorpack.load(tmp_path)) == ["a%41", "layers.w"]


def test_a_bad_file_in_a_folder_is_named(tmp_path):
    np.save(tmp_path / "good.npy", np.ones(2))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "good.npy").read_bytes()[:20])
    with refused("bad_source", "cut.npy"):
        tensorpack.load(tmp_path)
    with refused("io", "this is a folder"):
        tensorpack.doctor(tmp_path)


@pytest.mark.parametrize("wanted", [["c5"], None])
def test_records_are_read_a_few_times_however_many_fields_they_have(wanted):
    class Counting(io.BytesIO):
        total = 0

        def read(self, size=-1):
            data = super().read(size)
            self.total += len(data)
            return data

    fields = [(f"c{n}", ">f4") for n in range(40)] + [("pair", "i2", (2,)), ("none", "i2", (0,))]
    records = np.frombuffer(np.random.default_rng(0).bytes(164 * 20_000), fields)
    file = Counting()
    np.save(file, records)
    got = tensorpack.load(file, names=None if wanted is None else [f"Counting.{wanted[0]}"])
    for name in wanted or records.dtype.names:
        expected = records[name].astype(records[name].dtype.newbyteorder("="))
        assert facts(got[f"Counting.{name}"]) == facts(expected)
    assert file.total < (1.1 if wanted else 4.1) * records.nbytes
